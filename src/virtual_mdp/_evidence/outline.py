"""Hashes of what a Plan reads and computes, whatever the bytes. With a ledger, they say all that it holds.

Builds store them and opening compares them, so their definition is part of the build's format.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from .._core.arrays import Indices, as_array, compact, digest, digest_number
from .._core.checksums import values_checksum
from .._plan.features import GRID, Feature, IndexMap, Run, Stored
from .._plan.plan import Plan
from .._plan.stored_arrays import ChunkedArray, Source
from .._reading.footprints import used_runs


def all_features(plan: Plan) -> list[Feature]:
    return [feature for _, feature in plan.features()]


def plan_outline(plan: Plan) -> str:
    """It leaves out which files a series is made of, which only the series' index can tell."""
    outliner = _Outliner()
    features = {
        name: [
            category.dims,
            *([feature.name, feature.store, outliner.feature(feature)] for feature in category.features),
        ]
        for name, category in plan.categories.items()
    }
    labelling = (name for dim in plan.dims for name in (plan.grid.identifying if dim == GRID else [dim]))
    labels = {name: values_checksum(plan.coords[name].values) for name in labelling}
    steps = {split: plan.split_steps(split) for split in plan.requests if split in plan.splits}
    requests = {split: [*plan.requests[split], within.start, within.stop] for split, within in steps.items()}
    return digest(features, labels, plan.time_step, requests)


class _Outliner:
    """Features share their maps and coordinates, each of which is hashed once."""

    def __init__(self) -> None:
        self._hashes: dict[int, tuple[Any, object]] = {}

    def feature(self, feature: Feature) -> Any:
        return [feature.dtype.name, *map(self._run, feature.runs)]

    def _run(self, run: Run) -> Any:
        if isinstance(run, Stored):
            source = run.source
            axes = [
                None
                if number == source.series_axis
                else axis
                if isinstance(axis, int)
                else self._shared(axis)
                for number, axis in enumerate(run.axes)
            ]
            decoding = source.decoding if isinstance(source, ChunkedArray) else None
            return [run.length, source.variable_name, decoding, axes, run.fill_missing]
        inputs = {
            name: [
                self.feature(operand) if isinstance(operand, Feature) else self._shared(operand),
                operand.attrs.get("units"),
            ]
            for name, operand in run.inputs.items()
        }
        return [run.length, run.function, run.code, run.kwargs, run.dtype.name, inputs]

    def _shared(self, item: IndexMap | xr.Variable) -> Any:
        if id(item) not in self._hashes:
            if isinstance(item, IndexMap):
                found = [item.dim, _indices_outline(item.indices)]
            else:
                found = [list(map(str, item.dims)), values_checksum(item.values)]
            # Holding on to the item keeps its id from being reused.
            self._hashes[id(item)] = found, item
        return self._hashes[id(item)][0]


def _indices_outline(indices: Indices) -> Any:
    indices = compact(indices)
    if isinstance(indices, range):
        return [indices.start, len(indices), indices.step if len(indices) > 1 else 1]
    return values_checksum(indices.astype(np.int64))


def files_outline(features: Sequence[Feature]) -> str:
    """For each time step that is read from a series: which file it is in, where, and how that decodes."""
    outlines: dict[tuple[Source, IndexMap | int | None], list[int]] = {}
    by_run = []
    for run, _, _ in used_runs(features):
        source = run.source
        series = None if source.series_axis is None else run.axes[source.series_axis]
        if not isinstance(source, ChunkedArray):
            if (source, series) not in outlines:
                outlines[source, series] = _series_outline(source, series)
            by_run.append(outlines[source, series])
    return digest(by_run)


def _series_outline(source: Source, series: IndexMap | int | None) -> list[int]:
    numbers, within = source.find(
        as_array(series.indices) if isinstance(series, IndexMap) else np.zeros(1, int)
    )
    used, member_of_step = np.unique(numbers, return_inverse=True)
    members = map(source.member, used.tolist())
    hashes = np.array([digest_number(array.name.label, array.decoding, axes) for array, axes in members])
    return [values_checksum(hashes[member_of_step]), values_checksum(within.astype(np.int64))]
