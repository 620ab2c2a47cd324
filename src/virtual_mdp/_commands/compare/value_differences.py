"""Comparing the values of two Plans that have the same labels, for both `diff` and `dedupe`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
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
from ..._reading.pass_tasks import Part, Pass, Portion, Task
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

        def of_names(plan: Plan) -> Reader:
            by_name = {feature.name: feature for feature in plan.categories[category].features}
            return Reader.of(plan, category, [by_name[name] for name in names])

        readers = of_names(first), of_names(second)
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
        by_doubt: dict[bytes, list[int]] = {}
        for column in np.flatnonzero(self.is_in_doubt.any(1)).tolist():
            by_doubt.setdefault(self.is_in_doubt[column].tobytes(), []).append(column)
        if not (groups := list(by_doubt.values())):
            return None
        # Each group of columns gives two portions, one from each Plan.
        portions = [
            Portion(
                reader.narrowed(columns=columns),
                np.flatnonzero(self.is_in_doubt[columns[0]]),
            )
            for columns in groups
            for reader in self.readers
        ]
        comparing = Pass(
            portions, runner, lambda number, column: (number // 2, column), together=stop_at_first
        )
        total: Differences | None = None

        def last_step() -> float:
            return total.first.step if total and stop_at_first else math.inf

        for _, of_task in comparing.run(partial(self._compare, groups), "Comparing", last_step):
            for found in filter(None, of_task):
                total = total.joined(found) if total else found
        return total

    def _compare(self, groups: Sequence[list[int]], task: Task) -> list[Differences | None]:
        reads = list(task.in_order())
        return [
            self._compare_read(
                task, (part, twin), read, [groups[part.number // 2][at] for at in part.columns]
            )
            for (part, read), (twin, _) in zip(reads[::2], reads[1::2], strict=True)
        ]

    def _compare_read(
        self, task: Task, parts: tuple[Part, Part], read: int, columns: list[int]
    ) -> Differences | None:
        one, other = (task.read(part, read) for part in parts)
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
            in_read = dict(zip(self.readers[0].sizes, [*leading, point], strict=True))
            positions = task.position(parts[0], read, in_read)
            step = positions.get(self.readers[0].features[0].along or "", 0)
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
