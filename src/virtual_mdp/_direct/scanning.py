"""Scanning an input's files side by side, and remembering each scan in the cache."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import xarray as xr

from .._core.arrays import Array
from .._core.digests import digest
from .._core.errors import DataError
from .._core.process import looking_at
from .._core.tasks import Runner
from .._core.type_aliases import StorageOptions
from .._formats.registry import open_source, scan_source
from .._formats.scan import Scan, ScannedVariable, ScanRequest
from .._formats.testimony import Testimony
from .._storage.cache import Cache
from .._storage.npz import read_npz, write_npz
from .source_files import FoundFile, named_from

# Starting processes takes seconds, but HDF5 and ecCodes let only one thread work at a time.
_FEWEST_FILES_FOR_PROCESSES = 200
_SHARED_BYTES = 2048


def renewed_testimony(
    testimony: Mapping[str, Any], file: FoundFile, options: StorageOptions
) -> Mapping[str, Any] | None:
    """The same with the file's present seal; None if a new scan of the file might find something else."""
    try:
        source = open_source(file.location, file.record.metadata_key is not None, options)
        then = Testimony.from_json(testimony)
        now = then.renewed(source)
    except DataError:
        return None
    if now is None:
        return None
    return testimony if now == then else now.to_json()


class Scanner:
    def __init__(self, cache: Cache, runner: Runner) -> None:
        self._cache, self._runner = cache, runner
        # Thousands of files repeat the same grid, which is kept once, in memory and on disk.
        self._shared: dict[str, Array] = {}

    def scan(
        self, name: str, files: Sequence[FoundFile], options: StorageOptions, wanted: ScanRequest
    ) -> list[Scan]:
        # Named from the cache, so that a tree can move with its cache, and two trees can share one.
        names = [f"scans/{digest(named_from(self._cache.root, file.location), wanted)}.npz" for file in files]
        cached = looking_at(
            lambda number: self._load(names[number], files[number], options), range(len(files))
        )
        scans = {number: scan for number, scan in enumerate(cached) if scan}
        tasks = [(number, file, options, wanted) for number, file in enumerate(files) if number not in scans]
        in_processes = len(tasks) >= _FEWEST_FILES_FOR_PROCESSES
        results = self._runner.run(
            _scan, tasks, title=f"Scanning {name}", total=len(tasks), unit="files", holds_the_gil=in_processes
        )
        for (number, *_), scan in results:
            scans[number] = self._save(names[number], scan)
        return [scans[number] for number in range(len(files))]

    def _write(self, name: str, document: Any, arrays: Mapping[str, Array]) -> None:
        self._cache.write(name, partial(write_npz, document=document, arrays=arrays, durable=False))

    def _save(self, entry: str, scan: Scan) -> Scan:
        arrays: dict[str, Array] = {}
        names: dict[int, str] = {}

        def keep(values: Array) -> str:
            if id(values) not in names:
                name = names[id(values)] = digest(
                    str(values.dtype), values, values.tobytes() if values.dtype.kind in "mM" else ""
                )
                if values.nbytes < _SHARED_BYTES:
                    arrays[name] = values
                elif name not in self._shared:
                    self._write(f"scans/arrays/{name}.npz", None, {name: values})
                    self._shared[name] = values
            return names[id(values)]

        variables = {
            name: {
                **{key: getattr(one, key) for key in ("sizes", "dtype", "attrs", "layout")},
                "table": keep(one.table),
                "coords": {
                    key: [coord.dims, keep(coord.data), coord.attrs] for key, coord in one.coords.items()
                },
            }
            for name, one in scan.variables.items()
        }
        document = {
            "attrs": scan.attrs,
            "names": scan.names,
            "variables": variables,
            "testimony": scan.testimony,
        }
        self._write(entry, document, arrays)
        return self._rebuild(document, arrays)

    def _load(self, entry: str, file: FoundFile, options: StorageOptions) -> Scan | None:
        for path in self._cache.candidates(entry):
            try:
                document, arrays = read_npz(path)
                if testimony := renewed_testimony(document["testimony"], file, options):
                    return self._rebuild({**document, "testimony": testimony}, arrays)
            except ValueError:
                continue
        return None

    def _shared_array(self, name: str) -> Array:
        """Raises ValueError if the cache has lost it."""
        for path in () if name in self._shared else self._cache.candidates(f"scans/arrays/{name}.npz"):
            with contextlib.suppress(ValueError):
                return self._shared.setdefault(name, read_npz(path)[1][name])
        if name not in self._shared:
            raise ValueError(name)
        return self._shared[name]

    def _rebuild(self, document: Mapping[str, Any], arrays: Mapping[str, Array]) -> Scan:
        def values(name: str) -> Array:
            return arrays[name] if name in arrays else self._shared_array(name)

        variables = {}
        for name, fields in document["variables"].items():
            coords = {
                key: xr.Variable(dims, values(array), attrs)
                for key, (dims, array, attrs) in fields["coords"].items()
            }
            variables[name] = ScannedVariable(
                **{**fields, "coords": coords, "table": values(fields["table"])}
            )
        return Scan(document["attrs"], variables, tuple(document["names"]), document["testimony"])


def _scan(task: tuple[int, FoundFile, Mapping[str, Any], ScanRequest]) -> Scan:
    _, (location, record), options, wanted = task
    return scan_source(location, record.metadata_key is not None, options, wanted)
