"""Whether a local dataset may be the very one that a server, or a mount such as sshfs, shows elsewhere.

Nothing says where a server keeps its files. So the same content is taken for the same dataset.
"""

import os
from collections.abc import Container
from pathlib import Path

from ..._core.type_aliases import StorageOptions
from ..blobs import Blob
from ..files import AbsentError, LocalFile, RefusedError
from ..remote.remote_files import open_file
from ..urls import child, redact, split_container
from .places import are_proven_distinct, local_path

# The files that describe a dataset in a directory, the most telling first.
_DESCRIPTIONS = ("zarr.json", ".zmetadata", ".zattrs", ".zgroup", "refs/branch.main/ref.json")
_BYTES_COMPARED = 2**20


def datasets_touched_by(target: Path) -> list[Path]:
    """List `target` if it is a file, and each dataset that it is or lies within."""
    real = Path(os.path.realpath(target))
    return [path for path in (real, *real.parents) if os.path.isfile(path) or _description_of(path)]


def may_be_the_same(
    path: Path, location: str, options: StorageOptions, file_suffixes: Container[str]
) -> bool:
    """Tell whether the local `path`, from `datasets_touched_by`, may be the dataset at `location`.

    `options` are those of `location`. One with one of the `file_suffixes` is known not to be a directory.
    """
    if local := local_path(location):
        if not os.path.exists(local) or are_proven_distinct(path.stat(), os.stat(local)):
            return False
        location = local
    _, location = split_container(location)
    # The suffixes spare a request for each of what may be thousands of source files.
    suffix = Path(redact(location)).suffix.lower()
    if key := _description_of(path):
        may_be_directory = suffix not in file_suffixes
        return may_be_directory and _have_same_content(path / key, child(location, key), options)
    return suffix == path.suffix.lower() and _have_same_content(path, location, options)


def _description_of(directory: Path) -> str | None:
    return next((key for key in _DESCRIPTIONS if os.path.isfile(directory / key)), None)


def _have_same_content(path: Path, location: str, options: StorageOptions) -> bool:
    here, there = Blob(LocalFile(str(path))), Blob(open_file(location, options))
    try:
        return here.size() == there.size() and here.head(_BYTES_COMPARED) == there.head(_BYTES_COMPARED)
    except (AbsentError, RefusedError):
        # A bucket that may not be listed refuses a key that it does not have.
        return False
