"""`vmdp dependents`: all that would break if a base were deleted or rebuilt."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..._config import paths
from ..._core.errors import ConfigError, VirtualMDPError, warn
from ..._core.text import table_text
from ..._datastore.builds.build_directory import POINTER
from ..._storage import suffixes
from ..._storage.safety.path_overlap import leads_downwards, touching
from ..._storage.safety.places import local_path
from ..._storage.safety.replaceable import format_at
from ..._storage.urls import redact
from .needs import Needs, needs_of

_SKIPPED_DIRECTORIES = (".git", ".vmdp-cache")


def dependents(given: str, directories: Sequence[Path]) -> str:
    base = paths.locate(given, Path.cwd(), "BASE")
    for directory in directories:
        if not directory.is_dir():
            raise ConfigError(f"{directory} is not a directory.", "Give the directories to search.")
    search = _Search(base)
    candidates = list(_candidates(directories, search.unchecked))
    found = {path: route for path in candidates if (route := search.route(path))}
    found |= search.builds_of(found, directories)
    found |= {
        path: ("config", "only to make its copy again")
        for path in candidates
        if path not in found and search.was_copied_from_base(path)
    }
    if (path := local_path(base)) and not os.path.lexists(path) and not found:
        raise ConfigError(f"there is nothing at {base}, and nothing names it.", "Check the path.")
    if search.unchecked:
        warn("\n  ".join(["These could not be checked, and may need it too:", *search.unchecked]))
    places = ", ".join(map(str, directories))
    if not found:
        return f"Nothing {'else ' if search.unchecked else ''}under {places} needs {redact(base)}."
    rows = [(kind, str(path), how) for path, (kind, how) in sorted(found.items())]
    return f"Under {places}, these need {redact(base)}:\n{table_text(rows, indent=2)}"


class _Search:
    """Finds out which files need a base, by following the paths in each, wherever those lead."""

    def __init__(self, base: str) -> None:
        self.unchecked: list[str] = []
        self._needs: dict[Path, Needs | None] = {}
        self._routes: dict[Path, tuple[str, str] | None] = {}
        path = local_path(base)
        self._base = None if path is None else os.path.realpath(path)
        self._is_base = self._test_of_url(base) if path is None else self._test_of_path(Path(path))

    def _test_of_path(self, base: Path) -> Callable[[str], bool]:
        """Return a test of whether a location touches `base` or, if that is a config, its build or copy."""
        needs = self._needs_of(base) if base.is_file() else None
        touches = touching([base, *(needs.parts if needs else [])])
        return lambda location: bool((path := local_path(location)) and touches(path))

    @staticmethod
    def _test_of_url(base: str) -> Callable[[str], bool]:
        def bare(location: str) -> str:
            return redact(location.rpartition("::")[2]).partition("?")[0].rstrip("/") + "/"

        return lambda location: bare(location).startswith(bare(base)) or bare(base).startswith(bare(location))

    def route(self, path: Path) -> tuple[str, str] | None:
        """Return the kind of `path` and through what it needs the base, or None if it does not."""
        if path not in self._routes:
            self._routes[path] = None  # This ends a cycle.
            needs = self._needs_of(path)
            if needs and not self._is_base_itself(path) and (how := self._how_it_needs(needs)):
                self._routes[path] = needs.kind, how
        return self._routes[path]

    def was_copied_from_base(self, path: Path) -> bool:
        needs = self._needs_of(path)
        return bool(needs and not self._is_base_itself(path) and self._how(needs.copied_from))

    def _is_base_itself(self, path: Path) -> bool:
        return str(path) == self._base or (not path.is_symlink() and os.path.realpath(path) == self._base)

    def _how_it_needs(self, needs: Needs) -> str | None:
        builds = [str(part) for part in needs.parts if (part / POINTER).is_file()]
        return self._how(needs.locations) or ("as its build" if any(map(self._is_base, builds)) else None)

    def _how(self, locations: Sequence[str]) -> str | None:
        if any(map(self._is_base, locations)):
            return "directly"
        for path in map(Path, filter(None, map(local_path, locations))):
            if self.route(path):
                return f"through {path}"
        return None

    def builds_of(
        self, found: dict[Path, tuple[str, str]], directories: Sequence[Path]
    ) -> dict[Path, tuple[str, str]]:
        """Add the builds of the configs in `found`. One that `build_path` put elsewhere names no config."""
        return {
            part: ("build", f"through {path}")
            for path in found
            if (needs := self._needs[path])
            for part in needs.parts
            if part not in found and not self._is_base_itself(part)
            if (part / POINTER).is_file() and any(map(part.is_relative_to, directories))
            # A build within another, such as that for anemoi, is a part of it.
            if not (part.parent / POINTER).is_file()
        }

    def _needs_of(self, path: Path) -> Needs | None:
        if path not in self._needs:
            self._needs[path] = None
            try:
                self._needs[path] = needs_of(path)
            except (VirtualMDPError, OSError) as error:
                if _may_be_ours(path):
                    self.unchecked.append(error.finding if isinstance(error, VirtualMDPError) else str(error))
        return self._needs[path]


def _may_be_ours(path: Path) -> bool:
    """Tell whether a file that failed to parse may be a config, and not another program's YAML."""
    try:
        with path.open("rb") as file:
            start = file.read(2**20).replace(b"\0", b"")
    except OSError:
        return True
    return not paths.is_yaml(path.name) or any(
        key in start for key in (b"base_data", b"config_path", b"inputs")
    )


def _candidates(directories: Sequence[Path], unchecked: list[str]) -> Iterator[Path]:
    """Yield each YAML and JSON file, dataset and build. The chunks within those are never listed."""
    waiting, walked = list(directories), set[str]()
    while waiting:
        directory = waiting.pop()
        if (real := os.path.realpath(directory)) in walked:
            continue
        walked.add(real)
        try:
            if (directory / POINTER).is_file() or format_at(directory):
                yield directory
                continue
            with os.scandir(directory) as listed:
                found = sorted(listed, key=lambda entry: entry.name)
        except OSError as error:
            unchecked.append(f"{directory}: {error.strerror}")
            continue
        for entry in found:
            if entry.is_dir():
                leads_away = entry.is_symlink() and not leads_downwards(entry.path)
                if entry.name not in _SKIPPED_DIRECTORIES and not leads_away:
                    waiting.append(Path(entry.path))
            elif paths.is_yaml(entry.name) or entry.name.lower().endswith(suffixes.KERCHUNK_JSON):
                yield Path(entry.path)
