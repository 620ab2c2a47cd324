"""Finding a way to read a field: which of its coordinates are its time, its members and its levels.

Each way is tried by lining up the files, just as a build will.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from ..._core import times
from ..._core.arrays import Array
from ..._core.errors import ConfigError, listing
from ..._direct.range_selection import InputSelection, Range, StatedRange
from ..._direct.series.likeness import is_of_no_level
from ..._direct.series.lining_up import LinedUp, Rules, line_up
from ..._direct.series.parts import part_of
from ..._direct.series.tiling import DuplicateRule
from ..._direct.series.variable_kinds import kind_of_variable
from ..._formats.cf.forecast_names import VALID_TIME, is_lead, is_member, is_run
from ..._formats.scan import PRESENT
from ..._plan.axis import Axis
from ..._plan.kinds.kind import Kind
from .fields import Field

RUNS, LEADS, MEMBERS = "analysis_time", "elapsed_forecast_duration", "ensemble_member"
_SPECTRAL = ("sh", "rotated_sh", "stretched_sh", "stretched_rotated_sh", "lambert_bf")


@dataclass(frozen=True, eq=False)
class Reading:
    """A way to read a field that works, with the keys that an input needs for it."""

    field: Field
    renamed: Mapping[str, str]  # from the output's dimensions to the files'; empty for a static field
    level: str | None
    coords: xr.Dataset
    ranges: Mapping[str, Range]
    duplicates: DuplicateRule
    kind: Kind

    def labels(self, output_dim: str) -> Axis:
        return Axis(output_dim, self.coords[self.renamed[output_dim]].values)

    @property
    def feature_count(self) -> int:
        return self.coords.sizes[self.level] if self.level else 1

    @property
    def value_count(self) -> int:
        return math.prod(self.coords.sizes.values())


def reading_of(field: Field, file_names: Sequence[str], may_fill: bool, as_static: bool = False) -> Reading:
    """Return the first way to read a field that works. If none does, raise the first way's ConfigError."""
    if not field.grid.sizes:
        raise ConfigError("it has no grid.")
    if field.first.grid_keys.get("gridType") in _SPECTRAL:
        raise ConfigError("it holds the coefficients of a spectrum, and no values at points.")
    if field.name.endswith(("_bnds", "_bounds", "_vertices")):
        raise ConfigError("it holds the bounds of a coordinate.")
    if field.has_mixed_periods:
        raise ConfigError(
            "its messages sum up periods of several lengths, so a filter has to choose among them."
        )
    if field.files & field.excluded_files:
        raise ConfigError("a file has several fields of this name, and no key is known to tell them apart.")
    failures = []
    rules: tuple[DuplicateRule, ...] = ("error", "first")
    for duplicates in rules:
        for renamed, ranges in [({}, _first_of_everything(field))] if as_static else _time_layouts(field):
            try:
                return _Attempt(field, file_names, renamed, ranges, duplicates, may_fill).reading()
            except ConfigError as error:
                failures.append(error)
    raise failures[0]


def _time_layouts(field: Field) -> Iterator[tuple[dict[str, str], dict[str, Range]]]:
    """Yield the ways to map a field's times, best first, each as its renamings and its ranges.

    Forecasts become one series if their valid times follow each other evenly, without overlap.
    """
    coords = field.first.coords
    dated = [name for name, labels in coords.items() if labels.ndim < 2 and times.is_dates(labels.data)]
    leads = (name for name, labels in coords.items() if is_lead(name, labels))
    durations = (name for name, labels in coords.items() if labels.dtype.kind == "m" and labels.ndim < 2)
    lead = next(leads, None) or next(durations, None)
    run = _run_among(dated, coords)
    dated_dims = {dim for name in dated for dim in coords[name].dims}
    if not (lead and run and VALID_TIME in coords and dated_dims <= set(coords[VALID_TIME].dims)):
        dated.sort(key=lambda name: _doubt_as_time(name, coords[name]))
        yield {"time": dated[0]} if dated else {}, {}
        if lead and run:
            yield {RUNS: run, LEADS: lead}, {}
        return
    runs, valid = _runs_and_valid_times(field, run)
    series, forecast = {"time": run if (runs == valid).all() else VALID_TIME}, {RUNS: run, LEADS: lead}
    is_even = len(set(np.diff(np.sort(valid)).tolist())) < 2 and len(set(valid.tolist())) == len(valid)
    is_forecast = not is_even and len(set(runs.tolist())) > 1 and len(set((valid - runs).tolist())) > 1
    if is_forecast:
        yield forecast, {}
        lengths, counts = np.unique(valid - runs, return_counts=True)
        if len(shared := lengths[counts == len(np.unique(runs))]) > 1:
            yield forecast, {lead: Range(*map(times.duration_text, shared[[0, -1]]))}
    yield series, {}


def _run_among(dated: Sequence[str], coords: Mapping[str, xr.Variable]) -> str | None:
    """Name the coordinate of the runs' starts. If no name tells, it is the only date besides valid_time."""
    others = [name for name in dated if name != VALID_TIME]
    unnamed = "time" if "time" in dated else others[0] if len(others) == 1 else None
    return next((name for name in dated if is_run(name, coords[name])), unnamed)


def _doubt_as_time(name: str, labels: xr.Variable) -> tuple[bool, ...]:
    """Return a key that sorts coordinates of dates, with the likeliest time axis first."""
    is_named_so = name in ("time", VALID_TIME) or labels.attrs.get("standard_name") == "time"
    return not labels.ndim, name != "Times", is_run(name, labels), not is_named_so, labels.dims != (name,)


def _first_of_everything(field: Field) -> dict[str, Range]:
    """Select one label of each dimension, and of each member, that any file has beside the grid."""
    ranges = {}
    for _, variable in field.variables:
        members = [name for name, labels in variable.coords.items() if is_member(name, labels)]
        for dim in (*variable.sizes, *members):
            if dim not in ranges and dim not in field.grid.sizes:
                labels = field.first.coords.get(dim)
                text = "0" if labels is None else Axis(dim, labels.values.reshape(-1)).text(0)
                ranges[dim] = Range(text, text)
    return ranges


def _runs_and_valid_times(field: Field, run: str) -> tuple[Array, Array]:
    """Return the distinct pairs of run and valid time that the files have, as two arrays of ticks."""
    pairs = []
    for _, variable in field.variables:
        if run in variable.coords and VALID_TIME in variable.coords:
            valid = variable.coords[VALID_TIME]
            runs = variable.coords[run].set_dims(dict(valid.sizes))
            pair = np.column_stack([times.ticks(labels.values.ravel()) for labels in (runs, valid)])
            if (present := variable.coords.get(PRESENT)) is not None:
                present = present.any([dim for dim in present.dims if dim not in valid.dims])
                pair = pair[present.set_dims(dict(valid.sizes)).values.ravel()]
            pairs.append(pair)
    distinct = np.unique(np.concatenate(pairs), axis=0)
    return distinct[:, 0], distinct[:, 1]


def _can_name_features(labels: Array) -> bool:
    index = pd.Index(labels)
    return bool(index.is_unique and not index.hasnans)


@dataclass(frozen=True)
class _Attempt:
    """One way to read a field. `reading` tries it, and raises ConfigError if it does not work."""

    field: Field
    file_names: Sequence[str]
    renamed: dict[str, str]
    ranges: dict[str, Range]
    duplicates: DuplicateRule
    may_fill: bool

    def reading(self) -> Reading:
        ranges, lined_up = self.ranges, self._line_up()
        coords, taken = lined_up.coords, {*self.renamed.values(), *self.field.grid.sizes, *ranges}
        others = [dim for dim in lined_up.dims if dim not in taken and coords.sizes[dim] > 1]
        members = [dim for dim in others if self.renamed and is_member(dim, coords[dim].variable)][:1]
        levels = [dim for dim in others if dim not in members]
        undated = [dim for dim in levels if dim.lower() == "time" or times.is_temporal(coords[dim].values)]
        if undated:
            if self.renamed and times.is_temporal(coords[undated[0]].values):
                both = listing([*self.renamed.values(), undated[0]])
                raise ConfigError(f"it lies over {both}, which are not just a run and its lead times.")
            raise ConfigError(f"its {undated[0]} has no dates that can be used.")
        if len(levels) > 1:
            raise ConfigError(f"it lies over {listing(levels)}, and only one of those can give features.")
        if levels and not _can_name_features(coords[levels[0]].values):
            raise ConfigError(
                f"its labels along {levels[0]} repeat or are missing, so they name no features."
            )
        if levels and re.search(r"[.:!{}\[\]]", levels[0]):
            raise ConfigError(f"mdp's `name_format` cannot spell its dimension {levels[0]}.")
        if not all(coords.sizes.values()):
            raise ConfigError("it is empty.")
        self._check_holes(lined_up)
        renamed = {**self.renamed, MEMBERS: members[0]} if members else self.renamed
        kind = kind_of_variable(lined_up, is_forecast=LEADS in renamed)
        return Reading(self.field, renamed, next(iter(levels), None), coords, ranges, self.duplicates, kind)

    def _line_up(self) -> LinedUp:
        along = self.renamed.get("time") or self.renamed.get(RUNS)
        parts = [
            part_of(number, self.file_names[number], variable, along, as_dates="time" in self.renamed)
            for number, variable in self.field.variables
        ]
        grid_dims = frozenset(self.field.grid.sizes)
        scalars = (
            name
            for part in parts
            for name, labels in part.coords.items()
            if not labels.ndim and not is_of_no_level(name, labels)
        )
        rules = Rules(
            along=along,
            mapped=grid_dims.union(self.renamed.values()),
            listed=frozenset(scalars),
            grid_dims=grid_dims,
            duplicates=self.duplicates,
            fills_holes=self.may_fill,
        )
        stated = {name: [StatedRange(f"coord_ranges.{name}", bounds)] for name, bounds in self.ranges.items()}
        selection = InputSelection(stated, {}, {}, "", parts[0].file_name)
        return line_up(parts, rules, selection, self.field.name)

    def _check_holes(self, lined_up: LinedUp) -> None:
        count, total = lined_up.filled_cells, math.prod(lined_up.cells.shape[:-1])
        # Mostly holes are a sign that the files do not tile these dimensions at all.
        if 2 * count <= total:
            raise ConfigError(
                f"only {count:,} of its {total:,} combinations of {listing(lined_up.tiled)} are there, "
                "as when the members or the levels differ from one time to the next."
            )
        # Lining up has refused absent files and GRIB messages, but does not see NetCDF's unwritten chunks.
        tables = [member.variable.table for member in lined_up.members if not self.field.first.grid_keys]
        if not self.may_fill and any((table[:, 0] < 0).any() for table in tables):
            raise ConfigError("some of its times, levels or members are missing.")
