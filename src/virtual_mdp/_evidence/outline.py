"""Hashes of what a Plan reads and computes, whatever the bytes. With a ledger, they say all that it holds.

Builds store them and opening compares them, so their definition is part of the build's format.
"""

from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

from .._core.arrays import Indices, as_array, compact
from .._core.checksums import values_checksum
from .._core.digests import digest, digest_number
from .._plan.features import GRID, Feature, IndexMap
from .._plan.plan import Plan
from .._plan.stored_arrays import ChunkedArray, Source
from .._plan.stored_run import stored_runs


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
    """The `Describer` for which all of a run counts. It hashes each shared map and coordinate once."""

    def __init__(self) -> None:
        self._outlines: dict[int, tuple[object, object]] = {}

    def feature(self, feature: Feature) -> object:
        return [feature.dtype.name, *([run.length, *run.recipe(self)] for run in feature.runs)]

    def index_map(self, index_map: IndexMap) -> object:
        return self._once(index_map, lambda: [index_map.dim, _indices_outline(index_map.indices)])

    def coordinate(self, variable: xr.Variable) -> object:
        return self._once(variable, lambda: [list(map(str, variable.dims)), values_checksum(variable.values)])

    def _once(self, subject: object, outline: Callable[[], object]) -> object:
        if id(subject) not in self._outlines:
            # Holding on to the subject keeps its id from being reused.
            self._outlines[id(subject)] = outline(), subject
        return self._outlines[id(subject)][0]


def _indices_outline(indices: Indices) -> object:
    indices = compact(indices)
    if isinstance(indices, range):
        return [indices.start, len(indices), indices.step if len(indices) > 1 else 1]
    return values_checksum(indices.astype(np.int64))


def files_outline(features: Sequence[Feature]) -> str:
    """Hash, for each time step that is read from a series, its file, its index there, and how it decodes."""
    known: dict[tuple[Source, IndexMap | int], list[int]] = {}
    outlines = []
    for run in stored_runs(features):
        source = run.source
        if not isinstance(source, ChunkedArray):
            series = 0 if source.series_axis is None else run.axes[source.series_axis]
            if (source, series) not in known:
                known[source, series] = _series_outline(source, series)
            outlines.append(known[source, series])
    return digest(outlines)


def _series_outline(source: Source, series: IndexMap | int) -> list[int]:
    indices = as_array(series.indices) if isinstance(series, IndexMap) else np.array([series])
    numbers, within = source.find(indices)
    used, member_of_step = np.unique(numbers, return_inverse=True)
    members = map(source.member, used.tolist())
    hashes = np.array([digest_number(array.name.label, array.decoding, axes) for array, axes in members])
    return [values_checksum(hashes[member_of_step]), values_checksum(within.astype(np.int64))]
