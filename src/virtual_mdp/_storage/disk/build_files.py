"""Files of a build that are loaded by the first read, long after it was opened."""

import re
from pathlib import Path

from ..._core.arrays import Array
from ..._core.errors import StaleBuildError
from ..._core.text import command_text
from ..._core.type_aliases import Json
from .npz import read_npz

# Matches the last directory in a path that is named like a build.
_BUILD = re.compile(r"build-([0-9a-f]{12}(?:/|$))(?!.*/build-[0-9a-f]{12})")


def retired_path(path: Path) -> Path:
    """Return where a build, or a file in it, is kept once later builds have taken its place."""
    return Path(_BUILD.sub(r"retired-\1", str(path)))


def remedy_for_lost_part(config: Path) -> str:
    return f"Run {command_text('vmdp', 'build', config)}, then open the datastore again."


def read_build_file(path: Path, config: Path) -> tuple[Json, dict[str, Array]]:
    """Read an npz file of a build, also if the build was retired since it was opened."""
    for candidate in (path, retired_path(path)):
        try:
            return read_npz(candidate)
        except ValueError:
            continue
    raise StaleBuildError(
        f"{path}, part of the build of {config}, is gone or damaged. A later build may have replaced it.",
        remedy_for_lost_part(config),
    )
