"""`coarsen`: the means of blocks of grid points."""

import math
from collections.abc import Mapping

import numpy as np
import xarray as xr

from ..._config.yaml_values import YamlValue
from ..._core.arrays import Array
from ..._core.errors import ConfigError, suggest
from ..._geometry.axes import holes
from ..._geometry.sphere import around
from ..._operations.reshaping import mapped_variable, with_new_dim, with_weights
from ..._operations.spatial.poles import with_vectors_mended
from ..._plan.features import GRID
from ..._plan.geography import is_in_radians
from ..._plan.grid import Grid
from ..._plan.kinds.settling import settled
from ..._plan.plan import Plan
from ..._plan.runs.weights import Weights
from ..._plan.statistic_origins import Caveat
from ..label_parsing import whole_number
from ..lazy_values import with_grid_loaded
from ..step import Context, Step

_CAVEAT = Caveat("they are of the values before `coarsen`, which vary more", serious=False)


def _apply(plan: Plan, given: object, context: Context) -> Plan:
    if not isinstance(given, Mapping):
        raise ConfigError("coarsen is not a mapping.", "Give a factor for each axis, as in {x: 2, y: 2}.")
    remedy = "It takes the number of points in a block along that axis, from 1 up."
    factors = {axis: whole_number(factor, f"coarsen.{axis}", 1, remedy) for axis, factor in given.items()}
    return _coarsened(with_grid_loaded(plan), factors) if factors else plan


def _coarsened(plan: Plan, factors: Mapping[str, int]) -> Plan:
    """Average blocks of `factors` points along each axis. Partial blocks at an edge or a hole are dropped."""
    _check(plan, factors)
    size = math.prod(factors.values())
    if size == 1:
        return plan
    blocks = _whole_blocks(plan.grid, [factors.get(axis, 1) for axis in plan.grid.axes])
    if not len(blocks):
        raise ConfigError(
            f"coarsen leaves nothing: the points of {plan.name} fill no whole block.", "Use smaller factors."
        )
    weights = Weights.of(GRID, blocks, 1 / size, [plan.grid.size], "mean")
    along = {
        str(name): _averaged(plan.grid, str(name), blocks, weights)
        for name, variable in plan.coords.variables.items()
        if GRID in variable.dims
        and name != GRID
        and (variable.dtype.kind in "biuf" or name in plan.grid_axes)
    }
    coords = with_new_dim(plan.coords, [GRID], GRID, np.arange(len(blocks)), along)
    plan = settled(plan)
    means = with_weights(plan, weights, coords, _CAVEAT, "coarsen")
    return with_vectors_mended(means, plan, weights, "coarsen")


def _check(plan: Plan, factors: Mapping[str, int]) -> None:
    grid = plan.grid
    grid.require_axes("coarsen", plan.name, "Use `regrid` to a coarser grid.")
    for axis, factor in factors.items():
        if axis not in grid.axes:
            in_time = (
                "For means over time, use a `window`. " if axis in (plan.time_dim, plan.lead_dim) else ""
            )
            raise ConfigError(
                f"coarsen.{axis} is not an axis of the grid of {plan.name}.",
                in_time + suggest(axis, grid.axes),
            )
        if factor > (length := grid.shape[grid.axes.index(axis)]):
            raise ConfigError(
                f"coarsen.{axis} is {factor}, but the grid has only {length} points along {axis}.",
                f"Use at most {length}.",
            )


def _whole_blocks(grid: Grid, factors: list[int]) -> Array:
    """Return the points of each block, shaped (block, point). The blocks keep the points' stored order."""
    ranks = [grid.ranks(axis)[grid.labels(axis)[1]] for axis in grid.axes]
    point_at = np.full(grid.shape, -1)
    point_at[ranks[0], ranks[1]] = np.arange(grid.size)
    rows, columns = (_groups(grid, axis, factor) for axis, factor in zip(grid.axes, factors, strict=True))
    blocks = point_at[rows[:, None, :, None], columns[None, :, None, :]].reshape(-1, math.prod(factors))
    blocks = blocks[(blocks >= 0).all(1)]
    ordered: Array = blocks[np.argsort(blocks[:, 0], kind="stable")]
    return ordered


def _groups(grid: Grid, axis: str, factor: int) -> Array:
    """Group the rows along an axis by `factor`, as ranks. Groups start anew where rows were left out."""
    labels, line_of_point = grid.labels(axis)
    order = np.argsort(grid.ranks(axis))
    labels = labels[order]
    stretches = [np.arange(len(labels))]
    if labels.dtype.kind in "iuf":
        steps = np.diff(labels.astype(float))
        steps = np.abs(around(steps, 0) if grid.is_longitude(axis) else steps)
        # A selection keeps each point's grid_index, which therefore jumps where lines were left out.
        firsts = np.unique(line_of_point, return_index=True)[1][order]
        numbers = grid.coords[GRID].values[firsts]
        jumps = np.abs(np.diff(numbers if numbers.dtype.kind in "iu" else firsts))
        is_selected = jumps > jumps.min() if len(jumps) else False
        stretches = np.split(stretches[0], np.flatnonzero(holes(steps, is_selected)) + 1)
    return np.concatenate([ranks[: len(ranks) // factor * factor] for ranks in stretches]).reshape(-1, factor)


def _averaged(grid: Grid, name: str, blocks: Array, weights: Weights) -> xr.Variable:
    """Return a coordinate for each block: the mean of numbers, and the first of any other labels."""
    variable = grid.coords.variables[name].to_base_variable()
    if variable.dtype.kind not in "biuf":
        return variable.isel({GRID: blocks[:, 0]})
    if variable.dtype.kind != "f":
        variable = variable.astype(float)
    if not (grid.is_longitude(name) or name == (grid.lat_lon or ("", ""))[1]):
        return mapped_variable(variable, weights)
    variable = variable.transpose(..., GRID)
    means = _mean_longitudes(variable.values, blocks, 2 * np.pi if is_in_radians(variable) else 360)
    return xr.Variable(variable.dims, means.astype(variable.dtype), variable.attrs)


def _mean_longitudes(longitudes: Array, blocks: Array, period: float) -> Array:
    """Average each block, also across the seam. The means stay in the input's range, such as 0 to 360."""
    by_block = longitudes[..., blocks].astype(float)
    means = around(by_block, by_block[..., :1], period).mean(-1)
    lowest = -period / 2 if longitudes.min() < 0 else 0
    crosses_seam = np.ptp(by_block, axis=-1) > period / 2
    return np.asarray(np.where(crosses_seam, (means - lowest) % period + lowest, means))


STEP = Step("coarsen", YamlValue, _apply)
