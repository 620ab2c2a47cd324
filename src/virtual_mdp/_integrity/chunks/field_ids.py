"""Field ids: naming each field by the stored bytes and the code that it comes from, never by where it is.

An id is mixed from two parts. The *family* is a hash of what all the fields of a run have in common, such as
its function and its points, and names the table in the cache that has their moments. The second part tells
the run's fields apart, by their checksums or by the ids of their operands.
"""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np
import xarray as xr

from ..._core import times
from ..._core.arrays import Array, as_array
from ..._core.digests import digest, digest_number, mix
from ..._plan.features import Feature, FieldIds, IndexMap, Run, Stored
from ..._plan.runs.weights import Weights
from ..._plan.used_runs import LeadingDims
from ..checksums import values_checksum


class Fields(NamedTuple):
    """An id for each of some fields of a feature, shaped (time, other leading dimensions...)."""

    ids: Array
    is_known: Array  # by time step; an id is void while the checksums behind it are not known
    families: list[tuple[str, slice]]  # for each run: its family, and its rows

    def of_differences(self, order: int) -> Array:
        """Return the ids of the differences in time of this order. Those of the first `order` are void."""
        return mix(*(np.roll(self.ids, lag, 0) for lag in range(order + 1))) if order else self.ids


class StoredFieldNamer(Protocol):
    """What gives stored fields their ids. A `WorkingLedger` does so by their checksums."""

    def field_ids(self, run: Stored, leading: LeadingDims, steps: Array) -> FieldIds: ...


class _HashedCoordinate(NamedTuple):
    shared: str  # by all fields
    by_field: Array
    variable: xr.Variable  # holding on to it keeps its id from being reused


class FieldIdentifier:
    """Gives the field ids of features with the same dimensions. It is a `Describer` and a `FieldNamer`."""

    def __init__(self, sizes: Mapping[str, int], along: str | None, stored: StoredFieldNamer) -> None:
        *leading, field_dim = sizes
        self._stored, self._points = stored, sizes[field_dim]
        self.leading = (along, *(dim for dim in leading if dim != along))
        self._other_sizes = tuple(sizes[str(dim)] for dim in self.leading[1:])
        self._families: dict[Run, str] = {}
        self._map_hashes: dict[IndexMap, int] = {}
        self._coordinates: dict[int, _HashedCoordinate] = {}

    def fields(self, feature: Feature, steps: Array | None = None) -> Fields:
        """Return the ids of a feature's fields at some rising time steps, by default at all."""
        ids, is_known, families = self._fields(feature, steps)
        return Fields(
            np.ascontiguousarray(np.broadcast_to(ids, (len(ids), *self._other_sizes))), is_known, families
        )

    def _fields(self, feature: Feature, steps: Array | None) -> Fields:
        """Like `fields`, but not broadcast, since an operand may have other sizes than its result."""
        if steps is None or feature.along is None:
            steps = np.arange(feature.length)
        ids, is_known, families = [], [], []
        for start, run in feature.runs_at(steps):
            rows = slice(*np.searchsorted(steps, [start, start + run.length]).tolist())
            name, of_run = self._family_of(run), run.field_ids(self, steps[rows] - start)
            by_step = np.full((rows.stop - rows.start, *[1] * len(self._other_sizes)), int(name[:15], 16))
            ids.append(mix(by_step, of_run.ids))
            is_known.append(np.broadcast_to(of_run.is_known, len(by_step)))
            families.append((name, rows))
        shape = np.broadcast_shapes(*(part.shape[1:] for part in ids))
        ids = [np.broadcast_to(part, (len(part), *shape)) for part in ids]
        return Fields(np.concatenate(ids), np.concatenate(is_known), families)

    def _family_of(self, run: Run) -> str:
        if run not in self._families:
            # For a field that is the same at every point, nothing else tells how many points there are.
            self._families[run] = digest(self._points, run.library, run.recipe(self))
        return self._families[run]

    # What the fields of a run have in common

    def feature(self, feature: Feature) -> object:
        return [self._family_of(feature.runs[0]), _as_an_argument(feature)]

    def index_map(self, index_map: IndexMap) -> object:
        if index_map.dim in self.leading:
            return "leading"
        if index_map not in self._map_hashes:
            self._map_hashes[index_map] = values_checksum(as_array(index_map.indices))
        return [self._map_hashes[index_map]]

    def coordinate(self, variable: xr.Variable) -> object:
        return [self._hashed(variable).shared, _as_an_argument(variable)]

    def weights(self, weights: Weights) -> object:
        return "leading" if weights.dim and weights.dim in self.leading else weights.checksum

    # What tells them apart

    def of_stored(self, run: Stored, steps: Array) -> FieldIds:
        return self._stored.field_ids(run, self.leading, steps)

    def of_feature(self, feature: Feature, steps: Array) -> FieldIds:
        fields = self._fields(feature, steps)
        return FieldIds(fields.ids, fields.is_known)

    def of_coordinate(self, variable: xr.Variable, steps: Array) -> Array:
        by_field = self._hashed(variable).by_field
        return by_field[steps] if self.leading[0] in variable.dims else by_field

    def _hashed(self, variable: xr.Variable) -> _HashedCoordinate:
        if id(variable) not in self._coordinates:
            self._coordinates[id(variable)] = _HashedCoordinate(*self._hash(variable), variable)
        return self._coordinates[id(variable)]

    def _hash(self, variable: xr.Variable) -> tuple[str, Array]:
        """Return what all fields share of a coordinate, and a hash of what each has of it."""
        leading, values = tuple(str(dim) for dim in variable.dims if dim in self.leading), variable.values
        if not leading:
            return str(values_checksum(values)), mix(0)
        is_number = times.is_temporal(values) or values.dtype.kind in "biuf"
        if len(leading) < variable.ndim or not is_number:
            shape = [variable.sizes[dim] for dim in leading]
            rows = variable.transpose(*leading, ...).values.reshape(np.prod(shape), -1)
            return "rows", self._spread(np.reshape([digest_number(row) for row in rows], shape), leading)
        if times.is_temporal(values):
            return times.calendar_of(values), self._spread(times.ticks(values), leading)
        return "numbers", self._spread(values.astype(np.float64).view(np.uint64), leading)

    def _spread(self, values: Array, dims: tuple[str, ...]) -> Array:
        """Shape values over `dims` to broadcast against all the leading dimensions."""
        ordered = values.transpose([dims.index(dim) for dim in self.leading if dim in dims])
        return ordered[tuple(slice(None) if dim in dims else None for dim in self.leading)]


def _as_an_argument(given: Feature | xr.Variable) -> list[object]:
    """List what a function can see of an argument, besides its values."""
    attrs = {key: str(value) for key, value in given.attrs.items()}
    return [given.dtype.kind, given.dtype.itemsize, list(map(str, given.dims)), attrs]
