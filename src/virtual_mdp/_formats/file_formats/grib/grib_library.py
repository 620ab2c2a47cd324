"""Loading ecCodes and reading the keys of a message, safely from any thread."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from ...._core.errors import require
from ...._core.process import process_lock

#: ecCodes' number for a message that it holds in memory.
Handle: TypeAlias = int
#: What cfgrib, and so `filter_by_keys`, has for a key that a message lacks.
UNDEFINED = "undef"
# In ecCodes' language of definitions: a condition on the date of the run, and a name that goes by it.
_OF_THE_DATE = rb"\b(year|month|day|hour|minute|second|data(Date|Time)|julianDay|\w*(OfCentury|OfData))\b"
_HEEDS_THE_DATE = re.compile(
    rb"\b(if|when|switch) *\([^{\n]*%s|[{;]\s*%s *= *\d" % (_OF_THE_DATE, _OF_THE_DATE)
)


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


def definition_files() -> tuple[str, list[str]]:
    """Return the search path of ecCodes' definitions, and those that are files. Users can add to them."""
    with process_lock("eccodes"):
        search_path = library().codes_definition_path()
    files = (
        os.path.join(root, name)
        for directory in search_path.split(os.pathsep)
        for root, _, names in os.walk(directory)
        for name in names
    )
    return search_path, sorted(filter(os.path.exists, files))


@functools.cache
def own_definitions_heed_dates() -> bool:
    """Tell whether the user's definitions may say other things of a message if only its date differs.

    ecCodes' own do not, but for the way in which MARS writes a date.
    """
    variables = ("ECCODES_DEFINITION_PATH", "ECCODES_EXTRA_DEFINITION_PATH", "GRIB_DEFINITION_PATH")
    if not any(map(os.environ.get, variables)):
        return False
    paths = (Path(name) for name in definition_files()[1] if name.endswith(".def"))
    return any(_HEEDS_THE_DATE.search(path.read_bytes()) for path in paths if path.parent.name != "mars")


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
