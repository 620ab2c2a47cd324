"""Reading and checking all of an anemoi dataset but its data.

The format has no specification. It is a zarr group whose array `data` lies over (date, variable, member,
point), with small arrays beside it. Each is asked for by name, since a web server cannot list them.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import zarr

from ..._core import times
from ..._core.arrays import Array
from ..._core.digests import digest
from ..._core.errors import DataError, VirtualMDPError, listing
from ..._core.library_internals import array_metadata
from ..._core.type_aliases import Json, JsonObject
from ..._core.warning_filters import quiet_libraries
from ..._plan.features import Level
from ..._plan.kinds.kind import Kind
from ..._storage.files import RefusedError
from ..._storage.remote.known_answers import asking_once
from ..._storage.stores.zarr_keys import chunk_keys
from ..zarr.zarr_view import ZarrView, check_safe_to_read
from .anemoi_kinds import anemoi_kind

DATA = "data"
#: What these attributes say in the one layout that is known. Older datasets lack them.
_KNOWN_LAYOUT = {
    "layout": "gridded",
    "dimensions": ["dates", "variables", "ensembles", "values"],
    "ensemble_dimension": 2,
    "flatten_grid": True,
}
_ARRAYS_BY_OP = {"mean": "mean", "std": "stdev", "min": "minimum", "max": "maximum"}
_TENDENCIES_BY_OP = {"diff_mean": "mean", "diff_std": "stdev"}
_SECONDS_BY_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DESCRIPTIVE_ATTRIBUTES = ("description", "attribution", "licence", "resolution", "proj_string", "uuid")


class AnemoiLayoutError(DataError):
    """An anemoi dataset is not laid out in the way that is known, or contradicts itself."""


class MetadataKeys(NamedTuple):
    """Where one of zarr's formats keeps the metadata."""

    root: str  # with the group's attributes
    array: str  # within an array's directory
    usual_first_chunk: str  # of an array with one dimension

    @property
    def data(self) -> str:
        return f"{DATA}/{self.array}"

    def attributes_in(self, root_content: bytes) -> JsonObject:
        """Raises ValueError if it is not the JSON of a group."""
        document = json.loads(root_content)
        if self.root == "zarr.json" and isinstance(document, dict):
            document = document.get("attributes", {})
        if not isinstance(document, dict):
            raise ValueError("it holds no mapping")
        return document


KEYS_BY_ZARR_FORMAT = {
    2: MetadataKeys(".zattrs", ".zarray", "0"),
    3: MetadataKeys("zarr.json", "zarr.json", "c/0"),
}


class Variable(NamedTuple):
    name: str
    units: str
    long_name: str
    is_computed_forcing: bool
    is_constant: bool


@dataclass(frozen=True, eq=False)
class AnemoiMetadata:
    data: JsonObject  # the `.zarray` or `zarr.json` of `data`
    dtype: np.dtype[Any]
    variables: tuple[Variable, ...]
    kinds: tuple[Kind, ...]  # of the variables
    levels: tuple[Level | None, ...]  # of the variables
    dates: Array  # of every slot, also those that are missing
    is_missing: Array
    latitudes: Array
    longitudes: Array
    field_shape: tuple[int, ...]
    statistics: Mapping[str, Array]  # by mdp's name for the op, with a value per variable
    statistics_period: Array  # its first and its last date
    attrs: Mapping[str, str]  # those that only describe it

    @property
    def members(self) -> int:
        return int(self.data["shape"][2])

    @property
    def is_measured(self) -> Array:
        """For each date, whether it went into the statistics."""
        start, end = self.statistics_period
        dates = self.dates.astype(self.statistics_period.dtype)
        return np.asarray((dates >= start) & (dates <= end) & ~self.is_missing)

    def identity(self, slots: int) -> str:
        """Hash the metadata of the first `slots` dates. Fingerprints hold this, so it must never change."""
        return digest(
            self.attrs.get("uuid"),
            self.dtype.name,
            self.members,
            self.variables,
            self.field_shape,
            self.dates[:slots],
            self.is_missing[:slots],
            self.latitudes,
            self.longitudes,
            self.statistics_period,
            sorted(self.statistics),
            *(self.statistics[op] for op in sorted(self.statistics)),
        )


def read_metadata(view: ZarrView, keys: MetadataKeys, fill_missing: bool) -> AnemoiMetadata:
    """Read and check all but the data. With `fill_missing`, an absent chunk reads as its fill value."""
    with quiet_libraries(), asking_once():
        return _MetadataReader(view, keys, fill_missing).read()


class _MetadataReader:
    def __init__(self, view: ZarrView, keys: MetadataKeys, fill_missing: bool) -> None:
        self._view, self._keys, self._fill_missing = view, keys, fill_missing
        self._name = view.store.name
        with self._decoding(keys.root):
            self._attributes = keys.attributes_in(view.fetch(keys.root) or b"")

    def read(self) -> AnemoiMetadata:
        self._fetch_ahead(["dates", "latitudes", "longitudes", *_ARRAYS_BY_OP.values()])
        self._fetch_ahead(_tendency_names(_stated_step(self._attributes.get("frequency"))))
        data = self._data()
        slots, variable_count, _, points = data.shape
        dates, variables = self._dates(slots), self._variables(variable_count)
        described = self._attributes.get("variables_metadata") or {}
        metadata = AnemoiMetadata(
            data=array_metadata(data),
            dtype=data.dtype.newbyteorder("="),
            variables=variables,
            kinds=tuple(anemoi_kind(one.name, described.get(one.name, {})) for one in variables),
            levels=tuple(_level(described.get(one.name, {}).get("mars")) for one in variables),
            dates=dates,
            is_missing=self._missing(dates),
            latitudes=self._values("latitudes", points, "points"),
            longitudes=self._values("longitudes", points, "points"),
            field_shape=self._field_shape(points),
            statistics=self._statistics(variable_count, times.usual_step(times.ticks(dates))),
            statistics_period=self._statistics_period(dates),
            attrs={
                key: str(self._attributes[key])
                for key in _DESCRIPTIVE_ATTRIBUTES
                if self._attributes.get(key)
            },
        )
        if not metadata.is_measured.any():
            raise self._unusable("it has no date from `statistics_start_date` to `statistics_end_date`")
        return metadata

    def _fetch_ahead(self, names: Iterable[str]) -> None:
        """anemoi writes a small array as one chunk, so that is asked for along with its metadata."""
        keys = self._keys.array, self._keys.usual_first_chunk
        self._view.fetch_ahead(f"{name}/{key}" for name in names for key in keys)

    def _data(self) -> "zarr.Array[Any]":
        for key, known in _KNOWN_LAYOUT.items():
            if self._attributes.get(key) not in (None, known):
                found = json.dumps(self._attributes[key])
                raise self._unknown(f"its `{key}` is {found}, not {json.dumps(known)}")
        data = self._array(DATA)
        if data.ndim != 4:
            raise self._unknown(f"`{DATA}` has {data.ndim} dimensions, not 4")
        if data.dtype.kind != "f":
            raise self._unknown(f"`{DATA}` holds {data.dtype} values, not floats")
        if 0 in data.shape:
            raise self._unusable(f"`{DATA}` is empty, with the shape {data.shape}")
        return data

    def _dates(self, slots: int) -> Array:
        stored = self._values("dates", slots, "dates", kinds="M")
        dates = stored.astype("M8[ns]")
        if not (dates.astype(stored.dtype) == stored).all():
            raise self._unusable("`dates` has one that is not a date between the years 1678 and 2261")
        if not (dates[1:] > dates[:-1]).all():
            raise self._unusable("`dates` is unsorted or repeats a date")
        return dates

    def _missing(self, dates: Array) -> Array:
        is_missing = np.isin(times.ticks(dates), times.ticks(self._stated_dates("missing_dates")))
        if is_missing.all():
            raise self._unusable("`missing_dates` lists all of its dates")
        return is_missing

    def _statistics_period(self, dates: Array) -> Array:
        """Return the first and last date of the statistics. An end that is not stated is the dataset's."""
        starts, ends = (self._stated_dates(f"statistics_{end}_date") for end in ("start", "end"))
        first, last = dates[[0, -1]].astype(starts.dtype)
        return np.array([starts[0] if len(starts) else first, ends[0] if len(ends) else last])

    def _stated_dates(self, key: str) -> Array:
        stated = self._attributes.get(key) or []
        texts = stated if isinstance(stated, list) else [stated]
        with suppress(ValueError):
            if all(isinstance(text, str) for text in texts):
                return np.array(texts, "M8[us]")
        raise self._unknown(f"its `{key}` does not hold dates such as 2020-12-31T18:00:00")

    def _variables(self, count: int) -> tuple[Variable, ...]:
        names = self._variable_names()
        if len(names) != count:
            raise self._unusable(f"`variables` has {len(names)} names, but `{DATA}` has {count} variables")
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise self._unusable(f"`variables` repeats {listing(repeated)}")
        described = self._attributes.get("variables_metadata") or {}
        if not isinstance(described, dict) or not all(isinstance(item, dict) for item in described.values()):
            raise self._unknown("its `variables_metadata` is not a mapping for each variable")
        constants = self._attributes.get("constant_fields") or []
        if not isinstance(constants, list):
            raise self._unknown("its `constant_fields` is not a list of names")
        return tuple(_variable(name, described.get(name, {}), name in constants) for name in names)

    def _variable_names(self) -> list[str]:
        names, positions = self._attributes.get("variables"), self._attributes.get("name_to_index")
        if names is None and isinstance(positions, dict):
            by_position = {
                position: name for name, position in positions.items() if isinstance(position, int)
            }
            names = [by_position.get(position) for position in range(len(positions))]
        if not isinstance(names, list) or not all(name and isinstance(name, str) for name in names):
            raise self._unknown("neither `variables` nor `name_to_index` gives each variable a name")
        return names

    def _field_shape(self, points: int) -> tuple[int, ...]:
        shape = self._attributes.get("field_shape") or [points]
        is_shape = isinstance(shape, list) and all(isinstance(size, int) and size > 0 for size in shape)
        if not is_shape or len(shape) > 2:
            raise self._unknown(f"its `field_shape` is {json.dumps(shape)}, not [points] or [rows, columns]")
        if math.prod(shape) != points:
            raise self._unusable(f"`field_shape` is {shape}, but `{DATA}` has {points} points")
        return tuple(shape)

    def _statistics(self, variable_count: int, time_step: int | None) -> dict[str, Array]:
        self._fetch_ahead(_tendency_names(time_step))
        names = {op: name for op, name in _ARRAYS_BY_OP.items() if self._has(name)}
        for prefix in _tendency_prefixes(time_step):
            # Many datasets have none, and a bucket that may not be listed refuses what it does not have.
            with suppress(RefusedError):
                if all(self._has(prefix + name) for name in _TENDENCIES_BY_OP.values()):
                    names |= {op: prefix + name for op, name in _TENDENCIES_BY_OP.items()}
                    break
        return {op: self._values(name, variable_count, "variables") for op, name in names.items()}

    def _has(self, name: str) -> bool:
        return self._view.fetch(f"{name}/{self._keys.array}") is not None

    def _array(self, name: str) -> "zarr.Array[Any]":
        key = f"{name}/{self._keys.array}"
        content = self._view.fetch(key)
        if content is None:
            raise self._unusable(f"it has no array `{name}`")
        with self._decoding(key):
            metadata = json.loads(content)
            check_safe_to_read(f"{self._name}/{name}", metadata)
        try:
            return zarr.Array.from_dict(zarr.storage.StorePath(self._view, name), metadata)
        except Exception as error:
            # It may be sound, and need a codec or a dtype that this zarr lacks.
            raise AnemoiLayoutError(
                f"{self._name}/{key} describes an array that zarr cannot open ({error}).",
                "Install any codec that it names, or restore the file.",
            ) from error

    def _values(self, name: str, count: int, counted: str, kinds: str = "fiu") -> Array:
        """Load the array `name`, which must have `count` values: one per date, variable or point."""
        array = self._array(name)
        if array.dtype.kind not in kinds:
            raise self._unknown(f"`{name}` holds {array.dtype} values")
        if array.shape != (count,):
            raise self._unusable(f"`{name}` has the shape {array.shape}, but `{DATA}` has {count} {counted}")
        if not self._fill_missing:
            # anemoi writes every chunk, and its fill value of 0 would pass for a mean or a latitude.
            self._view.complete_arrays.add(name)
        with self._decoding(name):
            if array.nchunks > 1:
                self._view.fetch_ahead(chunk_keys(name, array_metadata(array)))
            return np.asarray(array[:], array.dtype.newbyteorder("="))

    @contextmanager
    def _decoding(self, key: str) -> Iterator[None]:
        try:
            yield
        except VirtualMDPError:
            raise
        except Exception as error:
            # zarr's codecs raise all sorts of things.
            raise AnemoiLayoutError(
                f"{self._name}/{key} is damaged ({error}).", "Restore the dataset, or create it again."
            ) from error

    def _unknown(self, finding: str) -> AnemoiLayoutError:
        return AnemoiLayoutError(
            f"{self._name} is an anemoi dataset in a layout that virtual-mdp does not know: {finding}.",
            "Use a gridded one, whose data is over dates, variables, members and points.",
        )

    def _unusable(self, finding: str) -> AnemoiLayoutError:
        return AnemoiLayoutError(
            f"{self._name} is an anemoi dataset that cannot be used: {finding}.",
            "If it is still being written or copied, wait. Otherwise correct that, or create it again.",
        )


def _variable(name: str, described: Mapping[str, Json], is_listed_as_constant: bool) -> Variable:
    request = described.get("mars")
    units = described.get("units") or (request.get("units") if isinstance(request, dict) else None)
    return Variable(
        name,
        str(units or ""),
        str(described.get("long_name") or name),
        is_computed_forcing=described.get("computed_forcing") is True,
        is_constant=is_listed_as_constant or described.get("constant_in_time") is True,
    )


def _level(request: Json) -> Level | None:
    if not isinstance(request, dict) or not isinstance(request.get("param"), str):
        return None
    level_type, value = request.get("levtype"), request.get("levelist")
    return Level(
        request["param"],
        level_type if isinstance(level_type, str) else None,
        value if isinstance(value, int | float) else None,
    )


def _stated_step(frequency: Json) -> int | None:
    """Read a `frequency` such as 6h, as a hint. The dates have the last word."""
    parts = re.fullmatch(r"(\d{1,9})([dhms]?)", str(frequency))
    return int(parts[1]) * _SECONDS_BY_UNIT[parts[2] or "h"] * times.SECOND if parts else None


def _tendency_names(time_step: int | None) -> list[str]:
    return [prefix + name for prefix in _tendency_prefixes(time_step) for name in _TENDENCIES_BY_OP.values()]


def _tendency_prefixes(time_step: int | None) -> list[str]:
    """List how the names of the tendencies' arrays may begin. anemoi has written a day as `1d` and `24h`."""
    seconds = (time_step or 0) // times.SECOND
    steps = [f"{seconds // size}{unit}" for unit, size in _SECONDS_BY_UNIT.items() if seconds % size == 0]
    return [f"statistics_tendencies_{step}_" for step in steps[:2]] if seconds else []
