"""Kerchunk references, as JSON or Parquet."""

import base64
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._core.errors import require
from .._core.library_internals import write_parquet_references
from .._storage import suffixes
from .._storage.atomic import unique_name
from .._storage.blobs import Blob
from .._storage.files import LocalFile, MemoryFile
from .._storage.remote import RemoteFile
from .chunk_layout import Needs
from .chunk_references import references
from .writer import Format, Staged, Written

PARQUET_SUFFIXES = suffixes.KERCHUNK_PARQUET
_RECORD_SIZE = 100_000
_SHAREABLE_OPTIONS = ("anon", "endpoint_url")


def copied_chunks_prefix(target: Path) -> str:
    return f"{target.name}.chunks-"


def _objection(blob: Blob) -> str | None:
    return (
        None
        if isinstance(blob.file, LocalFile | RemoteFile | MemoryFile)
        else "the chunks lie in an Icechunk repository"
    )


def _entries(staged: Staged, copied: Path, in_order: bool) -> Iterator[tuple[str, Any]]:
    """Metadata first, which Parquet needs to place the rest. Absolute paths open from anywhere."""
    for key, path, is_copied in sorted(staged.files(), key=lambda file: not file[1].name.startswith(".z")):
        yield key, [str(copied / key)] if is_copied else path.read_bytes()
    for name, arrangement in staged.arrangements.items():
        pattern = arrangement.layout.key_pattern(name)
        # fsspec fails on a Parquet row without a reference, and holds each file in memory until it is full.
        for chunk, location, offset, length, _, _ in references(
            name, arrangement, spell_out_fill=True, in_order=in_order
        ):
            yield pattern % chunk, location if isinstance(location, bytes) else [location, offset, length]


def _write(staged: Staged) -> Written:
    target, output = staged.target, staged.directory.with_name("references")
    # Under a name of its own, so that the references that it replaces stay whole until they are swapped.
    copied = target.with_name(copied_chunks_prefix(target) + unique_name())
    options: dict[str, Any] = {"fo": str(target)}
    if target.suffix.lower() in suffixes.KERCHUNK_PARQUET:
        _write_parquet(_entries(staged, copied, in_order=True), output)
        options["remote_protocol"] = "file"
    else:
        _write_json(_entries(staged, copied, in_order=False), output)
    for protocol, own in staged.remote.items():
        shareable = {
            key: value
            for key, value in {**own, **own.get("client_kwargs", {})}.items()
            if key in _SHAREABLE_OPTIONS
        }
        options |= {"remote_protocol": protocol, "remote_options": {**shareable, "asynchronous": True}}
    beside = {copied: staged.directory} if any(one.cut for one in staged.arrangements.values()) else {}
    if beside:
        # Without its metadata, nobody can open it as a dataset that is mostly NaN.
        for _, path, is_copied in list(staged.files()):
            if not is_copied:
                path.unlink()
    return Written(
        output, f'import xarray as xr\nds = xr.open_zarr("reference://", storage_options={options!r})', beside
    )


def _write_json(entries: Iterator[tuple[str, Any]], path: Path) -> None:
    def text(key: str, data: bytes) -> str:
        return (
            data.decode()
            if key.rpartition("/")[2].startswith(".z")
            else f"base64:{base64.b64encode(data).decode()}"
        )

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


def _write_parquet(entries: Iterator[tuple[str, Any]], path: Path) -> None:
    for module in ("fastparquet", "kerchunk"):
        require(module, "parquet", "Writing Parquet")
    write_parquet_references(path, entries, _RECORD_SIZE)


KERCHUNK = Format(
    Needs(2, False, _objection),
    _write,
    "It refers to the base by absolute path, and plain xarray cannot tell if the base is rebuilt or swapped. "
    "Chunks that are repaired in place are served beside the old statistics, so export again after that.",
)
