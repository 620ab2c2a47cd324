"""Getting the latitudes and longitudes of the file that `coords_from` names."""

from ..._core.errors import ConfigError
from ..._core.type_aliases import StorageOptions
from ..._formats.registry import scan_source
from ..._formats.scan import FRAME, Scan, ScanRequest
from ..._operations.spatial.adoption import Points
from ..._storage.urls import redact
from .source_files import found_file

POINTS_REQUEST = ScanRequest(all_labels=True, frame_dims=("latitude", "longitude"))


def points_in(scan: Scan, file_name: str) -> Points:
    frames = scan.variables[FRAME]
    if len({frame.grid_keys.get("md5GridSection") for frame in frames}) > 1:
        raise ConfigError(f"coords_from is {file_name}, which has several grids.", "Name a file with one.")
    return Points(file_name, frames[0].coords)


def read_points(location: str, options: StorageOptions) -> Points:
    """Read a file's latitudes and longitudes. No cache is used, since opening a view writes nothing."""
    file = found_file(location, options, "coords_from", None)
    scan, _ = scan_source(location, file.is_store, options, POINTS_REQUEST)
    return points_in(scan, redact(location))
