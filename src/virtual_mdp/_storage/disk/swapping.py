"""Putting a directory in the place of another, which a plain rename cannot do."""

import ctypes
import os
from pathlib import Path

_FROM_WORKING_DIRECTORY, _RENAME_EXCHANGE = -100, 2


def swap_in(new: Path, target: Path, aside: Path) -> None:
    """Move `new` to `target`. What was there is left at `new` or beside `aside`, for the caller to remove.

    NFS and Lustre need two renames, between which the old one lies at `aside`. If the process is stopped
    there, `bring_back` undoes the first.
    """
    if not (os.path.lexists(target) and (_is_directory(new) or _is_directory(target))):
        new.replace(target)
    elif not _exchanged(new, target):
        target.rename(aside)
        new.rename(target)
        aside.rename(aside.with_suffix(".replaced"))


def bring_back(aside: Path, target: Path) -> None:
    if os.path.lexists(aside) and not os.path.lexists(target):
        aside.rename(target)


def _is_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _exchanged(first: Path, second: Path) -> bool:
    """Exchange two paths in one step, as Linux can on local file systems. Tell whether that worked."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    here = _FROM_WORKING_DIRECTORY
    return renameat2 is not None and renameat2(here, bytes(first), here, bytes(second), _RENAME_EXCHANGE) == 0
