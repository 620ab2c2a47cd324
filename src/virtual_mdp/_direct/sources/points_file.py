"""Getting the latitudes and longitudes of the file that `coords_from` names."""

from ..._config.mdp_config import MdpConfig
from ..._core.errors import ConfigError
from ..._core.type_aliases import StorageOptions
from ..._formats.registry import scan_source
from ..._formats.scan import FRAME, Scan, ScanRequest
from ..._operations.spatial.adoption import Points
from ..._storage.urls import redact
from .locations import find_one
from .scanning import Scanner
from .source_files import found_file

_REQUEST = ScanRequest(all_labels=True, frame_dims=("latitude", "longitude"))


def _points_in(scan: Scan, file_name: str) -> Points:
    frames = scan.variables[FRAME]
    if len({frame.grid_keys.get("md5GridSection") for frame in frames}) > 1:
        raise ConfigError(f"coords_from is {file_name}, which has several grids.", "Name a file with one.")
    return Points(file_name, frames[0].coords)


def read_points(location: str, options: StorageOptions) -> Points:
    """Read a file's latitudes and longitudes. No cache is used, since opening a view writes nothing."""
    file = found_file(location, options, "coords_from")
    scan, _ = scan_source(location, file.is_store, options, _REQUEST)
    return _points_in(scan, redact(location))


def adopted_points(config: MdpConfig, name: str, scanner: Scanner) -> Points | None:
    """Load the latitudes and longitudes that an input's `coords_from` names."""
    text, options = config.input_keys(name).coords_from, config.input_options(name)
    if text is None:
        return None
    key = f"inputs.{name}.coords_from"
    file = found_file(find_one(text, config, key), options, key)
    ((scan, _),) = scanner.scan(key, [file], options, _REQUEST)
    try:
        return _points_in(scan, redact(file.location))
    except ConfigError as error:
        raise error.within(f"inputs.{name}") from None
