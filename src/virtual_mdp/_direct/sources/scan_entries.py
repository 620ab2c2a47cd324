"""The entries of the cache that hold scans.

An entry is a JSON document, with each distinct coordinate once. Small arrays of numbers lie in the document
itself. Large ones lie in files named by their hash, since thousands of source files repeat the same grid.
"""

import json
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import xarray as xr

from ..._core.arrays import Array
from ..._core.digests import digest
from ..._core.type_aliases import Json, JsonObject
from ..._formats.scan import Scan, ScannedVariable
from ..._storage.disk.cache import Cache
from ..._storage.disk.npz import read_npz, write_npz

# An array of this size or more gets a file of its own.
_SHARED_BYTES = 2048


class ScanEntries:
    """Writes and reads entries. In the scans that it returns, equal coordinates are one object.

    That saves memory, and lining up the files then tells at a glance which coordinates are the same.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._shared_arrays: dict[str, Array] = {}
        self._hashes_by_id: dict[int, str] = {}  # of those arrays
        self._coords_by_text: dict[str, xr.Variable] = {}

    def save(self, entry: str, scan: Scan, scan_checksum: JsonObject) -> Scan:
        """Write an entry, and return the scan as loading would."""
        other_arrays: dict[str, Array] = {}
        numbers_by_id: dict[int, int] = {}
        numbers_by_text: dict[str, int] = {}

        def number_of(coord: xr.Variable) -> int:
            if id(coord) not in numbers_by_id:
                text = json.dumps([coord.dims, self._stored(coord.data, other_arrays), coord.attrs])
                numbers_by_id[id(coord)] = numbers_by_text.setdefault(text, len(numbers_by_text))
            return numbers_by_id[id(coord)]

        def to_json(variable: ScannedVariable) -> JsonObject:
            coords = {name: number_of(coord) for name, coord in variable.coords.items()}
            return {**vars(variable), "table": self._stored(variable.table, other_arrays), "coords": coords}

        variables = {name: list(map(to_json, variants)) for name, variants in scan.variables.items()}
        document = {**vars(scan), "variables": variables, "coords": list(numbers_by_text)}
        self._write(entry, {**document, "testimony": scan_checksum}, other_arrays)
        return self.scan_from(document, other_arrays)

    def candidates(self, entry: str) -> Iterator[tuple[JsonObject, Mapping[str, Array]]]:
        """Yield the document and the arrays of each user's entry of that name, unless it is damaged."""
        for path in self._cache.candidates(entry):
            try:
                content = read_npz(path)
            except ValueError:
                continue
            yield content

    def scan_from(self, document: JsonObject, other_arrays: Mapping[str, Array]) -> Scan:
        """Raises ValueError if the cache has lost one of its arrays."""

        def coord(text: str) -> xr.Variable:
            if text not in self._coords_by_text:
                dims, stored, attrs = json.loads(text)
                values = self._values(stored, other_arrays)
                self._coords_by_text[text] = xr.Variable(dims, values, attrs, fastpath=True)
            return self._coords_by_text[text]

        def variable(fields: JsonObject) -> ScannedVariable:
            coords = {name: distinct[number] for name, number in fields["coords"].items()}
            table = self._values(fields["table"], other_arrays)
            return ScannedVariable(**{**fields, "coords": coords, "table": table})

        distinct = list(map(coord, document["coords"]))
        variables = {name: tuple(map(variable, variants)) for name, variants in document["variables"].items()}
        names, groups = tuple(document["names"]), tuple(document["groups"])
        return Scan(document["attrs"], variables, names, document["refused"], groups)

    def _stored(self, values: Array, other_arrays: dict[str, Array]) -> Json:
        """Return what stands for an array in the document: the array itself, or the hash to find it by."""
        is_small = values.nbytes < _SHARED_BYTES
        if is_small and values.dtype.kind in "biufmM":
            return [values.dtype.str, values.shape, values.tobytes().hex()]
        array_hash = self._hashes_by_id.get(id(values)) or _hash_of(values)
        if is_small:
            other_arrays[array_hash] = values
        elif array_hash not in self._shared_arrays:
            self._write(_shared_entry(array_hash), None, {array_hash: values})
            self._shared_arrays[array_hash], self._hashes_by_id[id(values)] = values, array_hash
        return array_hash

    def _values(self, stored: Json, other_arrays: Mapping[str, Array]) -> Array:
        if isinstance(stored, str):
            return other_arrays[stored] if stored in other_arrays else self._shared_array(stored)
        dtype, shape, digits = stored
        return np.frombuffer(bytearray.fromhex(digits), dtype).reshape(shape)

    def _shared_array(self, array_hash: str) -> Array:
        if array_hash not in self._shared_arrays:
            for _, arrays in self.candidates(_shared_entry(array_hash)):
                return self._shared_arrays.setdefault(array_hash, arrays[array_hash])
            raise ValueError(array_hash)
        return self._shared_arrays[array_hash]

    def _write(self, entry: str, document: Json, arrays: Mapping[str, Array]) -> None:
        self._cache.write(entry, partial(write_npz, document=document, arrays=arrays, durable=False))


def _hash_of(values: Array) -> str:
    # `digest` rounds times to ticks, so their exact bytes are added.
    return digest(str(values.dtype), values, values.tobytes() if values.dtype.kind in "mM" else "")


def _shared_entry(array_hash: str) -> str:
    return f"scans/arrays/{array_hash}.npz"
