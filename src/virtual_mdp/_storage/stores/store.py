"""A store maps zarr keys to blobs. The plain kind is a directory, here or on a server."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from ..._core.process import PerProcess
from ..._core.type_aliases import StorageOptions
from ..blobs import Blob
from ..files import AbsentError, File
from ..recording_file import RecordingFile
from ..remote.known_answers import ask_ahead, known
from ..remote.remote_files import RemoteFile, open_file
from ..urls import child, is_url, real_place, redact


@dataclass(frozen=True, eq=False)
class Store(ABC):
    location: str = field(repr=False)
    options: StorageOptions = field(repr=False)

    #: False if its chunks are references into other files.
    holds_its_bytes = True

    @property
    def name(self) -> str:
        return self.named_at(redact(self.location))

    @property
    def place(self) -> str:
        """One name for the dataset, whatever links lead to it."""
        return self.named_at(real_place(self.location))

    @property
    def is_remote(self) -> bool:
        return is_url(self.location.removeprefix("file://"))

    def named_at(self, location: str) -> str:
        """Return the path or URL that opens this dataset, given another spelling of its `location`."""
        return location

    @property
    def data_options(self) -> StorageOptions:
        """The storage options for the files that its chunks lie in."""
        return self.options

    def referenced_files(self) -> set[str]:
        """List the files elsewhere that it points into, as far as that is cheap to tell."""
        return set()

    @property
    def _file(self) -> File:
        return open_file(self.location, self.options)

    @abstractmethod
    def blob(self, key: str) -> Blob:
        """Find where `key` is. AbsentError comes from here or from reading the blob."""

    def content(self, key: str) -> bytes:
        """Read all of a key. Raises AbsentError if it is absent."""
        fetched_ahead = known((self, key))
        return fetched_ahead.result() if fetched_ahead else self._content(key)

    def _content(self, key: str) -> bytes:
        return self.blob(key).head()

    def fetch_ahead(self, keys: Iterable[str], settled: bool = False) -> None:
        """Within `asking_once`, start to fetch small remote keys that may be asked for. Nothing fails here.

        With `settled`, any write that their content does not show is sure to change their stamps.
        """
        if self.is_remote and not settled:
            for key in keys:
                ask_ahead((self, key), partial(self._content, key))

    def list_ahead(self) -> None:  # noqa: B027
        """Within `asking_once`, start to list the root group, if that takes a request."""

    @abstractmethod
    def names_in(self, group: str) -> list[str]:
        """List the names directly in a group, for datasets without consolidated metadata."""

    def anchor(self, metadata_key: str) -> File | None:
        """Return the file that is written anew whenever the dataset is; None if the store cannot change."""
        return self._file

    def recorded_index(self) -> RecordingFile | None:
        """Return the file that lists where all keys lie, if there is one, with checksums of what was read."""
        return None


@dataclass(frozen=True, eq=False)
class DirectoryStore(Store):
    _checked_copies: PerProcess[set[str]] = field(default_factory=PerProcess, repr=False)

    def blob(self, key: str) -> Blob:
        file = self.anchor(key)
        if isinstance(file, RemoteFile) and file.is_cached and key not in self._checked_copies.get(set):
            # Asking for the stamp evicts a local copy that is older than the server's file.
            with contextlib.suppress(AbsentError):
                file.stamp()
            self._checked_copies.get(set).add(key)
        return Blob(file)

    def fetch_ahead(self, keys: Iterable[str], settled: bool = False) -> None:
        for key in keys if self.is_remote else ():
            if isinstance(file := self.anchor(key), RemoteFile):
                file.fetch_ahead(settled)

    def list_ahead(self) -> None:
        # Few web servers can list, so a dataset on one has consolidated metadata.
        if isinstance(root := self._file, RemoteFile) and not root.protocol.startswith("http"):
            root.list_ahead()

    def names_in(self, group: str) -> list[str]:
        directory = self.anchor(group) if group else self._file
        if isinstance(directory, RemoteFile):
            return directory.children()
        try:
            return os.listdir(directory.name)
        except (FileNotFoundError, NotADirectoryError):
            raise AbsentError(f"{directory.name} is missing") from None

    def anchor(self, metadata_key: str) -> File:
        return open_file(child(self.location, metadata_key), self.options)
