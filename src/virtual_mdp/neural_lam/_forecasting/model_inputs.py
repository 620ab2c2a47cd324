"""What a model gets for one forecast, and whether the datastore has it.

A *start* is the time of the last known state, in ticks, and an *offset* counts time steps from it:

    offset      1 - past ...  -1   0   1  ...  steps  ...  steps + future
    state                      x   x
    boundary                           x  ...    x
    forcing        x     ...   x   x   x  ...    x    ...        x

After the start, only the boundary's points of the state are read.
"""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Literal, TypeAlias

import numpy as np

from ..._core import times
from ..._core.arrays import Array, as_indexer
from ..._core.errors import ConfigError
from ..._plan.features import GRID, LEAD
from ..._plan.runs.unknown_run import UnknownValuesError
from ..._storage.disk.checkpoint_record import Record
from .._batches.sample_windows import INITIAL_STEPS
from .._lam_datastore import VirtualMDPDatastore, internals_of
from .raw_values import RawValues, bad_values

MEMBER = "ensemble_member"
_Part: TypeAlias = Literal["state", "boundary", "forcing"]
_Place: TypeAlias = tuple[int, ...]  # a position in time and, among forecasts, one of the lead times


class ModelInputs:
    def __init__(
        self, datastore: VirtualMDPDatastore, record: Record, steps: int, past: int, future: int
    ) -> None:
        plan, self._datastore = internals_of(datastore).plan, datastore
        self.steps, self._window = steps, past + 1 + future
        self.step = round(datastore.step_length.total_seconds() * times.SECOND)
        arrays = {category: datastore.get_dataarray(category, None) for category in ("state", "forcing")}
        self._variables = {name: array.variable for name, array in arrays.items() if array is not None}
        self.member_count = self._variables["state"].sizes.get(MEMBER, 1)
        self._raw = {name: RawValues(plan, name, record) for name in self._variables}
        self._boundary = np.flatnonzero(datastore.boundary_mask.values)
        self._interior = np.flatnonzero(datastore.boundary_mask.values == 0)
        self._offsets: dict[_Part, range] = {
            "state": range(1 - INITIAL_STEPS, 1),
            "boundary": range(1, steps + 1) if len(self._boundary) else range(0),
            "forcing": range(1 - past, steps + future + 1) if "forcing" in self._variables else range(0),
        }
        self.time = plan.axis(str(plan.time_dim))
        if not times.is_dates(self.time.values):
            raise ConfigError(f"{plan.name} labels {self.time.name} with plain numbers.", "It needs dates.")
        self._times = _positions(self.time.comparable)
        self._leads = _positions(plan.axis(LEAD).comparable) if datastore.is_forecast else None
        # As in neural-lam, a run of another model gives one forecast, from its first lead times.
        self._lead = min(self._leads) + (max(INITIAL_STEPS, past) - 1) * self.step if self._leads else 0
        #: The starts that the datastore has a time step for, and how far apart they usually are.
        self.starts, self.spacing = self.time.comparable + self._lead, plan.time_step or self.step
        self._bad_values: dict[tuple[_Part, _Place], str | None] = {}

    def date(self, tick: int) -> str:
        return times.label_text(times.from_ticks(np.array([tick]), times.calendar_of(self.time.values)), 0)

    def _place(self, start: int, offset: int) -> _Place:
        """Find a time step in the datastore. A position is -1 where it has none."""
        if self._leads is None:
            return (self._times.get(start + offset * self.step, -1),)
        return self._times.get(start - self._lead, -1), self._leads.get(self._lead + offset * self.step, -1)

    def _needs(self) -> Iterator[tuple[_Part, int]]:
        return ((part, offset) for part, offsets in self._offsets.items() for offset in offsets)

    def lack(self, start: int) -> str | None:
        """Say which time step a forecast needs and the datastore lacks. This reads nothing."""
        for part, offset in self._needs():
            if -1 in self._place(start, offset):
                run = f", in the run of {self.date(start - self._lead)}" if self._leads else ""
                date = self.date(start + offset * self.step)
                return f"needs the {part} at {date}{run}, but the datastore has no such time step"
        return None

    def fault(self, start: int) -> str | None:
        """Say why there can be no forecast from `start`. Each field is read only for the first to ask."""
        if lack := self.lack(start):
            return lack
        for part, offset in self._needs():
            key = (part, self._place(start, offset))
            if key not in self._bad_values:
                self._bad_values[key] = self._look_at(part, start, offset)
            if bad := self._bad_values[key]:
                return f"needs the {part} at {self.date(start + offset * self.step)}, {bad}"
        return None

    def _look_at(self, part: _Part, start: int, offset: int) -> str | None:
        names = self._datastore.get_vars_names("forcing" if part == "forcing" else "state")
        try:
            for member in range(self.member_count):
                values = self._read(part, start, offset, member)
                if bad := bad_values(values, names) or self._hidden_by_transforms(
                    part, start, offset, member
                ):
                    return f"which has {bad}"
        except UnknownValuesError as error:
            return f"but {error.finding}"
        return None

    def _hidden_by_transforms(self, part: _Part, start: int, offset: int, member: int) -> str | None:
        raw = self._raw["forcing" if part == "forcing" else "state"]
        field, earlier = (self._field(start, each, member) for each in (offset, offset - 1))
        inside = None if part == "boundary" else raw.fault(field, self._interior)
        # The boundary may lie wholly where a feature has no values, as beyond the range of a radar.
        return inside or raw.fault(field, self._boundary, field if -1 in earlier.values() else earlier)

    def _field(self, start: int, offset: int, member: int) -> dict[str, int]:
        return {**dict(zip((self.time.name, LEAD), self._place(start, offset), strict=False)), MEMBER: member}

    def _read(self, part: _Part, start: int, offset: int, member: int) -> Array:
        variable = self._variables["forcing" if part == "forcing" else "state"]
        points = as_indexer(self._boundary) if part == "boundary" else slice(None)
        chosen = variable.isel({**self._field(start, offset, member), GRID: points}, missing_dims="ignore")
        return np.asarray(chosen.values, np.float32)

    def initial_states(self, start: int, member: int) -> Array:
        return np.stack([self._read("state", start, offset, member) for offset in self._offsets["state"]])

    def drivers(self, start: int, member: int) -> Iterator[tuple[Array, Array]]:
        """Yield for each step a state that is zero within the boundary, and the window of forcing."""
        shape = self._variables["state"].shape[-2:]
        forcings = (self._read("forcing", start, offset, member) for offset in self._offsets["forcing"])
        window = deque[Array](maxlen=self._window)
        for offset in range(1, self.steps + 1):
            state = np.zeros(shape, np.float32)
            if len(self._boundary):
                state[self._boundary] = self._read("boundary", start, offset, member)
            window.extend(itertools.islice(forcings, 1 if window else self._window))
            # neural-lam has the steps of one feature side by side.
            yield state, np.stack(window, -1).reshape(shape[0], -1) if window else state[:, :0]


def _positions(ticks: Array) -> dict[int, int]:
    return {tick: position for position, tick in enumerate(ticks.tolist())}
