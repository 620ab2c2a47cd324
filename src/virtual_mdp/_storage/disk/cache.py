"""The cache's directory, which sibling datastores and several users may share.

Each user writes only below a directory of their own, and reads everybody's. Files appear by an atomic
rename and are never changed, so nobody needs a lock, and any file may be deleted at any time.
"""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .atomic import writing_to

# Raise it whenever the meaning of a key or the content of a file changes.
_PREFIX = "v3-user-"
_ELSEWHERE = "set VMDP_CACHE_DIR to another directory"


class Cache:
    def __init__(
        self, root: Path, is_trusted: bool, stack: contextlib.ExitStack, other_roots: Sequence[Path] = ()
    ) -> None:
        """Unless it `is_trusted`, the cache shows only what it wrote itself. `other_roots` are only read."""
        self.root, self.is_trusted, self._stack = root, is_trusted, stack
        self._roots = [root, *other_roots]
        self._writable = root / f"{_PREFIX}{os.getuid()}"
        self._is_temporary = False
        self._written: set[Path] = set()

    def candidates(self, name: str) -> list[Path]:
        """List where a file may be, this user's first."""
        return self._visible([directory / name for directory in self._directories()])

    def files_in(self, folder: str) -> list[Path]:
        directories = (directory / folder for directory in self._directories())
        return self._visible([path for directory in directories for path in _entries(directory)])

    def is_writable(self, path: Path) -> bool:
        return path.is_relative_to(self._writable)

    def write(self, name: str, write: Callable[[Path], None]) -> None:
        """Have `write` make the file `name`. If the cache is read-only, it goes to a temporary directory."""
        with writing_to(self.root, _ELSEWHERE):
            self.root.mkdir(parents=True, exist_ok=True)
            try:
                write(self._writable / name)
            except OSError as error:
                if self._is_temporary:
                    raise
                self.give_up(f"cannot be written ({error.strerror})")
                write(self._writable / name)
        if not self.is_trusted:
            self._written.add(self._writable / name)

    def give_up(self, fault: str) -> None:
        """From now on, write to a temporary directory."""
        print(
            f"{self._writable} {fault}, so new measurements are not kept. To keep them, {_ELSEWHERE}.",
            file=sys.stderr,
        )
        self._writable = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="vmdp-")))
        self._is_temporary = True

    def _directories(self) -> list[Path]:
        entries = (path for root in self._roots for path in _entries(root))
        of_all_users = (path for path in entries if path.name.startswith(_PREFIX))
        return list(dict.fromkeys([self._writable, *of_all_users]))

    def _visible(self, paths: list[Path]) -> list[Path]:
        return paths if self.is_trusted else [path for path in paths if path in self._written]


def _entries(directory: Path) -> list[Path]:
    try:
        return [directory / name for name in sorted(os.listdir(directory))]
    except OSError:
        return []


@contextlib.contextmanager
def open_cache(root: Path, is_trusted: bool = True, other_roots: Sequence[Path] = ()) -> Iterator[Cache]:
    with contextlib.ExitStack() as stack:
        yield Cache(root, is_trusted, stack, other_roots)
