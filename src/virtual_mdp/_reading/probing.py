"""Trying a computed run's function on one made-up point, which needs no read."""

import numpy as np
import xarray as xr

from .._plan.features import Feature
from .._plan.runs.computed_run import Computed


def probe(run: Computed) -> xr.Variable:
    """Return the function's result for that point, which shows its dtype and attributes."""
    with np.errstate(all="ignore"):
        return run.call({name: _one_point(given) for name, given in run.inputs.items()})


def describe(run: Computed) -> dict[str, str]:
    """Return the units and the long name that the function sets, if any."""
    attrs = probe(run).attrs
    return {key: str(attrs[key]) for key in ("units", "long_name") if attrs.get(key) is not None}


def _one_point(given: Feature | xr.Variable) -> xr.Variable:
    if isinstance(given, xr.Variable):
        return given[(slice(1),) * given.ndim].copy()
    return xr.Variable(given.dims, np.ones((1,) * len(given.dims), given.dtype), dict(given.attrs))
