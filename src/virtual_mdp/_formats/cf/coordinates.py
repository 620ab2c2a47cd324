"""The coordinates of a NetCDF file or a zarr dataset. Each is decoded only once something lies on it."""

from collections.abc import Collection, Hashable, Iterable, Mapping

import numpy as np
import xarray as xr

from ..._core import limits, times
from ..._core.errors import DataError
from ..._core.text import jsonable
from ..._plan.geography import is_geographic
from .decoding import as_labels, has_date_units
from .forecast_names import VALID_TIME, is_lead, is_member, is_run

#: An attribute of a computed valid time, which names the run and the lead time that were added.
SUM_OF = "sum_of"
_WRF_TIMES = "Times"


class Labels:
    """The coordinates of an undecoded dataset: those that it declares, and those that are asked for."""

    def __init__(self, raw: xr.Dataset, time: str | None, mapped: Collection[str], wants_all: bool) -> None:
        """`time` and the `mapped` names count as coordinates, whether or not the file declares them.

        With `wants_all`, so does any variable that looks like a time, a member, a latitude or a longitude.
        """
        self._stored = {str(name): variable for name, variable in raw.variables.items()}
        self._time = time
        self._decoded: dict[str, xr.Variable] = {}
        declared = {*map(str, raw.dims), *map(str, raw.coords), *named_coordinates(raw)}
        #: The dimensions of each coordinate, once it is decoded.
        self.dims: dict[str, tuple[str, ...]] = {}
        for name, stored in self._stored.items():
            is_asked_for = name == time or (name in mapped and len(dims_of(stored)) < 2)
            if name in declared or is_asked_for or (wants_all and _may_be_a_label(name, stored)):
                self.dims[name] = dims_of(stored)
        self.geographic = [name for name in self.dims if is_geographic(name, self._stored[name])]
        #: The latitudes and longitudes that xarray would not take for coordinates.
        self.undeclared = [name for name in self.geographic if name not in declared]
        if time in raw.dims and time not in self.dims:
            self._date_the_dimension(str(time))
        if (time == VALID_TIME or wants_all) and VALID_TIME not in self.dims:
            self._add_valid_time()
        for name in self.geographic:
            if len(self.dims[name]) > 1 and self._is_time_dim(self.dims[name][0]):
                self._take_once_if_repeated(name)

    def on(self, dims: Iterable[Hashable]) -> dict[str, xr.Variable]:
        """Return the coordinates that have no other dimensions than `dims`."""
        allowed = set(dims)
        return {name: self._labels(name) for name, own in self.dims.items() if allowed.issuperset(own)}

    def _labels(self, name: str) -> xr.Variable:
        if name not in self._decoded:
            stored = self._stored[name]
            check_lengths({name: stored.size})
            labels = as_labels(stored, is_time=name in (self._time, _WRF_TIMES))
            self._decoded[name] = xr.Variable(labels.dims, labels.values, jsonable(labels.attrs))
        return self._decoded[name]

    def _dates_on(self, dim: str) -> list[str]:
        """Name the variables that may date a dimension. WRF's text is more exact than its minutes."""
        names = [name for name, stored in self._stored.items() if dims_of(stored) == (dim,)]
        if _WRF_TIMES in names:
            return [_WRF_TIMES]
        return [name for name in names if has_date_units(self._stored[name])]

    def _is_time_dim(self, dim: str) -> bool:
        return dim == self._time or dim.lower() == "time" or bool(self._dates_on(dim))

    def _date_the_dimension(self, dim: str) -> None:
        """Label a dimension that has no coordinate by the only variable with dates along it."""
        candidates = self._dates_on(dim)
        if len(candidates) == 1 and times.is_dates(self._labels(candidates[0]).values):
            self.dims[dim], self._decoded[dim] = (dim,), self._labels(candidates[0])

    def _add_valid_time(self) -> None:
        """Compute valid_time as the run's start plus the lead time, if the file has one variable for each."""
        small = {name: stored for name, stored in self._stored.items() if stored.ndim < 2}
        leads = [name for name, stored in small.items() if is_lead(name, stored)]
        runs = [name for name, stored in small.items() if is_run(name, stored)]
        if len(leads) != 1:
            return
        lead = self._labels(leads[0])
        # As in cfgrib, a plain `time` is the run's, unless it changes along with the lead time.
        plain_time = small.get("time")
        if not runs and plain_time is not None and set(plain_time.dims).isdisjoint(lead.dims):
            runs = [] if _is_said_to_be_valid(plain_time) else ["time"]
        durations = times.as_durations(lead.values, lead.attrs.get("units"))
        if len(runs) == 1 and durations is not None and self._labels(runs[0]).dtype.kind == "M":
            valid = self._labels(runs[0]) + xr.Variable(lead.dims, durations)
            attrs = {"standard_name": "time", SUM_OF: f"{runs[0]} + {leads[0]}"}
            self._decoded[VALID_TIME] = xr.Variable(valid.dims, valid.values, attrs)
            for name in (*runs, *leads, VALID_TIME):
                self.dims[name] = tuple(map(str, self._decoded[name].dims))

    def _take_once_if_repeated(self, name: str) -> None:
        """Drop the time dimension of latitudes or longitudes that never change, as WRF's mostly do not."""
        stored = self._stored[name]
        if not len(stored):
            return
        first = stored[0].load()
        if all(np.array_equal(first, stored[step], equal_nan=True) for step in range(1, len(stored))):
            self._stored[name], self.dims[name] = first, self.dims[name][1:]


def check_lengths(lengths: Mapping[str, int]) -> None:
    """Refuse absurd lengths. A header can claim any, and memory would run out before a read failed."""
    for name, length in lengths.items():
        if length > limits.DIMENSION_LENGTH:
            raise DataError(
                f"its {name} claims {length:,} labels, above the limit of {limits.DIMENSION_LENGTH:,}"
            )


def named_coordinates(dataset: xr.Dataset) -> set[str]:
    """Collect the names in the `coordinates` attributes of a dataset and of its variables."""
    holders = (dataset.attrs, *(variable.attrs for variable in dataset.variables.values()))
    return {name for attrs in holders for name in str(attrs.get("coordinates", "")).split()}


def _is_said_to_be_valid(time: xr.Variable) -> bool:
    return time.attrs.get("standard_name") == "time" or "valid" in str(time.attrs.get("long_name")).lower()


def dims_of(stored: xr.Variable) -> tuple[str, ...]:
    """Return a variable's dimensions. Text is stored with one more for its characters, which is left out."""
    return tuple(map(str, stored.dims[:-1] if stored.dtype == "S1" else stored.dims))


def _may_be_a_label(name: str, stored: xr.Variable) -> bool:
    if is_geographic(name, stored):
        return "bnds" not in name and "bounds" not in name
    is_dated = name == _WRF_TIMES or has_date_units(stored)
    return len(dims_of(stored)) < 2 and (is_dated or is_lead(name, stored) or is_member(name, stored))
