"""Letting Ctrl-C end a command whose threads wait for a server that does not answer.

Python interrupts only the main thread, and waits for all others before it exits.
"""

import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from types import SimpleNamespace
from typing import TypeVar

T = TypeVar("T")
_SECONDS_BETWEEN_LOOKS = 0.2
# This is no Event, since a signal handler must not take a lock.
_process = SimpleNamespace(is_interrupted=False)


@contextmanager
def interrupting_all_threads() -> Iterator[None]:
    """After a Ctrl-C within the block, `answer_of` raises for good. So it is for a process that then ends."""

    def interrupt(*_: object) -> None:
        _process.is_interrupted = True
        raise KeyboardInterrupt

    is_ours_to_handle = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if is_ours_to_handle:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if is_ours_to_handle:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def answer_of(request: Future[T]) -> T:
    """Wait for the result, unless the process is interrupted."""
    while not _process.is_interrupted:
        if request.done() or wait([request], _SECONDS_BETWEEN_LOOKS).done:
            return request.result()
    raise KeyboardInterrupt
