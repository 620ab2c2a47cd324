"""State that belongs to one process: it is neither pickled nor used after a fork."""

import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """Values that each process makes for itself, once per key.

    A forked child keeps its parent's values alive but unused: finalising them there would close
    sockets and event loops that the parent still needs.
    """

    def __init__(self) -> None:
        self._values: dict[tuple[int, Hashable], T] = {}
        self._locks: dict[int, threading.RLock] = {}

    def get(self, make: Callable[[], T], key: Hashable = None) -> T:
        slot = (os.getpid(), key)
        if slot not in self._values:
            with self._locks.setdefault(slot[0], threading.RLock()):
                if slot not in self._values:
                    self._values[slot] = make()
        return self._values[slot]

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, ()


_pools: PerProcess[ThreadPoolExecutor] = PerProcess()
_locks: PerProcess[threading.RLock] = PerProcess()
NETWORK_THREADS = 16


def thread_pool(name: str, size: int) -> ThreadPoolExecutor:
    return _pools.get(lambda: ThreadPoolExecutor(size, f"vmdp-{name}"), (name, size))


def network_pool() -> ThreadPoolExecutor:
    """Threads that only wait for servers."""
    return thread_pool("network", NETWORK_THREADS)


def process_lock(name: Hashable) -> threading.RLock:
    return _locks.get(threading.RLock, name)
