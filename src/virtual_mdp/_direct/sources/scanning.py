"""Scanning an input's files side by side, and remembering each scan in the cache."""

import contextlib
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..._core.digests import digest
from ..._core.errors import DataError
from ..._core.progress import progress_bar
from ..._core.tasks import Runner, open_runner
from ..._core.type_aliases import JsonObject, StorageOptions
from ..._core.waiting import looking_at, side_by_side
from ..._formats.registry import open_source, renew_scan_checksum, scan_source
from ..._formats.scan import FRAME, Scan, ScanRequest
from ..._integrity.metadata.scan_checksums import ScanChecksum
from ..._storage.disk.cache import Cache, open_cache
from ..._storage.urls import is_url
from .scan_entries import ScanEntries
from .source_files import FoundFile, knowing_stamps, namer_from

# Raise this when a scan of the same bytes finds something else. Builds stay fresh through that.
_VERSION = 6
_MOST_FILES_PER_BATCH = 32
# Only one thread at a time can parse a file. But starting processes takes seconds, and the first files take
# longer than the others. So processes take over once scanning has taken so long, and so much more remains.
_SECONDS_OF_TRIAL, _SECONDS_WORTH_PROCESSES = 1, 6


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
    """Scans files, unless the cache has a scan that still holds."""

    def __init__(self, cache: Cache, runner: Runner, shows_progress: bool = True) -> None:
        self._cache, self._runner, self._shows_progress = cache, runner, shows_progress
        self._entries = ScanEntries(cache)

    def scan(
        self, input_name: str, files: Sequence[FoundFile], options: StorageOptions, request: ScanRequest
    ) -> list[ScannedFile]:
        """Return a scan of each file, in order. `input_name` is for the progress bar."""
        # Paths are relative to the cache, so a tree can move with its cache, and two trees can share one.
        names = map(namer_from(self._cache.root), (file.location for file in files))
        entries = [f"scans/{digest(_VERSION, name, request)}.npz" for name in names]
        cached = looking_at(
            lambda number: self._load(entries[number], files[number], options), range(len(files))
        )
        with knowing_stamps((file.location for file in files), options):
            scanned = {number: found for number, found in enumerate(cached) if found}
        tasks = [
            _ScanTask(number, file, options, request)
            for number, file in enumerate(files)
            if number not in scanned
        ]
        total = len(tasks) if self._shows_progress else 0
        with progress_bar(f"Scanning {input_name}", total, "files") as advance:
            for batch, results in self._scan_in_batches(tasks):
                for task, (scan, scan_checksum) in zip(batch, results, strict=True):
                    saved = self._entries.save(entries[task.number], scan, scan_checksum)
                    scanned[task.number] = ScannedFile(saved, scan_checksum)
                advance(len(batch))
        return [scanned[number] for number in range(len(files))]

    def _scan_in_batches(self, tasks: list[_ScanTask]) -> Iterator[tuple[list[_ScanTask], list[ScannedFile]]]:
        """Begin in this process, and leave the rest to the runner's workers if that is worth their start."""
        size = _MOST_FILES_PER_BATCH
        if not _is_remote(tasks):
            size = min(size, 1 + len(tasks) // (4 * self._runner.workers))
        batches = deque(tasks[start : start + size] for start in range(0, len(tasks), size))
        seconds_so_far = 0.0
        while batches and self._runner.client is None:
            batch, start = batches.popleft(), time.perf_counter()
            results = _scan_batch(batch)
            seconds = time.perf_counter() - start
            yield batch, results
            # The first batch also pays for imports, so it never decides.
            if seconds_so_far > _SECONDS_OF_TRIAL and seconds * len(batches) > _SECONDS_WORTH_PROCESSES:
                break
            seconds_so_far += seconds
        if batches:
            yield from self._runner.run(_scan_batch, batches, title="", total=0, unit="", holds_the_gil=True)

    def _load(self, entry: str, file: FoundFile, options: StorageOptions) -> ScannedFile | None:
        for document, arrays in self._entries.candidates(entry):
            recorded = document["testimony"]
            if scan_checksum := recorded and renewed_scan_checksum(recorded, file, options):
                with contextlib.suppress(ValueError):
                    return ScannedFile(self._entries.scan_from(document, arrays), scan_checksum)
        return None


@contextlib.contextmanager
def temporary_scanner(shows_progress: bool = True) -> Iterator[Scanner]:
    """Give a Scanner whose cache is deleted afterwards, for work that must leave nothing behind."""
    with (
        tempfile.TemporaryDirectory(prefix="vmdp-") as directory,
        open_runner() as runner,
        open_cache(Path(directory)) as cache,
    ):
        yield Scanner(cache, runner, shows_progress)


def _is_remote(tasks: Sequence[_ScanTask]) -> bool:
    return any(is_url(task.file.location) for task in tasks)


def _scan_batch(tasks: Sequence[_ScanTask]) -> list[ScannedFile]:
    return list(side_by_side(_scan, tasks) if _is_remote(tasks) else looking_at(_scan, tasks))


def _scan(task: _ScanTask) -> ScannedFile:
    try:
        scan, scan_checksum = scan_source(task.file.location, task.file.is_store, task.options, task.request)
    except DataError as error:
        if not task.request.all_variables:
            raise
        return ScannedFile(Scan({}, {}, (), {FRAME: error.finding}), {})
    return ScannedFile(scan, scan_checksum.to_json())
