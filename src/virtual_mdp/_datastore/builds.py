"""The directory `<name>.vmdp/`.

Each build is a directory of its own, and `current.json` names the live one. A writer holds the lock and
swaps that file last, so readers need no lock and a failed build changes nothing.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._core.errors import BuildNeededError, ConfigError, StaleBuildError, VirtualMDPError, listing
from .._core.text import command_text
from .._storage.atomic import locked, remove, unique_name, write_file, writing_to

FORMAT_VERSION = 1
_POINTER, _MANIFEST, _LOCK = "current.json", "manifest.json", "build.lock"
_OURS = re.compile(r"(build|stored)-[0-9a-f]{12,}(\.zarr)?|\.[0-9a-f]{12}\.partial")


@dataclass(frozen=True)
class Build:
    directory: Path
    manifest: Mapping[str, Any]

    @property
    def root(self) -> Path:
        return self.directory.parent

    @property
    def parts(self) -> list[Path]:
        return [self.directory, *(self.root / entry["name"] for entry in self.manifest["stored"].values())]


def stale(config: Path, cause: str) -> StaleBuildError:
    return StaleBuildError(
        f"{config}: its build is stale: {cause}.\nRun {command_text('vmdp', 'build', config)}."
    )


def current_build(root: Path, config: Path) -> Build | None:
    try:
        name = json.loads((root / _POINTER).read_bytes())["build"]
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError as error:
        raise VirtualMDPError(
            f"{root} cannot be read ({error.strerror}).\nAsk its owner for access."
        ) from error
    except (OSError, ValueError, KeyError, TypeError):
        raise stale(config, f"{root / _POINTER} is damaged") from None
    try:
        manifest = json.loads((root / name / _MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise VirtualMDPError(
                f"{root} was built by a later virtual-mdp.\nUpgrade virtual-mdp to open it."
            )
        if _OURS.fullmatch(name) and {"made_from", "stored", "checksum"} <= manifest.keys():
            return Build(root / name, manifest)
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise stale(config, f"{root / str(name) / _MANIFEST} is gone or damaged")


def fresh_build(root: Path, config: Path, made_from: Mapping[str, Any], needed_for: str) -> Build:
    """The current build, if it was made from just this."""
    build = current_build(root, config)
    if build is None:
        raise BuildNeededError(
            f"{config} needs a build, for {needed_for}.\nRun {command_text('vmdp', 'build', config)}."
        )
    now = json.loads(json.dumps(made_from))
    if changed := list(_differences(build.manifest["made_from"], now)):
        raise stale(config, f"{listing(changed, most=6)} changed")
    return build


def _differences(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), (*path, key))
    elif json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True):
        key = ".".join(path[1:])
        yield {"bases": f"the base ({key})", "functions": f"the module of {key}"}.get(path[0], key)


@contextmanager
def writer_lock(root: Path) -> Iterator[None]:
    with writing_to(root, "set `build_path` to another directory"):
        root.mkdir(parents=True, exist_ok=True)
        names = os.listdir(root)
        foreign = [name for name in names if name not in (_POINTER, _LOCK) and not _OURS.fullmatch(name)]
        if len(foreign) == len(names) > 0:
            raise ConfigError(
                f"{root} holds other files ({listing(foreign, most=3)}).\n"
                "Set `build_path` to a new directory."
            )
        with locked(root / _LOCK):
            yield


@contextmanager
def new_build(root: Path, config: Path) -> Iterator[Path]:
    """A directory to write a build in, with the lock held. Afterwards, all that is not in use is removed."""
    try:
        previous = current_build(root, config)
    except StaleBuildError:
        previous = None
    directory = root / f"build-{unique_name()}"
    directory.mkdir()
    try:
        yield directory
    except BaseException:
        remove(directory)
        raise
    # The previous build stays, for jobs that have it open.
    in_use = {path for build in (previous, current_build(root, config)) if build for path in build.parts}
    for path in root.iterdir():
        if _OURS.fullmatch(path.name) and path not in in_use:
            remove(path)


def publish(directory: Path, manifest: Mapping[str, Any]) -> None:
    document = {"format_version": FORMAT_VERSION, **manifest}
    write_file(directory / _MANIFEST, json.dumps(document, indent=1).encode())
    write_file(directory.parent / _POINTER, json.dumps({"build": directory.name}).encode())
