"""Variables that a dataset stores for every date, and only says are constant.

Their static features read the first date. That is right only if no other date differs, so they are compared
before they are used.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ..._core.arrays import Array
from ..._core.errors import DataError
from ..._core.waiting import Once, looking_at, side_by_side
from ..._storage.files import AbsentError
from ..features import Run, Stored
from .chunk_values import slabs_of
from .stored_arrays import ChunkedArray

_DATE, _VARIABLE, _MEMBER, _POINT = range(4)
# What checking one variable may cost, as dates and as decoded bytes.
_LOCAL_BUDGET, _REMOTE_BUDGET = (8192, 2**30), (256, 2**26)

_Fields = dict[tuple[int, int], Array]  # by variable and date


@dataclass(frozen=True, eq=False)
class StatedConstants:
    """The variables of one array that are said to be constant, and the means to check that."""

    array: ChunkedArray  # over (date, variable, member, point)
    names: Mapping[int, str]  # by their index on the array's second axis
    dates: Array  # of every index on its first axis
    first: int  # the date that static features read
    #: The dates at which nothing shows them to be as at the first.
    doubtful: Array
    _confirmed: set[tuple[int, bool]] = field(default_factory=set, repr=False)

    def confirm(self, variables: Iterable[int], thoroughly: bool = False) -> None:
        """Raise if a variable changes. Unless `thoroughly`, a large dataset is tried at only some dates."""
        unconfirmed = sorted({number for number in variables if (number, thoroughly) not in self._confirmed})
        if not unconfirmed:
            return
        budget = _REMOTE_BUDGET if self.array.is_remote else _LOCAL_BUDGET
        dates = self.doubtful if thoroughly else self.affordable(self.doubtful, *budget)
        for number, date in self.changes(unconfirmed, self.first, dates):
            name, when = self.names[number], np.datetime_as_string(self.dates[date], "m")
            raise DataError(
                f"{self.array.name.shown} has {name} as a constant, but at {when} it differs from its "
                "first field.",
                f"In the view whose base is that dataset, set `categories: {{forcing: [{name}]}}` or leave "
                "it out under `subsetting`.",
            )
        self._confirmed.update((number, thoroughly) for number in unconfirmed)

    def affordable(self, dates: Array, most_dates: int, most_bytes: int) -> Array:
        """Return as many of the dates as the limits allow, evenly spread and with the last among them."""
        date_bytes = self.array.shape[_MEMBER] * self.array.shape[_POINT] * self.array.dtype.itemsize
        count = min(len(dates), most_dates, max(1, most_bytes // date_bytes))
        chosen: Array = dates[np.linspace(len(dates) - 1, 0, count).round().astype(int)[::-1]]
        return chosen

    def changes(self, variables: Sequence[int], model_date: int, dates: Array) -> Iterator[tuple[int, int]]:
        """Yield a variable and a date wherever any member differs from the first member at `model_date`."""
        chunks, counts = self.array.chunks, self.array.chunk_counts
        date_groups = _by_chunk(dates.tolist(), chunks[_DATE])
        for numbers, points in itertools.product(
            _by_chunk(variables, chunks[_VARIABLE]), range(counts[_POINT])
        ):
            model = Once(partial(self._fields, [model_date], numbers, 0, points))
            compare = partial(self._changes_in_chunk, model, numbers, points)
            places = list(itertools.product(date_groups, range(counts[_MEMBER])))
            if self.array.has_remote_chunks and places:
                model.start()
                changes = side_by_side(compare, places, lambda _: self.array.chunk_bytes)
            else:
                changes = looking_at(compare, places if places and model.result() else [])
            yield from itertools.chain.from_iterable(changes)

    def _changes_in_chunk(
        self, model: Once[_Fields], numbers: list[int], points: int, place: tuple[list[int], int]
    ) -> list[tuple[int, int]]:
        dates, members = place
        found = self._fields(dates, numbers, members, points)
        expected = {number: values[0] for (number, _), values in model.result().items()}
        return [
            (number, date)
            for (number, date), values in (found if expected else {}).items()
            if not ((values == expected[number]) | (np.isnan(values) & np.isnan(expected[number]))).all()
        ]

    def _fields(self, dates: Sequence[int], numbers: Sequence[int], members: int, points: int) -> _Fields:
        """Read some variables and dates from one chunk.

        A lost or damaged chunk gives nothing and no error, since a view may leave its date out.
        """
        date_extent, variable_extent = self.array.chunks[:_MEMBER]
        chunk = (dates[0] // date_extent, numbers[0] // variable_extent, members, points)
        pairs = [(number, date) for date in dates for number in numbers]
        picks = [{_DATE: date % date_extent, _VARIABLE: number % variable_extent} for number, date in pairs]
        try:
            return dict(zip(pairs, slabs_of(self.array, chunk, picks), strict=True))
        except DataError as error:
            # A server that fails to answer says nothing about the chunk.
            if self.array.is_remote and not isinstance(error, AbsentError):
                raise
            return {}


def _by_chunk(rising_indices: Iterable[int], extent: int) -> list[list[int]]:
    return [list(group) for _, group in itertools.groupby(rising_indices, lambda index: index // extent)]


@dataclass(frozen=True, eq=False)
class StatedConstant(Stored):
    """A stored run that reads one date of a variable in place of all."""

    among: StatedConstants = field(kw_only=True)


def confirm_constants(runs: Iterable[Run], thoroughly: bool = False) -> None:
    """Raise if one of these runs stands for a variable that changes."""
    variables: dict[StatedConstants, list[int]] = {}
    for run in runs:
        if isinstance(run, StatedConstant):
            number = run.axes[_VARIABLE]
            assert isinstance(number, int)
            variables.setdefault(run.among, []).append(number)
    for constants, numbers in variables.items():
        constants.confirm(numbers, thoroughly)
