"""Leaving the caller's warning filters as they were.

`warnings.catch_warnings` saves and restores one state for the whole process. Where two threads overlap in
it, the one that leaves last puts the other's filters back for good. xarray, zarr and dask use it on our
worker threads, so the true state is saved when the first of our calls starts, and restored after the last.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from .process import PerProcess

_Context = Callable[[], AbstractContextManager[Any]]


class _SharedContext:
    """A context that the first thread to come enters, and the last one to go leaves."""

    def __init__(self, context: _Context) -> None:
        self._context = context
        self._lock = threading.RLock()
        self._stack = ExitStack()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._stack.enter_context(self._context())
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stack.close()


_contexts: PerProcess[_SharedContext] = PerProcess()


def shared(context: _Context) -> AbstractContextManager[None]:
    return _contexts.get(lambda: _SharedContext(context), context)


@contextmanager
def kept_warning_filters() -> Iterator[None]:
    """Afterwards `warnings.filters` and `showwarning` are as before. This is also a decorator."""
    with shared(warnings.catch_warnings):
        yield
