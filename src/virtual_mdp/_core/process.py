"""State that belongs to one process: it is neither pickled nor used after a fork."""

import os
import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Generic, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")


class PerProcess(Generic[T]):
    """Values that each process makes for itself, once per key.

    A forked child keeps its parent's values alive but unused: finalising them there would close
    sockets and event loops that the parent still needs.
    """

    def __init__(self) -> None:
        self._values: dict[tuple[int, Hashable], T] = {}
        self._locks: dict[int, threading.RLock] = {}

    def get(self, make: Callable[[], T], key: Hashable = None) -> T:
        pid = os.getpid()
        pid_and_key = (pid, key)
        if pid_and_key not in self._values:
            with self._locks.setdefault(pid, threading.RLock()):
                if pid_and_key not in self._values:
                    self._values[pid_and_key] = make()
        return self._values[pid_and_key]

    def __reduce__(self) -> tuple[object, ...]:
        return PerProcess, ()


_pools: PerProcess[ThreadPoolExecutor] = PerProcess()
_locks: PerProcess[threading.RLock] = PerProcess()


def thread_pool(name: str, size: int) -> ThreadPoolExecutor:
    return _pools.get(lambda: ThreadPoolExecutor(size, f"vmdp-{name}"), (name, size))


def process_lock(name: Hashable) -> threading.RLock:
    """Return this process's lock of that name. A forked child gets a new one, which nobody holds."""
    return _locks.get(threading.RLock, name)


def share_out(items: Iterable[Item], work: Callable[[Item], None], threads: int) -> None:
    """Call `work` on each item, on `threads` threads, and stop at the first error.

    The caller's thread is one of them, so a small read never waits for another to wake.
    """
    waiting, lock, failed = iter(items), threading.Lock(), threading.Event()

    def drain() -> None:
        while not failed.is_set():
            with lock:
                item = next(waiting, None)
            if item is None:
                return
            try:
                work(item)
            except BaseException:
                failed.set()
                raise

    helpers = [thread_pool("read", 64).submit(drain) for _ in range(threads - 1)]
    try:
        drain()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
