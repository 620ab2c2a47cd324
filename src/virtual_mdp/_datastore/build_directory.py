"""The directory `<name>.vmdp/`: finding the live build, and whether it fits its config.

Each build is a directory of its own, and `current.json` names the live one. A writer swaps that file last,
so readers need no lock and a failed build changes nothing.
"""

import errno
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from .._core.errors import BuildNeededError, StaleBuildError, VirtualMDPError, listing
from .._core.text import command_text
from .._plan.ledger import Ledger

FORMAT_VERSION = 2
POINTER, MANIFEST, LEDGER, INDEX = "current.json", "manifest.json", "ledger.npz", "index"
_BUILD_NAME = re.compile(r"build-[0-9a-f]{12}")


@dataclass(frozen=True)
class Build:
    directory: Path
    manifest: Mapping[str, Any]
    config: Path

    @property
    def root(self) -> Path:
        return self.directory.parent

    @property
    def parts(self) -> list[Path]:
        return [self.directory, *(self.root / entry["name"] for entry in self.manifest["stored"].values())]

    @cached_property
    def ledger(self) -> Ledger | None:
        """Builds of format 1 have none."""
        return Ledger(self.directory / LEDGER, self.config) if self.manifest["format_version"] > 1 else None


def stale(config: Path, cause: str) -> StaleBuildError:
    return StaleBuildError(
        f"its build is stale: {cause}.", f"Run {command_text('vmdp', 'build', config)}.", where=config
    )


def damaged(config: Path, error: Exception) -> StaleBuildError:
    return stale(config, f"it is damaged ({error.finding if isinstance(error, VirtualMDPError) else error})")


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        # NFS says so of a file that another node has just replaced.
        if error.errno != errno.ESTALE:
            raise
        return json.loads(path.read_bytes())


def current_build(root: Path, config: Path) -> Build | None:
    try:
        name = _read_json(root / POINTER)["build"]
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError as error:
        raise VirtualMDPError(
            f"{root} cannot be read ({error.strerror}).", "Ask its owner for access."
        ) from error
    except (OSError, ValueError, KeyError, TypeError):
        raise stale(config, f"{root / POINTER} is damaged") from None
    try:
        manifest = _read_json(root / name / MANIFEST)
        if manifest["format_version"] > FORMAT_VERSION:
            raise VirtualMDPError(
                f"{root} was built by a later virtual-mdp.", "Upgrade virtual-mdp to open it."
            )
        if _BUILD_NAME.fullmatch(name) and {"made_from", "stored", "checksum"} <= manifest.keys():
            return Build(root / name, manifest, config)
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise stale(config, f"{root / str(name) / MANIFEST} is gone or damaged")


def usable_build(root: Path, config: Path) -> Build | None:
    """The current build, whatever it was made from, unless it is damaged."""
    try:
        return current_build(root, config)
    except StaleBuildError:
        return None


def fresh_build(root: Path, config: Path, made_from: Mapping[str, Any], needed_for: str) -> Build:
    """The current build, if it was made from just this."""
    build = current_build(root, config)
    if build is None:
        raise BuildNeededError(
            f"{config} needs a build, for {needed_for}.", f"Run {command_text('vmdp', 'build', config)}."
        )
    then, now = dict(build.manifest["made_from"]), json.loads(json.dumps(made_from))
    if build.ledger:
        # Its ledger tells whether the data is the same. A base's fingerprint also changes when it grows.
        then["bases"] = now["bases"] = None
    if changed := list(_differences(then, now)):
        raise stale(config, f"{listing(changed, most=6)} changed")
    # A feature is computed from those above it.
    if list(then["config"].get("derived_features", ())) != list(now["config"].get("derived_features", ())):
        raise stale(config, "the order of derived_features changed")
    return build


def _differences(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), (*path, key))
    elif json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True):
        key = ".".join(path[1:])
        yield {"bases": f"the base ({key})", "functions": f"the module of {key}"}.get(path[0], key)
