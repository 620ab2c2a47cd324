"""GRIB 1 and 2: cfgrib names the messages and arranges them in time and height, and ecCodes does the rest."""

import importlib.metadata
import math
import re

import numpy as np

from ...._config.schema import as_list
from ...._core.digests import digest
from ...._core.errors import listing
from ...._core.type_aliases import JsonObject
from ...._plan.chunking.stored_arrays import ChunkedArray
from ...._storage.files import File, LocalFile, Span
from ...._storage.recording_file import RecordingFile
from ...chunk_tables import ChunkTable
from ...scan import FRAME, PRESENT, Scan, ScannedVariable, ScanRequest, frame_dims_of
from ...source_format import FileFormat, ScannedArray
from .grib_arranging import FORMAT_NAME, arranged, file_attrs
from .grib_codec import GribCodec
from .grib_fields import StoredField, fields_of
from .grib_headers import cfgrib, named, values_to_filter_by
from .grib_library import UNDEFINED, definition_files, library
from .grib_memory import Memory

_START_OF_A_MESSAGE = re.compile(b"GRIB...[\x01\x02]", re.DOTALL)

# The fields of the latest files, and the checksums of their headers. Dozens of inputs may share a file.
_listings: Memory[tuple[list[StoredField], dict[Span, int]]] = Memory(most=2**15)


class GribFormat(FileFormat):
    name = FORMAT_NAME
    title = "GRIB"
    suffixes = (".grib", ".grib1", ".grib2", ".grb", ".grb2")

    def other_decoders(self) -> list[str]:
        return [_eccodes_state()]

    def recognises(self, start: bytes) -> bool:
        # A bulletin's header may come before the first message.
        return bool(_START_OF_A_MESSAGE.search(start))

    def scan(self, file: RecordingFile, start: bytes, request: ScanRequest) -> Scan:
        cfgrib()
        return _GribFile(file, start, request).scan()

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
    search_path, files = definition_files()
    tables = [(path, *LocalFile(path).stamp()[:2]) for path in files]
    versions = f"cfgrib {importlib.metadata.version('cfgrib')}, ecCodes {library().codes_get_api_version()}"
    return f"{versions}, tables {digest(search_path, tables)}"


def _listed_fields(file: RecordingFile, start: bytes) -> list[StoredField]:
    def read() -> tuple[list[StoredField], dict[Span, int]]:
        return fields_of(file, start), dict(file.checksums)

    if file.stamp().version is None:
        return read()[0]
    # With the checksums so far, a file that has changed behind its stamp has another chance to show it.
    key = (file.name, file.stamp(), *file.checksums.values())
    fields, checksums = _listings.get(key, read, lambda listed: _kilobytes(listed[0]))
    file.checksums.update(checksums)
    return fields


def _kilobytes(fields: list[StoredField]) -> int:
    """Estimate their memory. They share the sections that they repeat."""
    sections = {section for stored in fields for section in stored.headers}
    return 1 + (500 * len(fields) + sum(map(len, sections))) // 1000


class _GribFile:
    """The fields of a file by name, for one scan."""

    def __init__(self, file: RecordingFile, start: bytes, request: ScanRequest) -> None:
        self._file, self._request, self._wanted = file, request, request.filter_by_keys or {}
        self._by_name: dict[str, list[StoredField]] = {}
        # ecCodes knows these keys only if it reads the file itself.
        self._places: dict[tuple[int, int], JsonObject] = {}
        for count, listed in enumerate(_listed_fields(file, start), 1):
            name, stored = named(listed, file)
            self._by_name.setdefault(name, []).append(stored)
            if self._wanted:
                self._places[stored.offset, stored.number] = {"count": count, "offset": stored.offset}

    def scan(self) -> Scan:
        request = self._request
        asked_for = self._by_name if request.all_variables else (*request.variables, *request.operands)
        variables = {name: self._variants(name) for name in dict.fromkeys(asked_for) if name in self._by_name}
        refused = {name: self._why_filtered_out(name) for name, found in variables.items() if not found}
        variables = {name: found for name, found in variables.items() if found}
        # Each variable has coordinates of its own, so one of them has to stand for the file.
        typical = next(iter(variables.values()), None) or self._any_with_frame_dims()
        frames = tuple(self._frame(variant) for variant in typical)
        name = next(iter(variables or self._by_name))
        first = next(stored for stored in self._by_name[name] if not variables or self._is_kept(stored))
        attrs = file_attrs(first, self._file)
        return Scan(attrs, {FRAME: frames, **variables}, tuple(self._by_name), refused)

    def _keys_of(self, stored: StoredField) -> JsonObject:
        place = self._places[stored.offset, stored.number]
        others = [key for key in self._wanted if key not in place]
        return {**values_to_filter_by(stored, self._file, others), **place}

    def _is_kept(self, stored: StoredField) -> bool:
        keys = self._keys_of(stored) if self._wanted else {}
        return all(_is_among(keys[key], as_list(value)) for key, value in self._wanted.items())

    def _filtered(self, name: str) -> list[StoredField]:
        """List the fields of a name that `filter_by_keys` keeps. As in cfgrib, a list means any."""
        return list(filter(self._is_kept, self._by_name[name]))

    def _why_filtered_out(self, name: str) -> str:
        by_field = list(map(self._keys_of, self._by_name[name]))
        found = {key: dict.fromkeys(keys[key] for keys in by_field) for key in self._wanted}
        texts = (
            f"no key {key}" if list(values) == [UNDEFINED] else f"{key} {listing(map(repr, values), most=8)}"
            for key, values in found.items()
        )
        return f"`filter_by_keys` keeps none of its messages of {name}, which have {'; '.join(texts)}"

    def _variants(self, name: str) -> tuple[ScannedVariable, ...]:
        return arranged(self._filtered(name), self._file)

    def _any_with_frame_dims(self) -> tuple[ScannedVariable, ...]:
        """Find a variable whose coordinates can serve an input that has only derived variables."""
        found: tuple[ScannedVariable, ...] = ()
        for name in self._by_name:
            found = self._variants(name) or found
            if found and {*found[0].sizes, *found[0].coords}.issuperset(self._request.frame_dims):
                break
        return found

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


def _is_among(found: object, wanted: list[object]) -> bool:
    """Tell whether a value is wanted. ecCodes' tools show 0.07 as 0.06999999999999999, and both match."""
    if isinstance(found, float):
        return any(isinstance(value, int | float) and math.isclose(found, value) for value in wanted)
    return found in wanted
