"""Work that mostly waits, as for a server: done side by side, a bounded amount at once, and none twice."""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Generic, Self, TypeVar

from .process import thread_pool

T = TypeVar("T")
Item = TypeVar("Item")

#: How many requests a process has in flight at most.
MOST_REQUESTS = 64
#: How many bytes one caller has under way, or waiting to be used, at most. Two items are always allowed.
MOST_BYTES_AHEAD = 2**29
_LOOKS_AT_ONCE, _LOOKS_PER_TRIAL, _TRIAL_LOOKS = 16, 512, 2
_SLOW_LOOK_SECONDS = 3e-4


class Once(Generic[T]):
    """Work that is done by the first thread that comes to it. All others wait for its result or its error.

    A thread that needs the result never waits for a free one in the pool, so such work may start more of it.
    """

    _value: T

    def __init__(self, work: Callable[[], T]) -> None:
        self._work: Callable[[], T] | None = work
        self._error: Exception | None = None
        self._is_wanted, self._lock = True, threading.Lock()

    def start(self) -> Self:
        """Have it done in the background, with the caller's context variables."""
        thread_pool("network", MOST_REQUESTS).submit(contextvars.copy_context().run, self._run_if_wanted)
        return self

    def give_up(self) -> None:
        """Keep the background from doing it, if that has not begun."""
        self._is_wanted = False

    def _run_if_wanted(self) -> None:
        if self._is_wanted:
            self.wait()

    def wait(self) -> Self:
        """See that it is done, and keep any error for `result`."""
        with self._lock:
            if self._work is not None:
                try:
                    self._value = self._work()
                except Exception as error:
                    self._error = error
                self._work = None
        return self

    def result(self) -> T:
        self.wait()
        if self._error is not None:
            raise self._error
        return self._value


def started_ahead(
    start: Callable[[Item], T],
    items: Iterable[Item],
    bytes_of: Callable[[Item], int] = lambda item: 0,
    most: int = MOST_REQUESTS,
) -> Iterator[T]:
    """Work like `map`, but call `start` some items ahead. `bytes_of` tells the memory that each will take."""
    ahead: deque[tuple[T, int]] = deque()
    bytes_ahead = 0
    for item in items:
        bytes_ahead += (size := bytes_of(item))
        while len(ahead) >= most or (len(ahead) >= 2 and bytes_ahead > MOST_BYTES_AHEAD):
            bytes_ahead -= ahead[0][1]
            yield ahead.popleft()[0]
        ahead.append((start(item), size))
    while ahead:
        yield ahead.popleft()[0]


def side_by_side(
    work: Callable[[Item], T],
    items: Iterable[Item],
    bytes_of: Callable[[Item], int] = lambda item: 0,
    most: int = MOST_REQUESTS,
) -> Iterator[T]:
    """Work like `map`, for a function that is known to wait."""
    started = started_ahead(lambda item: Once(partial(work, item)).start(), items, bytes_of, most)
    return (once.result() for once in started)


def looking_at(look: Callable[[Item], T], items: Sequence[Item]) -> Iterator[T]:
    """Work like `map`, for a function that may mostly wait, such as one that asks for stamps.

    Threads hide the latency of a server or a cluster file system, but on a local disk they only contend for
    the interpreter. So the first few items of each batch are timed, and the rest go to threads if those had
    to wait.
    """
    for start in range(0, len(items), _LOOKS_PER_TRIAL):
        batch = items[start : start + _LOOKS_PER_TRIAL]
        is_slow = True
        for item in batch[:_TRIAL_LOOKS]:
            began, worked = time.perf_counter(), time.thread_time()
            result = look(item)
            # Only waiting counts, and only if every trial waits: a busy machine delays one now and then.
            waited = time.perf_counter() - began - (time.thread_time() - worked)
            is_slow = is_slow and waited > _SLOW_LOOK_SECONDS
            yield result
        rest = batch[_TRIAL_LOOKS:]
        yield from side_by_side(look, rest, most=_LOOKS_AT_ONCE) if is_slow else map(look, rest)
