"""Judging a module that was imported before we looked at it, from the traces of that import."""

import contextlib
import enum
import functools
import importlib.util
import marshal
import os
import sys
import time
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from .bytecode import bytecode_digest
from .module_source import ModuleSource, is_installed, read_bytes
from .source_comparison import matches_source

_CLOCK_SLACK = 2.0  # seconds, for coarse time stamps and a file server's clock
_START_PRECISION = 0.05  # seconds; the kernel counts a process's start in ticks
# The header holds four bytes each of magic number, flags, mtime and size.
_PYC_HEADER_BYTES = 16


class ImportVerdict(enum.Enum):
    CURRENT = "it runs what its source says"
    EDITED = "its source was edited after the import"
    MISLED = "Python took an old .pyc for its source"


def judge_import(module: ModuleType, source: ModuleSource) -> ImportVerdict:
    if source.path.suffix != ".py":
        return ImportVerdict.CURRENT
    edited_at = _change_time(source.path)
    if source.name == "__main__" and edited_at <= _process_start() + _START_PRECISION:
        # A script is read as its process starts, and never from a .pyc.
        return ImportVerdict.CURRENT
    is_recent = edited_at > _process_start() - _CLOCK_SLACK
    if (is_recent or not is_installed(source.path)) and _ran_other_bytecode(module, source):
        return (
            ImportVerdict.EDITED if edited_at > _process_start() + _START_PRECISION else ImportVerdict.MISLED
        )
    # A script may set a module's constants, so those are compared only where there is reason to.
    last_edit_with_helpers = max([edited_at, *map(_change_time, source.helpers.values())])
    if last_edit_with_helpers > _process_start() - _CLOCK_SLACK and not matches_source(module, source):
        return ImportVerdict.EDITED
    return ImportVerdict.CURRENT


def _change_time(path: Path) -> float:
    """The ctime counts too, because `mv` and `cp -p` keep an old mtime."""
    try:
        statuses = (path.stat(), path.lstat())
    except OSError:
        return float("inf")
    return max(max(status.st_mtime, status.st_ctime) for status in statuses)


@functools.cache
def _process_start() -> float:
    import psutil

    try:
        process = psutil.Process()
        # A forked process has its parent's modules, and the same command line.
        with contextlib.suppress(psutil.Error):
            while (parent := process.parent()) and parent.cmdline() == process.cmdline():
                process = parent
        start = float(process.create_time())
    except psutil.Error:
        return 0.0
    if not hasattr(time, "CLOCK_BOOTTIME"):
        return start
    # Linux counts from the time of booting, which psutil knows only in whole seconds.
    return start - float(psutil.boot_time()) + time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def _ran_other_bytecode(module: ModuleType, source: ModuleSource) -> bool:
    """Tell whether the module's .pyc is what was imported, and is not what its source gives."""
    spec = module.__spec__
    if spec is None or spec.cached is None or type(spec.loader) is not SourceFileLoader:
        return False
    pyc = read_bytes(Path(spec.cached))
    if not pyc.startswith(importlib.util.MAGIC_NUMBER):
        return False
    try:
        # An import either uses the .pyc or, where it may, writes it anew.
        is_kept_current = not sys.dont_write_bytecode and os.access(Path(spec.cached).parent, os.W_OK)
        if not (is_kept_current or _python_would_trust(pyc, source.path)):
            return False
        compiled_source = compile(source.text, str(source.path), "exec", dont_inherit=True)
        return bytecode_digest(marshal.loads(pyc[_PYC_HEADER_BYTES:])) != bytecode_digest(compiled_source)
    except (OSError, EOFError, SyntaxError, TypeError, ValueError):
        return False


def _python_would_trust(pyc: bytes, path: Path) -> bool:
    """Python compares only a source's size and its mtime in whole seconds (PEP 552)."""
    status = path.stat()
    stamp = b"".join(
        (int(number) % 2**32).to_bytes(4, "little") for number in (status.st_mtime, status.st_size)
    )
    is_never_checked = pyc[4] == 1
    return is_never_checked or pyc[8:_PYC_HEADER_BYTES] == stamp
