"""A datastore as the keys of a zarr group of format 2. Its chunks are uncompressed, and made on demand."""

import copy
import json
import math
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from .._core import settings
from .._core.arrays import Array
from .._core.errors import ConfigError, DataError, VirtualMDPError, in_file, listing
from .._core.recycling import Recycler
from .._core.times import SECOND, duration_text
from .._datastore.datastore import Datastore
from .._plan.features import GRID, Selection
from .._reading.batches import MEMBERS
from .._reading.reader import Reader
from .anemoi_attributes import SECONDS_BY_UNIT, group_attributes, step_text
from .anemoi_layout import MISSING, anemoi_layout
from .anemoi_statistics import OPS, WITHOUT_TENDENCIES, measured

DATA = "data"
_TENDENCIES = re.compile(rf"statistics_tendencies_([1-9]\d*)([dhms])_({'|'.join(OPS)})")
_DIMS = {DATA: ["date", "variable", "member", "point"], "dates": ["date"]}
_DIMS |= {"latitudes": ["point"], "longitudes": ["point"]}
#: Matches the name of any array that a group may be asked for.
ARRAY_PATTERN = "|".join([*_DIMS, *OPS, r"statistics_tendencies_\w+"])
_FLOAT = np.dtype("<f4")
Content: TypeAlias = bytes | memoryview


class AnemoiGroup:
    """It has no consolidated metadata, or zarr would not ask for the tendencies of other time steps."""

    def __init__(self, datastore: Datastore, has_tendencies: bool) -> None:
        with in_file(datastore.name):
            self._layout = layout = anemoi_layout(datastore.plan)
        plan, statistics = measured(datastore)
        self._name, self._has_tendencies = datastore.name, has_tendencies
        self._readers = [Reader.of(plan, name) for name, each in plan.categories.items() if each.features]
        self._constants: dict[str, Array] = {}
        self._memory = Recycler()
        self._attributes = group_attributes(datastore, layout)
        self._small = {"dates": layout.dates, "latitudes": layout.latitudes, "longitudes": layout.longitudes}
        self._statistics = {name: statistics[op] for name, op in OPS.items()}
        if has_tendencies:
            prefix = f"statistics_tendencies_{step_text(layout.seconds)}_"
            self._statistics |= {prefix + name: statistics[f"diff_{op}"] for name, op in OPS.items()}

    @property
    def arrays(self) -> list[str]:
        return [DATA, *self._small, *self._statistics]

    def sizes(self, array: str = "") -> Iterator[tuple[str, int]]:
        """Yield the keys of the group itself, or else of one of its arrays, each with its size in bytes."""
        for name in (".zarray", ".zattrs") if array else (".zgroup", ".zattrs"):
            key = f"{array}/{name}".lstrip("/")
            yield key, len(self._documents[key])
        if array == DATA:
            dates = np.flatnonzero(self._layout.steps != MISSING).tolist()
            yield from ((f"{DATA}/{date}.0.0.0", self._chunk_bytes) for date in dates)
        elif array:
            yield f"{array}/0", self._small_like(array).nbytes

    def size(self, key: str) -> int | None:
        """Return the number of a key's bytes without making them, or None if there is no such key."""
        array = key.rpartition("/")[0]
        if self._step_at(key) != MISSING:
            return self._chunk_bytes
        if key in self._documents:
            return len(self._documents[key])
        self._refuse_other_tendencies(array)
        return dict(self.sizes(array)).get(key) if array != DATA and array in self.arrays else None

    def read(self, keys: Iterable[str]) -> dict[str, Content]:
        """Return those of the keys that exist. It raises nothing that zarr would take for absence."""
        steps = {key: self._step_at(key) for key in keys if self.size(key) is not None}
        found: dict[str, Content] = {key: self._read_small(key) for key in steps if steps[key] == MISSING}
        of_data = {key: step for key, step in steps.items() if step != MISSING}
        try:
            chunks = self._chunks(list(of_data.values())) if of_data else []
        except (OSError, KeyError) as error:
            raise DataError(
                f"{self._name}: cannot read {listing(of_data)}: {error!r}.", "`vmdp verify` lists all damage."
            ) from error
        return found | {key: chunk.data.cast("B") for key, chunk in zip(of_data, chunks, strict=True)}

    def _read_small(self, key: str) -> bytes:
        if key in self._documents:
            return self._documents[key]
        array = key.rpartition("/")[0]
        values = self._small[array] if array in self._small else self._statistics[array]
        if isinstance(values, VirtualMDPError):
            raise copy.copy(values)
        return values.tobytes()

    @cached_property
    def _documents(self) -> dict[str, bytes]:
        documents = {".zgroup": {"zarr_format": 2}, ".zattrs": self._attributes}
        for name in self.arrays:
            documents[f"{name}/.zarray"] = self._array_metadata(name)
            documents[f"{name}/.zattrs"] = {"_ARRAY_DIMENSIONS": _DIMS.get(name, ["variable"])}
        return {key: json.dumps(document).encode() for key, document in documents.items()}

    def _array_metadata(self, name: str) -> dict[str, object]:
        own: dict[str, object]
        if name == DATA:
            shape = self._layout.shape
            own = {"shape": shape, "chunks": (1, *shape[1:]), "dtype": _FLOAT.str, "fill_value": "NaN"}
        else:
            like = self._small_like(name)
            own = {"shape": like.shape, "chunks": like.shape, "dtype": like.dtype.str, "fill_value": None}
        return {"zarr_format": 2, "compressor": None, "filters": None, "order": "C", **own}

    def _small_like(self, name: str) -> Array:
        return self._small.get(name, np.empty(len(self._layout.variables)))

    @property
    def _chunk_bytes(self) -> int:
        return math.prod(self._layout.shape[1:]) * _FLOAT.itemsize

    def _step_at(self, key: str) -> int:
        """Return the Plan's time step that a key is the chunk of. Any other key counts as a missing date."""
        date, steps = re.fullmatch(rf"{DATA}/(\d+)\.0\.0\.0", key), self._layout.steps
        return int(steps[int(date[1])]) if date and int(date[1]) < len(steps) else MISSING

    def _refuse_other_tendencies(self, array: str) -> None:
        """If these were merely absent, anemoi would scale its loss by 1 in their place."""
        asked, own = _TENDENCIES.fullmatch(array), self._layout.seconds
        if not asked or not self._has_tendencies:
            return
        if (seconds := int(asked[1]) * SECONDS_BY_UNIT[asked[2]]) != own:
            step = duration_text(seconds * SECOND)
            raise ConfigError(
                f"anemoi asks for tendencies over {step_text(seconds)}, but its step is {step_text(own)}.",
                f"Give anemoi a view with `subsetting: {{time: {{step: {step}}}}}`. "
                f"If the training uses no tendencies, end the URL with `{WITHOUT_TENDENCIES}` instead.",
                where=self._name,
            )

    def _chunks(self, steps: Sequence[int]) -> list[Array]:
        """Read some dates, each over (variable, member, point)."""
        shape = self._layout.shape[1:]
        chunks, start = [self._memory.take(math.prod(shape)).reshape(shape) for _ in steps], 0
        for reader in self._readers:
            places = [chunk[start : start + len(reader.features)] for chunk in chunks]
            start += len(reader.features)
            if reader.time:
                _read_into(places, reader, [{reader.time.name: range(step, step + 1)} for step in steps])
                continue
            if reader.category not in self._constants:
                _read_into(places[:1], reader, [{}])
                self._constants[reader.category] = places[0].copy()
            for place in places:
                place[:] = self._constants[reader.category]
        return chunks


def _read_into(places: Sequence[Array], reader: Reader, selections: Sequence[Selection]) -> None:
    """Fill arrays over (variable, member, point). A field is repeated along an axis that it lacks."""
    members, points = (slice(None) if dim in reader.sizes else 0 for dim in (MEMBERS, GRID))
    with_time = None if reader.time else ...
    outputs = {
        reader.request(selection): np.moveaxis(place[:, members, points], 0, -1)[with_time]
        for place, selection in zip(places, selections, strict=True)
    }
    threads = settings.read_threads()
    # Three dates on two threads would leave a core idle for half of the time.
    reader.read_into(outputs, max(threads, len(places)) if threads > 1 else 1, threading.Event())
    for place in places:
        if GRID not in reader.sizes:
            place[:, :, 1:] = place[:, :, :1]
        if MEMBERS not in reader.sizes:
            place[:, 1:] = place[:, :1]
