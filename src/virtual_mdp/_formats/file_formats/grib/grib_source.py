"""GRIB 1 and 2: cfgrib names the messages and arranges them in time and height, and ecCodes does the rest."""

import functools
import importlib.metadata
import logging
import math
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

import numpy as np
import xarray as xr

from ...._config.schema import as_list
from ...._core.arrays import Array
from ...._core.digests import digest
from ...._core.errors import listing, require
from ...._core.process import process_lock
from ...._core.text import jsonable
from ...._core.type_aliases import JsonObject
from ...._integrity.metadata.metadata_checksums import FileChecksum
from ...._plan.chunking.stored_arrays import ChunkedArray
from ...._storage.blobs import open_stream
from ...._storage.files import File, LocalFile
from ...._storage.recording_file import RecordingFile
from ...chunk_tables import ChunkTable, grid_of_absent_chunks
from ...scan import FRAME, PRESENT, Scan, ScannedVariable, ScanRequest, frame_dims_of
from ...source_format import FileFormat, ScannedArray
from . import grib_variants
from .grib_codec import GribCodec
from .grib_definition import Definition, definition_of
from .grib_grid import grid_of
from .grib_labels import computed_keys
from .grib_library import UNDEFINED, library
from .grib_variants import Message, Place, Variant

#: A `cfgrib.messages.FileIndex`, and a `cfgrib.abc.Field`. cfgrib's types are too loose to check.
_MessageIndex: TypeAlias = Any
_Field: TypeAlias = Any
_START_OF_A_MESSAGE = re.compile(b"GRIB...[\x01\x02]", re.DOTALL)

# Each takes a few kilobytes.
_MOST_REMEMBERED_MESSAGES = 2000
# cfgrib gives these as attributes for only some types of rotated grid.
_ROTATION_KEYS = (
    "latitudeOfSouthernPoleInDegrees",
    "longitudeOfSouthernPoleInDegrees",
    "angleOfRotationInDegrees",
)


class GribFormat(FileFormat):
    name = "grib"
    title = "GRIB"
    suffixes = (".grib", ".grib1", ".grib2", ".grb", ".grb2")

    def other_decoders(self) -> list[str]:
        return [_eccodes_state()]

    def recognises(self, start: bytes) -> bool:
        # A bulletin's header may come before the first message.
        return bool(_START_OF_A_MESSAGE.search(start))

    def scan(self, file: RecordingFile, start: bytes, request: ScanRequest) -> Scan:
        cfgrib = require("cfgrib", "grib", f"Reading {file.name}")
        library()  # which silences ecCodes before cfgrib calls it
        logging.getLogger("cfgrib").setLevel(logging.ERROR)
        # Following messages with several fields is a setting of the whole process.
        with _on_disk(file) as path, process_lock("eccodes"):
            metadata_checksum = FileChecksum.of(file)
            return _GribFile(
                cfgrib, path, request, (metadata_checksum.stamp_hash, metadata_checksum.checksum)
            ).scan()

    def array(self, file: File, scanned: ScannedArray) -> ChunkedArray:
        chunks = tuple(scanned.layout["chunks"])
        return ChunkedArray(
            name=scanned.name,
            shape=scanned.shape,
            chunks=chunks,
            dtype=np.dtype(np.float32),
            order=tuple(range(len(scanned.shape))),
            codec=GribCodec(scanned.layout["row_length"], scanned.layout.get("is_reordered", False)),
            locator=ChunkTable.of(file, scanned, chunks),
            fill=np.nan,
            metadata_checks=scanned.metadata_checks,
        )


def _eccodes_state() -> str:
    """Name the versions of cfgrib and ecCodes, and hash ecCodes' tables of names, which users can add to."""
    eccodes = library()
    with process_lock("eccodes"):
        search_path = eccodes.codes_definition_path()
    files = (
        os.path.join(root, name)
        for directory in search_path.split(os.pathsep)
        for root, _, names in os.walk(directory)
        for name in names
    )
    tables = [(path, *LocalFile(path).stamp()[:2]) for path in sorted(filter(os.path.exists, files))]
    versions = f"cfgrib {importlib.metadata.version('cfgrib')}, ecCodes {eccodes.codes_get_api_version()}"
    return f"{versions}, tables {digest(search_path, tables)}"


@dataclass
class _Known:
    """The headers that earlier scans have read of a file. Dozens of inputs may share it, and each is slow."""

    names: dict[Place, str] = field(default_factory=dict)  # of all its messages, or of none yet
    messages: dict[Place, Message] = field(default_factory=dict)


@functools.lru_cache(maxsize=8)
def _known(content: Hashable, keys: tuple[str, ...]) -> _Known:
    return _Known()


@contextmanager
def _on_disk(file: RecordingFile) -> Iterator[str]:
    """Give a local path to the file, since cfgrib reads no other way."""
    if not file.remote:
        file.read_through()
        yield file.name
        return
    with tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(open_stream(file), copy, 2**26)
        copy.flush()
        yield copy.name


class _GribFile:
    """The messages of a local file, indexed for one scan."""

    def __init__(self, cfgrib: Any, path: str, request: ScanRequest, content: Hashable) -> None:
        self._cfgrib, self._path, self._request = cfgrib, path, request
        self._wanted = request.filter_by_keys or {}
        own_keys = ("cfVarName", "shortName", "totalLength", *grib_variants.KEYS, *self._wanted)
        self._keys = list(dict.fromkeys([*cfgrib.dataset.compute_index_keys(), *own_keys]))
        self._stream = cfgrib.messages.FileStream(path, errors="raise")
        self._known = _known(content, tuple(self._keys))
        asked_for = None if request.all_variables else {*request.variables, *request.operands}
        self._by_name = self._messages(asked_for) or self._messages(None)

    def _messages(self, names: Collection[str] | None) -> dict[str, list[Message]]:
        """Give the messages that have one of these names, or all."""
        known, by_name = self._known, dict[str, list[Message]]()
        messages = known.messages | self._read_headers(names)
        if len(messages) <= _MOST_REMEMBERED_MESSAGES:
            known.messages = messages
        for place, name in known.names.items():
            if names is None or name in names:
                by_name.setdefault(name, []).append(messages[place])
        return by_name

    def _read_headers(self, names: Collection[str] | None) -> dict[Place, Message]:
        """Read the headers of the messages with these names, or of all, as far as they are not known yet.

        The first pass over a file also notes the name of every message.
        """
        known = self._known
        definitions: dict[Place, Definition] = {}

        def named() -> Iterator[tuple[Place, _Field]]:
            name_at = {}
            for place, message in self._stream.items():
                name = message.message_get("cfVarName", default="unknown")
                name_at[place] = message["shortName"] if name == "unknown" else name
                if names is None or name_at[place] in names:
                    yield place, message
            known.names = name_at

        def defined() -> Iterator[tuple[Place, _Field]]:
            wanted = (place for place, name in known.names.items() if names is None or name in names)
            lacking = ((place, self._stream[place]) for place in wanted if place not in known.messages)
            for place, message in lacking if known.names else named():
                definitions[place] = definition_of(message.codes_id)
                yield place, message

        index = self._cfgrib.messages.FileIndex.from_fieldset_and_iteritems(
            self._stream, defined(), self._keys, computed_keys(self._cfgrib)
        )
        return {
            place: Message.of(dict(zip(self._keys, values, strict=True)), place, definitions[place])
            for values, places in index.iter_index()
            for place in places
        }

    def scan(self) -> Scan:
        request = self._request
        asked_for = self._by_name if request.all_variables else (*request.variables, *request.operands)
        variables = {name: self._variants(name) for name in dict.fromkeys(asked_for) if name in self._by_name}
        refused = {name: self._why_filtered_out(name) for name, found in variables.items() if not found}
        variables = {name: found for name, found in variables.items() if found}
        # Each variable has coordinates of its own, so one of them has to stand for the file.
        typical = next(iter(variables.values()), None) or self._any_with_frame_dims()
        frames = tuple(self._frame(variant) for variant in typical)
        return Scan(
            self._attrs(next(iter(variables), None)),
            {FRAME: frames, **variables},
            tuple(dict.fromkeys(self._known.names.values())),
            refused,
        )

    def _filtered(self, name: str) -> list[Message]:
        """List the messages of a name that `filter_by_keys` keeps. As in cfgrib, a list means any."""
        return [
            message
            for message in self._by_name[name]
            if all(_is_among(message.header[key], as_list(value)) for key, value in self._wanted.items())
        ]

    def _why_filtered_out(self, name: str) -> str:
        found = {
            key: dict.fromkeys(message.header[key] for message in self._by_name[name]) for key in self._wanted
        }
        texts = (
            f"no key {key}" if list(values) == [UNDEFINED] else f"{key} {listing(map(repr, values), most=8)}"
            for key, values in found.items()
        )
        return f"`filter_by_keys` keeps none of its messages of {name}, which have {'; '.join(texts)}"

    def _variants(self, name: str) -> tuple[ScannedVariable, ...]:
        variants = grib_variants.variants_of(self._filtered(name))
        return tuple(self._arranged(variant, number) for number, variant in enumerate(variants))

    def _any_with_frame_dims(self) -> tuple[ScannedVariable, ...]:
        """Find a variable whose coordinates can serve an input that has only derived variables."""
        found: tuple[ScannedVariable, ...] = ()
        for name in self._by_name:
            found = self._variants(name) or found
            if found and {*found[0].sizes, *found[0].coords}.issuperset(self._request.frame_dims):
                break
        return found

    def _index_of(self, messages: list[Message]) -> _MessageIndex:
        entries = [(tuple(header[key] for key in self._keys), [place]) for header, place, _ in messages]
        # The points are placed here, so cfgrib is spared working out where they are.
        hidden = {"latitudes": (_no_such_key, None)}
        return self._cfgrib.messages.FileIndex(self._stream, self._keys, {}, entries, hidden)

    def _attrs(self, name: str | None) -> JsonObject:
        messages = self._filtered(name) if name else next(iter(self._by_name.values()))
        attrs = self._cfgrib.dataset.build_dataset_attributes(self._index_of(messages[:1]), {}, {})
        return {key: jsonable(value) for key, value in attrs.items() if key != "history"}

    def _arranged(self, variant: Variant, number: int) -> ScannedVariable:
        """Have cfgrib arrange a variant's messages by member, time and level, and make each one a chunk."""
        messages = list(variant.messages.values())
        index = self._index_of(messages)
        _, arranged, header_coords = self._cfgrib.dataset.build_variable_components(
            index, ("parameter", "time", "vertical"), errors="ignore", cache_geo_coords=False
        )
        first = self._stream[messages[0].place]
        grid = grid_of(first.codes_id)
        # Each field is a chunk, which spans the axes of the grid.
        counts = dict(zip(arranged.dimensions[:-1], arranged.data.shape[:-1], strict=True))
        table = self._chunk_table(arranged.data.field_id_index, messages, tuple(counts.values()))
        coords = {**_decoded(header_coords), **grid.coords}
        if (table[:, 0] < 0).any():
            coords[PRESENT] = xr.Variable(list(counts), (table[:, 0] >= 0).reshape(list(counts.values())))
        field_shape = list(grid.sizes.values())
        layout = {
            "format": GribFormat.name,
            "chunks": [*[1] * len(counts), *field_shape],
            "row_length": field_shape[-1] if len(field_shape) == 2 else 0,
            "is_reordered": grid.is_reordered,
            "variant": number,
        }
        attrs = {key: jsonable(value) for key, value in arranged.attributes.items() if key != "coordinates"}
        if "rotated" in grid.keys["gridType"]:
            attrs |= {f"GRIB_{key}": first[key] for key in _ROTATION_KEYS}
        sizes = {**counts, **grid.sizes}
        return ScannedVariable(sizes, coords, "float32", attrs, layout, table, variant.traits, grid.keys)

    def _frame(self, variable: ScannedVariable) -> ScannedVariable:
        """Reduce a variable to its coordinates on the dimensions that the input renames or stacks."""
        dims_by_label = {name: labels.dims for name, labels in variable.coords.items()}
        request = self._request
        # Forecast steps that are renamed to `time` stand for their valid times, of every run.
        if request.time == "step":
            request = request._replace(frame_dims=(*request.frame_dims, "valid_time"))
        sizes = frame_dims_of(variable.sizes, dims_by_label, request)
        coords = {name: labels for name, labels in variable.coords.items() if set(labels.dims) <= set(sizes)}
        if (present := variable.coords.get(PRESENT)) is not None:
            coords[PRESENT] = present.any([dim for dim in present.dims if dim not in sizes])
        return ScannedVariable(sizes, coords, grid_keys=variable.grid_keys)

    def _chunk_table(
        self, places: Mapping[tuple[int, ...], list[Place]], messages: list[Message], counts: tuple[int, ...]
    ) -> Array:
        rows = grid_of_absent_chunks(counts)
        lengths = {place: header["totalLength"] for header, place, _ in messages}
        with open(self._path, "rb") as stream:
            for position, (place,) in places.items():
                offset, number = place if isinstance(place, tuple) else (place, 0)
                stream.seek(offset)
                indicator = stream.read(16)
                # For a GRIB2 message with several fields, ecCodes gives the length of just one.
                is_grib2 = indicator[7] == 2
                length = int.from_bytes(indicator[8:]) if is_grib2 else lengths[place]
                rows[position] = offset, length, number
        return rows.reshape(-1, 3)


def _is_among(found: object, wanted: list[object]) -> bool:
    """Tell whether a value is wanted. ecCodes' tools show 0.07 as 0.06999999999999999, and both match."""
    if isinstance(found, float):
        return any(isinstance(value, int | float) and math.isclose(found, value) for value in wanted)
    return found in wanted


def _no_such_key(message: _Field) -> NoReturn:
    raise KeyError


def _decoded(coords: Mapping[str, Any]) -> dict[str, xr.Variable]:
    """Turn cfgrib's numbers into dates and durations. The names are changed so that no index is built."""
    stored = {
        f"the {name}": xr.Variable(labels.dimensions, labels.data, labels.attributes)
        for name, labels in coords.items()
    }
    decoded = xr.decode_cf(xr.Dataset(stored), decode_timedelta=True).variables.values()
    return {
        name: xr.Variable(labels.dims, _to_the_second(labels.values), jsonable(labels.attrs))
        for name, labels in zip(coords, decoded, strict=True)
    }


def _to_the_second(labels: Array) -> Array:
    """Round times to seconds, GRIB's shortest unit. cfgrib gives 130 minutes a nanosecond short."""
    if labels.dtype.kind not in "mM":
        return labels
    seconds = (labels + np.timedelta64(500, "ms")).astype(f"{labels.dtype.kind}8[s]")
    return np.asarray(seconds.astype(labels.dtype))
