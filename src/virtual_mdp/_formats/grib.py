"""GRIB 1 and 2: cfgrib arranges the messages into variables, and ecCodes decodes them."""

import importlib.metadata
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xarray as xr

from .._core.arrays import Array
from .._core.digests import digest
from .._core.errors import DataError, listing, require
from .._core.process import process_lock
from .._core.text import jsonable
from .._plan.stored_arrays import ChunkedArray
from .._storage import suffixes
from .._storage.blobs import open_stream
from .._storage.files import File, LocalFile
from .._storage.witnesses import Transcript
from .grib_codec import GribCodec
from .scan import FRAME, Scan, ScannedVariable, ScanRequest, coordinates, frame, table_of_absent_chunks
from .source_format import ChunkTable, FileFormat, ScannedArray

#: A `cfgrib.messages.FileIndex`, and a `cfgrib.dataset.OnDiskArray`. cfgrib's types are too loose to check.
_MessageIndex: TypeAlias = Any
_OnDiskArray: TypeAlias = Any
#: Where cfgrib finds a field: its message's offset, with the field's number if it is not the first.
_Place: TypeAlias = int | tuple[int, int]


class GribFormat(FileFormat):
    name = "grib"
    title = "GRIB"
    suffixes = suffixes.GRIB

    def other_decoders(self) -> list[str]:
        return [_eccodes_state()]

    def recognises(self, start: bytes) -> bool:
        # A bulletin's header may come before the first message.
        return b"GRIB" in start

    def scan(self, file: Transcript, start: bytes, request: ScanRequest) -> Scan:
        cfgrib = require("cfgrib", "grib", f"Reading {file.name}")
        logging.getLogger("cfgrib").setLevel(logging.ERROR)
        with _on_disk(file) as path, process_lock("eccodes"):
            return _GribFile(cfgrib, path, request).scan()

    def array(self, file: File, scanned: ScannedArray) -> ChunkedArray:
        chunks = tuple(scanned.layout["chunks"])
        return ChunkedArray(
            name=scanned.name,
            shape=scanned.shape,
            chunks=chunks,
            dtype=np.dtype(np.float32),
            order=tuple(range(len(scanned.shape))),
            codec=GribCodec(scanned.layout["row_length"]),
            locator=ChunkTable.of(file, scanned, chunks),
            fill=np.nan,
            pins=scanned.pins,
        )


def _eccodes_state() -> str:
    """Name the versions, and the tables that give parameters and levels their names. Users can add tables."""
    eccodes = require("eccodes", "grib", "Reading GRIB")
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


@contextmanager
def _on_disk(file: Transcript) -> Iterator[str]:
    """Give a local path to the file, since cfgrib reads no other way."""
    if not file.remote:
        file.read_through()
        yield file.name
        return
    with tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(open_stream(file), copy, 2**26)
        copy.flush()
        yield copy.name


class _Parameter(NamedTuple):
    id: int
    level_type: str


class _ArrangedVariable(NamedTuple):
    """One variable as cfgrib gives it."""

    dataset: xr.Dataset  # with its coordinates, and zeros in place of its values
    messages: _MessageIndex
    fields: _OnDiskArray


class _GribFile:
    """The messages of a local file, indexed for one scan."""

    def __init__(self, cfgrib: Any, path: str, request: ScanRequest) -> None:
        self._cfgrib, self._path, self._request = cfgrib, path, request
        keys = [*cfgrib.dataset.compute_index_keys(), "cfVarName", "shortName", "totalLength"]
        self._index = cfgrib.dataset.open_fileindex(
            cfgrib.messages.FileStream(path, errors="raise"), "", keys
        )
        # One name may stand for several parameters, such as a temperature on two types of level.
        self._parameters: dict[str, list[_Parameter]] = {}
        self._lengths: dict[_Place, int] = {}
        for values, places in self._index.iter_index():
            header = dict(zip(self._index.index_keys, values, strict=True))
            name = header["shortName"] if header["cfVarName"] in ("undef", "unknown") else header["cfVarName"]
            parameter = _Parameter(header["paramId"], header["typeOfLevel"])
            if parameter not in self._parameters.setdefault(name, []):
                self._parameters[name].append(parameter)
            self._lengths.update(dict.fromkeys(places, header["totalLength"]))

    def scan(self) -> Scan:
        requested = dict.fromkeys((*self._request.variables, *self._request.operands))
        arranged = {name: self._arrange(name) for name in requested if name in self._parameters}
        # Each variable has coordinates of its own, so one of them has to stand for the file.
        typical = next(iter(arranged.values())).dataset if arranged else self._any_with_frame_dims()
        variables = {name: self._scanned(name, variable) for name, variable in arranged.items()}
        attrs = {key: value for key, value in typical.attrs.items() if key != "history"}
        return Scan(
            jsonable(attrs), {FRAME: frame(typical, self._request), **variables}, tuple(self._parameters)
        )

    def _parameter(self, name: str) -> _Parameter:
        """Choose among the parameters of one name, by the level type that the input's `dims` have."""
        candidates = self._parameters[name]
        chosen = [
            parameter for parameter in candidates if parameter.level_type in self._request.dims
        ] or candidates
        if len(chosen) > 1:
            level_types = listing(parameter.level_type for parameter in chosen)
            raise DataError(
                f"it has {name} on several level types: {level_types}. "
                "Add the one that is meant to the input's `dims`"
            )
        return chosen[0]

    def _arrange(self, name: str) -> _ArrangedVariable:
        parameter = self._parameter(name)
        messages = self._index.subindex(paramId=parameter.id, typeOfLevel=parameter.level_type)
        try:
            opened = self._cfgrib.dataset.open_from_index(messages, errors="raise")
        except self._cfgrib.dataset.DatasetBuildError as error:
            raise DataError(
                f"its messages of {name} differ in {error.args[1]}, so they are not one variable. "
                "Split the file by that key"
            ) from error
        fields = opened.variables[name].data
        zeros = np.broadcast_to(np.float32(0), fields.shape)
        variables = {
            key: xr.Variable(
                variable.dimensions, zeros if key == name else variable.data, variable.attributes
            )
            for key, variable in opened.variables.items()
        }
        dataset = xr.decode_cf(xr.Dataset(variables, attrs=opened.attributes), decode_timedelta=True)
        return _ArrangedVariable(dataset, messages, fields)

    def _any_with_frame_dims(self) -> xr.Dataset:
        """Find a variable whose coordinates can serve an input that has only derived variables."""
        dataset = xr.Dataset()
        for name in self._parameters:
            try:
                dataset = self._arrange(name).dataset
            except DataError:
                continue
            if all(dim in dataset.dims or dim in dataset.coords for dim in self._request.frame_dims):
                break
        return dataset

    def _scanned(self, name: str, arranged: _ArrangedVariable) -> ScannedVariable:
        dataset, messages, fields = arranged
        if sum(len(places) for _, places in messages.iter_index()) > len(fields.field_id_index):
            raise DataError(
                f"it has duplicate messages of {name}, for the same time, level and member. Remove them"
            )
        variable = dataset.variables[name]
        # Each field is a chunk, which spans the last one or two axes.
        counts, field_shape = variable.shape[: -fields.geo_ndim], variable.shape[-fields.geo_ndim :]
        table = self._chunk_table(fields, counts)
        layout = {
            "format": GribFormat.name,
            "chunks": [*[1] * len(counts), *field_shape],
            "row_length": field_shape[-1] if len(field_shape) == 2 else 0,
        }
        sizes = {str(dim): size for dim, size in variable.sizes.items()}
        return ScannedVariable(
            sizes, coordinates(dataset, variable.dims), "float32", jsonable(variable.attrs), layout, table
        )

    def _chunk_table(self, fields: _OnDiskArray, counts: tuple[int, ...]) -> Array:
        table = table_of_absent_chunks(counts)
        with open(self._path, "rb") as stream:
            for position, (place,) in fields.field_id_index.items():
                offset, field = place if isinstance(place, tuple) else (place, 0)
                stream.seek(offset)
                indicator = stream.read(16)
                # For a GRIB2 message with several fields, ecCodes gives the length of just one.
                is_grib2 = indicator[7] == 2
                length = int.from_bytes(indicator[8:]) if is_grib2 else self._lengths[place]
                table[np.ravel_multi_index(position, counts) if counts else 0] = offset, length, field
        return table
