"""Keeping the local copies that `simplecache::` makes true to their server. fsspec never checks them."""

import contextlib
import json
import os
from pathlib import Path

from ..._core.type_aliases import Json
from ..._integrity.stamps import Stamp
from ..disk.atomic import write_file


class CachedCopy:
    """One file's copy, with a note beside it of the stamp that the server gave before it was made."""

    def __init__(self, copy: Path) -> None:
        self._copy = copy
        self._note = self._copy.with_name(f".{self._copy.name}.vmdp-stamp")

    def evict_unless_of(self, stamp: Stamp) -> None:
        """Evict the copy if it was made under another stamp, and note `stamp` for the next copy."""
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

    def _noted(self) -> Json:
        """Return the size and version in the note; None if it cannot be read."""
        try:
            return json.loads(self._note.read_bytes())
        except (OSError, ValueError):
            return None
