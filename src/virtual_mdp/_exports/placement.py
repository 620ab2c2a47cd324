"""Getting an export to its target in one step, and clearing up after one that was killed."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .._core.errors import VirtualMDPError
from .._storage.atomic import remove, unique_name
from .._storage.claims import EXPIRY_SECONDS, Claim, claim, is_live
from .kerchunk_writer import copied_chunks_prefix
from .writer import Written

_CLAIM_FILE = "claim"


@dataclass(frozen=True)
class Staging:
    """A hidden directory beside the target, and the claim that keeps other exports from clearing it away."""

    directory: Path
    claim: Claim


@contextmanager
def staging_for(target: Path) -> Iterator[Staging]:
    """Provide a new staging directory, and remove it afterwards with whatever it still holds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    _clear_abandoned(target)
    directory = _new_staging_path(target)
    directory.mkdir()
    try:
        with claim(directory / _CLAIM_FILE) as held_claim:
            yield Staging(directory, held_claim)
    finally:
        remove(directory)


def _staging_prefix(target: Path) -> str:
    return f".{target.name}.partial-"


def _new_staging_path(target: Path) -> Path:
    return target.with_name(_staging_prefix(target) + unique_name())


def _clear_abandoned(target: Path) -> None:
    for directory in _siblings(target, _staging_prefix(target)):
        with contextlib.suppress(OSError):
            if _is_abandoned(directory):
                # It is renamed first, so that an owner who was only suspended finds all of it or none.
                remove(directory.rename(_new_staging_path(target)))


def _is_abandoned(directory: Path) -> bool:
    if not os.listdir(directory):
        # Its owner may be just about to write the claim.
        return time.time() - directory.stat().st_mtime > EXPIRY_SECONDS
    return not is_live(directory / _CLAIM_FILE)


def _siblings(target: Path, prefix: str) -> list[Path]:
    """List the paths beside `target` whose name is `prefix` followed by a `unique_name()`."""
    return [
        path
        for path in target.parent.iterdir()
        if re.fullmatch(re.escape(prefix) + "[0-9a-f]{12}", path.name)
    ]


def copied_chunks_of(target: Path) -> list[Path]:
    """List the directories of copied chunks that go when a kerchunk export at `target` is replaced."""
    return _siblings(target, copied_chunks_prefix(target)) if os.path.lexists(target) else []


def put_in_place(written: Written, target: Path, staging: Staging) -> None:
    """Move the export to `target`. This replaces what is there, so the caller checks first that it may."""
    if not staging.claim.is_held():
        raise VirtualMDPError(
            f"{target} was not written: {staging.directory} was cleared away while the export ran, "
            "as another export does if this one is suspended for an hour.",
            remedy="Export again.",
        )
    old_copied_chunks, old_target = copied_chunks_of(target), staging.directory / "old"
    for destination, source in written.beside.items():
        source.rename(destination)
    if os.path.lexists(target) and (target.is_dir() or written.path.is_dir()):
        target.rename(old_target)
    try:
        written.path.replace(target)
    except OSError:
        if os.path.lexists(old_target):
            old_target.rename(target)
        raise
    for path in old_copied_chunks:
        remove(path)
