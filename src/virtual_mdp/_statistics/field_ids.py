"""Naming a field by the stored bytes and the code that it comes from, never by where it is."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from .._core import times
from .._core.arrays import Array, as_array, digest, mix
from .._core.checksums import values_checksum
from .._core.function_lookup import library_of
from .._evidence.survey import Survey
from .._plan.features import Feature, IndexMap, Run, Stored


class Fields(NamedTuple):
    """A number for each of some fields of a feature. Its shape is (time, other leading dimensions...)."""

    ids: Array
    is_known: Array  # by time step; an id is void while the checksums behind it are not known
    series: list[tuple[str, slice]]  # for each run: where its moments are kept, and its rows

    def of_differences(self, order: int) -> Array:
        """A difference is named by all its times. The first `order` steps have none: their ids are void."""
        return mix(*(np.roll(self.ids, lag, 0) for lag in range(order + 1))) if order else self.ids


class Identifier:
    """For features that share their dimensions. It hashes each of their maps and coordinates once."""

    def __init__(self, sizes: Mapping[str, int], along: str | None, survey: Survey) -> None:
        *leading, inner = sizes
        self._survey, self._points = survey, sizes[inner]
        self._lead = (along, *(dim for dim in leading if dim != along))
        self._others = tuple(sizes[str(dim)] for dim in self._lead[1:])
        self._series: dict[Run, str] = {}
        self._maps: dict[IndexMap, int] = {}
        self._coordinates: dict[int, tuple[str, Array, object]] = {}

    def fields(self, feature: Feature, steps: Array | None = None) -> Fields:
        """`steps` rise, and are by default all."""
        if steps is None or feature.along is None:
            steps = np.arange(sum(run.length for run in feature.runs))
        ids, is_known, series, start = [], [], [], 0
        for run in feature.runs:
            rows = slice(*np.searchsorted(steps, [start, start + run.length]).tolist())
            if rows.start < rows.stop:
                name, (own_ids, known) = self._series_of(run), self._ids(run, steps[rows] - start)
                count = rows.stop - rows.start
                ids.append(np.broadcast_to(mix(int(name[:15], 16), own_ids), (count, *self._others)))
                is_known.append(np.broadcast_to(known, count))
                series.append((name, rows))
            start += run.length
        return Fields(np.concatenate(ids), np.concatenate(is_known), series)

    def _series_of(self, run: Run) -> str:
        """What all the run's fields have in common."""
        if run not in self._series:
            # For a field that is the same at every point, nothing else tells how many there are.
            shared: list[object] = [self._points]
            if isinstance(run, Stored):
                shared += [run.source.variable_name, run.fill_missing, *map(self._axis, run.axes)]
            else:
                shared += [run.function, run.code, library_of(run.function), run.kwargs, run.dtype.name]
                for name, operand in sorted(run.inputs.items()):
                    if isinstance(operand, Feature):
                        series = self._series_of(operand.runs[0])
                    else:
                        series = self._coordinate(operand)[0]
                    kind = (str(operand.dtype.kind), operand.dtype.itemsize, list(map(str, operand.dims)))
                    shared += [name, series, kind, {key: str(value) for key, value in operand.attrs.items()}]
            self._series[run] = digest(*shared)
        return self._series[run]

    def _axis(self, axis: IndexMap | int) -> object:
        if isinstance(axis, int):
            return axis
        if axis.dim in self._lead:
            return "leading"
        if axis not in self._maps:
            self._maps[axis] = values_checksum(as_array(axis.indices))
        return [self._maps[axis]]

    def _ids(self, run: Run, steps: Array) -> tuple[Array, Array]:
        """What tells the run's fields apart, and by time step whether that is known."""
        if isinstance(run, Stored):
            return self._survey.field_ids(run, self._lead, steps)
        ids, is_known = mix(0), np.ones(len(steps), bool)
        for _, operand in sorted(run.inputs.items()):
            if isinstance(operand, Feature):
                fields = self.fields(operand, steps)
                ids, is_known = mix(ids, fields.ids), is_known & fields.is_known
            else:
                numbers = self._coordinate(operand)[1]
                ids = mix(ids, numbers[steps] if self._lead[0] in operand.dims else numbers)
        return ids, is_known

    def _coordinate(self, variable: xr.Variable) -> tuple[str, Array]:
        if id(variable) not in self._coordinates:
            # Holding on to the variable keeps its id from being reused.
            self._coordinates[id(variable)] = *self._hashed(variable), variable
        return self._coordinates[id(variable)][:2]

    def _hashed(self, variable: xr.Variable) -> tuple[str, Array]:
        leading = tuple(str(dim) for dim in variable.dims if dim in self._lead)
        values = variable.values
        if not leading:
            return str(values_checksum(values)), mix(0)
        if len(leading) < variable.ndim or not (times.is_temporal(values) or values.dtype.kind in "biuf"):
            rows = variable.transpose(*leading, ...).values.reshape(
                *(variable.sizes[dim] for dim in leading), -1
            )
            numbers = [int(digest(row)[:15], 16) for row in rows.reshape(-1, rows.shape[-1])]
            return "rows", self._spread(np.reshape(numbers, rows.shape[:-1]), leading)
        if times.is_temporal(values):
            return times.calendar_of(values), self._spread(times.ticks(values), leading)
        return "numbers", self._spread(values.astype(np.float64).view(np.uint64), leading)

    def _spread(self, values: Array, dims: tuple[str, ...]) -> Array:
        """Shaped to broadcast against the leading dimensions."""
        ordered = values.transpose([dims.index(dim) for dim in self._lead if dim in dims])
        return ordered[tuple(slice(None) if dim in dims else None for dim in self._lead)]
