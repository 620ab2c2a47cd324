"""What a scan of one source file is asked for and finds, and how to scan what xarray can describe."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
import xarray as xr

from .._core.arrays import Array
from .._core.errors import DataError
from .._core.text import jsonable
from .._core.type_aliases import JsonObject
from .cf.coordinates import Labels
from .cf.decoding import as_numbers, packing_of
from .cf.meanings import meaning_of
from .cf.source_kinds import stated_periods

#: The name under which a scan holds the file's own dimensions and coordinates, as if they were a variable.
FRAME = ""
#: A boolean coordinate of a GRIB variable that lacks some messages: which times, levels and members it has.
PRESENT = "_present"
#: The table of chunks of a zarr array, whose chunks have keys.
NO_TABLE = np.empty((0, 3), np.int64)
_Locate: TypeAlias = Callable[[str], tuple[JsonObject, Array]]


class ScanRequest(NamedTuple):
    """What an input needs from each of its files. The cache's keys hash it, so the order of fields counts."""

    variables: tuple[str, ...] = ()
    operands: tuple[str, ...] = ()  # what derived variables take: each is a variable or a coordinate
    frame_dims: tuple[str, ...] = ()  # the dimensions that are renamed or stacked
    group: str = ""  # of a NetCDF or zarr source, without a slash at either end
    level_dims: tuple[str, ...] = ()
    time: str | None = None  # the one that is renamed to the output's time dimension
    filter_by_keys: JsonObject | None = None
    #: Asks for all that might label the data: times, members, latitudes and longitudes.
    all_labels: bool = False
    #: Asks for every variable, and for the reason where one cannot be read.
    all_variables: bool = False


@dataclass(frozen=True)
class ScannedVariable:
    """One variable of one file: all but its values."""

    sizes: Mapping[str, int]
    coords: Mapping[str, xr.Variable]
    dtype: str = ""  # after decoding
    attrs: JsonObject = field(default_factory=dict)
    #: What its format needs to read it later. The key `format` has that format's name.
    layout: JsonObject = field(default_factory=dict)
    #: Where its chunks lie, as `chunk_tables` describes.
    table: Array = field(default_factory=NO_TABLE.copy)
    #: What tells it from other GRIB variables of the same name, as `traits.py` describes.
    traits: Mapping[str, JsonObject] = field(default_factory=dict)
    #: The GRIB keys that describe its grid. They are for messages: grids are compared by coordinates.
    grid_keys: JsonObject = field(default_factory=dict)
    #: If CF bounds say what times it covers: the ticks of each start, of its end, and of its label.
    periods: Sequence[Sequence[int]] = ()
    #: What else CF's attributes say about its values, such as {"cell_methods": "time: mean"}.
    meaning: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Scan:
    """All that was found in one file."""

    attrs: JsonObject
    #: The requested ones that the file has, and FRAME. A GRIB file may have several *variants* of one name.
    variables: Mapping[str, tuple[ScannedVariable, ...]]
    names: tuple[str, ...]  # of all the file's variables, for messages
    #: Why some of those are not among `variables`, each as a clause about "it".
    refused: Mapping[str, str] = field(default_factory=dict)
    groups: tuple[str, ...] = ()  # the paths of all that the source has


def frame_dims_of(
    sizes: Mapping[str, int], dims_by_label: Mapping[str, Sequence[Hashable]], request: ScanRequest
) -> dict[str, int]:
    """Give the sizes of the dimensions that the input renames or stacks, by name or through a coordinate."""
    dims = (str(dim) for name in request.frame_dims for dim in dims_by_label.get(name, (name,)))
    return {dim: sizes[dim] for dim in dims if dim in sizes}


def scan_dataset(raw: xr.Dataset, request: ScanRequest, locate: _Locate) -> Scan:
    """Scan a file that is given as an undecoded dataset. Only its coordinates are read.

    `locate` takes a variable's name, and returns its layout and its table of chunks.
    """
    labels = Labels(raw, request.time, (*request.frame_dims, *request.level_dims), request.all_labels)
    sizes = {str(dim): size for dim, size in raw.sizes.items()}
    if request.all_labels:
        frame_sizes = {dim: sizes[dim] for name in labels.geographic for dim in labels.dims[name]}
    else:
        frame_sizes = frame_dims_of(sizes, labels.dims, request)
    frame = ScannedVariable(frame_sizes, labels.on(frame_sizes), attrs={"undeclared": labels.undeclared})
    names = tuple(str(name) for name in raw.variables if name not in labels.dims)
    operands = (name for name in request.operands if name not in frame.coords)
    variables, refused = {FRAME: (frame,)}, {}
    # A field such as the orography may be declared a coordinate.
    fields = [name for name, dims in labels.dims.items() if len(dims) > 1 and name not in labels.geographic]
    asked_for = (*names, *fields) if request.all_variables else (*request.variables, *operands)
    for name in dict.fromkeys(asked_for):
        if name in raw.variables:
            try:
                variables[name] = (_scanned(name, raw, labels, locate, request.group),)
            except DataError as error:
                if not request.all_variables:
                    raise
                refused[name] = error.finding
    attrs = {key: value for key, value in raw.attrs.items() if key != "coordinates"}
    return Scan(jsonable(attrs), variables, names, refused)


def _scanned(name: str, raw: xr.Dataset, labels: Labels, locate: _Locate, group: str) -> ScannedVariable:
    stored = raw.variables[name]
    if stored.dtype.kind not in "biuf":
        content = "text" if stored.dtype.kind in "SUOT" else f"{stored.dtype} values"
        raise DataError(f"its variable {name} holds {content}, and only numbers can be features")
    layout, table = locate(name)
    if group:
        layout = {**layout, "group": group}
    decoded, packing, coords = as_numbers(stored), packing_of(stored), labels.on(stored.dims)
    return ScannedVariable(
        sizes={str(dim): size for dim, size in stored.sizes.items()},
        coords=coords,
        dtype=decoded.dtype.name,
        attrs=jsonable(decoded.attrs),
        layout=jsonable({**layout, "packing": packing and asdict(packing)}),
        table=table,
        periods=stated_periods(raw, stored, coords),
        meaning=meaning_of(raw, stored, coords),
    )
