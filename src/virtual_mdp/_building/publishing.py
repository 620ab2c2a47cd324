"""Writing a new build into `<name>.vmdp/`, making it the live one, and clearing old ones away.

The lock only spares a second build the work. It does not hold between the nodes of some cluster file
systems, so nothing depends on it: a build writes only under new names, holds a claim (a file that it keeps
touching) while it does, and clears up only when no other build has one.
"""

import contextlib
import importlib.metadata
import json
import os
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .._core.errors import ConfigError, VirtualMDPError, listing
from .._core.text import command_text
from .._datastore.builds.build_directory import (
    FOR_ANEMOI,
    FORMAT_VERSION,
    INDEX,
    LEDGER,
    MANIFEST,
    POINTER,
    Build,
    usable_build,
)
from .._datastore.builds.geometry_files import saved_geometry
from .._datastore.builds.manifest import BuildContent, Manifest
from .._storage.disk.atomic import locked, remove, unique_name, write_file, writing_to
from .._storage.disk.build_files import retired_path
from .._storage.disk.claims import Claim, claim, is_live
from .._views.inline_configs import inline_build_paths

_LOCK = "build.lock"
#: The names of what builds leave in the directory. Nothing else is ever removed.
_OURS = re.compile(r"(build|stored|retired|claim)-[0-9a-f]{12,}(\.zarr)?|\.[0-9a-f]{12}\.partial")
# A job loads these with its first read, in every worker that it starts, for as long as it runs.
_LOADED_LATE = (INDEX, LEDGER)
_RETIREMENT_SECONDS = 30 * 24 * 3600


@contextmanager
def writer_lock(root: Path) -> Iterator[None]:
    """Make the directory and hold its lock. Raises ConfigError if it is in use for something else."""
    with writing_to(root, "set `build_path` to another directory"):
        root.mkdir(parents=True, exist_ok=True)
        names = os.listdir(root)
        builds = (*inline_build_paths(root), *saved_geometry(root))
        known = (POINTER, _LOCK, FOR_ANEMOI, *(path.name for path in builds))
        foreign = [name for name in names if name not in known and not _OURS.fullmatch(name)]
        if names and foreign == names:
            raise ConfigError(
                f"{root} holds other files ({listing(foreign, most=3)}).",
                "Set `build_path` to a new directory.",
            )
        with locked(root / _LOCK):
            yield


@dataclass(frozen=True)
class Workplace:
    """Where one build is written."""

    directory: Path
    #: The build that was live when this one began. No other build removes its parts meanwhile.
    previous: Build | None

    def stored_path(self, category_number: int) -> Path:
        """Return the place for the stored features of a category, where a later build can share them."""
        build_id = self.directory.name.removeprefix("build-")
        return self.directory.with_name(f"stored-{build_id}{category_number:02x}.zarr")


def publish_new_build(root: Path, config: Path, write: Callable[[Workplace], BuildContent]) -> None:
    """Have `write` fill a new directory, make that the live build, and clear old builds away.

    If anything fails before the new build is live, all that was written for it is removed.
    """
    build_id = unique_name()
    directory = root / f"build-{build_id}"
    root.mkdir(exist_ok=True)
    with claim(root / f"claim-{build_id}") as held:
        workplace = Workplace(directory, usable_build(root, config))
        try:
            directory.mkdir()
            manifest: Manifest = {
                "format_version": FORMAT_VERSION,
                "written_by": f"virtual-mdp {importlib.metadata.version('virtual-mdp')}",
                "started_ns": time.time_ns(),
                **write(workplace),
            }
            write_manifest(directory, manifest)
            build = Build(directory, manifest, config)
            replaced = usable_build(root, config)
            _make_live(build, held)
        except BaseException:
            live = usable_build(root, config)
            if live is None or live.directory != directory:
                for path in (directory, *root.glob(f"stored-{build_id}*")):
                    remove(path)
            raise
    # The replaced build stays whole, for jobs that have it open.
    _clear_up(root, config, spared=[build, replaced])


def withdraw_inline_builds(root: Path, config: Path, in_use: Collection[Path]) -> None:
    """Treat the builds of inline configs that a file no longer has as if a new build had replaced them."""
    for directory in set(inline_build_paths(root)).difference(in_use):
        with contextlib.suppress(OSError, VirtualMDPError):
            replaced = usable_build(directory, config)
            for path in (directory / POINTER, *saved_geometry(directory)):
                path.unlink(missing_ok=True)
            _clear_up(directory, config, spared=[replaced])
            directory.rmdir()  # This fails until the last of them is gone.


def write_manifest(directory: Path, manifest: Mapping[str, object]) -> None:
    write_file(directory / MANIFEST, json.dumps(manifest, indent=1).encode())


def _make_live(build: Build, held: Claim) -> None:
    if not held.is_held():
        raise VirtualMDPError(
            "this build was silent for so long that another took it for killed, and cleared its files away.",
            remedy=f"Run {command_text('vmdp', 'build', build.config)} again.",
            where=build.config,
        )
    write_file(build.root / POINTER, json.dumps({"build": build.directory.name}).encode())


def _clear_up(root: Path, config: Path, spared: Sequence[Build | None]) -> None:
    """Clear away all but the live build and those that are `spared`, unless another build is at work."""
    # The order matters. A build that starts after the claims are listed has nothing among `entries`. One that
    # has ended by then has already moved the pointer, which is read last.
    entries = [path for path in root.iterdir() if _OURS.fullmatch(path.name)]
    claims = [
        path for path in root.iterdir() if path.name.startswith("claim-") and _OURS.fullmatch(path.name)
    ]
    if any(map(is_live, claims)):
        return
    kept = [*spared, usable_build(root, config)]
    in_use = {path for build in kept if build for path in build.parts}
    # A claim goes first, so that an owner who wakes up again knows not to publish.
    for path in sorted(set(entries) - in_use, key=lambda path: path not in claims):
        with contextlib.suppress(OSError):
            _clear_away(path)


def _clear_away(path: Path) -> None:
    if path.name.startswith("build-") and (path / MANIFEST).exists():
        _retire(path)
    elif not path.name.startswith("retired-") or time.time() - path.stat().st_mtime > _RETIREMENT_SECONDS:
        remove(path)


def _retire(directory: Path) -> None:
    """Delete an old build, but for the files that a long job which has it open may still load."""
    retired = directory.rename(retired_path(directory))
    for path in retired.iterdir():
        if path.name not in _LOADED_LATE:
            remove(path)
