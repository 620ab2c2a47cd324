"""Scanning an input's files side by side, and remembering each scan in the cache."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from .._core.arrays import Array, digest
from .._core.errors import ChangedError
from .._core.tasks import Runner
from .._sources.formats import identify, scan_source
from .._sources.scan import Scan, ScannedVariable, Wanted
from .._storage.atomic import CACHE_ELSEWHERE, writing_to
from .._storage.npz import read_npz, write_npz
from .._storage.urls import redact
from .files import FoundFile

# Starting processes takes seconds, but HDF5 and ecCodes let only one thread work at a time.
_FEWEST_FILES_FOR_PROCESSES = 200
_SHARED_BYTES = 2048


class Scanner:
    def __init__(self, cache_directory: Path, runner: Runner) -> None:
        self._root, self._runner = cache_directory / "scans-1", runner
        # Thousands of files repeat the same grid, which is kept once, in memory and on disk.
        self._shared: dict[str, Array] = {}

    def scan(
        self, name: str, files: Sequence[FoundFile], options: Mapping[str, Any], wanted: Wanted
    ) -> list[Scan]:
        paths = [self._root / f"{digest(file.record.id, wanted)}.npz" for file in files]
        scans = {number: scan for number, path in enumerate(paths) if (scan := self._load(path))}
        tasks = [(number, file, options, wanted) for number, file in enumerate(files) if number not in scans]
        in_processes = len(tasks) >= _FEWEST_FILES_FOR_PROCESSES
        results = self._runner.run(
            _scan, tasks, title=f"Scanning {name}", total=len(tasks), unit="files", holds_the_gil=in_processes
        )
        for (number, *_), scan in results:
            with writing_to(self._root, CACHE_ELSEWHERE):
                scans[number] = self._save(paths[number], scan)
        return [scans[number] for number in range(len(files))]

    def _save(self, path: Path, scan: Scan) -> Scan:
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
                    write_npz(self._root / "arrays" / f"{name}.npz", None, {name: values}, durable=False)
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
        document = {"attrs": scan.attrs, "names": scan.names, "variables": variables}
        write_npz(path, document, arrays, durable=False)
        return self._rebuild(document, arrays)

    def _load(self, path: Path) -> Scan | None:
        try:
            return self._rebuild(*read_npz(path))
        except ValueError:
            return None

    def _rebuild(self, document: Mapping[str, Any], arrays: Mapping[str, Array]) -> Scan:
        def values(name: str) -> Array:
            if name not in arrays and name not in self._shared:
                self._shared.update(read_npz(self._root / "arrays" / f"{name}.npz")[1])
            return arrays[name] if name in arrays else self._shared[name]

        variables = {}
        for name, fields in document["variables"].items():
            coords = {
                key: xr.Variable(dims, values(array), attrs)
                for key, (dims, array, attrs) in fields["coords"].items()
            }
            variables[name] = ScannedVariable(
                **{**fields, "coords": coords, "table": values(fields["table"])}
            )
        return Scan(document["attrs"], variables, tuple(document["names"]))


def _scan(task: tuple[int, FoundFile, Mapping[str, Any], Wanted]) -> Scan:
    _, (location, record), options, wanted = task
    scan = scan_source(location, record.metadata_key is not None, options, wanted)
    if identify(location, options)[1] != record.stamp:
        raise ChangedError(
            f"{redact(location)} changed while it was scanned.\nBuild again once it is fully written."
        )
    return scan
