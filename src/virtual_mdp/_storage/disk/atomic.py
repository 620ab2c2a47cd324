"""Writes that either finish or leave things as they were."""

import errno
import fcntl
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..._core.errors import VirtualMDPError


def unique_name() -> str:
    return uuid.uuid4().hex[:12]


def write_file(path: Path, *parts: bytes | memoryview, durable: bool = True) -> None:
    """Write under another name and then rename. A `durable` file also survives a crash of the machine."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{unique_name()}.partial")
    try:
        with partial.open("wb") as handle:
            handle.writelines(parts)
            if durable:
                handle.flush()
                os.fsync(handle.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_new_text(path: Path, text: str, overwrite: bool = False) -> None:
    refuse_existing(path, overwrite)
    with writing_to(path):
        write_file(path, text.encode())


def refuse_existing(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        raise VirtualMDPError(
            f"{path} already exists.", remedy="Choose another name, or pass --overwrite to replace it."
        )


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def disk_bytes(path: Path, unshared_only: bool = False) -> int:
    """Add up the sizes of the files at `path`. `unshared_only` leaves out those with other hard links."""
    files = (os.path.join(root, name) for root, _, names in os.walk(path) for name in names)
    statuses = map(os.lstat, files) if path.is_dir() else [path.lstat()]
    return sum(status.st_size for status in statuses if status.st_nlink == 1 or not unshared_only)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock that the system releases if the process dies. Where there is none to be had, go on."""
    with ExitStack() as stack:
        # Lustre may be mounted without locks, and the file may be another user's. A lock that consists in
        # a file's existence is no substitute: it would outlive a build that was killed on another node.
        with suppress(OSError):
            file = stack.enter_context(path.open("a"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"Waiting for another process, which holds {path}", file=sys.stderr)
                fcntl.flock(file, fcntl.LOCK_EX)
            # Closing alone would leave it with any process that was forked meanwhile.
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)
        yield


@contextmanager
def writing_to(path: Path, elsewhere: str = "choose another place") -> Iterator[None]:
    """Turn a failed write into an error that says what to do."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if full else "Check the path and its permissions"
        raise VirtualMDPError(
            f"{path} cannot be written ({error.strerror or error}). What was there is unchanged.",
            remedy=f"{remedy}, or {elsewhere}.",
        ) from error
