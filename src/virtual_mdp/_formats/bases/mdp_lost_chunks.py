"""Telling whether an absent chunk of an mdp dataset was lost, or was left out for being all fill value.

This matters where the fill value is a number. Up to xarray 2025.9.0, mdp's floats have the fill value 0. Its
integers always have.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from ..._plan.chunking.absent_chunks import is_likely
from ..._plan.chunking.stored_arrays import ChunkedArray, Expectation
from ..._plan.features import GRID
from ..._plan.plan import Plan
from ..._plan.statistic_origins import StatisticKey
from ..zarr.small_chunks import lost_chunk_error, statistic_may_be_fill
from ..zarr.zarr_group import ZarrGroup


def with_expectation(
    array: ChunkedArray,
    statistics: Mapping[StatisticKey, xr.DataArray],
    dims: Sequence[str],
    feature_dim: str,
) -> ChunkedArray:
    """Note for each feature whether the statistics of any split make the array's fill value likely."""
    if not np.isfinite(array.fill_value):
        return array
    feature_axis = dims.index(feature_dim)
    verdicts: list[bool | None] = [None] * array.shape[feature_axis]
    for split in {key.split for key in statistics}:
        found = (statistics.get(StatisticKey(split, op)) for op in ("mean", "std", "min", "max"))
        rows = [
            row.values if row is not None and row.dims == (feature_dim,) else np.full(len(verdicts), np.nan)
            for row in found
        ]
        for column, (mean, std, lowest, highest) in enumerate(zip(*rows, strict=True)):
            if array.fill_value < lowest or array.fill_value > highest:
                verdicts[column] = bool(verdicts[column])
            elif np.isfinite(mean + std):
                verdicts[column] = verdicts[column] or is_likely(array.fill_value, mean, std)
    expectation = Expectation(feature_axis, tuple(verdicts))
    shards = array.whole_files and replace(array.whole_files, expectation=expectation)
    return replace(array, expectation=expectation, whole_files=shards)


def refuse_lost_small_chunks(
    group: ZarrGroup, dataset: xr.Dataset, frame: Plan, feature_dims: Mapping[str, str]
) -> None:
    """Raise if a loaded coordinate or statistic lacks a chunk that cannot have been all fill value."""
    for name in group.paths:
        absences = group.absences(name)
        if not absences or group.fills_with_nan(name):
            continue
        if name in frame.grid_axes:
            # A whole row of points may lie at zero, but no two points coincide.
            points = np.stack([frame.coords[axis].values for axis in frame.grid_axes], 1)
            is_lost = len(np.unique(points.astype(np.float64), axis=0)) < frame.size(GRID)
        elif (statistic := StatisticKey.of_variable(name)) and statistic[0] in feature_dims:
            fill = float(group.metadata[name].get("fill_value") or 0)
            is_lost = not _statistic_is_fill(dataset, frame, *statistic, feature_dims[statistic[0]], fill)
        else:
            is_lost = bool(group.lost_labels(name))
        if is_lost:
            raise lost_chunk_error(absences[0])
    # These are too large to have been loaded yet.
    labels = (
        str(name)
        for name, coordinate in group.raw.variables.items()
        if name in dataset.coords and coordinate.dtype.kind == "f"
    )
    group.require_chunks(name for name in labels if not group.is_small(name) and name not in frame.grid_axes)


def _statistic_is_fill(
    dataset: xr.Dataset, frame: Plan, category: str, key: StatisticKey, feature_dim: str, fill: float
) -> bool:
    """Tell whether a sample of the data bears out each value of a statistic that reads as the fill value."""
    statistic, data = dataset.variables[key.variable_name(category)], dataset.variables[category]
    if key.is_of_statistics or key.split not in frame.splits or feature_dim not in statistic.dims:
        return True
    steps = (
        {frame.time_dim: frame.split_steps(key.split)}
        if frame.time_dim and frame.time_dim in data.dims
        else {}
    )
    # In zarr format 2, xarray shows the fill value as NaN.
    is_fill = ((statistic == fill) | statistic.isnull()).all(set(statistic.dims) - {feature_dim})
    return all(
        statistic_may_be_fill(key, fill, data.isel({feature_dim: column}), steps)
        for column in np.flatnonzero(is_fill).tolist()
    )
