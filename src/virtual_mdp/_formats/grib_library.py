"""Getting at ecCodes, from any thread."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, TypeAlias

from .._core.errors import require
from .._core.process import process_lock

#: ecCodes' number for a message that it holds in memory.
Handle: TypeAlias = int


def library() -> Any:
    return require("eccodes", "grib", "Reading GRIB")


@functools.cache
def is_thread_safe() -> bool:
    """That is a choice in building ecCodes. The builds on PyPI and conda-forge are."""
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
