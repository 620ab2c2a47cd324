"""Telling work that is under way from work that was killed, without relying on locks.

`flock` does not hold between the nodes of GPFS and Lustre, and some file systems lack it. So a process that
works in a directory keeps a claim there: a small file that names the process, and that it touches every
minute. A claim excludes nobody. It only tells others that they must not clear the directory away.
"""

import contextlib
import errno
import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

REFRESH_SECONDS = 60.0
# Long enough to outlast a stalled file server, and clocks that disagree between nodes.
EXPIRY_SECONDS = 3600.0
# The time of booting, from which a start is counted, is known only to the second.
_START_TOLERANCE_SECONDS = 2.0
# NFS answers ESTALE for a file that another node has removed.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)


@dataclass(frozen=True)
class Claim:
    path: Path

    def is_held(self) -> bool:
        """Whether the file is still there. Others clear it away if its owner is suspended for an hour."""
        return os.path.exists(self.path)


@contextmanager
def claim(path: Path) -> Iterator[Claim]:
    """Write the claim `path`, keep it fresh, and remove it on leaving. Its directory must exist."""
    owner = {"machine": _machine(), "pid": os.getpid(), "started": _seconds_after_boot(psutil.Process())}
    finished = threading.Event()
    refresher = threading.Thread(target=_keep_fresh, args=(path, finished), name="vmdp-claim", daemon=True)
    try:
        path.write_text(json.dumps(owner))
        refresher.start()
        yield Claim(path)
    finally:
        finished.set()
        # A claim that cannot be removed expires by itself.
        with contextlib.suppress(OSError):
            path.unlink()


def is_live(path: Path) -> bool:
    """Whether the owner of the claim `path` may still be at work.

    The answer is no only if the file is absent, was not refreshed for an hour, or names a process of this
    machine that has ended. A fresh claim that cannot be read, or is only half written, is live.
    """
    try:
        content = path.read_bytes()
    except OSError:
        content = b""
    try:
        # Asked after the reading, since opening a file makes NFS fetch its attributes anew.
        age = time.time() - path.stat().st_mtime
    except OSError as error:
        return error.errno not in _ABSENT
    return age < EXPIRY_SECONDS and not _names_a_dead_process(content)


def _keep_fresh(path: Path, finished: threading.Event) -> None:
    while not finished.wait(REFRESH_SECONDS):
        # Unlike `touch`, this never brings back a claim that was cleared away.
        with contextlib.suppress(OSError):
            os.utime(path)


def _names_a_dead_process(content: bytes) -> bool:
    try:
        owner = json.loads(content)
        return owner["machine"] == _machine() and _has_ended(int(owner["pid"]), float(owner["started"]))
    except (ValueError, KeyError, TypeError, OverflowError):
        return False


def _has_ended(pid: int, started: float) -> bool:
    try:
        # Signal 0 only asks. psutil alone would miss the processes of other users where /proc hides them.
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    try:
        process = psutil.Process(pid)
        is_another_process = abs(_seconds_after_boot(process) - started) > _START_TOLERANCE_SECONDS
        return is_another_process or process.status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _seconds_after_boot(process: psutil.Process) -> float:
    """When the process started, by a measure that stays the same when the clock is set."""
    return float(process.create_time() - psutil.boot_time())


def _machine() -> list[str]:
    """What two processes must share for a pid to mean the same to both. Containers may share a host name."""
    identity = [socket.gethostname()]
    with contextlib.suppress(OSError):
        identity.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
    with contextlib.suppress(OSError):
        identity.append(os.readlink("/proc/self/ns/pid"))
    return identity
