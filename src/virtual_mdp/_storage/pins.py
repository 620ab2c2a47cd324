"""Noticing that a file is no longer the one that was opened."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._core.arrays import digest
from .._core.errors import ChangedError, DataError
from .blobs import Blob
from .files import AbsentError, File, Stamp
from .remote import open_file


@dataclass(eq=False)
class Pin:
    """A file's stamp, held against it on every read.

    With `witnesses` (blobs and their hashes), a new stamp is forgiven while their content stands:
    people `touch` datasets to keep a scratch disk from purging them.
    """

    file: File
    stamp: Stamp
    subject: str
    remedy: str
    witnesses: tuple[tuple[Blob, str], ...] = ()

    def to_json(self) -> dict[str, Any]:
        """For an export, whose readers have no way to ask whether its base is still the same."""
        own = self.witnesses and self.witnesses[0][0] == Blob(self.file)
        return {
            "file": self.file.name,
            "stamp": self.stamp,
            "subject": self.subject,
            "digest": self.witnesses[0][1] if own else None,
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any], options: Mapping[str, Any], remedy: str) -> "Pin":
        file = open_file(entry["file"], options)
        witnesses = ((Blob(file), entry["digest"]),) if entry["digest"] else ()
        return cls(file, Stamp(*entry["stamp"]), entry["subject"], remedy, witnesses)

    def check(self) -> None:
        try:
            now = self.file.stamp()
        except AbsentError:
            raise ChangedError(
                f"{self.subject} is gone: it was moved or deleted, or is being rebuilt.\n{self.remedy}"
            ) from None
        if self.stamp.matches(now):
            # Where a server gives neither ETag nor mtime, only the content can tell.
            if now.version is not None or self._stand(self.witnesses[:1]):
                return
        elif self.witnesses and self._stand(self.witnesses):
            self.stamp = now
            return
        raise ChangedError(
            f"{self.subject} has changed: it was rewritten, or is being written.\n{self.remedy}"
        )

    @staticmethod
    def _stand(witnesses: tuple[tuple[Blob, str], ...]) -> bool:
        try:
            return all(digest(blob.head()) == known for blob, known in witnesses)
        except DataError:
            return False
