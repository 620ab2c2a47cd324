"""Reading the steps of a batch, each once, into all the places where they are wanted."""

import itertools
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array
from .._core.process import share_out
from .._reading.lazy_dataset import Fill, Filler, fill_all
from .crops import Crop
from .pool import Fields
from .steps import Step, by_series, fill_of

# Below this, handing a copy to another thread takes longer than making it.
_SMALLEST_SHARED_BYTES = 1 << 18


class Place(NamedTuple):
    """Where a batch wants some steps of one series."""

    steps: Sequence[Step]
    out: Array  # over (step, feature, point)
    crop: Crop | None = None  # None stands for all points


@dataclass(frozen=True)
class BatchReading:
    fillers: Mapping[str, Filler]  # by track
    #: The whole steps that need no reading, such as those that the pool has lent.
    known: Fields
    threads: int
    stop: threading.Event

    def fill(self, places: Sequence[Place], gathered: Collection[str] = ()) -> None:
        """Read each step that is not known straight into the first place that wants it, and copy the rest.

        The tracks in `gathered` are read with one fill for all places, so that a function runs only once.
        """
        whole, first_places = dict(self.known), dict[tuple[Step, Crop | None], Array]()
        fills: dict[str, list[Fill]] = {track: [] for track in self.fillers}
        for track in gathered:
            fills[track] += _gathering_fills([each for each in places if each.steps[0].track == track], whole)
        for place in places:
            for fill in _direct_fills(place, whole, first_places):
                fills[place.steps[0].track].append(fill)
        fill_all(((self.fillers[track], own) for track, own in fills.items()), self.threads, self.stop)

        def copy_into(place: Place) -> None:
            for step, row in zip(place.steps, place.out, strict=True):
                if step in whole and place.crop:
                    place.crop.copy(whole[step], row)
                elif step in whole:
                    row[...] = whole[step]
                elif not np.may_share_memory(row, first := first_places[step, place.crop]):
                    row[...] = first

        self.for_each(places, copy_into)

    def for_each(self, places: Sequence[Place], work: Callable[[Place], None]) -> None:
        is_large = any(place.out.nbytes >= _SMALLEST_SHARED_BYTES for place in places)
        share_out(places, work, self.threads if is_large else 1)


def _gathering_fills(places: Sequence[Place], whole: dict[Step, Array]) -> Iterator[Fill]:
    """Plan to read the new steps of each series into an array of their own, which is noted in `whole`."""
    for steps in by_series({step for place in places for step in place.steps} - whole.keys()):
        values = np.empty((len(steps), *places[0].out.shape[1:]), np.float32)
        whole.update(zip(steps, values, strict=True))
        yield fill_of(steps, values)


def _direct_fills(
    place: Place, whole: Fields, first_places: dict[tuple[Step, Crop | None], Array]
) -> Iterator[Fill]:
    """Plan to read the steps that no place has wanted before, and note those in `first_places`."""
    steps, out, crop = place
    are_new = [
        step not in whole and first_places.setdefault((step, crop), row) is row
        for step, row in zip(steps, out, strict=True)
    ]
    for is_new, group in itertools.groupby(range(len(steps)), are_new.__getitem__):
        if is_new:
            numbers = list(group)
            rows = slice(numbers[0], numbers[-1] + 1)
            yield fill_of(steps[rows], out[rows], crop.points if crop else None)
