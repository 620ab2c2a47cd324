"""Cheaper ways through the libraries, for processes that run tests. None changes a result."""

import asyncio
import gc
import sys

_to_thread = asyncio.to_thread


def collect_garbage_rarely():
    """Keep the collector off the objects that the imports have made, of which torch alone has millions."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


def keep_zarr_on_its_thread():
    """zarr hands every file and every chunk to another thread, which doubles the cost of tiny datasets.

    Only zarr's own hand-overs are cut short. Those of virtual_mdp stay as users have them.
    """

    async def call_here(function, /, *arguments, **keywords):
        return function(*arguments, **keywords)

    def to_thread(function, /, *arguments, **keywords):
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return (call_here if caller.startswith("zarr.") else _to_thread)(function, *arguments, **keywords)

    asyncio.to_thread = to_thread
