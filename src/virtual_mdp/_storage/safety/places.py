"""Whether two names lead to the same place: through a URL's spelling, a bind mount or a second mount."""

import os
from collections.abc import Hashable

from ..._core.library_internals import path_without_protocol
from ..urls import is_url

_LOCAL_PROTOCOLS = ("file:", "local:")
_CACHING_LAYERS = ("simplecache", "filecache", "blockcache", "cached")
_SECOND = 10**9


def local_path(location: str) -> str | None:
    """Return the local file or directory that holds the bytes of `location`; None if a server does."""
    if not is_url(location):
        return location
    innermost = location.rpartition("::")[2]
    if is_url(innermost) and not innermost.startswith(_LOCAL_PROTOCOLS):
        return None
    return path_without_protocol(innermost)


def plainly_spelled(location: str) -> str:
    """Return `location` without the protocols and caching layers that only disguise a local path."""
    path = local_path(location)
    if path is None or not is_url(location):
        return location
    layers = [layer.removesuffix("://") for layer in location.split("::")[:-1]]
    return "::".join([*(layer for layer in layers if layer not in _CACHING_LAYERS), path])


def marks(status: os.stat_result) -> set[Hashable]:
    """Return values that a file or directory shares with itself under any other name, and with nothing else.

    A file system that is mounted twice may have two device numbers, but it shows the same inode numbers
    and the same times of change through both.
    """
    return {("device", status.st_dev, status.st_ino), ("changed", status.st_ctime_ns, status.st_ino)}


def are_proven_distinct(first: os.stat_result, second: os.stat_result) -> bool:
    """Tell whether these must be two files. Other inode numbers do not prove it: sshfs makes them up."""
    if first.st_ino == second.st_ino:
        return False
    if first.st_dev == second.st_dev or _times_differ(first.st_mtime_ns, second.st_mtime_ns):
        return True
    # `cp -a` and rsync preserve the time of modification, but cannot set the time of change.
    are_comparable = _has_time_of_change(first) and _has_time_of_change(second)
    return are_comparable and _times_differ(first.st_ctime_ns, second.st_ctime_ns)


def _has_time_of_change(status: os.stat_result) -> bool:
    """Tell whether the ctime is real. A mount that has none repeats the mtime, in whole seconds."""
    return status.st_ctime_ns != status.st_mtime_ns or status.st_ctime_ns % _SECOND != 0


def _times_differ(first: int, second: int) -> bool:
    """Tell whether two times in nanoseconds differ by more than a mount's rounding explains."""
    is_coarse = first % _SECOND == 0 or second % _SECOND == 0
    return abs(first - second) > (2 * _SECOND if is_coarse else _SECOND // 1000)
