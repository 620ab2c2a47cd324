"""The directories beside an export that belong to it: the data behind a link, and kerchunk's copied chunks.

Each has a new name, so the export that is being replaced stays whole until one rename replaces it.
"""

import os
import re
from pathlib import Path

from .._core.errors import VirtualMDPError
from .._storage.disk.atomic import unique_name
from .._storage.safety.contents import files_in
from .._storage.stores.store_kinds import open_store

_UNIQUE = "[0-9a-f]{12}"


def new_data_directory(target: Path) -> Path:
    return target.with_name(f"{target.name}.data-{unique_name()}")


def new_chunks_directory(target: Path) -> Path:
    return target.with_name(f"{target.name}.chunks-{unique_name()}")


def siblings(target: Path, prefix: str) -> list[Path]:
    """List the paths beside `target` whose name is `prefix` followed by a `unique_name()`."""
    return [path for path in _beside(target) if re.fullmatch(re.escape(prefix) + _UNIQUE, path.name)]


def data_directory_of(target: Path) -> Path | None:
    """Return the directory that an export has put behind the link `target`, which may have been renamed."""
    name = os.readlink(target) if target.is_symlink() else ""
    return target.with_name(name) if re.fullmatch(rf"[^/]+\.data-{_UNIQUE}", name) else None


def side_directories_of(target: Path) -> list[Path]:
    """List the directories that the export at `target` uses.

    A name that fits is not enough, since that directory may belong to an export that was renamed.
    """
    if data_directory := data_directory_of(target):
        return [data_directory]
    candidates = siblings(target, f"{target.name}.chunks-") if os.path.lexists(target) else []
    return [directory for directory in candidates if _refers_to(target, directory)]


def is_linked_to(directory: Path) -> bool:
    """Tell whether any link beside a directory leads to it. `cp -r` of an export makes a second one."""
    links = (path for path in _beside(directory) if path.is_symlink())
    return any(os.path.realpath(link) == os.path.realpath(directory) for link in links)


def _beside(path: Path) -> list[Path]:
    return list(path.parent.iterdir()) if path.parent.is_dir() else []


def _refers_to(target: Path, directory: Path) -> bool:
    key = next(iter(files_in(directory)), "")
    try:
        return directory.name in Path(open_store(str(target), {}).blob(key).name).parts
    except VirtualMDPError:
        return False
