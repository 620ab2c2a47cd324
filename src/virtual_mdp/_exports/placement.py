"""Getting an export to its target in one step, and clearing up after one that was killed."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .._core.errors import VirtualMDPError
from .._storage.disk.atomic import remove, unique_name, write_file
from .._storage.disk.claims import EXPIRY_SECONDS, Claim, claim, is_live
from .._storage.disk.swapping import bring_back, swap_in
from .side_directories import data_directory_of, is_linked_to, siblings, side_directories_of
from .writers.writer import Written

_CLAIM_FILE, _OLD_EXPORT, _SWAP_RECORD = "claim", "old", "swap.json"


@dataclass(frozen=True)
class Staging:
    """A hidden directory beside the target, and the claim that keeps other exports from clearing it away."""

    directory: Path
    claim: Claim


@contextmanager
def staging_for(target: Path) -> Iterator[Staging]:
    """Provide a new staging directory, and remove it afterwards with whatever it still holds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    clear_abandoned(target)
    directory = _new_staging_path(target)
    directory.mkdir()
    try:
        with claim(directory / _CLAIM_FILE) as held_claim:
            yield Staging(directory, held_claim)
    finally:
        _clear(directory, target)


def _clear(directory: Path, target: Path) -> None:
    bring_back(directory / _OLD_EXPORT, target)
    _remove_unused_data(directory, target)
    remove(directory)


def _record_swap(link: Path, target: Path, staging: Path) -> None:
    """Record the old and the new data directory, so that the one which a kill leaves unused is found."""
    old = data_directory_of(target)
    record = {"link": link.name, "new": os.readlink(link), "old": old and old.name}
    write_file(staging / _SWAP_RECORD, json.dumps(record).encode())


def _remove_unused_data(staging: Path, target: Path) -> None:
    """Move the data directory that a swap left unused into `staging`, to be deleted with that.

    It is the new one if the new link is still in `staging`, and else the old one.
    """
    try:
        record = json.loads((staging / _SWAP_RECORD).read_bytes())
    except FileNotFoundError:
        return
    unused = record["new" if (staging / record["link"]).is_symlink() else "old"]
    if unused and not is_linked_to(target.with_name(unused)):
        with contextlib.suppress(FileNotFoundError):
            target.with_name(unused).rename(staging / unique_name())
    # It has to go before the link does, whose absence would then mislead.
    (staging / _SWAP_RECORD).unlink()


def _staging_prefix(target: Path) -> str:
    return f".{target.name}.partial-"


def _new_staging_path(target: Path) -> Path:
    return target.with_name(_staging_prefix(target) + unique_name())


def clear_abandoned(target: Path) -> None:
    """Clear up after killed exports. One may have moved the old export aside, which then comes back."""
    for directory in siblings(target, _staging_prefix(target)):
        with contextlib.suppress(OSError):
            if _is_abandoned(directory):
                # It is renamed first, so that an owner who was only suspended finds all of it or none.
                _clear(directory.rename(_new_staging_path(target)), target)


def _is_abandoned(directory: Path) -> bool:
    if not os.listdir(directory):
        # Its owner may be just about to write the claim.
        return time.time() - directory.stat().st_mtime > EXPIRY_SECONDS
    return not is_live(directory / _CLAIM_FILE)


def put_in_place(written: Written, target: Path, staging: Staging) -> None:
    """Move the export to `target`. This replaces what is there, so the caller checks first that it may."""
    if not staging.claim.is_held():
        raise VirtualMDPError(
            f"{target} was not written: {staging.directory} was cleared away while the export ran, "
            "as another export does if this one is suspended for an hour.",
            remedy="Export again.",
        )
    old_directories, new = side_directories_of(target), written.path.lstat()
    if written.path.is_symlink():
        _record_swap(written.path, target, staging.directory)
    try:
        for destination, source in written.beside.items():
            source.rename(destination)
        swap_in(written.path, target, staging.directory / _OLD_EXPORT)
    finally:
        # Ctrl-C can come just after the swap as well as before it.
        is_swapped = not (os.path.lexists(written.path) and os.path.samestat(written.path.lstat(), new))
        for directory in old_directories if is_swapped else written.beside:
            if not is_linked_to(directory):
                with contextlib.suppress(FileNotFoundError):
                    directory.rename(staging.directory / unique_name())
