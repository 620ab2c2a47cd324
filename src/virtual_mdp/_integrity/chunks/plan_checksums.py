"""Checksums of what a Plan reads and computes. They leave out the stored bytes, which a ledger covers.

A manifest has them as `outline` and `files_outline`, and opening compares them. So they must never change.
"""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import xarray as xr

from ..._core.arrays import Indices, compact
from ..._core.digests import digest, digest_number
from ..._plan.chunking.addressing import Placement
from ..._plan.chunking.stored_arrays import ChunkedArray
from ..._plan.features import GRID, Feature, IndexMap, Stored, stored_runs
from ..._plan.plan import Plan
from ..._plan.runs.weights import Weights
from ..checksums import values_checksum


def plan_checksum(plan: Plan) -> str:
    """Hash a Plan's features, runs, labels and splits. `file_list_checksum` adds the files of its series."""
    describer = _PlanDescriber()
    features = {
        name: [
            category.dims,
            *([feature.name, feature.store, describer.feature(feature)] for feature in category.features),
        ]
        for name, category in plan.categories.items()
    }
    labelling = (name for dim in plan.dims for name in (plan.grid.identifying if dim == GRID else [dim]))
    labels = {name: values_checksum(plan.coords[name].values) for name in labelling}
    steps = {split: plan.split_steps(split) for split in plan.requests if split in plan.splits}
    requests = {split: [*plan.requests[split], within.start, within.stop] for split, within in steps.items()}
    return digest(features, labels, plan.time_step, requests)


class _PlanDescriber:
    """A `Describer` that leaves nothing out. It hashes each shared index map and coordinate only once."""

    def __init__(self) -> None:
        self._descriptions: dict[int, tuple[object, object]] = {}

    def feature(self, feature: Feature) -> object:
        return [feature.dtype.name, *([run.length, *run.recipe(self)] for run in feature.runs)]

    def index_map(self, index_map: IndexMap) -> object:
        return self._once(index_map, lambda: [index_map.dim, _described_indices(index_map.indices)])

    def coordinate(self, variable: xr.Variable) -> object:
        return self._once(variable, lambda: [list(map(str, variable.dims)), values_checksum(variable.values)])

    def weights(self, weights: Weights) -> object:
        return weights.checksum

    def _once(self, subject: object, describe: Callable[[], object]) -> object:
        if id(subject) not in self._descriptions:
            # Holding on to the subject keeps its id from being reused.
            self._descriptions[id(subject)] = describe(), subject
        return self._descriptions[id(subject)][0]


def _described_indices(indices: Indices) -> object:
    indices = compact(indices)
    if isinstance(indices, range):
        return [indices.start, len(indices), indices.step if len(indices) > 1 else 1]
    return values_checksum(indices.astype(np.int64))


def file_list_checksum(features: Sequence[Feature]) -> str:
    """Hash, for each cell that is read from a series, its file, its index there, and how it decodes."""
    known: dict[Hashable, list[int]] = {}
    by_run = []
    for run in stored_runs(features):
        if not isinstance(run.source, ChunkedArray):
            key = (run.source, *(run.axes[axis] for axis in run.source.series_axes))
            if key not in known:
                known[key] = _series_checksums(run)
            by_run.append(known[key])
    return digest(by_run)


def _series_checksums(run: Stored) -> list[int]:
    placement = Placement(run, None, range(1))
    used, member_of_cell = np.unique(placement.members.ravel(), return_inverse=True)
    members = map(run.source.member, used.tolist())
    hashes = np.array([digest_number(array.name.label, array.decoding, axes) for array, axes in members])
    within = [placement.indices[axis] for axis in run.source.series_axes] or [np.zeros(1)]
    return [values_checksum(hashes[member_of_cell]), values_checksum(np.ravel(within).astype(np.int64))]
