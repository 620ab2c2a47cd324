"""Loading ecCodes and reading the keys of a message, safely from any thread."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any, TypeAlias

from ...._core.errors import require
from ...._core.process import process_lock

#: ecCodes' number for a message that it holds in memory.
Handle: TypeAlias = int
#: What cfgrib, and so `filter_by_keys`, has for a key that a message lacks.
UNDEFINED = "undef"


def library() -> Any:
    eccodes = require("eccodes", "grib", "Reading GRIB")
    _discarded_log(eccodes)
    return eccodes


@functools.cache
def _discarded_log(eccodes: Any) -> object:
    """Keep ecCodes from printing its remarks, unless it is being debugged. Its failures raise all the same.

    The cache keeps the file open, as ecCodes needs.
    """
    if os.environ.get("ECCODES_DEBUG") or os.environ.get("ECCODES_LOG_STREAM"):
        return None
    log = open(os.open(os.devnull, os.O_WRONLY), "w", closefd=False)  # noqa: SIM115
    eccodes.codes_context_set_logging(log)
    return log


@functools.cache
def is_thread_safe() -> bool:
    """Tell whether ecCodes was built for threads. The builds on PyPI and conda-forge are."""
    eccodes = library()
    features = eccodes.codes_get_features(eccodes.CODES_FEATURES_ENABLED).split()
    return "ECCODES_THREADS" in features or "ECCODES_OMP_THREADS" in features


@contextlib.contextmanager
def opened(message: bytes) -> Iterator[Handle]:
    eccodes = library()
    with contextlib.nullcontext() if is_thread_safe() else process_lock("eccodes"):
        handle = eccodes.codes_new_from_message(message)
        try:
            yield handle
        finally:
            eccodes.codes_release(handle)


def value_of(handle: Handle, key: str) -> Any:
    """Return None for a key that the message lacks, or marks as missing."""
    eccodes = library()
    is_there = eccodes.codes_is_defined(handle, key) and not eccodes.codes_is_missing(handle, key)
    return eccodes.codes_get(handle, key) if is_there else None


def values_of(handle: Handle, key: str) -> list[Any]:
    """List all the values of a key that a message may repeat, with None for a missing one."""
    eccodes = library()
    if not eccodes.codes_is_defined(handle, key):
        return []
    if eccodes.codes_get_native_type(handle, key) not in (int, float):
        return [eccodes.codes_get_string(handle, key)]
    values = eccodes.codes_get_array(handle, key).tolist()
    return [None if value == eccodes.CODES_MISSING_LONG else value for value in values]
