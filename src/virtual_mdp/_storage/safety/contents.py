"""What a dataset's directory or archive holds, and which of that is no part of the dataset."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ..._core.errors import DataError, listing
from ..._core.text import printable
from ..._core.type_aliases import JsonObject
from ..blobs import open_stream
from ..remote.remote_files import open_file
from ..stores.store import Store
from ..stores.zarr_keys import ARRAY_METADATA, GROUP_METADATA, ChunkNaming, chunk_shape
from ..stores.zip_store import ZipStore
from ..urls import is_url


def files_in(directory: Path) -> Iterator[str]:
    """Give the key of every file and link below `directory`. Raises OSError if a part cannot be listed."""
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        with os.scandir(directory / prefix) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{prefix}{entry.name}/")
                else:
                    yield prefix + entry.name


def files_of(store: Store) -> list[str]:
    """List all that would go if the store were deleted. Raises DataError if that cannot be told."""
    if isinstance(store, ZipStore):
        return _archive_entries(store)
    if is_url(store.location):
        return _remote_files(store)
    try:
        return list(files_in(Path(store.location)))
    except OSError as error:
        raise DataError(f"{error.filename} cannot be listed ({error.strerror})") from error


def _archive_entries(store: ZipStore) -> list[str]:
    with zipfile.ZipFile(open_stream(open_file(store.location, store.options))) as archive:
        names = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
    # Entries beside the dataset's own directory get a leading `../`.
    prefix = store.prefix_among(names)
    return [name.removeprefix(prefix) if name.startswith(prefix) else f"../{name}" for name in names]


def _remote_files(store: Store) -> list[str]:
    import fsspec

    if store.location.rpartition("::")[2].startswith(("http://", "https://")):
        # An index page, where there is one, shows what the server chooses to.
        raise DataError("its files cannot be listed over HTTP")
    try:
        filesystem, root = fsspec.url_to_fs(store.location, skip_instance_cache=True, **store.options)
        paths = filesystem.find(root)
    except Exception as error:
        # Only the kind of failure is told, since the libraries' messages may hold credentials.
        raise DataError(f"its files cannot be listed ({type(error).__name__})") from None
    # Some tools mark each directory in a bucket with an empty object, whose name ends in a slash.
    keys = [path.removeprefix(root.rstrip("/") + "/") for path in paths if not path.endswith("/")]
    if not set(keys) & set(GROUP_METADATA):
        raise DataError("its server gives no list of its files")
    return keys


def foreign_to_zarr(keys: Iterable[str], arrays: Mapping[str, JsonObject]) -> list[str]:
    """List the keys that are neither a group's metadata, nor the metadata or a chunk of its `arrays`.

    `arrays` has each array's `zarr.json` or `.zarray`. A chunk beyond its array's shape is foreign too.
    """
    chunk_keys = {name: _ChunkKeys(metadata) for name, metadata in arrays.items()}

    def belongs(key: str) -> bool:
        name, _, rest = key.partition("/")
        if name in chunk_keys:
            return rest in ARRAY_METADATA or rest in chunk_keys[name]
        return key in GROUP_METADATA

    return [key for key in keys if not belongs(key)]


class _ChunkKeys:
    """The keys that the chunks of one array can have, within its directory."""

    def __init__(self, metadata: JsonObject) -> None:
        chunks, (prefix, separator) = chunk_shape(metadata), ChunkNaming.of(metadata)
        self._extents = list(zip(chunks, metadata["shape"], strict=True))
        if chunks:
            indices = re.escape(separator).join(["(0|[1-9][0-9]*)"] * len(chunks))
            self._pattern = re.compile(re.escape(prefix) + indices)
        else:
            # The only chunk of an array without axes.
            self._pattern = re.compile("c" if prefix else "0")

    def __contains__(self, key: str) -> bool:
        match = self._pattern.fullmatch(key)
        return match is not None and all(
            int(index) * extent < size
            for index, (extent, size) in zip(match.groups(), self._extents, strict=True)
        )


def summary_of(foreign: Iterable[str], keys: Iterable[str]) -> str:
    """Name the `foreign` among `keys`. A directory that is all foreign is named in place of its files."""
    foreign = set(foreign)
    partly_foreign = {key.partition("/")[0] for key in keys if key not in foreign} | {".."}
    by_directory: dict[str, list[str]] = {}
    for key in sorted(foreign):
        by_directory.setdefault(key.partition("/")[0], []).append(key)
    names: list[str] = []
    for directory, members in by_directory.items():
        names += members if directory in partly_foreign or len(members) == 1 else [f"{directory}/"]
    return printable(listing(names))
