"""Noticing that a dataset or source file is no longer the one that was opened."""

from collections.abc import Callable
from dataclasses import dataclass

from ..._core.digests import digest
from ..._core.errors import ChangedError
from ..._core.type_aliases import JsonObject, StorageOptions
from ..._storage.files import AbsentError, File
from ..._storage.remote.remote_files import open_file
from ..stamps import Stamp


class GoneError(ChangedError):
    """A dataset or source file is no longer where it was."""


@dataclass(eq=False)
class MetadataCheck:
    """The stamp of a file with metadata, held against that file on every read.

    Another stamp need not be a change: people copy datasets, append to them, and `touch` them to keep a
    scratch disk from purging them. Then `proof` decides or, without one, the digest.
    """

    file: File
    stamp: Stamp | None  # None until the proof has run once
    subject: str
    remedy: str
    #: Whether all that was learnt on opening still holds. Its argument says to trust no stamp.
    proof: Callable[[bool], bool] | None = None
    digest: str | None = None  # of the file's content

    def to_json(self) -> JsonObject:
        """Describe it for an export, whose readers have no way to ask whether its base is still the same."""
        self.run()
        assert self.stamp is not None
        stamp = [self.stamp.size, self.stamp.version]
        return {"file": self.file.name, "stamp": stamp, "subject": self.subject, "digest": self.digest}

    @classmethod
    def from_json(cls, entry: JsonObject, options: StorageOptions, remedy: str) -> "MetadataCheck":
        file = open_file(entry["file"], options)
        return cls(file, Stamp(*entry["stamp"]), entry["subject"], remedy, digest=entry["digest"])

    def run(self, deep: bool = False) -> None:
        """Raise ChangedError unless what was opened is still there. `deep` trusts no stamp."""
        try:
            now = self.file.stamp()
        except AbsentError:
            raise GoneError(
                f"{self.subject} is gone: it was moved or deleted, or is being rebuilt.", self.remedy
            ) from None
        if self._is_unchanged(now) and not (deep and self.proof):
            return
        if not (self.proof(deep) if self.proof else self._has_its_digest()):
            raise ChangedError(
                f"{self.subject} has changed: it was rewritten, or is being written.", self.remedy
            )
        self.stamp = now

    def _is_unchanged(self, now: Stamp) -> bool:
        if self.stamp is None:
            return False
        # A pin without a proof was read from a file, which records only the size and the version.
        has_same_stamp = self.stamp == now if self.proof else self.stamp.matches(now)
        if not has_same_stamp:
            return False
        # Where a server gives neither ETag nor mtime, only the content can tell.
        return now.version is not None or self.digest is None or self._has_its_digest()

    def _has_its_digest(self) -> bool:
        return self.digest is not None and digest(self.file.head()) == self.digest
