"""How the parts of a variable tile its times and any other dimensions on which they differ.

A *cell* is one selected label on each tiled dimension. Every part *claims* the cells that it has labels for,
and one claim wins each cell:

                 step 0   step 3   step 6
    run 00       a.grib   a.grib   b.grib
    run 12       c.grib   c.grib   (a hole)
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr

from ..._core import limits, times
from ..._core.arrays import Array
from ..._core.errors import ConfigError, listing
from ..._formats.cf.forecast_names import is_run
from ..._formats.file_series import NO_MEMBER
from ..._formats.scan import PRESENT
from ..._operations.label_arrays import label_kind, same_values
from ..._plan.axis import Axis
from .likeness import other_units
from .parts import LEADS, Part

_MILLISECOND = times.SECOND // 1000
DuplicateRule = Literal["error", "first", "last"]


class TiledAxis(NamedTuple):
    labels: xr.Variable  # the selected ones, in order
    places: Array  # for the labels of all parts, end to end: where each is among those, or -1
    counts: Array  # by part: how many labels it has


class _Claims(NamedTuple):
    """Columns with a row for each claim. The claims of a part follow each other, in C order."""

    cells: Array  # counted through all tiled dimensions
    parts: Array
    within: Array  # the index in the part, with a column for each tiled dimension
    is_present: Array  # False where a GRIB file lacks the message


def labels_end_to_end(parts: Sequence[Part], dim: str) -> tuple[Array, list[int]]:
    """Return all the parts' labels of one dimension, and the number that each part has."""
    first = next(part for part in parts if dim in part.coords)
    kind, arrays = label_kind(first.coords[dim].data), []
    for part in parts:
        labels = part.coords.get(dim)
        if labels is None or label_kind(labels.data) != kind:
            difference: str | None = f"no {dim}, or one of another kind or calendar"
        else:
            difference = other_units(dim, first.coords[dim], labels)
        if difference:
            raise ConfigError(
                f"{part.file_name} does not match {first.file_name}: it has {difference}.",
                "Leave it out of the input's `path`, or give it an input of its own.",
            )
        arrays.append(part.coords[dim].data.reshape(-1))
    dtypes = {array.dtype for array in arrays}
    if all(dtype.kind == "f" for dtype in dtypes):
        # The level 0.1 is the same in float32 and in float64.
        coarsest = min(dtypes, key=lambda dtype: dtype.itemsize)
        arrays = [array.astype(coarsest) for array in arrays]
    return np.concatenate(arrays), [len(array) for array in arrays]


def distinct_labels(values: Array, is_falling: bool = False) -> tuple[Array, Array]:
    """Return the distinct values in order, and the position of each value among them."""
    numbers = Axis("", values).numbers
    if times.is_temporal(values):
        # Float units leave microseconds behind, by which one time may differ from itself.
        numbers = (numbers + _MILLISECOND // 2) // _MILLISECOND
    _, firsts, positions = np.unique(numbers, return_index=True, return_inverse=True)
    return (values[firsts[::-1]], len(firsts) - 1 - positions) if is_falling else (values[firsts], positions)


@dataclass(frozen=True)
class Tiling:
    """All parts' claims, and the one that wins each cell."""

    parts: Sequence[Part]
    axes: Mapping[str, TiledAxis]
    _claims: _Claims
    _winners: Array  # rows of the claims, in the order of their cells
    _beaten: Array  # for each winner, a row that repeats it, or -1

    @classmethod
    def of(
        cls, parts: Sequence[Part], axes: Mapping[str, TiledAxis], along: str | None, rule: DuplicateRule
    ) -> "Tiling":
        """Settle the claims. One with data beats one without, and then `rule` takes the first or the last."""
        claims = _claims_of(parts, axes)
        # Ranks cost more than all the rest, and count only where claims compete.
        compete = len(np.unique(claims.cells)) < len(claims.cells)
        ranks = _ranks(parts, along)[claims.parts] if compete else claims.parts
        sign = -1 if rule == "last" else 1
        order = np.lexsort((sign * np.arange(len(ranks)), sign * ranks, ~claims.is_present, claims.cells))
        firsts = np.flatnonzero(np.diff(claims.cells[order], prepend=-1))
        winners, seconds = order[firsts], order[np.minimum(firsts + 1, len(order) - 1)]
        is_repeated = (seconds != winners) & (claims.cells[seconds] == claims.cells[winners])
        return cls(
            parts, axes, claims, winners, np.where(is_repeated & claims.is_present[seconds], seconds, -1)
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.labels.size for axis in self.axes.values())

    @property
    def claiming(self) -> list[Part]:
        return [self.parts[number] for number in np.unique(self._claims.parts).tolist()]

    @property
    def winning(self) -> list[Part]:
        return [self.parts[number] for number in np.unique(self._claims.parts[self._winners]).tolist()]

    @property
    def filled_cells(self) -> int:
        return int(self._claims.is_present[self._winners].sum())

    def overruled(self) -> Iterator[tuple[Part, Part]]:
        """Yield each winning part with each other part that claims one of its cells."""
        claims = self._claims
        winners = self._winners[np.searchsorted(claims.cells[self._winners], claims.cells)]
        for winner, other in np.unique(
            np.column_stack([claims.parts[winners], claims.parts]), axis=0
        ).tolist():
            if winner != other:
                yield self.parts[winner], self.parts[other]

    def axes_in_use(self, kept_whole: Collection[str]) -> dict[str, TiledAxis] | None:
        """Return the axes without the labels that no field has. None if there are no such labels."""
        cells = self._claims.cells[self._claims.is_present]
        if not self.axes or not len(cells):
            return None
        axes = dict(self.axes)
        for (dim, axis), used in zip(
            self.axes.items(), map(np.unique, np.unravel_index(cells, self.shape)), strict=True
        ):
            if len(used) < axis.labels.size and dim not in kept_whole:
                # Its last entry keeps a place of -1 as it is.
                new_places = np.full(axis.labels.size + 1, -1)
                new_places[used] = np.arange(len(used))
                axes[dim] = TiledAxis(axis.labels[used], new_places[axis.places], axis.counts)
        return None if all(axes[dim] is self.axes[dim] for dim in axes) else axes

    def members(self) -> tuple[list[Part], Array]:
        """Return the part of each member of the series, and the table that `FileSeries.write` takes."""
        parts, within = self._claims.parts[self._winners], self._claims.within[self._winners]
        ranks = self._ranks_within_parts(parts, within)
        _, firsts, members = np.unique(
            parts * (ranks.max() + 1) + ranks, return_index=True, return_inverse=True
        )
        cells = self._by_cell(np.column_stack([members, within]), [NO_MEMBER, *[0] * len(self.axes)])
        return [self.parts[number] for number in parts[firsts].tolist()], cells

    def _ranks_within_parts(self, parts: Array, within: Array) -> Array:
        """For each winner, say which of its part's members it goes to. That is nearly always the first.

        A member can have only one index for each time. In a lagged ensemble, or where runs fill each other's
        holes, the fields of one time come from several runs of a file, so the file becomes several members.
        """
        if not self.axes or self._claims.is_present.all():
            return np.zeros(len(parts), int)
        places = np.unravel_index(self._claims.cells[self._winners], self.shape)[0]
        size = within[:, 0].max() + 1
        keys, positions = np.unique(
            (parts * self.shape[0] + places) * size + within[:, 0], return_inverse=True
        )
        ranks: Array = np.arange(len(keys)) - np.searchsorted(keys, keys // size * size)
        return ranks[positions]

    def gathered(self, name: str, other_sizes: Mapping[str, int]) -> tuple[Array, Array]:
        """Give a coordinate of the winning parts for each cell, and tell which cells have it."""
        numbers, positions = np.unique(self._claims.parts[self._winners], return_inverse=True)
        coords = [self.parts[number].coords[name] for number in numbers.tolist()]
        chosen = _looked_up(coords, positions, self._claims.within[self._winners], self.axes, other_sizes)
        return self._by_cell(chosen, chosen[0]), self._by_cell(np.ones(len(chosen), bool), False)

    def _by_cell(self, rows: Array, in_holes: object) -> Array:
        """Lay out a row for each winner in the shape of the cells, with `in_holes` where there is none."""
        table = np.empty((math.prod(self.shape), *rows.shape[1:]), rows.dtype)
        table[...] = in_holes
        table[self._claims.cells[self._winners]] = rows
        return table.reshape((*self.shape, *rows.shape[1:]))

    def refuse_duplicates(self, name: str, along: str) -> None:
        if not len(repeated := np.flatnonzero(self._beaten >= 0)):
            return
        rows = [self._winners[repeated[0]], self._beaten[repeated[0]]]
        first, second = (self.parts[number] for number in self._claims.parts[rows])
        files = " and in ".join(dict.fromkeys((first.file_name, second.file_name)))
        remedy = (
            "Keep one with `duplicate_times: first` or `last`, or leave the overlap out by `coord_ranges`."
        )
        if differing := self._differing_labels(first, second):
            remedy = (
                f"They differ in {listing(differing)}: map that in `dim_mapping`, or select by it. {remedy}"
            )
        labels = self._cell_texts(int(self._claims.cells[rows[0]]))
        others = "".join(f" at {dim} {label}" for dim, label in labels.items() if dim != along)
        raise ConfigError(f"{name} has the duplicate time {labels[along]}{others}, in {files}.", remedy)

    def _differing_labels(self, first: Part, second: Part) -> list[str]:
        return [
            name
            for name, labels in first.coords.items()
            if not labels.ndim
            and name not in (*self.axes, LEADS)
            and not same_values(labels, second.coords.get(name))
        ]

    def refuse_holes(self, name: str, may_fill: bool, needs_all_messages: bool) -> None:
        """Raise ConfigError for a cell that no file has, unless `may_fill` allows it to read as NaN."""
        total, cells = math.prod(self.shape), self._claims.cells[self._winners]
        if needs_all_messages:
            cells = cells[self._claims.is_present[self._winners]]
        if len(cells) == total or (may_fill and total <= limits.CHUNKS_OF_A_VARIABLE):
            return
        hole = int(np.argmax(np.append(cells != np.arange(len(cells)), True)))
        place = ", ".join(f"{dim} {label}" for dim, label in self._cell_texts(hole).items())
        raise ConfigError(
            f"no file has {name} at {place}. {total - len(cells):,} of its {total:,} combinations of "
            f"{listing(self.axes)} are missing.",
            "Add the files, narrow the selection with `coord_ranges`, or read such holes as NaN with "
            "`missing_chunks: fill`.",
        )

    def _cell_texts(self, cell: int) -> dict[str, str]:
        positions = np.unravel_index(cell, self.shape)
        return {
            dim: Axis(dim, axis.labels.values).text(int(position))
            for (dim, axis), position in zip(self.axes.items(), positions, strict=True)
        }


def _claims_of(parts: Sequence[Part], axes: Mapping[str, TiledAxis]) -> _Claims:
    """List each part's selected labels in all their combinations, for all parts at once."""
    owners = np.arange(len(parts))
    cells, within = np.zeros(len(parts), int), np.zeros((len(parts), 0), int)
    for axis in axes.values():
        selected, starts = np.flatnonzero(axis.places >= 0), np.cumsum([0, *axis.counts])
        # Each claim so far becomes one for each label that its part has selected on this axis.
        bounds = np.searchsorted(selected, starts)
        repeats = np.diff(bounds)[owners]
        rows = np.repeat(np.arange(len(owners)), repeats)
        owners, ranks = owners[rows], np.arange(len(rows)) - (np.cumsum(repeats) - repeats)[rows]
        labels = selected[bounds[owners] + ranks]
        cells = cells[rows] * axis.labels.size + axis.places[labels]
        within = np.column_stack([within[rows], labels - starts[owners]])
    is_present = np.ones(len(cells), bool)
    if numbers := [number for number, part in enumerate(parts) if PRESENT in part.coords]:
        by_field = (parts[number].coords[PRESENT] for number in numbers)
        by_cell = [present.any([dim for dim in present.dims if dim not in axes]) for present in by_field]
        rows = np.flatnonzero(np.isin(owners, numbers))
        is_present[rows] = _looked_up(by_cell, np.searchsorted(numbers, owners[rows]), within[rows], axes, {})
    return _Claims(cells, owners, within, is_present)


def _looked_up(
    coords: Sequence[xr.Variable],
    owners: Array,
    within: Array,
    tiled: Collection[str],
    other_sizes: Mapping[str, int],
) -> Array:
    """Give a coordinate for some claims, each of which has its number in `coords` and its indices there."""
    arrays, strides = [], np.zeros((len(coords), len(tiled)), int)
    for number, labels in enumerate(coords):
        if labels.ndim or other_sizes:
            sizes = {dim: labels.sizes[dim] for dim in tiled if dim in labels.dims}
            labels = labels.set_dims({**sizes, **other_sizes})
            strides[number, [dim in sizes for dim in tiled]] = [
                math.prod(labels.shape[axis + 1 : len(sizes)]) for axis in range(len(sizes))
            ]
        arrays.append(labels.data.reshape(-1, *other_sizes.values()))
    starts = np.cumsum([0, *map(len, arrays)])
    values: Array = np.concatenate(arrays)[starts[owners] + (within * strides[owners]).sum(1)]
    return values


def _ranks(parts: Sequence[Part], along: str | None) -> Array:
    """Order the parts by their first times, then by their runs, and then as the input lists them."""
    if along is None:
        return np.arange(len(parts))

    def key(number: int) -> list[float]:
        coords = parts[number].coords
        runs = [name for name, labels in coords.items() if is_run(name, labels) or name == "time"]
        dated = [name for name in runs if times.is_dates(coords[name].data)]
        return [Axis(name, coords[name].data.reshape(-1)).numbers.min() for name in (along, *dated[:1])]

    return np.argsort(sorted(range(len(parts)), key=key))
