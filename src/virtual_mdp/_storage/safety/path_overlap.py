"""Whether writing to some local paths would touch others, however either is named."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .places import marks

_MOST_LINKS = 40  # Linux follows no more in one path


class Overlap(NamedTuple):
    target: Path
    location: str


def first_overlap(targets: Sequence[Path], locations: Sequence[str]) -> Overlap | None:
    """Find the first location that is a target, holds one, lies within one, or is reached through one.

    If a directory would be replaced, the same is asked of every link and directory within the locations. That
    lists all their files. So it is not done for a new target, nor for a single file such as a config or a
    picture, which cannot be a part of a dataset.
    """
    area = _Area(targets)
    for location in locations:
        if target := area.target_within(location) or area.target_on_the_way_to(location):
            return Overlap(target, location)
    may_hold_parts = any(os.path.isdir(target) or os.path.islink(target) for target in targets)
    return _first_deep_overlap(targets, locations) if may_hold_parts else None


def touching(targets: Sequence[Path]) -> Callable[[str], bool]:
    """Return a test of whether a location is one of `targets`, holds one, or is reached through one."""
    area = _Area(targets)
    return lambda location: bool(area.target_within(location) or area.target_on_the_way_to(location))


def _first_deep_overlap(targets: Sequence[Path], locations: Sequence[str]) -> Overlap | None:
    area = _Area(targets, with_subdirectories=True)
    walked: set[Hashable] = set()
    for location in locations:
        if target := area.target_on_the_way_to(location):
            return Overlap(target, location)
        for entry in _links_and_directories(location, walked):
            # The way to a directory was checked with its parent.
            target = area.target_on_the_way_to(entry.path) if entry.is_symlink() else area.target_at(entry)
            if target:
                return Overlap(target, entry.path)
    return None


class _Area:
    """The places that writing to the targets touches, each under every identity that it has."""

    def __init__(self, targets: Sequence[Path], with_subdirectories: bool = False) -> None:
        self._inside: dict[Hashable, Path] = {}
        self._above: dict[Hashable, Path] = {}
        self._known_outside: set[str] = set()
        for target in targets:
            # A target that is a link counts both as that link and as what it leads to.
            entry = os.path.join(os.path.realpath(target.parent), target.name)
            for path in {os.path.normpath(entry), os.path.realpath(target)}:
                for parent in Path(path).parents:
                    self._above |= dict.fromkeys(_identities(str(parent)), target)
                self._inside |= dict.fromkeys(_identities(path), target)
            # A directory in it may be mounted elsewhere too. Files are left out, since hard links are safe.
            if with_subdirectories and not os.path.islink(entry):
                for directory, _, _ in os.walk(entry):
                    self._inside |= dict.fromkeys(_identities(directory), target)

    def target_within(self, location: str) -> Path | None:
        return _look_up(self._above, os.path.realpath(location))

    def target_at(self, entry: os.DirEntry[str]) -> Path | None:
        return _look_up(self._inside, entry.path)

    def target_on_the_way_to(self, location: str) -> Path | None:
        for step in _steps_to(location):
            if step not in self._known_outside:
                if target := _look_up(self._inside, step):
                    return target
                self._known_outside.add(step)
        return None


def _look_up(targets: dict[Hashable, Path], path: str) -> Path | None:
    return next((targets[identity] for identity in _identities(path) if identity in targets), None)


def _identities(path: str) -> set[Hashable]:
    """Return the path and its marks. A file that is yet to be written has only its path."""
    try:
        return {path, *marks(os.lstat(path))}
    except OSError:
        return {path}


def _steps_to(location: str) -> Iterator[str]:
    """Give every directory and link that is passed in opening `location`, and last the place it leads to.

    `realpath` gives only that last place. But a chain of links breaks if any link in it is deleted.
    """
    current, links_followed = "/", 0
    remaining = list(reversed(Path(location).absolute().parts))
    while remaining and links_followed <= _MOST_LINKS:
        step = os.path.normpath(os.path.join(current, remaining.pop()))
        yield step
        if os.path.islink(step):
            remaining += reversed(Path(os.readlink(step)).parts)
            links_followed += 1
        else:
            current = step


def _links_and_directories(location: str, walked: set[Hashable]) -> Iterator[os.DirEntry[str]]:
    """Search below `location`, also behind links. `walked` keeps a directory from being listed twice."""
    waiting = [location] if os.path.isdir(location) else []
    while waiting:
        directory = waiting.pop()
        try:
            status = os.stat(directory)
            if (status.st_dev, status.st_ino) in walked:
                continue
            walked.add((status.st_dev, status.st_ino))
            with os.scandir(directory) as entries:
                found = [entry for entry in entries if entry.is_symlink() or entry.is_dir()]
        except OSError:
            continue
        yield from found
        waiting += [entry.path for entry in found if not entry.is_symlink() or leads_downwards(entry.path)]


def leads_downwards(link: str) -> bool:
    """Tell whether a link leads to a directory that is not above it, as that of `up -> ..` is."""
    return os.path.isdir(link) and not Path(link).parent.resolve().is_relative_to(os.path.realpath(link))
