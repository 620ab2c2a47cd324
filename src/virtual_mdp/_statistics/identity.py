"""Naming a field by what it is, never by what a config calls it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from .._core import times
from .._core.arrays import Array, Indices, as_array, digest, mix
from .._core.functions import code_digest
from .._plan.features import Feature, IndexMap, Run, Stored


class Fields(NamedTuple):
    """A number for each of a feature's fields. Its shape is (time, other leading dimensions...)."""

    ids: Array
    series: list[tuple[str, slice]]  # for each run: where its moments are kept, and its steps

    def of_differences(self, order: int) -> Array:
        """A difference is named by all its times. The first `order` steps have none: their ids are void."""
        return mix(*(np.roll(self.ids, lag, 0) for lag in range(order + 1))) if order else self.ids


class Identifier:
    """For features that share their dimensions; it hashes each of their maps once."""

    def __init__(self, sizes: Mapping[str, int], along: str | None) -> None:
        *leading, inner = sizes
        self._points = sizes[inner]
        self._lead = [along, *(dim for dim in leading if dim != along)]
        self._others = tuple(sizes[str(dim)] for dim in self._lead[1:])
        self._digests: dict[int, tuple[str, object]] = {}

    def fields(self, feature: Feature) -> Fields:
        ids, series, start = [], [], 0
        for run in feature.runs:
            name, own = self._run(run)
            ids.append(np.broadcast_to(mix(int(name[:15], 16), own), (run.length, *self._others)))
            series.append((name, slice(start, start + run.length)))
            start += run.length
        return Fields(np.concatenate(ids), series)

    def _run(self, run: Run) -> tuple[str, Array]:
        """What all the run's fields have in common, and what tells them apart."""
        # For a field that is the same at every point, nothing else tells how many there are.
        shared: list[object] = [self._points]
        own: list[Array] = []
        if isinstance(run, Stored):
            shared += [run.source.identity, run.fill_missing]
            for number, axis in enumerate(run.axes):
                if isinstance(axis, IndexMap) and axis.dim in self._lead:
                    indices = as_array(axis.indices)
                    indices = run.source.step_ids(indices) if number == run.source.series_axis else indices
                    own.append(self._spread(indices, (axis.dim,)))
                    shared.append("leading")
                else:
                    shared.append(self._digest(axis, axis.indices) if isinstance(axis, IndexMap) else axis)
        else:
            shared += [run.function, code_digest(run.function), run.kwargs, run.dtype.name]
            for name, operand in sorted(run.inputs.items()):
                series, ids = (
                    self._coordinate(operand) if isinstance(operand, xr.Variable) else self._input(operand)
                )
                shared += [
                    name,
                    series,
                    str(operand.dtype.kind),
                    operand.dtype.itemsize,
                    operand.attrs.get("units"),
                ]
                own.append(ids)
        return digest(*shared), mix(0, *own)

    def _input(self, feature: Feature) -> tuple[str, Array]:
        fields = self.fields(feature)
        return fields.series[0][0], fields.ids

    def _coordinate(self, variable: xr.Variable) -> tuple[str, Array]:
        leading = tuple(str(dim) for dim in variable.dims if dim in self._lead)
        values = variable.values
        if not leading:
            return self._digest(variable, values), mix(0)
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

    def _digest(self, owner: object, values: Indices) -> str:
        if id(owner) not in self._digests:
            self._digests[id(owner)] = digest(as_array(values)), owner
        return self._digests[id(owner)][0]
