"""Applying an input's `dim_mapping` to a variable's coordinates, without its values.

mdp's own function does the mapping, on a stand-in array. For each stored axis the stand-in has a coordinate
that counts its positions, and that is selected, renamed and stacked like any other. So afterwards it says
where each value of the output lies in the files:

    before:  _at_y(y) = [0, 1]                         _at_x(x) = [0, 1, 2]
    after:   _at_y(grid_index) = [0, 1, 0, 1, 0, 1]    _at_x(grid_index) = [0, 0, 1, 1, 2, 2]
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from .._core import limits
from .._core.arrays import as_indexer
from .._core.errors import ConfigError, listing, suggest
from .._core.type_aliases import JsonObject
from .._core.warning_filters import quiet_libraries
from .._formats.cf.decoding import as_text
from .._plan.axis import Axis
from .input_variables import InputVariables
from .range_selection import OUTPUT_RANGES, range_positions
from .series.lining_up import POSITION

_LONGEST_REASON = 400
# Marks the start of what `_padded_mapping` adds to a `name_format`.
_PADDING = "\x1f"


class Mapped(NamedTuple):
    """One variable's coordinates on the dimensions of the output."""

    coords: xr.Dataset
    feature_dim: str

    @property
    def feature_count(self) -> int:
        return self.coords.sizes[self.feature_dim]


class DimMapper:
    def __init__(self, variables: InputVariables) -> None:
        self._variables, self._config, self._output = variables, variables.config, variables.output
        self._frame_dims = variables.request.frame_dims
        #: The dimensions, such as altitude, on which a variable gives a feature per label.
        self.level_dims = variables.request.level_dims

    def check_names(self) -> None:
        """Refuse a `dim_mapping` or `coord_ranges` that names something which the files lack."""
        variables, known = self._variables, self._variables.labels
        # A range of the output is for those inputs that have its coordinate.
        names_by_key = [("dim_mapping", name) for name in self._frame_dims] + [
            (key.removesuffix(f".{name}"), name)
            for name, stated in variables.ranges.items()
            for key, _ in stated
            if not key.startswith(OUTPUT_RANGES)
        ]
        for key, name in names_by_key:
            if name not in known:
                raise ConfigError(
                    f"{variables.key}.{key} uses '{name}', which {variables.files_text} lacks.",
                    suggest(name, sorted(known)),
                )

    def unmapped_labels(self, coords: xr.Dataset) -> dict[str, xr.DataArray]:
        """Return a variable's labels along each dimension that the input lists in `dims` and does not map."""
        mapped = (*self._frame_dims, *self.level_dims, *self._config.dim_mapping)
        return {dim: coords[dim] for dim in self._config.dims if dim in coords.dims and dim not in mapped}

    def prepare(self, coords: xr.Dataset, key: str, drops_unmapped: bool) -> xr.Dataset:
        """Give `coords` every dimension that is mapped, and take away those that are not to stay.

        `drops_unmapped` drops a dimension of length one that is not mapped, even if `dims` lists it.
        """
        mapped = (*self._frame_dims, *self.level_dims)
        for dim in mapped:
            if dim not in coords.dims:
                coords = self._with_dimension(coords, dim)
        for other, size in dict(coords.sizes).items():
            if other in mapped or (other in self._config.dims and not (drops_unmapped and size == 1)):
                continue
            if size > 1:
                is_lead = "valid_time" in coords and other in coords["valid_time"].dims
                raise ConfigError(
                    f"{key} has {size:,} labels along {other}, which is not in {self._variables.key}.dims.",
                    "Add it there and map it in `dim_mapping`, or select one label with `coord_ranges`."
                    + (" For one series in time, rename `valid_time` to `time`." if is_lead else ""),
                )
            labelling = [name for name in coords.coords if coords[name].dims == (other,)]
            coords = coords.isel({other: 0})
            coords = coords.drop_vars([name for name in labelling if not str(name).startswith(POSITION)])
        return coords

    def _with_dimension(self, coords: xr.Dataset, dim: str) -> xr.Dataset:
        """Make `dim` a dimension, from a scalar coordinate or from the files' other variables."""
        frame = self._variables.frame
        holder = coords if dim in coords.coords else frame
        if dim in holder.coords:
            labels = holder[dim].variable
            if labels.ndim == 0 or labels.dims == (dim,):
                coordinate = (dim, labels.values.reshape(-1), labels.attrs)
                return coords.drop_vars(dim, errors="ignore").assign_coords({dim: coordinate})
        elif dim in frame.dims:
            # It has no labels, so a position that no run uses holds its length.
            return coords.assign_coords({f"{POSITION}:{dim}": (dim, np.arange(frame.sizes[dim]))})
        return coords

    def map(self, name: str, coords: xr.Dataset, attrs: JsonObject, key: str) -> Mapped:
        """Map the prepared `coords` of the variable `name`, and apply the output's ranges."""
        # GRIB has a scalar `time` even in a static field, or where its steps become the time dimension.
        output_dims = {*self._config.dim_mapping}.union(*self._output.variables.values())
        in_the_way = [
            dim
            for dim in output_dims
            if dim in coords.coords and dim not in self._frame_dims and dim not in coords.dims
        ]
        coords = coords.drop_vars(in_the_way)
        self._check_stacked_lengths(coords, key)
        array = self._mapped_stand_in(name, coords, attrs, key)
        mapped = xr.Dataset(coords=array.coords)
        unlabelled = {dim: np.arange(size) for dim, size in array.sizes.items() if dim not in mapped.coords}
        mapped = mapped.assign_coords(unlabelled)
        # The output's ranges for what is only renamed were applied in lining up the files.
        dims, mapping = self._output.variables[self._config.target_output_variable], self._config.dim_mapping
        for dim, bounds in (self._output.coord_ranges or {}).items():
            if dim in dims and dim in mapped.dims and mapping[dim].method != "rename":
                axis, range_key = Axis(dim, mapped[dim].values), f"{OUTPUT_RANGES}.{dim}"
                positions = range_positions(axis, bounds, range_key, self._variables.files_text)
                mapped = mapped.isel({dim: as_indexer(positions)})
        return Mapped(mapped, array.attrs["variables_mapping_dim"])

    def _check_stacked_lengths(self, coords: xr.Dataset, key: str) -> None:
        for dim, mapping in self._config.dim_mapping.items():
            length = math.prod(coords.sizes.get(stacked, 1) for stacked in mapping.dims or ())
            if length > limits.DIMENSION_LENGTH:
                raise ConfigError(
                    f"{key} would have {length:,} labels along {dim}, above the limit of "
                    f"{limits.DIMENSION_LENGTH:,}.",
                    f"Check {self._variables.files_text}, or narrow it with `coord_ranges`.",
                )

    def _mapped_stand_in(self, name: str, coords: xr.Dataset, attrs: JsonObject, key: str) -> xr.DataArray:
        """Have mdp map an array that has these coordinates and no values."""
        import dask.array
        from mllam_data_prep.ops.mapping import map_dims_and_variables

        for level in self._formatted_levels():
            if level in coords.coords and coords[level].dtype.kind == "S":
                labels = coords[level].variable
                coords = coords.assign_coords({level: (labels.dims, as_text(labels.values), labels.attrs)})
        never_computed = dask.array.empty(tuple(coords.sizes.values()), chunks=-1)
        stand_in = xr.Variable(list(coords.sizes), never_computed, dict(attrs))
        # The files' time dimension has taken the name of the coordinate that dates it.
        allowed = [*self._config.dims, self._variables.request.time]
        try:
            with quiet_libraries():
                array: xr.DataArray = map_dims_and_variables(
                    coords.assign({name: stand_in}), self._padded_mapping(), allowed
                )
        except Exception as error:
            reason = str(error.__cause__ or error)
            # A message that lists the stand-in's coordinates would only confuse.
            reason = "" if POSITION in reason or len(reason) > _LONGEST_REASON else f": {reason}"
            raise ConfigError(
                f"{key} has the dimensions {listing(coords.sizes)}, which cannot be mapped{reason}.",
                f"Check {self._variables.key}.dims and {self._variables.key}.dim_mapping.",
            ) from error
        names = array[array.attrs["variables_mapping_dim"]]
        if _PADDING not in str(names.values[0]):
            return array
        cut = [str(padded).partition(_PADDING)[0] for padded in names.values]
        return array.assign_coords({names.name: (names.name, cut, names.attrs)})

    def _formatted_levels(self) -> dict[str, str]:
        """Name the levels that a `name_format` gives a format, each with the dimension that it maps to."""
        return {
            level: dim
            for dim, mapping in self._config.dim_mapping.items()
            for level in mapping.dims or ()
            if f"{{{level}:" in (mapping.name_format or "")
        }

    def _padded_mapping(self) -> dict[str, object]:
        """Return the `dim_mapping` with a bare `{level}` added to each name that formats its level.

        mdp insists on that, and so would refuse `{level:.6g}` alone. The addition is cut from the names
        again.
        """
        padded = dict(self._config.dim_mapping)
        for level, dim in self._formatted_levels().items():
            padded[dim] = replace(padded[dim], name_format=f"{padded[dim].name_format}{_PADDING}{{{level}}}")
        return padded
