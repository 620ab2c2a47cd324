"""Getting an export to its target in one step, and clearing up after one that was killed."""

import contextlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from .._storage.atomic import refuse_existing, remove, unique_name
from .job import Written
from .kerchunk import copied_chunks_prefix


@contextmanager
def staging_for(target: Path) -> Iterator[Path]:
    """A hidden directory beside the target. Its lock tells a running export from one that was killed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for path in _siblings(target, f".{target.name}.partial-"):
        with contextlib.suppress(filelock.Timeout, OSError):
            if (path / "dataset").exists() or (path / "old").exists():
                with filelock.FileLock(path / "lock", timeout=0):
                    remove(path)
    staging = target.with_name(f".{target.name}.partial-{unique_name()}")
    staging.mkdir()
    try:
        with filelock.FileLock(staging / "lock"):
            yield staging
    finally:
        remove(staging)


def _siblings(target: Path, prefix: str) -> list[Path]:
    return [
        path
        for path in target.parent.iterdir()
        if re.fullmatch(re.escape(prefix) + "[0-9a-f]{12}", path.name)
    ]


def put_in_place(written: Written, target: Path, staging: Path, overwrite: bool) -> None:
    refuse_existing(target, overwrite)
    replaced = _siblings(target, copied_chunks_prefix(target)) if overwrite else []
    for destination, source in written.beside.items():
        source.rename(destination)
    if os.path.lexists(target) and (target.is_dir() or written.path.is_dir()):
        target.rename(staging / "old")
    written.path.replace(target)
    for path in replaced:
        remove(path)
