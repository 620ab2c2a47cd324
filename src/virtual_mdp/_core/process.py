"""State that belongs to one process: it is neither pickled nor used after a fork."""

import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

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
_LOOKS_AT_ONCE, _TRIAL_LOOKS = 512, 2
_SLOW_LOOK_SECONDS = 4e-4


def thread_pool(name: str, size: int) -> ThreadPoolExecutor:
    return _pools.get(lambda: ThreadPoolExecutor(size, f"vmdp-{name}"), (name, size))


def network_pool() -> ThreadPoolExecutor:
    """Threads that only wait for servers."""
    return thread_pool("network", NETWORK_THREADS)


def looking_at(look: Callable[[Item], T], items: Sequence[Item]) -> Iterator[T]:
    """`map`, for work that may mostly wait, such as asking for stamps.

    Threads hide the latency of a server or a cluster file system, but on a local disk they only contend for
    the interpreter. So the first few of each batch show which of the two it is.
    """
    for start in range(0, len(items), _LOOKS_AT_ONCE):
        batch, began = items[start : start + _LOOKS_AT_ONCE], time.perf_counter()
        first = [look(item) for item in batch[:_TRIAL_LOOKS]]
        is_slow = time.perf_counter() - began > _TRIAL_LOOKS * _SLOW_LOOK_SECONDS
        yield from first
        yield from (network_pool().map if is_slow else map)(look, batch[_TRIAL_LOOKS:])


def process_lock(name: Hashable) -> threading.RLock:
    return _locks.get(threading.RLock, name)
