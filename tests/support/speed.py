"""Cheaper ways through the libraries, for processes that run tests. None changes a result."""

import asyncio
import contextlib
import functools
import gc
import importlib.util
import os
import sys
import typing
from collections import defaultdict
from concurrent.futures import Future
from pathlib import Path

import zarr

_to_thread, _run_on_other_thread = asyncio.to_thread, asyncio.run_coroutine_threadsafe
_idle_loops = defaultdict(list)  # by process, since a fork must not use its parent's


def collect_garbage_rarely():
    """Keep the collector off the objects that the imports have made, of which torch alone has millions."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def _is_zarrs(frame):
    return frame.f_globals.get("__name__", "").startswith("zarr.")


def _is_our_store_on_disk(frame):
    store = getattr(frame.f_locals.get("self"), "store", None)
    return type(store).__name__ == "DirectoryStore" and "://" not in store.location


def keep_zarr_on_its_thread():
    """zarr hands every file and every chunk to another thread, which doubles the cost of tiny datasets.

    So does virtual_mdp's own zarr store. That is cut short only for a local directory.
    """

    async def call_here(function, /, *arguments, **keywords):
        return function(*arguments, **keywords)

    def to_thread(function, /, *arguments, **keywords):
        caller = sys._getframe(1)
        stays = _is_zarrs(caller) or _is_our_store_on_disk(caller)
        return (call_here if stays else _to_thread)(function, *arguments, **keywords)

    asyncio.to_thread = to_thread


def keep_zarr_on_the_callers_thread():
    """zarr also hands every call to the thread of its event loop, and waits for it.

    zarr's own stores for HTTP and S3 cannot work so, since their connections belong to one loop.
    """

    def run_coroutine(coroutine, zarrs_loop):
        if not _is_zarrs(sys._getframe(1)) or asyncio._get_running_loop():
            return _run_on_other_thread(coroutine, zarrs_loop)
        idle, done = _idle_loops[os.getpid()], Future()
        try:
            loop = idle.pop()
        except IndexError:
            loop = asyncio.new_event_loop()
        done.set_result(loop.run_until_complete(coroutine))
        # zarr returns an error as the result. What ran beside the failed task must not go on in a later call.
        if isinstance(done.result(), Exception) and (others := asyncio.all_tasks(loop)):
            loop.run_until_complete(asyncio.wait(others))
        idle.append(loop)
        return done

    asyncio.run_coroutine_threadsafe = run_coroutine


def trim_zarrs_overhead():
    """Python encodes JSON in C only if it is not indented, and 3.11 lists a protocol anew at each check."""
    zarr.config.set({"json_indent": None})
    if sys.version_info < (3, 12):
        typing._get_protocol_attrs = functools.cache(typing._get_protocol_attrs)


def speed_up_zarr():
    """All of the above, for a process that reads remote data only through virtual_mdp."""
    keep_zarr_on_its_thread()
    keep_zarr_on_the_callers_thread()
    trim_zarrs_overhead()


def package_modules():
    """Name the modules of virtual_mdp, but for the adapter, whose import changes neural-lam."""
    package = Path(importlib.util.find_spec("virtual_mdp").origin).parent
    paths = [path.relative_to(package.parent).with_suffix("") for path in sorted(package.rglob("[!_]*.py"))]
    return [".".join(path.parts) for path in paths if path.parts[1] != "neural_lam"]


def keep_temporary_files_in_memory():
    """Have pytest put them in /dev/shm if that has room. The tests write and sync many small files."""
    with contextlib.suppress(OSError):
        memory = os.statvfs("/dev/shm")
        is_usable = os.access("/dev/shm", os.W_OK) and not memory.f_flag & os.ST_NOEXEC
        if is_usable and memory.f_bavail * memory.f_frsize > 6 * 2**30:
            os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")
