"""A cache for the slow geometry of steps such as `regrid`: nearest neighbours, triangles and rings.

`vmdp build` saves each result as a file beside the config's builds, named by a hash of what was asked and of
the points. So a file is never stale, and where there is none, opening computes the result again.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from ..._core.arrays import Array
from ..._core.digests import digest
from ..._geometry.sphere import Places
from ..._integrity.checksums import values_checksum
from ..._storage.disk.npz import read_npz, write_npz
from ..._views.inline_configs import inline_build_paths

_PATTERN = "geometry-" + "[0-9a-f]" * 32 + ".npz"
# Raise this when the same question gets another answer.
_VERSION = 1


class GeometryFiles:
    """The `Geometry` that operations call. It loads a saved result if `is_trusted`, or else computes it."""

    def __init__(self, directory: Path, is_trusted: bool = True) -> None:
        self._directory, self._is_trusted = directory, is_trusted
        self.in_use: list[Path] = []
        self.unsaved: dict[Path, Sequence[Array]] = {}

    def __call__(
        self, question: str, places: Sequence[Places], work_out: Callable[[], Sequence[Array]]
    ) -> Sequence[Array]:
        points = [
            values_checksum(degrees) for some in places for degrees in (some.longitudes, some.latitudes)
        ]
        path = self._directory / f"geometry-{digest(_VERSION, question, points, places[0].is_stacked)}.npz"
        self.in_use.append(path)
        answer = _saved(path) if self._is_trusted else None
        if answer is None:
            answer = self.unsaved[path] = work_out()
        return answer

    def save(self) -> None:
        """Write the new answers, and remove those that the config no longer asks for."""
        for path, answer in self.unsaved.items():
            # Weights hardly compress, and inflating them would take a fifth of a second.
            arrays = {str(number): _narrow(array) for number, array in enumerate(answer)}
            write_npz(path, None, arrays, compressed=False)
        for path in set(saved_geometry(self._directory)).difference(self.in_use):
            path.unlink(missing_ok=True)


def _narrow(array: Array) -> Array:
    """Store integers in 32 bits, which is enough to number grid points."""
    return array.astype("i4") if array.dtype.kind == "i" else array


def saved_geometry(directory: Path) -> list[Path]:
    return list(directory.glob(_PATTERN))


def geometry_of_file(root: Path) -> list[Path]:
    """List what is saved for a config, and for those that stand inline in it."""
    return [path for directory in (root, *inline_build_paths(root)) for path in saved_geometry(directory)]


def _saved(path: Path) -> Sequence[Array] | None:
    try:
        return list(read_npz(path)[1].values())
    except ValueError:
        return None
