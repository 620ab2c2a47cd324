"""Scanning an input's files side by side, and remembering each scan in the cache."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import xarray as xr

from ..._core.arrays import Array
from ..._core.digests import digest
from ..._core.errors import DataError
from ..._core.tasks import Runner, open_runner
from ..._core.type_aliases import Json, JsonObject, StorageOptions
from ..._core.waiting import looking_at
from ..._formats.registry import open_source, renew_scan_checksum, scan_source
from ..._formats.scan import FRAME, Scan, ScannedVariable, ScanRequest
from ..._integrity.metadata.scan_checksums import ScanChecksum
from ..._storage.disk.cache import Cache, open_cache
from ..._storage.disk.npz import read_npz, write_npz
from .source_files import FoundFile, named_from

# Raise this when a scan of the same bytes finds something else. Builds stay fresh through that.
_VERSION = 5
# Starting processes takes seconds, but HDF5 and ecCodes let only one thread work at a time.
_FEWEST_FILES_FOR_PROCESSES = 200
# An array of this size or more gets a file of its own in the cache.
_SHARED_BYTES = 2048


class ScannedFile(NamedTuple):
    scan: Scan
    scan_checksum: JsonObject


class _ScanTask(NamedTuple):
    number: int  # of the file in its input
    file: FoundFile
    options: StorageOptions
    request: ScanRequest


def renewed_scan_checksum(
    scan_checksum: JsonObject, file: FoundFile, options: StorageOptions
) -> JsonObject | None:
    """Return a stored scan's checksum with the file's present stamp, or None if a new scan might differ."""
    try:
        source = open_source(file.location, file.is_store, options)
        recorded = ScanChecksum.from_json(scan_checksum)
        renewed = renew_scan_checksum(recorded, source)
    except DataError:
        return None
    if renewed is None:
        return None
    return scan_checksum if renewed == recorded else renewed.to_json()


class Scanner:
    """Scans files, unless the cache has a scan that still holds.

    A cache entry is a JSON document in which each array is named by its hash. Small arrays lie in the entry
    itself. Large ones lie in files of their own, since thousands of source files repeat the same grid.
    """

    def __init__(self, cache: Cache, runner: Runner, shows_progress: bool = True) -> None:
        self._cache, self._runner, self._shows_progress = cache, runner, shows_progress
        self._shared_arrays: dict[str, Array] = {}

    def scan(
        self, input_name: str, files: Sequence[FoundFile], options: StorageOptions, request: ScanRequest
    ) -> list[ScannedFile]:
        """Return a scan of each file, in order. `input_name` is for the progress bar."""
        # Paths are relative to the cache, so a tree can move with its cache, and two trees can share one.
        entries = [
            f"scans/{digest(_VERSION, named_from(self._cache.root, file.location), request)}.npz"
            for file in files
        ]
        cached = looking_at(
            lambda number: self._load(entries[number], files[number], options), range(len(files))
        )
        scanned = {number: found for number, found in enumerate(cached) if found}
        tasks = [
            _ScanTask(number, file, options, request)
            for number, file in enumerate(files)
            if number not in scanned
        ]
        results = self._runner.run(
            _scan,
            tasks,
            title=f"Scanning {input_name}",
            total=len(tasks) if self._shows_progress else 0,
            unit="files",
            holds_the_gil=len(tasks) >= _FEWEST_FILES_FOR_PROCESSES,
        )
        for task, result in results:
            scanned[task.number] = self._save(entries[task.number], result)
        return [scanned[number] for number in range(len(files))]

    def _write(self, entry: str, document: Json, arrays: Mapping[str, Array]) -> None:
        self._cache.write(entry, partial(write_npz, document=document, arrays=arrays, durable=False))

    def _save(self, entry: str, scanned: ScannedFile) -> ScannedFile:
        """Write a cache entry, and return the scan as loading would, with its large arrays shared."""
        small_arrays: dict[str, Array] = {}
        hashes_by_id: dict[int, str] = {}

        def keep(values: Array) -> str:
            if id(values) not in hashes_by_id:
                array_hash = hashes_by_id[id(values)] = _hash_of(values)
                if values.nbytes < _SHARED_BYTES:
                    small_arrays[array_hash] = values
                elif array_hash not in self._shared_arrays:
                    self._write(_shared_entry(array_hash), None, {array_hash: values})
                    self._shared_arrays[array_hash] = values
            return hashes_by_id[id(values)]

        variables = {
            name: [_variable_to_json(variable, keep) for variable in variants]
            for name, variants in scanned.scan.variables.items()
        }
        document = {**vars(scanned.scan), "variables": variables, "testimony": scanned.scan_checksum}
        self._write(entry, document, small_arrays)
        return ScannedFile(self._scan_from_json(document, small_arrays), scanned.scan_checksum)

    def _load(self, entry: str, file: FoundFile, options: StorageOptions) -> ScannedFile | None:
        for path in self._cache.candidates(entry):
            try:
                document, small_arrays = read_npz(path)
                recorded = document["testimony"]
                if scan_checksum := recorded and renewed_scan_checksum(recorded, file, options):
                    return ScannedFile(self._scan_from_json(document, small_arrays), scan_checksum)
            except ValueError:
                continue
        return None

    def _shared_array(self, array_hash: str) -> Array:
        """Raises ValueError if the cache has lost it."""
        if array_hash not in self._shared_arrays:
            for path in self._cache.candidates(_shared_entry(array_hash)):
                with contextlib.suppress(ValueError):
                    return self._shared_arrays.setdefault(array_hash, read_npz(path)[1][array_hash])
            raise ValueError(array_hash)
        return self._shared_arrays[array_hash]

    def _scan_from_json(self, document: JsonObject, small_arrays: Mapping[str, Array]) -> Scan:
        def values(array_hash: str) -> Array:
            return small_arrays[array_hash] if array_hash in small_arrays else self._shared_array(array_hash)

        def variable(fields: JsonObject) -> ScannedVariable:
            coords = {
                key: xr.Variable(dims, values(array_hash), attrs)
                for key, (dims, array_hash, attrs) in fields["coords"].items()
            }
            return ScannedVariable(**{**fields, "coords": coords, "table": values(fields["table"])})

        variables = {name: tuple(map(variable, variants)) for name, variants in document["variables"].items()}
        names, groups = tuple(document["names"]), tuple(document["groups"])
        return Scan(document["attrs"], variables, names, document["refused"], groups)


@contextlib.contextmanager
def temporary_scanner(shows_progress: bool = True) -> Iterator[Scanner]:
    """Give a Scanner whose cache is deleted afterwards, for work that must leave nothing behind."""
    with (
        tempfile.TemporaryDirectory(prefix="vmdp-") as directory,
        open_runner() as runner,
        open_cache(Path(directory)) as cache,
    ):
        yield Scanner(cache, runner, shows_progress)


def _variable_to_json(variable: ScannedVariable, keep: Callable[[Array], str]) -> JsonObject:
    """`keep` stores an array, and returns the name to find it by."""
    coords = {name: [coord.dims, keep(coord.data), coord.attrs] for name, coord in variable.coords.items()}
    return {**vars(variable), "table": keep(variable.table), "coords": coords}


def _hash_of(values: Array) -> str:
    # `digest` rounds times to ticks, so their exact bytes are added.
    return digest(str(values.dtype), values, values.tobytes() if values.dtype.kind in "mM" else "")


def _shared_entry(array_hash: str) -> str:
    return f"scans/arrays/{array_hash}.npz"


def _scan(task: _ScanTask) -> ScannedFile:
    try:
        scan, scan_checksum = scan_source(task.file.location, task.file.is_store, task.options, task.request)
    except DataError as error:
        if not task.request.all_variables:
            raise
        return ScannedFile(Scan({}, {}, (), {FRAME: error.finding}), {})
    return ScannedFile(scan, scan_checksum.to_json())
