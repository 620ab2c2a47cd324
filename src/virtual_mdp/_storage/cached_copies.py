"""Keeping the local copies that `simplecache::` makes true to their server. fsspec never checks them."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from .atomic import write_file
from .stamps import Stamp


class CachedCopy:
    """One file's copy, with a note beside it of the stamp that the server gave before it was made."""

    def __init__(self, filesystem: Any, path: str) -> None:
        self._copy = Path(filesystem.storage[-1], filesystem.hash_name(path))
        self._note = self._copy.with_name(f".{self._copy.name}.vmdp-stamp")

    def evict_unless_of(self, stamp: Stamp) -> None:
        noted = [stamp.size, stamp.version]
        if self._noted() != noted:
            self.evict()
            with contextlib.suppress(OSError):
                write_file(self._note, json.dumps(noted).encode(), durable=False)

    def is_cut_short(self) -> bool:
        noted = self._noted()
        try:
            return noted is not None and os.path.getsize(self._copy) < noted[0]
        except OSError:
            return False

    def evict(self) -> None:
        with contextlib.suppress(OSError):
            self._copy.unlink()

    def _noted(self) -> Any:
        try:
            return json.loads(self._note.read_bytes())
        except (OSError, ValueError):
            return None
