"""Comparing the values of two Plans that have the same labels, for both `diff` and `dedupe`."""

import itertools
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
    """One value that differs. Differences sort by time, and then by feature."""

    step: int
    column: int
    positions: tuple[int, ...]  # along each dimension of the category
    size: float  # infinite where just one of the two is NaN
    texts: tuple[str, str]  # of the two values


class Differences(NamedTuple):
    """A summary of all the values that differ."""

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


class _ChunkAddresses:
    """Gives stored fields their ids by where their chunks lie, so that no chunk has to be read."""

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
    """The features of one category in two Plans, side by side. All NaNs count as equal."""

    readers: tuple[Reader, Reader]
    #: By feature and time step: whether the two fields have to be read to tell if they are equal.
    is_in_doubt: Array
    #: Whether equal numbers must also have the same bits, as 0.0 and -0.0 have not.
    is_bitwise: bool

    @classmethod
    def bit_for_bit(cls, first: Plan, second: Plan, category: str) -> "Comparison":
        """Compare every value of a category, which has the same dtype and features in both Plans."""
        readers = Reader.of(first, category), Reader.of(second, category)
        features = readers[0].features
        return cls(readers, np.ones((len(features), features[0].length), bool), is_bitwise=True)

    @classmethod
    def by_value(cls, first: Plan, second: Plan, category: str, names: Sequence[str]) -> "Comparison":
        """Compare some features. Fields that come from the same chunks in the same way are not read."""

        def reader_of(plan: Plan) -> Reader:
            by_name = {feature.name: feature for feature in plan.categories[category].features}
            return Reader.of(plan, category, [by_name[name] for name in names])

        readers = reader_of(first), reader_of(second)
        identifiers = [
            FieldIdentifier(each.sizes, each.features[0].along, _ChunkAddresses(each.features))
            for each in readers
        ]
        is_in_doubt = [
            (identifiers[0].fields(one).ids != identifiers[1].fields(other).ids)
            .reshape(one.length, -1)
            .any(1)
            | (one.dtype != other.dtype)
            for one, other in zip(readers[0].features, readers[1].features, strict=True)
        ]
        return cls(readers, np.array(is_in_doubt), is_bitwise=False)

    def differences(self, runner: Runner, stop_at_first: bool = False) -> Differences | None:
        """Read the fields that are in doubt, and return None if they are all equal.

        With `stop_at_first`, the summary covers only what was read by then, but `first` is the earliest.
        """
        columns = np.flatnonzero(self.is_in_doubt.any(1))
        if not len(columns):
            return None
        reader = self.readers[0]
        doubted = replace(reader, features=tuple(reader.features[column] for column in columns))
        groups = [(columns[batching.columns], batching) for batching in batchings(doubted, stop_at_first)]
        tasks = [
            (group.tolist(), steps)
            for group, batching in groups
            for steps in batching.batches(np.flatnonzero(self.is_in_doubt[group].any(0)))
        ]
        total: Differences | None = None
        # Reads that are under way still finish, so no earlier difference is missed.
        waiting = itertools.takewhile(lambda _: total is None or not stop_at_first, tasks)
        for _, found in runner.run(
            self._compare, waiting, title=f"Comparing {reader.category}", total=len(tasks), unit="reads"
        ):
            if found:
                total = total.joined(found) if total else found
        return total

    def _compare(self, task: tuple[list[int], Array]) -> Differences | None:
        columns, steps = task
        one, other = (
            narrowed(reader, columns, steps).read(by_feature=True, threads=1) for reader in self.readers
        )
        as_bits = f"u{one.itemsize}"
        differs = one.view(as_bits) != other.view(as_bits) if self.is_bitwise else one != other
        differs &= ~((one != one) & (other != other))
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
            step = 0
            if along:
                step = positions[along] = int(steps[positions[along]])
            texts = str(one[index]), str(other[index])
            return Difference(step, columns[column], tuple(positions.values()), float(sizes[number]), texts)

        by_column = np.moveaxis(differs, -2, 0).reshape(len(columns), -1).any(1)
        differing = frozenset(np.array(columns)[by_column].tolist())
        return Differences(len(places), differing, difference(0), difference(int(sizes.argmax())))

    def place_text(self, plan: Plan, found: Difference, point_labels: Sequence[str] = ()) -> str:
        """Name a value's feature and labels in `plan`. `point_labels` may stand in for the last dimension."""
        reader = self.readers[0]
        *leading, (last_dim, point) = zip(reader.sizes, found.positions, strict=True)
        positions = [*leading, *((name, point) for name in point_labels or (last_dim,))]
        labels = ", ".join(f"{name} {plan.axis(name).text(position)}" for name, position in positions)
        return f"{reader.features[found.column].name} at {labels}"
