"""Calling the function of a computed feature."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from .._core.arrays import as_indexer
from .._core.errors import ChangedError, ConfigError, VirtualMDPError
from .._core.function_lookup import find_function, running_code
from .._plan.features import Computed
from .jobs import Evaluation


def call(run: Computed, inputs: Mapping[str, xr.Variable]) -> xr.Variable:
    """Inputs are DataArrays with named dimensions and no coordinates, so they broadcast by name."""
    arguments = {name: xr.DataArray(variable, name=name) for name, variable in inputs.items()}
    function = find_function(run.function)
    if running_code(run.function) != run.code:
        raise ChangedError(
            f"The code of {run.function} has changed since its datastore was opened.",
            "Restore it, or run `vmdp build` and open the datastore again.",
        )
    try:
        result = function(**arguments, **run.kwargs)
    except VirtualMDPError:
        raise
    except Exception as error:
        raise ConfigError(
            f"the function {run.function} failed ({type(error).__name__}: {error}).",
            "Check its inputs and kwargs. It gets DataArrays without coordinates, "
            "and must work point by point.",
        ) from error
    sizes = {dim: size for variable in inputs.values() for dim, size in variable.sizes.items()}
    if not isinstance(result, xr.DataArray) or dict(result.sizes) != sizes or result.dtype.kind not in "biuf":
        raise ConfigError(
            f"the function {run.function} did not return a DataArray of numbers with its inputs' dimensions.",
            "It must work point by point, and neither reduce nor reshape.",
        )
    return result.variable


def evaluate(evaluation: Evaluation) -> None:
    request, run = evaluation.request, evaluation.run
    inputs = {}
    for name, operand in run.inputs.items():
        if isinstance(operand, xr.Variable):
            # A copy, so that a function which works in place cannot change the Plan.
            inputs[name] = operand[
                tuple(as_indexer(evaluation.selection[str(dim)]) for dim in operand.dims)
            ].copy()
        else:
            inputs[name] = xr.Variable(operand.dims, evaluation.inputs[name].out[..., 0], dict(operand.attrs))
    result = call(run, inputs)
    values = result.transpose(*(dim for dim in request.dims if dim in result.dims)).values.astype(
        run.dtype, copy=False
    )
    along, where = request.features[0].along, evaluation.where
    place = tuple(
        as_indexer(where) if dim == along and where is not None else slice(None) for dim in request.dims
    )
    widen = tuple(slice(None) if dim in result.dims else None for dim in request.dims)
    request.out[..., evaluation.column][place] = values[widen]


def probe(run: Computed) -> xr.Variable:
    """The function's result for one made-up point, which shows its dtype and attributes without a read."""

    def one_point(operand: Any) -> xr.Variable:
        if isinstance(operand, xr.Variable):
            return operand[(slice(1),) * operand.ndim].copy()
        return xr.Variable(
            operand.dims, np.ones((1,) * len(operand.dims), operand.dtype), dict(operand.attrs)
        )

    with np.errstate(all="ignore"):
        return call(run, {name: one_point(operand) for name, operand in run.inputs.items()})


def describe(run: Computed) -> dict[str, str]:
    attrs = probe(run).attrs
    return {key: str(attrs[key]) for key in ("units", "long_name") if attrs.get(key) is not None}
