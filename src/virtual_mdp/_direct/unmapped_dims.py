"""Dimensions that an input lists in `dims` and does not map. As in mdp they stay, if all variables agree."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import xarray as xr

from .._core.errors import warn
from .._operations.label_arrays import same_labels
from .inputs import VariableFeatures

_ByTarget = Mapping[str, Sequence[VariableFeatures]]


def differ_in_unmapped_dims(by_target: _ByTarget) -> bool:
    first_labels: dict[str, xr.DataArray] = {}
    for variables in by_target.values():
        if len({frozenset(variable.unmapped) for variable in variables}) > 1:
            return True
        for variable in variables:
            for dim in variable.unmapped:
                if not same_labels(first_labels.setdefault(dim, variable.coords[dim]), variable.coords[dim]):
                    return True
    return False


def warn_of_unmapped_dims(config: Path, by_target: _ByTarget) -> None:
    for target, variables in by_target.items():
        for dim in variables[0].unmapped:
            selecting = (
                "" if variables[0].coords.sizes[dim] == 1 else "select one label with `coord_ranges`, and "
            )
            warn(
                f"{config}: {dim} is not mapped, so it stays a dimension of {target}, which neural-lam "
                f"cannot use. To drop it, {selecting}remove it from the input's `dims`."
            )
