"""One input's features. mdp's own mapping runs on stand-ins, whose coordinates say where each value lies."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from .._core import limits
from .._core.arrays import Array, compact
from .._core.digests import digest
from .._core.errors import ConfigError, listing, suggest
from .._core.function_lookup import running_code
from .._core.warning_filters import quiet_libraries
from .._formats.file_series import FileSeries
from .._formats.scan import FRAME, Scan
from .._operations.combine import same_values
from .._plan.computed_run import Computed
from .._plan.features import Feature, IndexMap, feature_attrs, ordered_dims
from .._plan.stored_run import Stored
from .._reading.probing import probe
from .lining_up import POSITION, Series, line_up
from .parsed_config import operands, wanted_from
from .range_selection import select_levels, select_ranges

_OPERAND = "_operand_"


@dataclass(frozen=True)
class Piece:
    """The features that one variable gives: one, or one per level."""

    key: str
    coords: xr.Dataset
    feature_dim: str
    features: Sequence[Feature]
    attrs: Mapping[str, Any]


class Shared:
    """Equal maps and coordinates become one object, which is then stored, pickled and tiled once."""

    def __init__(self) -> None:
        self._known: dict[str, Any] = {}

    def index_map(self, dim: str, indices: Array) -> IndexMap:
        known: IndexMap = self._known.setdefault(digest(dim, indices), IndexMap(dim, compact(indices)))
        return known

    def coordinate(self, variable: xr.Variable) -> xr.Variable:
        key = digest(variable.dims, str(variable.dtype), variable.values, variable.attrs)
        known: xr.Variable = self._known.setdefault(
            key, xr.Variable(variable.dims, variable.values, variable.attrs)
        )
        return known


@dataclass
class InputBuilder:
    name: str
    source: Any  # mdp's InputDataset
    output: Any  # mdp's Output
    time_dim: str | None
    files: Sequence[str]
    scans: Sequence[Scan]
    register: Callable[[str, Series], FileSeries]
    shared: Shared
    fill_missing: bool
    store: bool

    def __post_init__(self) -> None:
        self._key = f"inputs.{self.name}"
        self._owner = self.files[0] + (
            f" and {len(self.files) - 1} more files" if len(self.files) > 1 else ""
        )
        self._series: dict[str, Series] = {}
        self._sources: dict[str, FileSeries] = {}
        self._levels: Mapping[str, Any] = (
            self.source.variables if isinstance(self.source.variables, dict) else {}
        )
        mappings = self.source.dim_mapping.values()
        self._level_dims = [
            dim for one in mappings if one.method == "stack_variables_by_var_name" for dim in one.dims or ()
        ]

    def pieces(self) -> Iterator[Piece]:
        self._check_attributes()
        frame = self._lined_up(FRAME).coords
        known = {*frame.dims, *frame.coords}
        for name in self.source.variables or ():
            known |= set(self._lined_up(name).coords.dims)
        for key, names in (
            ("dim_mapping", wanted_from(self.source).frame_dims),
            ("coord_ranges", self.source.coord_ranges or ()),
        ):
            for unknown in (name for name in names if name not in known):
                choices = sorted(str(name) for name in known if not str(name).startswith(POSITION))
                raise ConfigError(
                    f"{self._key}.{key} uses '{unknown}', which {self._owner} lacks.",
                    f"{suggest(unknown, choices)}",
                )
        for name in self.source.coord_ranges or ():
            if name in frame.coords and name not in frame.dims and name not in self.source.dims:
                raise ConfigError(
                    f"{self._key}.coord_ranges.{name} is not a dimension.",
                    f"{suggest(name, self.source.dims)}",
                )
        yield from map(self._variable, self.source.variables or ())
        yield from (
            self._derived(name, derived) for name, derived in (self.source.derived_variables or {}).items()
        )

    def _check_attributes(self) -> None:
        for file, scan in zip(self.files, self.scans, strict=True):
            for name, expected in (self.source.attributes or {}).items():
                if scan.attrs.get(name) != expected:
                    found = repr(scan.attrs[name]) if name in scan.attrs else "no such attribute"
                    raise ConfigError(
                        f"{self._key}.attributes.{name} is {expected!r}, but {file} has {found}.",
                        "Check that it is the right file, or change the expected value.",
                    )

    def _lined_up(self, name: str) -> Series:
        if name not in self._series:
            members = [
                (number, scan.variables[name])
                for number, scan in enumerate(self.scans)
                if name in scan.variables
            ]
            if not members:
                choices = dict.fromkeys(known for scan in self.scans for known in scan.names)
                raise ConfigError(
                    f"{self._key} needs the variable '{name}', which {self._owner} lacks.",
                    f"{suggest(name, choices)}",
                )
            mapping = self.source.dim_mapping.get(self.time_dim)
            along = mapping.dim if mapping and mapping.method == "rename" else None
            try:
                self._series[name] = line_up(
                    members, self.files, along, self.time_dim == "time", name or None
                )
            except ConfigError as error:
                raise error.within(self._key) from None
        return self._series[name]

    def _variable(self, name: str) -> Piece:
        series, key = self._lined_up(name), f"{self._key}.variables.{name}"
        first = series.members[0][1]
        coords = self._completed(series.coords.drop_vars(name, errors="ignore"), self._levels.get(name, {}))
        coords = select_levels(coords, self._levels.get(name, {}), key, self._owner)
        mapped, feature_dim = self._mapped(name, coords, first.attrs, key)
        features = [
            self._stored(name, "", mapped, feature_dim, number) for number in range(mapped.sizes[feature_dim])
        ]
        return self._piece(
            key, mapped, feature_dim, [(one.dtype, one.runs[0]) for one in features], first.attrs
        )

    def _derived(self, name: str, derived: Any) -> Piece:
        key, frame = f"{self._key}.derived_variables.{name}", self._lined_up(FRAME).coords
        named, variables = operands(derived), {}
        for argument, operand in named.items():
            if operand in frame.coords:
                variables[_OPERAND + argument] = frame[operand].variable.to_base_variable()
                continue
            own = self._lined_up(operand).coords
            for label, variable in own.variables.items():
                label = (
                    f"{POSITION}{argument}:{str(label).removeprefix(POSITION)}"
                    if str(label).startswith(POSITION)
                    else label
                )
                if (
                    not same_values(variables.setdefault(str(label), variable.to_base_variable()), variable)
                    and variable.ndim
                ):
                    raise ConfigError(
                        f"{key} combines variables that differ in {label}.",
                        "Use variables on the same times and levels.",
                    )
        spanned = {dim for variable in variables.values() for dim in variable.dims}
        nearby = {
            label: one
            for label, one in frame.variables.items()
            if set(one.dims) <= spanned and not str(label).startswith(POSITION)
        }
        # As in mdp, a derived variable has the levels that were chosen for the input's first variable.
        levels: Mapping[str, Any] = next(iter(self._levels.values()), {})
        coords = self._completed(xr.Dataset(coords={**nearby, **variables}), {})
        for dim in (dim for dim in self._level_dims if dim not in coords.dims and self.source.variables):
            coords = coords.assign_coords(
                {dim: self._lined_up(next(iter(self.source.variables))).coords[dim].variable}
            )
        coords = select_levels(
            coords, {dim: one for dim, one in levels.items() if dim in coords.dims}, key, self._owner
        )
        mapped, feature_dim = self._mapped(name, coords, {}, key)

        runs, attrs = [], {}
        for number in range(mapped.sizes[feature_dim]):
            inputs = {
                argument: self.shared.coordinate(
                    mapped[_OPERAND + argument].variable.isel({feature_dim: number}, missing_dims="ignore")
                )
                if operand in frame.coords
                else self._stored(operand, f"{argument}:", mapped, feature_dim, number)
                for argument, operand in named.items()
            }
            literals = {argument: text for argument, text in derived.kwargs.items() if argument not in named}
            try:
                length, code = mapped.sizes.get(self.time_dim, 1), running_code(derived.function)
                run = Computed(length, derived.function, inputs, literals, np.dtype(float), code)
                result = probe(run)
            except ConfigError as error:
                raise error.within(key) from error.__cause__
            attrs = {**result.attrs, **(derived.attrs or {})}
            runs.append((result.dtype, replace(run, dtype=result.dtype)))
        for attr in ("units", "long_name"):
            if attrs.get(attr) is None:
                raise ConfigError(
                    f"{key}.attrs.{attr} is missing, and {derived.function} does not set it.", "Add it."
                )
            mapped = mapped.assign_coords(
                {f"{feature_dim}_{attr}": (feature_dim, [str(attrs[attr])] * len(runs))}
            )
        return self._piece(key, mapped, feature_dim, runs, attrs)

    def _completed(self, coords: xr.Dataset, levels: Mapping[str, Any]) -> xr.Dataset:
        """With every dimension that the input maps: a scalar becomes one, and a missing one is broadcast."""
        frame = self._lined_up(FRAME).coords
        for dim in (*wanted_from(self.source).frame_dims, *self._level_dims, *levels):
            holder = coords if dim in coords.coords else frame
            if dim in coords.dims:
                continue
            if dim in holder.coords:
                labels = holder[dim].variable
                if labels.ndim == 0 or labels.dims == (dim,):
                    coords = coords.drop_vars(dim, errors="ignore").assign_coords(
                        {dim: (dim, labels.values.reshape(-1), labels.attrs)}
                    )
            elif dim in frame.dims:
                coords = coords.assign_coords({f"{POSITION}:{dim}": (dim, np.arange(frame.sizes[dim]))})
        return select_ranges(coords, self.source.coord_ranges or {}, f"{self._key}.coord_ranges", self._owner)

    def _mapped(
        self, name: str, coords: xr.Dataset, attrs: Mapping[str, Any], key: str
    ) -> tuple[xr.Dataset, str]:
        import dask.array
        from mllam_data_prep.ops.mapping import map_dims_and_variables

        mappings = self.source.dim_mapping
        # GRIB has a scalar `time` even where its steps become the time dimension.
        used = wanted_from(self.source).frame_dims
        coords = coords.drop_vars(
            [dim for dim in mappings if dim in coords.coords and dim not in used and dim not in coords.dims]
        )
        for dim, mapping in mappings.items():
            length = math.prod(coords.sizes.get(stacked, 1) for stacked in mapping.dims or ())
            if length > limits.DIMENSION_LENGTH:
                raise ConfigError(
                    f"{key} would have {length:,} labels along {dim}, above the limit of "
                    f"{limits.DIMENSION_LENGTH:,}.",
                    f"Check {self._owner}, or narrow it with `coord_ranges`.",
                )
        stand_in = xr.Variable(
            list(coords.sizes), dask.array.empty(tuple(coords.sizes.values()), chunks=-1), dict(attrs)
        )
        try:
            with quiet_libraries():
                array = map_dims_and_variables(coords.assign({name: stand_in}), mappings, self.source.dims)
        except Exception as error:
            raise ConfigError(
                f"{key} has the dimensions {listing(coords.sizes)}, which cannot be mapped: "
                f"{error.__cause__ or error}.",
                f"Check {self._key}.dims and {self._key}.dim_mapping.",
            ) from error
        mapped = xr.Dataset(coords=array.coords)
        mapped = mapped.assign_coords(
            {dim: np.arange(size) for dim, size in array.sizes.items() if dim not in mapped.coords}
        )
        dims = self.output.variables[self.source.target_output_variable]
        ranges = {dim: bounds for dim, bounds in (self.output.coord_ranges or {}).items() if dim in dims}
        return select_ranges(mapped, ranges, "output.coord_ranges", self._owner), array.attrs[
            "variables_mapping_dim"
        ]

    def _stored(self, name: str, prefix: str, mapped: xr.Dataset, feature_dim: str, number: int) -> Feature:
        series = self._lined_up(name)
        if name not in self._sources:
            self._sources[name] = self.register(name, series)
        axes: list[IndexMap | int] = []
        for dim in series.dims:
            positions = mapped.variables[POSITION + prefix + dim]
            if positions.dims == (feature_dim,):
                axes.append(int(positions.values[number]))
            else:
                axes.append(self.shared.index_map(str(positions.dims[0]), positions.values))
        dims = ordered_dims([dim for dim in mapped.sizes if dim != feature_dim], self.time_dim)
        run = Stored(mapped.sizes.get(self.time_dim, 1), self._sources[name], tuple(axes), self.fill_missing)
        dtype = np.result_type(*{one.dtype for _, one in series.members})
        attrs = {
            attr: str(value)
            for attr in ("units", "long_name")
            if (value := series.members[0][1].attrs.get(attr))
        }
        return Feature(name, dims, dtype, self.time_dim if self.time_dim in dims else None, (run,), attrs)

    def _piece(
        self,
        key: str,
        mapped: xr.Dataset,
        feature_dim: str,
        runs: Sequence[tuple[Any, Any]],
        attrs: Mapping[str, Any],
    ) -> Piece:
        coords = mapped.drop_vars(
            [name for name in mapped.coords if str(name).startswith((POSITION, _OPERAND))]
        )
        coords = coords.assign_coords(
            {f"{feature_dim}_source_dataset": (feature_dim, [self.name] * len(runs))}
        )
        dims = ordered_dims([dim for dim in mapped.sizes if dim != feature_dim], self.time_dim)
        along = self.time_dim if self.time_dim in dims else None
        features = [
            Feature(
                str(name),
                dims,
                dtype,
                along,
                (run,),
                feature_attrs(coords, feature_dim, number),
                store=self.store,
            )
            for number, (name, (dtype, run)) in enumerate(zip(coords[feature_dim].values, runs, strict=True))
        ]
        return Piece(key, coords, feature_dim, features, attrs)
