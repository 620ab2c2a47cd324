"""The features of one input: where each of their values lies in the files, or how it is computed."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from .._core.arrays import Array, compact
from .._core.digests import digest
from .._core.errors import ConfigError
from .._core.type_aliases import JsonObject
from .._operations.label_arrays import nearly_same
from .._plan.features import LEAD, Feature, IndexMap, Run, Stored, feature_attrs, ordered_dims
from .._plan.kinds.kind import Kind
from .._plan.runs.computed_run import Computed
from .._reading.probing import probe
from .dim_mapping import DimMapper, Mapped
from .input_variables import InputVariables
from .parsed_config import ParsedDerivedVariable, operands
from .series.lining_up import POSITION, LinedUp
from .series.variable_kinds import kind_of_variable

# Marks a coordinate that is an argument of a derived variable, while it goes through the mapping.
_OPERAND = "_operand_"


@dataclass(frozen=True)
class VariableFeatures:
    """The features that one variable gives: one, or one per level."""

    key: str  # of the variable in the config
    coords: xr.Dataset
    feature_dim: str
    features: Sequence[Feature]
    attrs: JsonObject


class SharedParts:
    """Gives one object for equal index maps or coordinates, so that each is stored and pickled only once."""

    def __init__(self) -> None:
        self._index_maps: dict[str, IndexMap] = {}
        self._coordinates: dict[str, xr.Variable] = {}

    def index_map(self, dim: str, indices: Array) -> IndexMap:
        return self._index_maps.setdefault(digest(dim, indices), IndexMap(dim, compact(indices)))

    def coordinate(self, variable: xr.Variable) -> xr.Variable:
        key = digest(variable.dims, str(variable.dtype), variable.values, variable.attrs)
        return self._coordinates.setdefault(key, xr.Variable(variable.dims, variable.values, variable.attrs))


class InputBuilder:
    """Makes the features of one input, from its variables and its derived variables."""

    def __init__(self, variables: InputVariables, shared: SharedParts) -> None:
        self._variables, self._config, self._time_dim = variables, variables.config, variables.time_dim
        self._mapper, self._shared = DimMapper(variables), shared
        variables.check_keys()
        self._mapper.check_names()
        self._stored = {
            name: variables.lined_up(name, variables.levels_of(name)) for name in self._config.variables or ()
        }
        self._derived_coords = {
            name: self._on_levels_of_first_variable(self._operand_coords(derived, self._derived_key(name)))
            for name, derived in (self._config.derived_variables or {}).items()
        }

    def unmapped_labels(self) -> list[dict[str, xr.DataArray]]:
        """For each variable, return its labels along the dimensions that are listed and not mapped."""
        all_coords = (
            *(lined_up.coords for lined_up in self._stored.values()),
            *self._derived_coords.values(),
        )
        return list(map(self._mapper.unmapped_labels, all_coords))

    def features_by_variable(self, drops_unmapped: bool) -> Iterator[VariableFeatures]:
        for name, lined_up in self._stored.items():
            yield self._stored_variable(name, lined_up, drops_unmapped)
        for name, derived in (self._config.derived_variables or {}).items():
            yield self._derived_variable(name, derived, drops_unmapped)

    def _derived_key(self, name: str) -> str:
        return f"{self._variables.key}.derived_variables.{name}"

    def _stored_variable(self, name: str, lined_up: LinedUp, drops_unmapped: bool) -> VariableFeatures:
        key = f"{self._variables.key}.variables.{name}"
        coords = self._mapper.prepare(lined_up.coords.drop_vars(name, errors="ignore"), key, drops_unmapped)
        mapped = self._mapper.map(name, coords, lined_up.attrs, key)
        runs = [
            self._stored_run(name, lined_up, POSITION, mapped, number)
            for number in range(mapped.feature_count)
        ]
        kind = self._kind(name, lined_up)
        return self._variable_features(key, mapped, runs, lined_up.dtype, lined_up.attrs, kind)

    def _kind(self, name: str, lined_up: LinedUp) -> Kind:
        kind = kind_of_variable(lined_up, is_forecast=LEAD in self._config.dim_mapping)
        return replace(kind, period=kind.period or self._variables.step_in_files(name))

    def _stored_run(
        self, name: str, lined_up: LinedUp, position_prefix: str, mapped: Mapped, number: int
    ) -> Stored:
        """Turn the position coordinates of the variable `name` into the run of its feature `number`."""
        axes: list[IndexMap | int] = []
        for dim in lined_up.dims:
            positions = mapped.coords.variables[position_prefix + dim]
            positions = positions.isel({mapped.feature_dim: number}, missing_dims="ignore")
            if positions.ndim:
                axes.append(self._shared.index_map(str(positions.dims[0]), positions.values))
            else:
                axes.append(int(positions.values))
        series = self._variables.series(name, lined_up)
        return Stored(self._length(mapped), series, tuple(axes), self._variables.fills_holes)

    def _derived_variable(
        self, name: str, derived: ParsedDerivedVariable, drops_unmapped: bool
    ) -> VariableFeatures:
        key = self._derived_key(name)
        coords = self._mapper.prepare(self._derived_coords[name], key, drops_unmapped)
        mapped = self._mapper.map(name, coords, {}, key)
        runs, attrs = [], {}
        for number in range(mapped.feature_count):
            run, result_attrs = self._computed_run(derived, mapped, number, key)
            runs.append(run)
            attrs = {**result_attrs, **(derived.attrs or {})}
        coords, feature_dim = mapped
        for attr in ("units", "long_name"):
            if attrs.get(attr) is None:
                raise ConfigError(
                    f"{key}.attrs.{attr} is missing, and {derived.function} does not set it.", "Add it."
                )
            coords = coords.assign_coords(
                {f"{feature_dim}_{attr}": (feature_dim, [str(attrs[attr])] * len(runs))}
            )
        dtype = np.result_type(*{run.dtype for run in runs})
        return self._variable_features(key, mapped._replace(coords=coords), runs, dtype, attrs, Kind())

    def _operand_coords(self, derived: ParsedDerivedVariable, key: str) -> xr.Dataset:
        """Put the coordinates of all operands together. Each operand keeps positions of its own."""
        frame = self._variables.frame
        coords: dict[str, xr.Variable] = {}
        for argument, operand in operands(derived).items():
            if operand in frame.coords:
                coords[_OPERAND + argument] = frame[operand].variable.to_base_variable()
                continue
            for name, variable in self._as_operand(operand).coords.variables.items():
                label = str(name)
                if label.startswith(POSITION):
                    label = _position_prefix(argument) + label.removeprefix(POSITION)
                earlier = coords.setdefault(label, variable.to_base_variable())
                if variable.ndim and not nearly_same(earlier, variable):
                    raise ConfigError(
                        f"{key} combines variables that differ in {label}.",
                        "Use variables on the same times and levels.",
                    )
        dims = {dim for variable in coords.values() for dim in variable.dims}
        for variable in coords.values():
            if any(frame.sizes.get(dim, size) != size for dim, size in variable.sizes.items()):
                raise ConfigError(
                    f"{key} takes a variable with other times or points than the input's first.",
                    "Cut them to what they share with `coord_ranges`.",
                )
        from_frame = {
            label: variable
            for label, variable in frame.variables.items()
            if set(variable.dims) <= dims and not str(label).startswith(POSITION)
        }
        return xr.Dataset(coords={**from_frame, **coords})

    def _as_operand(self, name: str) -> LinedUp:
        """Line up an operand. As in mdp, it gets the levels of the input's first variable."""
        levels = self._variables.levels_of(next(iter(self._config.variables or [""])))
        own = self._variables.labels_of(name)
        return self._variables.lined_up(name, {dim: chosen for dim, chosen in levels.items() if dim in own})

    def _on_levels_of_first_variable(self, coords: xr.Dataset) -> xr.Dataset:
        """Give a derived variable the first variable's levels, on those dimensions that its operands lack."""
        if not self._config.variables:
            return coords
        first = self._as_operand(next(iter(self._config.variables))).coords
        lacking = [dim for dim in self._mapper.level_dims if dim not in coords.dims and dim in first.coords]
        return coords.assign_coords({dim: first[dim].variable for dim in lacking})

    def _computed_run(
        self, derived: ParsedDerivedVariable, mapped: Mapped, number: int, key: str
    ) -> tuple[Computed, Mapping[Hashable, object]]:
        """Return the run of the feature `number`, and the attributes that the function gives its result."""
        inputs = {
            argument: self._operand(argument, name, mapped, number)
            for argument, name in operands(derived).items()
        }
        literals = {argument: text for argument, text in derived.kwargs.items() if argument not in inputs}
        try:
            # Only a trial of the function tells its dtype.
            trial = Computed.of(self._length(mapped), derived.function, inputs, literals, np.dtype(float))
            result = probe(trial)
        except ConfigError as error:
            raise error.within(key) from error.__cause__
        return replace(trial, dtype=result.dtype), result.attrs

    def _operand(self, argument: str, name: str, mapped: Mapped, number: int) -> Feature | xr.Variable:
        if name in self._variables.frame.coords:
            labels = mapped.coords[_OPERAND + argument].variable
            return self._shared.coordinate(labels.isel({mapped.feature_dim: number}, missing_dims="ignore"))
        lined_up = self._as_operand(name)
        run = self._stored_run(name, lined_up, _position_prefix(argument), mapped, number)
        attrs = {key: str(lined_up.attrs[key]) for key in ("units", "long_name") if lined_up.attrs.get(key)}
        dims, along = self._dims(mapped)
        return Feature(name, dims, lined_up.dtype, along, (run,), attrs)

    def _length(self, mapped: Mapped) -> int:
        return mapped.coords.sizes.get(self._time_dim, 1)

    def _dims(self, mapped: Mapped) -> tuple[tuple[str, ...], str | None]:
        """Return the dimensions of a feature, and the one that its runs follow."""
        dims = ordered_dims([dim for dim in mapped.coords.sizes if dim != mapped.feature_dim], self._time_dim)
        return dims, self._time_dim if self._time_dim in dims else None

    def _variable_features(
        self,
        key: str,
        mapped: Mapped,
        runs: Sequence[Run],
        dtype: np.dtype[Any],
        attrs: JsonObject,
        kind: Kind,
    ) -> VariableFeatures:
        coords, feature_dim = mapped
        coords = coords.drop_vars(
            [name for name in coords.coords if str(name).startswith((POSITION, _OPERAND))]
        )
        source_names = (feature_dim, [self._variables.name] * len(runs))
        coords = coords.assign_coords({f"{feature_dim}_source_dataset": source_names})
        dims, along = self._dims(mapped)
        features, store = [], not self._variables.keys.virtual
        for number, (name, run) in enumerate(zip(coords[feature_dim].values, runs, strict=True)):
            described_as = feature_attrs(coords, feature_dim, number)
            features.append(
                Feature(str(name), dims, dtype, along, (run,), described_as, kind=kind, store=store)
            )
        return VariableFeatures(key, coords, feature_dim, features, attrs)


def _position_prefix(argument: str) -> str:
    """Give each argument its own position coordinates, as operands may lie differently in the files."""
    return f"{POSITION}{argument}:"
