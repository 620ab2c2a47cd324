"""Trying a computed run's function on one made-up point, which needs no read."""

import contextlib

import numpy as np
import xarray as xr

from .._core.errors import ConfigError
from .._plan.runs.computed_run import Computed
from .._plan.runs.function_sample import one_point, usual_range


def probe(run: Computed) -> xr.Variable:
    """Return the function's result for that point, which shows its dtype and attributes."""
    with np.errstate(all="ignore"):
        # A function may refuse a temperature of 1 K.
        with contextlib.suppress(ConfigError):
            return run.call({name: one_point(given) for name, given in run.inputs.items()})
        points = {name: one_point(given) for name, given in run.inputs.items()}
        for name in run.operands:
            points[name][...] = np.mean(usual_range(points[name]))
        return run.call(points)


def describe(run: Computed) -> dict[str, str]:
    """Return the units and the long name that the function sets, if any."""
    attrs = probe(run).attrs
    return {key: str(attrs[key]) for key in ("units", "long_name") if attrs.get(key) is not None}
