"""Stamps: a file's size, mtime and inode, which show without reading it whether it may have changed."""

import os
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .checksums import UNKNOWN, text_checksum

_SECOND = 10**9
# A file system's clock advances in ticks of some milliseconds or, as on Lustre, of a whole second.
_FINE_TICK, _COARSE_TICK = _SECOND // 50, _SECOND + _SECOND // 10
# Also allows for a file server whose clock differs from this machine's.
_RECENTLY = 60 * _SECOND


class Stamp(NamedTuple):
    size: int
    version: int | str | None  # the mtime in nanoseconds, or a server's ETag or date; None if it gives none
    inode: int = 0
    touched_ns: int = 0  # when it last changed in any way, by its own clock; 0 if that is not known

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns)

    def matches(self, other: "Stamp") -> bool:
        """Compare by size and version alone, which is all that exports and builds of format 1 record."""
        recorded, found = self.version, other.version
        if isinstance(recorded, int) and isinstance(found, int) and found % _SECOND == 0:
            # tar and some file systems keep only whole seconds.
            recorded -= recorded % _SECOND
        return self.size == other.size and recorded == found

    @property
    def seconds_to_settle(self) -> float:
        """How long a further write could still fall in the same clock tick, and so leave the stamp as is."""
        tick = _FINE_TICK if self.touched_ns % _SECOND else _COARSE_TICK
        ahead = self.touched_ns - time.time_ns()
        return 0 if ahead > _RECENTLY else min(tick, max(0, ahead + tick)) / _SECOND


def settle(stamps: Iterable[Stamp | None]) -> None:
    """Wait until any further write would show in these stamps. Call it between stamping and reading."""
    if seconds := max((stamp.seconds_to_settle for stamp in stamps if stamp), default=0):
        time.sleep(seconds)


class StampHash(NamedTuple):
    """A hash of some stamps and the place where they were found, both without and with the files' ctimes.

    For a file that was written moments ago, the one with the ctime is recorded, since the writer may go on
    and put the mtime back. For an older file it is not, or a `chmod` would have a whole dataset read again.
    """

    without_ctime: int
    with_ctime: int
    is_recent: bool

    @classmethod
    def of(cls, place: str, stamps: Sequence[Stamp | None]) -> "StampHash":
        """Hash the stamps found at `place`, where None stands for an absent file."""
        parts, ctimes, is_recent = [place], [], False
        for stamp in stamps:
            if stamp is None:
                parts.append("absent")
                continue
            if stamp.version is None:
                return cls(UNKNOWN, UNKNOWN, False)
            parts.append(f"{stamp.size} {stamp.version} {stamp.inode}")
            if isinstance(stamp.version, int):
                ctimes.append(stamp.touched_ns)
                is_recent = is_recent or stamp.version > time.time_ns() - _RECENTLY
        text = " ".join(parts)
        return cls(text_checksum(text), text_checksum(f"{text} {ctimes}"), is_recent)

    @property
    def is_known(self) -> bool:
        """Whether it can show a change. It cannot if a server gives neither ETag nor date."""
        return self.without_ctime != UNKNOWN

    @property
    def to_record(self) -> int:
        return self.with_ctime if self.is_recent else self.without_ctime

    def matches(self, recorded: int) -> bool:
        return recorded != UNKNOWN and recorded in (self.without_ctime, self.with_ctime)
