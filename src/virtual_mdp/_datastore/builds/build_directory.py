"""Finding the live build in the directory `<name>.vmdp/`, and telling whether it fits its config.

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

from ..._config.key_paths import key_path
from ..._config.mdp_config import MdpConfig
from ..._core.errors import BuildNeededError, StaleBuildError, VirtualMDPError, listing
from ..._core.text import command_text
from ..._direct.build_index import BuildIndex
from ..._formats.bases.base_kind import OpenedBase
from ..._formats.bases.mdp_dataset import open_mdp_dataset
from ..._integrity.ledger import Ledger
from ..._storage.stores.store import DirectoryStore
from ..version_0_1.format_1 import OldIndex
from .manifest import MadeFrom, Manifest

FORMAT_VERSION = 3
#: The file, in `<name>.vmdp/`, that names the live build.
POINTER = "current.json"
#: The directory there that has the builds of the statistics for anemoi.
FOR_ANEMOI = "anemoi"
#: The parts of every build.
MANIFEST, LEDGER = "manifest.json", "ledger.npz"
#: The statistics of a derived build.
STATISTICS = "statistics.zarr"
#: The coordinates and statistics of a direct build, and the index of its source files.
DATASET, INDEX = "dataset.zarr", "index"
_BUILD_NAME = re.compile(r"build-[0-9a-f]{12}")


@dataclass(frozen=True)
class Build:
    """One finished build. `config` is the file that messages tell the user to build again."""

    directory: Path
    manifest: Manifest
    config: Path

    @property
    def root(self) -> Path:
        return self.directory.parent

    @property
    def parts(self) -> list[Path]:
        """Its own directory, and the datasets of its stored features, which builds may share."""
        return [self.directory, *(self.root / entry["name"] for entry in self.manifest["stored"].values())]

    def records(self, entries: Mapping[str, object]) -> bool:
        """Tell whether the manifest has these values under these keys."""
        recorded: Mapping[str, object] = self.manifest
        return all(recorded.get(key) == value for key, value in entries.items())

    @property
    def is_of_version_0_1(self) -> bool:
        """Whether it was made under the rules of virtual-mdp 0.1, some of which gave wrong numbers."""
        return self.manifest["format_version"] < 3

    @cached_property
    def ledger(self) -> Ledger | None:
        """The checksums of the data that it was built from. The oldest builds have none."""
        return Ledger(self.directory / LEDGER, self.config) if self.manifest["format_version"] > 1 else None

    def index(self, config: MdpConfig) -> BuildIndex:
        """Return where a direct build finds its values in the source files, whatever its format."""
        index_class = OldIndex if self.is_of_version_0_1 else BuildIndex
        return index_class(config, self.directory / INDEX)


def open_build_dataset(directory: Path) -> OpenedBase:
    """Open the coordinates and statistics of the direct build in `directory`."""
    return open_mdp_dataset(DirectoryStore(str(directory / DATASET), {}))


def stale(config: Path, cause: str) -> StaleBuildError:
    return StaleBuildError(
        f"its build is stale: {cause}.", f"Run {command_text('vmdp', 'build', config)}.", where=config
    )


def damaged(config: Path, error: Exception) -> StaleBuildError:
    """Turn an error from reading a build into one that says to build again."""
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
    """Return the live build, or None if there has never been one. Raises StaleBuildError for damage."""
    try:
        name = _read_json(root / POINTER)["build"]
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError as error:
        raise VirtualMDPError(
            f"{root} cannot be read ({error.strerror}).", remedy="Ask its owner for access."
        ) from error
    except (OSError, ValueError, KeyError, TypeError):
        raise stale(config, f"{root / POINTER} is damaged") from None
    try:
        manifest = _read_json(root / name / MANIFEST)
        if manifest["format_version"] > FORMAT_VERSION:
            raise VirtualMDPError(
                f"{root} was built by a later virtual-mdp.", remedy="Upgrade virtual-mdp to open it."
            )
        if _BUILD_NAME.fullmatch(name) and {"made_from", "stored", "checksum"} <= manifest.keys():
            return Build(root / name, manifest, config)
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise stale(config, f"{root / str(name) / MANIFEST} is gone or damaged")


def usable_build(root: Path, config: Path) -> Build | None:
    """Return the live build, whatever it was made from, or None if it is absent or damaged."""
    try:
        return current_build(root, config)
    except StaleBuildError:
        return None


def fresh_build(root: Path, config: Path, made_from: MadeFrom, needed_for: str, section: str = "") -> Build:
    """Return the live build if it was made from just this, and raise BuildNeededError if not.

    `section` is the key of an inline config.
    """
    build = current_build(root, config)
    if build is None:
        needed_for += f" under {section}" if section else ""
        raise BuildNeededError(
            f"{config} needs a build, for {needed_for}.", f"Run {command_text('vmdp', 'build', config)}."
        )
    # The bases do not count: their fingerprints change when they grow, and the ledger tells if data changed.
    recorded: dict[str, Any] = {**build.manifest["made_from"], "bases": None}
    # The round trip turns tuples into lists, as writing the manifest did.
    wanted = json.loads(json.dumps({**made_from, "bases": None}))
    if changed := [_name_of_change(path, section) for path in _differences(recorded, wanted)]:
        raise stale(config, f"{listing(changed, most=6)} changed")
    # A feature is computed from those above it.
    old_order, new_order = (list(side["config"].get("derived_features", ())) for side in (recorded, wanted))
    if old_order != new_order:
        raise stale(config, f"the order of {key_path(section, 'derived_features')} changed")
    return build


def _differences(old: object, new: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield the path of keys to each place where two JSON values differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), (*path, key))
    elif json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True):
        yield path


def _name_of_change(path: tuple[str, ...], section: str) -> str:
    key = ".".join(path[1:])
    return f"the module of {key}" if path[0] == "functions" else key_path(section, key)
