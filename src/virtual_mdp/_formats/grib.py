"""GRIB 1 and 2: cfgrib arranges the messages into variables, and ecCodes decodes them."""

import importlib.metadata
import logging
import math
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from .._codecs.codec import Codec, Fetched
from .._core.arrays import Array
from .._core.digests import digest
from .._core.errors import DataError, listing, require
from .._core.process import process_lock
from .._core.text import jsonable
from .._storage.blobs import Blob, open_stream
from .._storage.files import LocalFile, Span
from .._storage.witnesses import Transcript
from .scan import FRAME, Scan, ScannedVariable, ScanRequest, coordinates, frame

_MISSING = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Message(Blob):
    field: int = 0  # a GRIB2 message can hold several, such as u and v


@dataclass(frozen=True)
class GribCodec(Codec):
    row_length: int  # 0 if the grid has no rows

    @property
    def description(self) -> Any:
        return ["grib", self.row_length]

    @property
    def library(self) -> str:
        return f"ecCodes {require('eccodes', 'grib', 'Reading GRIB').codes_get_api_version()}"

    def fetch(self, blob: Blob, size: int, spans: Sequence[Span]) -> Fetched:
        fetched = super().fetch(blob, size, spans)
        data = fetched.data
        if data[:4] != b"GRIB" or data[-4:] != b"7777":
            raise DataError(f"{blob.name} is damaged: there is no GRIB message at byte {blob.offset}")
        if data[7] == 2:
            fetched.data = _one_field(data, getattr(blob, "field", 0), blob)
        return fetched

    def _decode(self, data: bytes, size: int) -> Array:
        eccodes = require("eccodes", "grib", "Reading GRIB")
        # Not every build of ecCodes is thread-safe.
        with process_lock("eccodes"):
            handle = eccodes.codes_new_from_message(data)
            try:
                eccodes.codes_set(handle, "missingValue", _MISSING)
                values: Array = eccodes.codes_get_values(handle).astype(np.float32)
                key = "alternativeRowScanning"
                alternates = eccodes.codes_is_defined(handle, key) and eccodes.codes_get(handle, key)
            finally:
                eccodes.codes_release(handle)
        values[values == _MISSING] = np.nan
        if alternates and self.row_length:
            rows = values.reshape(-1, self.row_length)
            rows[1::2] = rows[1::2, ::-1].copy()
        return values.view(np.uint8)


def _one_field(message: bytes, field: int, blob: Blob) -> bytes:
    """A later field repeats only the sections that differ; ecCodes follows that only within a file."""
    sections: dict[int, bytes] = {}
    position = 16
    while position < len(message) - 8 and (length := int.from_bytes(message[position : position + 4])) >= 5:
        section = message[position : position + length]
        position += length
        if section[4:6] != b"\x06\xfe":  # "the same bitmap as before"
            sections[section[4]] = section
        if section[4] == 7 and (field := field - 1) < 0:
            body = b"".join(sections[number] for number in sorted(sections)) + b"7777"
            return message[:8] + (16 + len(body)).to_bytes(8) + body
    raise DataError(f"{blob.name} is damaged: the GRIB message at byte {blob.offset} is not whole")


def eccodes_state() -> str:
    """The tables that name a message's parameter and level are ecCodes' own, or the user's."""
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
    if not file.remote:
        file.read_through()
        yield file.name
        return
    with tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(open_stream(file), copy, 2**26)
        copy.flush()
        yield copy.name


def scan_grib(file: Transcript, wanted: ScanRequest) -> Scan:
    cfgrib = require("cfgrib", "grib", f"Reading {file.name}")
    logging.getLogger("cfgrib").setLevel(logging.ERROR)
    with _on_disk(file) as path, process_lock("eccodes"):
        keys = [*cfgrib.dataset.compute_index_keys(), "cfVarName", "shortName", "totalLength"]
        index = cfgrib.dataset.open_fileindex(cfgrib.messages.FileStream(path, errors="raise"), "", keys)
        kinds: dict[str, dict[tuple[int, str], None]] = {}
        lengths: dict[Any, Any] = {}
        for values, places in index.iter_index():
            header = dict(zip(index.index_keys, values, strict=True))
            name = header["shortName"] if header["cfVarName"] in ("undef", "unknown") else header["cfVarName"]
            kinds.setdefault(name, {})[header["paramId"], header["typeOfLevel"]] = None
            lengths.update(dict.fromkeys(places, header["totalLength"]))

        def arranged(name: str) -> tuple[xr.Dataset, Any]:
            return _arrange(cfgrib, index, name, list(kinds[name]), wanted)

        names = [name for name in dict.fromkeys((*wanted.variables, *wanted.operands)) if name in kinds]
        opened = {name: arranged(name) for name in names}
        model = opened[names[0]][0] if names else _any_fitting(arranged, kinds, wanted)
        variables = {name: _scanned(name, *pair, lengths, path) for name, pair in opened.items()}
        attrs = {key: value for key, value in model.attrs.items() if key != "history"}
        return Scan(jsonable(attrs), {FRAME: frame(model, wanted), **variables}, tuple(kinds))


def _arrange(
    cfgrib: Any, index: Any, name: str, kinds: list[tuple[int, str]], wanted: ScanRequest
) -> tuple[xr.Dataset, Any]:
    """One variable as cfgrib gives it, and its messages. The input's `dims` pick the level type."""
    chosen = [kind for kind in kinds if kind[1] in wanted.dims] or kinds
    if len(chosen) > 1:
        raise DataError(
            f"it has {name} on several level types: {listing(level for _, level in chosen)}. "
            "Add the one that is meant to the input's `dims`"
        )
    own = index.subindex(paramId=chosen[0][0], typeOfLevel=chosen[0][1])
    try:
        found = cfgrib.dataset.open_from_index(own, errors="raise")
    except cfgrib.dataset.DatasetBuildError as error:
        raise DataError(
            f"its messages of {name} differ in {error.args[1]}, so they are not one variable. "
            "Split the file by that key"
        ) from error
    data = found.variables[name].data
    variables = {
        key: xr.Variable(
            one.dimensions,
            np.broadcast_to(np.float32(0), data.shape) if key == name else one.data,
            one.attributes,
        )
        for key, one in found.variables.items()
    }
    return xr.decode_cf(xr.Dataset(variables, attrs=found.attributes), decode_timedelta=True), (own, data)


def _any_fitting(arranged: Any, names: Any, wanted: ScanRequest) -> xr.Dataset:
    """For an input of derived variables only: a variable whose coordinates they can use."""
    dataset = xr.Dataset()
    for name in names:
        try:
            dataset = arranged(name)[0]
        except DataError:
            continue
        if all(dim in dataset.dims or dim in dataset.coords for dim in wanted.frame_dims):
            break
    return dataset


def _scanned(
    name: str, dataset: xr.Dataset, messages: Any, lengths: dict[Any, int], path: str
) -> ScannedVariable:
    index, data = messages
    variable = dataset.variables[name]
    counts, plane = variable.shape[: -data.geo_ndim], variable.shape[-data.geo_ndim :]
    if sum(len(places) for _, places in index.iter_index()) > len(data.field_id_index):
        raise DataError(
            f"it has duplicate messages of {name}, for the same time, level and member. Remove them"
        )
    table = np.tile(np.array([-1, 0, 0]), (math.prod(counts), 1))
    with open(path, "rb") as stream:
        for position, (place,) in data.field_id_index.items():
            offset, field = place if isinstance(place, tuple) else (place, 0)
            stream.seek(offset)
            start = stream.read(16)
            # For a message with several fields, ecCodes gives the length of just one.
            length = int.from_bytes(start[8:]) if start[7] == 2 else lengths[place]
            table[np.ravel_multi_index(position, counts) if counts else 0] = offset, length, field
    layout = {
        "format": "grib",
        "chunks": [*[1] * len(counts), *plane],
        "row_length": plane[-1] * (len(plane) == 2),
    }
    sizes = {str(dim): size for dim, size in variable.sizes.items()}
    return ScannedVariable(
        sizes, coordinates(dataset, variable.dims), "float32", jsonable(variable.attrs), layout, table
    )
