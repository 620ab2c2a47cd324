"""Writing into `<name>.vmdp/`, and clearing away what is no longer in use.

The lock only spares a second build the work. It does not hold between the nodes of some cluster file
systems, so nothing depends on it: a build writes only under new names, holds a claim while it does, and
clears up only when no other build has one.
"""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._core.errors import ConfigError, VirtualMDPError, listing
from .._core.text import command_text
from .._datastore.build_directory import FORMAT_VERSION, INDEX, LEDGER, MANIFEST, POINTER, Build, usable_build
from .._storage.atomic import locked, remove, unique_name, write_file, writing_to
from .._storage.build_files import retired_path
from .._storage.claims import Claim, claim, is_live

_LOCK = "build.lock"
_OURS = re.compile(r"(build|stored|retired|claim)-[0-9a-f]{12,}(\.zarr)?|\.[0-9a-f]{12}\.partial")
# A job loads these with its first read, in every worker that it starts, for as long as it runs.
_LOADED_LATE = (INDEX, LEDGER)
_RETIREMENT_SECONDS = 30 * 24 * 3600


@contextmanager
def writer_lock(root: Path) -> Iterator[None]:
    with writing_to(root, "set `build_path` to another directory"):
        root.mkdir(parents=True, exist_ok=True)
        names = os.listdir(root)
        foreign = [name for name in names if name not in (POINTER, _LOCK) and not _OURS.fullmatch(name)]
        if len(foreign) == len(names) > 0:
            raise ConfigError(
                f"{root} holds other files ({listing(foreign, most=3)}).",
                "Set `build_path` to a new directory.",
            )
        with locked(root / _LOCK):
            yield


@dataclass
class Workplace:
    """Where one build is written."""

    directory: Path
    previous: Build | None  # no other build removes its parts while this one is at work
    config: Path
    _claim: Claim
    #: Once it is published: itself, and the build whose place it took.
    recent: list[Build | None] = field(default_factory=list)

    def stored_path(self, number: int) -> Path:
        return self.directory.with_name(
            f"stored-{self.directory.name.removeprefix('build-')}{number:02x}.zarr"
        )

    def publish(self, manifest: Mapping[str, Any]) -> None:
        root, manifest = self.directory.parent, {"format_version": FORMAT_VERSION, **manifest}
        write_manifest(self.directory, manifest)
        self.recent = [Build(self.directory, manifest, self.config), usable_build(root, self.config)]
        if not self._claim.is_held():
            raise VirtualMDPError(
                "this build was silent for so long that another took it for killed, and "
                "cleared its files away.",
                f"Run {command_text('vmdp', 'build', self.config)} again.",
                where=self.config,
            )
        write_file(root / POINTER, json.dumps({"build": self.directory.name}).encode())


def write_manifest(directory: Path, manifest: Mapping[str, Any]) -> None:
    write_file(directory / MANIFEST, json.dumps(manifest, indent=1).encode())


@contextmanager
def new_build(root: Path, config: Path) -> Iterator[Workplace]:
    name = unique_name()
    with claim(root / f"claim-{name}") as held:
        workplace = Workplace(root / f"build-{name}", usable_build(root, config), config, held)
        try:
            workplace.directory.mkdir()
            yield workplace
        except BaseException:
            current = usable_build(root, config)
            if current is None or current.directory != workplace.directory:
                for path in (workplace.directory, *root.glob(f"stored-{name}*")):
                    remove(path)
            raise
    _clear_up(root, config, workplace)


def _clear_up(root: Path, config: Path, finished: Workplace) -> None:
    # The order matters. What is listed first is older than any claim that is missed next, and the pointer
    # that is read last is newer than any claim that was already given up.
    entries = [path for path in root.iterdir() if _OURS.fullmatch(path.name)]
    claims = [
        path for path in root.iterdir() if path.name.startswith("claim-") and _OURS.fullmatch(path.name)
    ]
    if any(map(is_live, claims)):
        return
    # The previous build stays whole, for jobs that have it open.
    kept = [*finished.recent, usable_build(root, config)]
    in_use = {path for build in kept if build for path in build.parts}
    # A claim goes first, so that an owner who wakes up again knows not to publish.
    for path in sorted(set(entries) - in_use, key=lambda path: path not in claims):
        with contextlib.suppress(OSError):
            if path.name.startswith("build-") and (path / MANIFEST).exists():
                _retire(path)
            elif (
                not path.name.startswith("retired-")
                or time.time() - path.stat().st_mtime > _RETIREMENT_SECONDS
            ):
                remove(path)


def _retire(directory: Path) -> None:
    retired = directory.rename(retired_path(directory))
    for path in retired.iterdir():
        if path.name not in _LOADED_LATE:
            remove(path)
