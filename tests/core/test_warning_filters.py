"""No call leaves the caller's warnings muted."""

import contextlib
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from virtual_mdp._core.tasks import open_runner
from virtual_mdp._core.warning_filters import kept_warning_filters, quiet_libraries


@contextlib.contextmanager
def unchanged_warnings():
    before = list(warnings.filters), warnings.showwarning
    yield
    assert (warnings.filters, warnings.showwarning) == before


def muted():
    """What xarray does on our threads."""
    return warnings.catch_warnings(action="ignore", category=RuntimeWarning)


def overlap(context):
    """Two threads in the order that does the harm: the first to enter is the first to leave."""
    first, second = context(), context()
    with ThreadPoolExecutor(1) as other_thread:
        first.__enter__()
        other_thread.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        other_thread.submit(second.__exit__, None, None, None).result()


def test_threads_overlap_in_quiet_libraries():
    with unchanged_warnings():
        overlap(quiet_libraries)


@pytest.mark.parametrize("guard", [kept_warning_filters, quiet_libraries, open_runner])
def test_threads_overlap_in_a_library_and_the_call_fails(guard):
    with unchanged_warnings(), pytest.raises(KeyError), guard():
        overlap(muted)
        warnings.showwarning = print
        raise KeyError


def test_an_error_in_the_loop_leaves_no_task_running(monkeypatch):
    monkeypatch.setenv("VMDP_THREADS", "2")
    started, failed, threads = threading.Event(), threading.Event(), []

    def task(is_slow):
        threads.append(threading.current_thread())
        if not is_slow:
            return started.wait()
        with muted():
            started.set()
            return failed.wait()

    with unchanged_warnings(), pytest.raises(KeyError), open_runner() as runner:
        results = runner.run(task, [False, True], title="", total=0, unit="")
        next(results)
        failed.set()
        raise KeyError
    assert not any(thread.is_alive() for thread in threads)
    results.close()
