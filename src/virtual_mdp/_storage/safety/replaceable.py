"""Recognising what `--overwrite` may replace: a dataset with nothing else in it, or a file that we wrote."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from ..._core.errors import ConfigError, VirtualMDPError
from ..._core.type_aliases import JsonObject
from .. import suffixes
from ..stores.icechunk_store import is_repository
from ..stores.store_kinds import open_store
from .contents import files_in, foreign_to_zarr, summary_of

_PARQUET_FILE = re.compile(r"\.zmetadata|.+/refs\.\d+\.parq")
_ICECHUNK_FILE = re.compile(
    r"(snapshots|manifests|transactions|chunks)/[0-9A-Z]{20}"
    r"|refs/(branch|tag)\.[^/]+/ref\.json(\.deleted)?"
    r"|config\.yaml|repo|overwritten/repo\.[^/]+"
)
_KERCHUNK_KEYS = {"version", "refs", "templates", "gen"}
# How an export's JSON begins, even if it was cut short since.
_EXPORTED_JSON = '{"version": 1, "refs": {".zattrs": '


class ExistingDataset(NamedTuple):
    format: str  # zarr, kerchunk or icechunk
    foreign: str  # names the files in it that are no part of the dataset; empty if there are none


def format_at(path: Path) -> str | None:
    """Return `zarr`, `kerchunk` or `icechunk`, or None if `path` is no dataset."""
    if path.is_dir():
        return _directory_format(path)
    return "kerchunk" if _is_kerchunk_json(path) else None


def dataset_at(path: Path) -> ExistingDataset | None:
    """Describe the dataset at `path`. Return None if there is none, or its files cannot be told apart."""
    try:
        format_name = format_at(path)
        if format_name is None:
            return None
        keys = list(files_in(path)) if path.is_dir() else []
        if format_name == "zarr":
            foreign = foreign_to_zarr(keys, _arrays_in(path))
        else:
            pattern = _ICECHUNK_FILE if format_name == "icechunk" else _PARQUET_FILE
            foreign = [key for key in keys if not pattern.fullmatch(key)]
        return ExistingDataset(format_name, summary_of(foreign, keys) if foreign else "")
    except (OSError, KeyError, TypeError, ValueError, AttributeError):
        return None


def root_attributes(path: Path) -> JsonObject:
    """Read the attributes of the dataset at `path` without its base. If that fails, there are none."""
    for key in ("zarr.json", ".zattrs"):
        try:
            document = json.loads(open_store(str(path), {}).blob(key).head())
            return dict(document["attributes"] if key == "zarr.json" else document)
        except (VirtualMDPError, KeyError, TypeError, ValueError):
            continue
    return {}


def is_written_by(command: str, path: Path) -> bool:
    return _starts_with(path, f"# Written by `{command}`")


def refuse_unless_written_by(command: str, path: Path) -> None:
    """Let a YAML file be replaced only if its first line says that `command` wrote it."""
    if os.path.lexists(path) and not is_written_by(command, path):
        raise ConfigError(
            f"{path} would be replaced, but `{command}` did not write it, so even --overwrite keeps it.",
            "Choose another name or directory, or move that file away.",
        )


def _starts_with(path: Path, text: str) -> bool:
    # Opening a FIFO would wait for ever.
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as handle:
        return handle.read(len(text)) == text.encode()


def _json_object(path: Path) -> JsonObject:
    """Read a JSON object. The result is empty if there is no such file, or if it holds anything else."""
    try:
        document = json.loads(path.read_bytes()) if path.is_file() else None
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _is_kerchunk_json(path: Path) -> bool:
    if path.suffix.lower() != suffixes.KERCHUNK_JSON:
        return False
    if _starts_with(path, _EXPORTED_JSON):
        return True
    document = _json_object(path)
    references = document.get("refs", {}) if document.keys() <= _KERCHUNK_KEYS else document
    return isinstance(references, dict) and (".zgroup" in references or "zarr.json" in references)


def _directory_format(path: Path) -> str | None:
    if any("zarr_format" in _json_object(path / key) for key in ("zarr.json", ".zgroup")):
        return "zarr"
    if "record_size" in _json_object(path / ".zmetadata"):
        return "kerchunk"
    if is_repository(str(path)) and ((path / "refs").is_dir() or (path / "repo").is_file()):
        return "icechunk"
    return None


def _arrays_in(path: Path) -> dict[str, JsonObject]:
    documents = {
        child.name: _json_object(child / "zarr.json") or _json_object(child / ".zarray")
        for child in path.iterdir()
    }
    return {name: document for name, document in documents.items() if "shape" in document}
