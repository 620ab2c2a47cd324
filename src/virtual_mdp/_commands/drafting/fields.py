"""Sorting the variables of the files into *fields*, each of which becomes one variable of the draft."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import xarray as xr

from ..._core import times
from ..._core.type_aliases import JsonObject
from ..._formats.cf.forecast_names import is_lead, is_member
from ..._formats.scan import FRAME, ScannedVariable
from ..._formats.traits import Traits, differing_aspect, shared_traits
from ..._operations.label_arrays import nearly_same
from ..._plan.geography import find_lat_lon
from ..._plan.xy_axes import x_or_y, xy_order
from .sources import Sources

_LISTS_OF_POINTS = (
    "values",
    "cell",
    "cells",
    "ncells",
    "ncol",
    "point",
    "points",
    "node",
    "station",
    "grid_index",
)


@dataclass(frozen=True, eq=False)
class SourceGrid:
    sizes: dict[str, int]  # in the order of stacking, with x first
    coords: dict[str, xr.Variable]  # the labels of its axes, and its latitudes and longitudes

    @classmethod
    def of(cls, variable: ScannedVariable) -> "SourceGrid":
        lat_lon = (
            find_lat_lon({name: labels for name, labels in variable.coords.items() if labels.ndim}) or ()
        )
        dims = [dim for dim in variable.sizes if not _is_of_forecast(dim, variable)]
        attrs = {dim: variable.coords[dim].attrs if dim in variable.coords else {} for dim in dims}
        if lat_lon:
            dims = [dim for dim in dims if any(dim in variable.coords[name].dims for name in lat_lon)]
        elif len(axes := [dim for dim in dims if x_or_y(dim, attrs[dim])]) == 2:
            dims = axes
        dims = dims[-1:] if dims and dims[-1].lower() in _LISTS_OF_POINTS else dims[-2:]
        if len(dims) == 2:
            # Files usually store x last.
            dims = list(xy_order({dim: attrs[dim] for dim in reversed(dims)}))
        names = [name for name in (*dims, *lat_lon) if name in variable.coords]
        coords = {
            name: variable.coords[name] for name in names if set(variable.coords[name].dims) <= set(dims)
        }
        return cls({dim: variable.sizes[dim] for dim in dims}, coords)

    def matches(self, other: "SourceGrid") -> bool:
        return (
            self.sizes == other.sizes
            and self.coords.keys() == other.coords.keys()
            and all(nearly_same(labels, other.coords[name]) for name, labels in self.coords.items())
        )

    @property
    def text(self) -> str:
        return " by ".join(f"{size:,} {dim}" for dim, size in self.sizes.items())


def _is_of_forecast(dim: str, variable: ScannedVariable) -> bool:
    on_it = {name: labels for name, labels in variable.coords.items() if labels.dims == (dim,)}
    return dim.lower() == "time" or any(
        times.is_temporal(labels.data) or is_lead(name, labels) or is_member(name, labels)
        for name, labels in on_it.items()
    )


@dataclass(eq=False)
class Field:
    """One name with one meaning on one grid, across all the files that have it."""

    name: str
    group: str
    grid: SourceGrid
    traits: Traits
    variables: list[tuple[int, ScannedVariable]]  # each with the number of its file
    rivals: list["Field"] = field(default_factory=list)  # the other fields of this name

    @property
    def first(self) -> ScannedVariable:
        return self.variables[0][1]

    @property
    def files(self) -> set[int]:
        return {number for number, _ in self.variables}

    @property
    def filter_by_keys(self) -> JsonObject:
        """The GRIB keys that tell it from its rivals."""
        keys: dict[str, object] = {}
        for rival in self.rivals:
            if aspect := differing_aspect(self.traits, rival.traits):
                keys.update([self._selecting_key(aspect)])
            elif self.first.grid_keys:
                own, theirs = self.first.grid_keys, rival.first.grid_keys
                keys.update([(key, own[key]) for key in own if own[key] not in (None, theirs.get(key))][:1])
        return dict(sorted(keys.items()))

    def _selecting_key(self, aspect: str) -> tuple[str, object]:
        if "layer" not in self.traits[aspect]:
            return next(iter(self.traits[aspect].items()))
        # The bottom of one layer would not select the field's others.
        layers = [keys["layer"] for keys in self.traits.values() if "layer" in keys]
        return "layer", layers[0] if len(layers) == 1 else layers

    @property
    def excluded_files(self) -> set[int]:
        """The files that its input must leave out: those with a rival that no filter tells from it."""
        return set() if self.filter_by_keys else {number for rival in self.rivals for number in rival.files}

    @property
    def has_levels(self) -> bool:
        sizes = self.first.sizes
        return any(
            sizes[dim] > 1 and not _is_of_forecast(dim, self.first)
            for dim in sizes
            if dim not in self.grid.sizes
        )

    @property
    def has_mixed_periods(self) -> bool:
        return any(differing_aspect(self.traits, rival.traits) == "stepRange" for rival in self.rivals)

    @property
    def text(self) -> str:
        name = f"{self.group}/{self.name}" if self.group else self.name
        keys = ", ".join(f"{key} {value}" for key, value in self.filter_by_keys.items())
        return f"{name} ({keys})" if keys else name


def fields_of(sources: Sources) -> Iterator[Field]:
    for group, scans in sources.scans.items():
        by_name: dict[str, list[Field]] = {}
        for number, scan in scans.items():
            for name in (name for name in scan.variables if name != FRAME):
                for variable in filter(_may_be_a_field, scan.variables[name]):
                    new = Field(name, group, SourceGrid.of(variable), variable.traits, [(number, variable)])
                    _add(by_name.setdefault(name, []), new)
        for fields in by_name.values():
            for one in fields:
                one.rivals = [other for other in fields if other is not one]
            yield from fields


def _may_be_a_field(variable: ScannedVariable) -> bool:
    """A CF grid mapping is none. It goes into `extra.projection`, so it is not left out either."""
    return bool(variable.sizes) or "grid_mapping_name" not in variable.attrs


def _have_same_dims(first: ScannedVariable, second: ScannedVariable) -> bool:
    """Tell whether each has the other's levels and members, if only as scalar coordinates."""

    def covers(one: ScannedVariable, other: ScannedVariable) -> bool:
        members = [name for name, labels in other.coords.items() if is_member(name, labels)]
        dims = [dim for dim, size in other.sizes.items() if size > 1]
        return {*one.sizes, *one.coords}.issuperset([*members, *dims])

    return covers(first, second) and covers(second, first)


def _add(fields: list[Field], new: Field) -> None:
    for known in fields:
        shared = shared_traits(known.traits, new.traits)
        if shared is not None and known.grid.matches(new.grid) and _have_same_dims(known.first, new.first):
            known.traits = shared
            known.variables += new.variables
            return
    fields.append(new)
