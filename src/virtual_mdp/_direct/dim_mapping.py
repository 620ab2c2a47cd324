"""Applying an input's `dim_mapping` and `coord_ranges` to a variable's coordinates, without its values.

mdp's own function does the mapping, on a stand-in array. For each stored axis the stand-in has a coordinate
that counts its positions, and that is selected, renamed and stacked like any other. So afterwards it says
where each value of the output lies in the files:

    before:  _at_y(y) = [0, 1]                         _at_x(x) = [0, 1, 2]
    after:   _at_y(grid_index) = [0, 1, 0, 1, 0, 1]    _at_x(grid_index) = [0, 0, 1, 1, 2, 2]
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import xarray as xr

from .._core import limits
from .._core.errors import ConfigError, listing, suggest
from .._core.type_aliases import JsonObject
from .._core.warning_filters import quiet_libraries
from .input_variables import InputVariables
from .lining_up import POSITION
from .parsed_config import ParsedOutput, scan_request
from .range_selection import select_ranges


class Mapped(NamedTuple):
    """One variable's coordinates on the dimensions of the output."""

    coords: xr.Dataset
    feature_dim: str

    @property
    def feature_count(self) -> int:
        return self.coords.sizes[self.feature_dim]


class DimMapper:
    def __init__(self, variables: InputVariables, output: ParsedOutput) -> None:
        self._variables, self._config, self._output = variables, variables.config, output
        self._frame_dims = scan_request(self._config).frame_dims
        #: The dimensions, such as altitude, on which a variable gives a feature per label.
        self.level_dims: list[str] = [
            dim
            for mapping in self._config.dim_mapping.values()
            if mapping.method == "stack_variables_by_var_name"
            for dim in mapping.dims or ()
        ]

    def check_names(self) -> None:
        """Refuse a `dim_mapping` or `coord_ranges` that names something which the files lack."""
        variables, frame = self._variables, self._variables.frame
        known = {*frame.dims, *frame.coords}
        for name in self._config.variables or ():
            known |= set(variables.lined_up(name).coords.dims)
        range_names = self._config.coord_ranges or ()
        for key, names in (("dim_mapping", self._frame_dims), ("coord_ranges", range_names)):
            for name in names:
                if name not in known:
                    choices = sorted(label for label in map(str, known) if not label.startswith(POSITION))
                    raise ConfigError(
                        f"{variables.key}.{key} uses '{name}', which {variables.files_text} lacks.",
                        suggest(name, choices),
                    )
        for name in range_names:
            if name in frame.coords and name not in frame.dims and name not in self._config.dims:
                raise ConfigError(
                    f"{variables.key}.coord_ranges.{name} is not a dimension.",
                    suggest(name, self._config.dims),
                )

    def prepare(self, coords: xr.Dataset, selected_dims: Iterable[str] = ()) -> xr.Dataset:
        """Give `coords` every dimension that is mapped or selected from, and apply the input's ranges."""
        for dim in (*self._frame_dims, *self.level_dims, *selected_dims):
            if dim not in coords.dims:
                coords = self._with_dimension(coords, dim)
        ranges, variables = self._config.coord_ranges or {}, self._variables
        return select_ranges(coords, ranges, f"{variables.key}.coord_ranges", variables.files_text)

    def _with_dimension(self, coords: xr.Dataset, dim: str) -> xr.Dataset:
        """A scalar coordinate becomes a dimension. One that only the files have is broadcast over."""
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
        # GRIB has a scalar `time` even where its steps become the time dimension.
        in_the_way = [
            dim
            for dim in self._config.dim_mapping
            if dim in coords.coords and dim not in self._frame_dims and dim not in coords.dims
        ]
        coords = coords.drop_vars(in_the_way)
        self._check_stacked_lengths(coords, key)
        array = self._mapped_stand_in(name, coords, attrs, key)
        mapped = xr.Dataset(coords=array.coords)
        unlabelled = {dim: np.arange(size) for dim, size in array.sizes.items() if dim not in mapped.coords}
        mapped = mapped.assign_coords(unlabelled)
        dims = self._output.variables[self._config.target_output_variable]
        ranges = {dim: bounds for dim, bounds in (self._output.coord_ranges or {}).items() if dim in dims}
        mapped = select_ranges(mapped, ranges, "output.coord_ranges", self._variables.files_text)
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
        import dask.array
        from mllam_data_prep.ops.mapping import map_dims_and_variables

        never_computed = dask.array.empty(tuple(coords.sizes.values()), chunks=-1)
        stand_in = xr.Variable(list(coords.sizes), never_computed, dict(attrs))
        try:
            with quiet_libraries():
                array: xr.DataArray = map_dims_and_variables(
                    coords.assign({name: stand_in}), self._config.dim_mapping, self._config.dims
                )
        except Exception as error:
            raise ConfigError(
                f"{key} has the dimensions {listing(coords.sizes)}, which cannot be mapped: "
                f"{error.__cause__ or error}.",
                f"Check {self._variables.key}.dims and {self._variables.key}.dim_mapping.",
            ) from error
        return array
