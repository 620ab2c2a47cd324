"""Leaving the caller's warning filters as they were.

`warnings.catch_warnings` saves and restores one state for the whole process. Where two threads overlap in
it, the one that leaves last puts the other's filters back for good. xarray, zarr and dask use it on our
worker threads, so the true state is saved when the first of our calls starts, and restored after the last.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from .process import PerProcess

_ContextFactory = Callable[[], AbstractContextManager[object]]


class _SharedContext:
    """A context that the first thread to come enters, and the last one to go leaves."""

    def __init__(self, context: _ContextFactory) -> None:
        self._context = context
        self._lock = threading.RLock()
        self._stack = ExitStack()
        self._user_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._stack.enter_context(self._context())
            self._user_count += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._stack.close()


_contexts: PerProcess[_SharedContext] = PerProcess()


def _shared(context: _ContextFactory) -> AbstractContextManager[None]:
    return _contexts.get(lambda: _SharedContext(context), context)


@contextmanager
def kept_warning_filters() -> Iterator[None]:
    """Restore `warnings.filters` and `warnings.showwarning` afterwards. This also works as a decorator."""
    with _shared(warnings.catch_warnings):
        yield


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hide remarks on zarr's unsettled specification and the like, which no user can act on.

    The filters hold for all threads meanwhile, so they must never match our own warnings.
    """
    with kept_warning_filters(), _shared(_ignoring_library_warnings):
        yield


@contextmanager
def _ignoring_library_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        # A deprecation that our own code causes must stay in sight.
        for category in (DeprecationWarning, FutureWarning):
            warnings.filterwarnings("ignore", category=category, module=r"(?!virtual_mdp)")
        warnings.filterwarnings("ignore", message=r"(?s).*(Zarr|zarr version 3).*specification")
        # Durations are decoded as mdp's are under the same xarray, and either way is understood.
        warnings.filterwarnings("ignore", message=r"(?s).*decode_timedelta", category=FutureWarning)
        yield
