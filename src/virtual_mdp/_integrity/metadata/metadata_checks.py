"""Noticing during a read that a dataset or source file is no longer the one that was opened."""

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
    """A file with metadata, and the stamp that it had. Every read runs the checks of the arrays that it used.

    A new stamp need not mean a change: people copy datasets, append to them, and `touch` them to keep a
    scratch disk from purging them. Then `still_holds` decides or, without that, the digest.
    """

    file: File
    stamp: Stamp | None  # None until `still_holds` has been asked once
    subject: str  # what errors call the dataset or file
    remedy: str
    #: Tells whether all that was learnt on opening is still true. Its argument says to trust no stamp.
    still_holds: Callable[[bool], bool] | None = None
    digest: str | None = None  # of the file's content

    def to_json(self) -> JsonObject:
        """Run the check, and describe it for an export, so that opening the export can check its base."""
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
        if self._is_unchanged(now) and not (deep and self.still_holds):
            return
        if not (self.still_holds(deep) if self.still_holds else self._has_its_digest()):
            raise ChangedError(
                f"{self.subject} has changed: it was rewritten, or is being written.", self.remedy
            )
        self.stamp = now

    def _is_unchanged(self, now: Stamp) -> bool:
        if self.stamp is None:
            return False
        # A check without `still_holds` was read from a file, which records only the size and the version.
        has_same_stamp = self.stamp == now if self.still_holds else self.stamp.matches(now)
        if not has_same_stamp:
            return False
        # Where a server gives neither ETag nor mtime, only the content can tell.
        return now.version is not None or self.digest is None or self._has_its_digest()

    def _has_its_digest(self) -> bool:
        return self.digest is not None and digest(self.file.head()) == self.digest
