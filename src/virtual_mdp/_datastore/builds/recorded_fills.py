"""How a build stores the means and masks of `fill`: beside its statistics, with eight points to a byte."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from ..._operations.selecting.names import FullName
from ..._operations.values.fills import Filling
from ..._plan.plan import Plan
from ..._statistics.transform_checks import newly_transformed


def _suffixes(plan: Plan) -> dict[FullName, str]:
    return {name: str(number) for number, name in enumerate(newly_transformed(plan))}


def as_variables(plan: Plan, fillings: Mapping[FullName, Filling]) -> dict[str, xr.Variable]:
    suffixes, variables = _suffixes(plan), {}
    for name, (mean, mask) in fillings.items():
        if mean is not None:
            variables[f"fill_mean_{suffixes[name]}"] = xr.Variable("one", np.array([mean]))
        if mask is not None:
            variables[f"fill_mask_{suffixes[name]}"] = xr.Variable("eight_points", np.packbits(mask))
    return variables


def fillings_in(dataset: xr.Dataset, plan: Plan) -> dict[FullName, Filling]:
    fillings = {}
    for name, suffix in _suffixes(plan).items():
        mean, bits = (dataset.get(f"fill_{part}_{suffix}") for part in ("mean", "mask"))
        fillings[name] = Filling(
            None if mean is None else mean.item(),
            None if bits is None else np.unpackbits(bits.values, count=plan.grid.size).astype(bool),
        )
    return fillings
