"""Kerchunk references, as JSON or Parquet."""

import base64
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._core.errors import DataError, require
from ..._core.library_internals import open_parquet_references, parquet_metadata_keys
from ..._core.process import PerProcess, process_lock
from ..._core.type_aliases import JsonObject, StorageOptions
from .. import suffixes
from ..blobs import Blob
from ..files import AbsentError, File, MemoryFile
from ..recording_file import RecordingFile
from ..remote.remote_files import open_file
from ..urls import child, is_url, redact, with_protocol
from .store import Store
from .zarr_keys import names_among


class _LoadedReferences(NamedTuple):
    #: By key: a URL with an optional offset and length, or the content itself.
    references: JsonObject
    recording: RecordingFile
    are_generated: bool


@dataclass(frozen=True, eq=False)
class ReferenceStore(Store):
    target_options: StorageOptions = field(default_factory=dict, repr=False)
    #: The protocol of those references that name none. If it is empty, they are local paths.
    remote_protocol: str = ""
    template_overrides: Mapping[str, str] = field(default_factory=dict, repr=False)
    _references: PerProcess[_LoadedReferences] = field(default_factory=PerProcess, repr=False)

    holds_its_bytes = False

    @property
    def data_options(self) -> StorageOptions:
        return self.target_options

    @property
    def generates_references(self) -> bool:
        """Whether the document has `gen` entries."""
        return self._loaded.are_generated

    def referenced_files(self) -> set[str]:
        references = () if self._is_parquet else self._loaded.references.values()
        urls = {str(reference[0]) for reference in references if isinstance(reference, list)}
        return {self._resolve(url).removeprefix("file://") for url in urls}

    @property
    def _is_parquet(self) -> bool:
        return self.name.rstrip("/").endswith(suffixes.KERCHUNK_PARQUET) or os.path.isdir(self.location)

    def anchor(self, metadata_key: str = "") -> File:
        return open_file(child(self.location, ".zmetadata"), self.options) if self._is_parquet else self._file

    def blob(self, key: str) -> Blob:
        try:
            # Parquet references are loaded on demand, by code that is not thread-safe.
            with process_lock("references"):
                reference = self._loaded.references[key]
        except KeyError:
            raise AbsentError(f"{self.name} has no reference for {key}") from None
        if isinstance(reference, list | tuple):
            url, *window = reference
            if not isinstance(url, str):
                raise AbsentError(f"{self.name} has no reference for {key}")
            file = open_file(self._resolve(str(url)), self.target_options)
            return Blob(file).window(int(window[0]), int(window[1])) if window else Blob(file, promised=True)
        data = json.dumps(reference) if isinstance(reference, dict) else reference
        data = data.encode() if isinstance(data, str) else bytes(data)
        if data.startswith(b"base64:"):
            data = base64.b64decode(data.removeprefix(b"base64:"))
        return Blob(MemoryFile(f"{self.name}/{key}", data))

    def names_in(self, group: str) -> list[str]:
        references = self._loaded.references
        keys = parquet_metadata_keys(references) if self._is_parquet else references
        return names_among(keys, group)

    def recorded_index(self) -> RecordingFile:
        return self._loaded.recording

    def _resolve(self, url: str) -> str:
        """Look for a relative reference beside the index, and then, like fsspec, in the working directory."""
        # fsspec lets local files stand among those of the remote protocol.
        if self.remote_protocol and not (os.path.isabs(url) and os.path.exists(url)):
            url = with_protocol(url, self.remote_protocol)
        if is_url(url) or os.path.isabs(url):
            return url
        beside = child(self.location.rpartition("/")[0], url)
        return beside if is_url(beside) or os.path.exists(beside) else os.path.abspath(url)

    @property
    def _loaded(self) -> _LoadedReferences:
        return self._references.get(self._load)

    def _load(self) -> _LoadedReferences:
        index = RecordingFile(self.anchor())
        text = index.head()
        if self._is_parquet:
            require("fastparquet", "parquet", f"Reading {self.name}")
            references = open_parquet_references(self.location, self.options)
            return _LoadedReferences(references, index, are_generated=False)
        try:
            document = json.loads(text)
            return _LoadedReferences(self._plain(document), index, bool(document.get("gen")))
        except (ValueError, LookupError, AttributeError, TypeError, OverflowError) as error:
            raise DataError(
                f"{self.name} does not hold kerchunk references that can be used ({redact(str(error))}).",
                "Check the path, or write them again.",
            ) from None

    def _plain(self, document: JsonObject) -> JsonObject:
        if document.get("templates") or document.get("gen") or self.template_overrides:
            # This imports jinja2.
            from .reference_templates import expand

            return expand(document, self.template_overrides)
        references: JsonObject = document["refs"] if "version" in document else document
        return references
