"""Kerchunk references, as JSON or Parquet."""

import base64
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from ..._core.errors import require
from ..._core.library_internals import write_parquet_references
from ..._core.type_aliases import StorageOptions
from ..._storage import suffixes
from ..._storage.blobs import Blob
from ..._storage.files import LocalFile, MemoryFile
from ..._storage.remote.remote_files import RemoteFile
from ..arranging.chunk_layout import Needs
from ..arranging.chunk_references import references
from ..side_directories import new_chunks_directory
from .writer import Format, Staged, Written

#: A key with its content, or with a location and perhaps an offset and a length.
_KerchunkEntry: TypeAlias = tuple[str, bytes | list[str | int]]
_RECORD_SIZE = 10_000  # references in one Parquet file, to which that of every small variable is padded too
_SHAREABLE_OPTIONS = ("anon", "endpoint_url")


def _objection(blob: Blob) -> str | None:
    if isinstance(blob.file, LocalFile | RemoteFile | MemoryFile):
        return None
    return "the chunks lie in an Icechunk repository"


def _entries(staged: Staged, copies_directory: Path, in_order: bool) -> Iterator[_KerchunkEntry]:
    """Yield every key with its content or absolute location. Metadata comes first, as Parquet needs."""
    for key, path, is_copied in sorted(staged.files(), key=lambda file: not file.path.name.startswith(".z")):
        yield key, [str(copies_directory / key)] if is_copied else path.read_bytes()
    for name, arrangement in staged.arrangements.items():
        pattern = arrangement.layout.key_pattern(name)
        # fsspec fails on a Parquet row without a reference, and holds each file in memory until it is full.
        for chunk, location, offset, length, _, _ in references(
            name, arrangement, spell_out_fill=True, in_order=in_order
        ):
            yield pattern % chunk, location if isinstance(location, bytes) else [location, offset, length]


def _write(staged: Staged) -> Written:
    target, output = staged.target, staged.directory.with_name("references")
    copies_directory = new_chunks_directory(target)
    is_parquet = target.suffix.lower() in suffixes.KERCHUNK_PARQUET
    write_entries = _write_parquet if is_parquet else _write_json
    write_entries(_entries(staged, copies_directory, in_order=is_parquet), output)
    options = _opening_options(staged, is_parquet)
    code = f'import xarray as xr\nds = xr.open_zarr("reference://", storage_options={options!r})'
    if not any(arrangement.cut for arrangement in staged.arrangements.values()):
        return Written(output, code)
    # Without its metadata, nobody can open the directory of copies as a dataset that is mostly NaN.
    for _, path, is_copied in list(staged.files()):
        if not is_copied:
            path.unlink()
    return Written(output, code, {copies_directory: staged.directory})


def _opening_options(staged: Staged, is_parquet: bool) -> StorageOptions:
    """Return the options that open the export. They are printed, so they hold no credentials."""
    options: dict[str, object] = {"fo": str(staged.target)}
    if is_parquet:
        options["remote_protocol"] = "file"
    for protocol, remote_options in staged.remote.items():
        flattened = {**remote_options, **remote_options.get("client_kwargs", {})}
        shareable = {key: value for key, value in flattened.items() if key in _SHAREABLE_OPTIONS}
        options |= {"remote_protocol": protocol, "remote_options": {**shareable, "asynchronous": True}}
    return options


def _write_json(entries: Iterator[_KerchunkEntry], path: Path) -> None:
    """Write in batches, so that a million references take little memory."""

    def text(key: str, data: bytes) -> str:
        is_metadata = key.rpartition("/")[2].startswith(".z")
        return data.decode() if is_metadata else f"base64:{base64.b64encode(data).decode()}"

    with path.open("w") as handle:
        handle.write('{"version": 1, "refs": {')
        separator = ""
        while batch := {
            key: text(key, entry) if isinstance(entry, bytes) else entry
            for key, entry in itertools.islice(entries, 256)
        }:
            handle.write(separator + json.dumps(batch)[1:-1])
            separator = ",\n"
        handle.write("}}\n")


def _write_parquet(entries: Iterator[_KerchunkEntry], path: Path) -> None:
    for module in ("fastparquet", "kerchunk"):
        require(module, "parquet", "Writing Parquet")
    write_parquet_references(path, entries, _RECORD_SIZE)


KERCHUNK = Format(
    Needs(2, False, _objection),
    _write,
    "It refers to the base by absolute path, and plain xarray cannot tell if the base is rebuilt or swapped. "
    "Chunks that are repaired in place are served beside the old statistics, so export again after that.",
)
