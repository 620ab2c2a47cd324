"""Comparing the values of two Plans that have the same labels, and reading only what might differ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array
from ..._core.digests import mix
from ..._core.tasks import Runner
from ..._integrity.chunks.chunk_index import ChunkIndex
from ..._integrity.chunks.field_ids import FieldIdentifier
from ..._plan.features import Feature, FieldIds, Stored
from ..._plan.plan import Plan
from ..._plan.used_runs import LeadingDims, used_runs
from ..._reading.batches import batchings, narrowed
from ..._reading.reader import Reader


class Difference(NamedTuple):
    """One value. Differences sort by time, then by feature."""

    step: int
    column: int
    size: float  # infinite where just one of the two is NaN
    text: str


class Differences(NamedTuple):
    value_count: int
    columns: frozenset[int]
    first: Difference
    largest: Difference

    def joined(self, other: "Differences") -> "Differences":
        return Differences(
            self.value_count + other.value_count,
            self.columns | other.columns,
            min(self.first, other.first),
            min(self.largest, other.largest, key=lambda difference: (-difference.size, difference)),
        )


class _Places:
    """Tells stored fields apart by where their chunks lie, which takes no look at any."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self._chunk_index = chunk_index = ChunkIndex()
        chunk_index.add(used_runs(features))
        places = map(chunk_index.place, range(len(chunk_index)))
        addresses = [array.chunk_address(array.chunk_indices(number)) for array, number in places]
        self._by_slab = mix(chunk_index.by_slab(np.array(addresses, np.uint64)), chunk_index.slabs)

    def field_ids(self, run: Stored, leading: LeadingDims, steps: Array) -> FieldIds:
        return self._chunk_index.field_ids(self._by_slab, run, leading, steps)


@dataclass(frozen=True)
class Comparison:
    """Of the features that two Plans share in one category."""

    plan: Plan
    readers: tuple[Reader, Reader]
    #: By feature and time step: whether the two are not known to come from the same bytes in the same way.
    is_in_doubt: Array

    @classmethod
    def of(cls, first: Plan, second: Plan, category: str, names: Sequence[str]) -> "Comparison":
        def reader_of(plan: Plan) -> Reader:
            by_name = {feature.name: feature for feature in plan.categories[category].features}
            return Reader.of(plan, category, [by_name[name] for name in names])

        readers = reader_of(first), reader_of(second)
        namers = [
            FieldIdentifier(each.sizes, each.features[0].along, _Places(each.features)) for each in readers
        ]
        is_in_doubt = [
            (namers[0].fields(one).ids != namers[1].fields(other).ids).reshape(one.length, -1).any(1)
            | (one.dtype != other.dtype)
            for one, other in zip(readers[0].features, readers[1].features, strict=True)
        ]
        return cls(first, readers, np.array(is_in_doubt))

    def differences(self, runner: Runner) -> Differences | None:
        columns = np.flatnonzero(self.is_in_doubt.any(1))
        if not len(columns):
            return None
        reader = self.readers[0]
        doubted = replace(reader, features=tuple(reader.features[column] for column in columns))
        groups = [(columns[batching.columns], batching) for batching in batchings(doubted)]
        tasks = [
            (group.tolist(), steps)
            for group, batching in groups
            for steps in batching.batches(np.flatnonzero(self.is_in_doubt[group].any(0)))
        ]
        total = None
        for _, found in runner.run(
            self._compare, tasks, title=f"Comparing {reader.category}", total=len(tasks), unit="reads"
        ):
            if found:
                total = total.joined(found) if total else found
        return total

    def _compare(self, task: tuple[list[int], Array]) -> Differences | None:
        columns, steps = task
        one, other = (
            narrowed(reader, columns, steps).read(by_feature=True, threads=1) for reader in self.readers
        )
        differs = (one != other) & ~((one != one) & (other != other))
        if not differs.any():
            return None
        # With features before points, the first in this order is of the first feature at the first time.
        one, other, differs = (values.swapaxes(-1, -2) for values in (one, other, differs))
        places = np.flatnonzero(differs)
        sizes = np.nan_to_num(np.abs(one[differs].astype(float) - other[differs]), nan=np.inf, posinf=np.inf)

        def difference(number: int) -> Difference:
            index = np.unravel_index(places[number], differs.shape)
            *leading, column, point = map(int, index)
            along = self.readers[0].features[0].along
            positions = dict(zip(self.readers[0].sizes, [*leading, point], strict=True))
            if along:
                positions[along] = int(steps[positions[along]])
            name = self.readers[0].features[columns[column]].name
            text = f"{name} at {self._place_text(positions)}: {one[index]!s} in A, {other[index]!s} in B"
            return Difference(positions[along] if along else 0, columns[column], float(sizes[number]), text)

        by_column = np.moveaxis(differs, -2, 0).reshape(len(columns), -1).any(1)
        differing = frozenset(np.array(columns)[by_column].tolist())
        return Differences(len(places), differing, difference(0), difference(int(sizes.argmax())))

    def _place_text(self, positions: dict[str, int]) -> str:
        *leading, field_dim = positions
        names = self.plan.grid.axes or (field_dim,)
        by_name = {dim: positions[dim] for dim in leading} | dict.fromkeys(names, positions[field_dim])
        return ", ".join(
            f"{name} {self.plan.axis(name).text(position)}" for name, position in by_name.items()
        )
