"""Kerchunk references, as JSON or Parquet."""

import base64
import json
import os
from dataclasses import dataclass, field
from typing import Any

from .._core.errors import DataError, require
from .._core.library_internals import (
    expand_reference_templates,
    open_parquet_references,
    parquet_metadata_keys,
)
from .._core.process import PerProcess, process_lock
from .._core.type_aliases import StorageOptions
from . import suffixes
from .blobs import Blob
from .files import AbsentError, File, MemoryFile
from .remote import open_file
from .stores import Store
from .urls import child, is_url
from .witnesses import FileWitness, Transcript


@dataclass(frozen=True, eq=False)
class ReferenceStore(Store):
    target_options: StorageOptions = field(default_factory=dict, repr=False)
    _references: PerProcess[tuple[Any, FileWitness]] = field(default_factory=PerProcess, repr=False)

    holds_its_bytes = False

    @property
    def data_options(self) -> StorageOptions:
        return self.target_options

    def referenced_files(self) -> set[str]:
        references = () if self._is_parquet else self._references.get(self._load)[0].values()
        urls = {str(reference[0]) for reference in references if isinstance(reference, list)}
        return {self._find(url).removeprefix("file://") for url in urls}

    @property
    def _is_parquet(self) -> bool:
        return self.name.rstrip("/").endswith(suffixes.KERCHUNK_PARQUET) or os.path.isdir(self.location)

    def anchor(self, metadata_key: str = "") -> File:
        return open_file(child(self.location, ".zmetadata"), self.options) if self._is_parquet else self._file

    def blob(self, key: str) -> Blob:
        try:
            # Parquet references are loaded on demand, by code that is not thread-safe.
            with process_lock("references"):
                reference = self._references.get(self._load)[0][key]
        except KeyError:
            raise AbsentError(f"{self.name} has no reference for {key}") from None
        if isinstance(reference, list | tuple):
            url, *window = reference
            if not isinstance(url, str):
                raise AbsentError(f"{self.name} has no reference for {key}")
            file = open_file(self._find(str(url)), self.target_options)
            return Blob(file).window(int(window[0]), int(window[1])) if window else Blob(file, promised=True)
        data = json.dumps(reference) if isinstance(reference, dict) else reference
        data = data.encode() if isinstance(data, str) else bytes(data)
        if data.startswith(b"base64:"):
            data = base64.b64decode(data[7:])
        return Blob(MemoryFile(f"{self.name}/{key}", data))

    def top_level(self) -> list[str]:
        references = self._references.get(self._load)[0]
        keys = parquet_metadata_keys(references) if self._is_parquet else references
        return list({key.partition("/")[0] for key in keys})

    def index_witness(self) -> FileWitness:
        return self._references.get(self._load)[1]

    def _find(self, url: str) -> str:
        """fsspec takes a relative reference from the working directory; beside the index comes first here."""
        if is_url(url) or os.path.isabs(url):
            return url
        beside = child(self.location.rpartition("/")[0], url)
        return beside if is_url(beside) or os.path.exists(beside) else os.path.abspath(url)

    def _load(self) -> tuple[Any, FileWitness]:
        index = Transcript(self.anchor())
        return self._parse(index.head()), index.witness()

    def _parse(self, text: bytes) -> Any:
        if self._is_parquet:
            require("fastparquet", "parquet", f"Reading {self.name}")
            return open_parquet_references(self.location, self.options)
        try:
            document = json.loads(text)
            if document.get("templates") or document.get("gen"):
                return expand_reference_templates(document)
            return document["refs"] if "version" in document else document
        except (ValueError, KeyError, AttributeError) as error:
            raise DataError(
                f"{self.name} does not hold kerchunk references ({error}).",
                "Check the path, or write them again.",
            ) from error
