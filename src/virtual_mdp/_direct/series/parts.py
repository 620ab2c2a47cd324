"""A *part* is one file's share of a variable, with its times put on one axis."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import xarray as xr

from ..._core import times
from ..._core.errors import ConfigError
from ..._formats.cf.forecast_names import VALID_TIME, is_lead
from ..._formats.scan import ScannedVariable

#: Forecast steps that stand for their valid times keep their durations under this name, for ranges.
LEADS = "_leads"


@dataclass(frozen=True, eq=False)
class Part:
    file: int  # its number in the input
    file_name: str
    variable: ScannedVariable
    #: For each stored axis, its dimension here. The runs and the steps of a forecast may both lie on time.
    dims: tuple[str, ...]
    sizes: Mapping[str, int]
    coords: Mapping[str, xr.Variable]


def part_of(file: int, file_name: str, variable: ScannedVariable, along: str | None, as_dates: bool) -> Part:
    """Return a file's variable as a part, with the coordinate `along` as its time dimension.

    `along` may lie on other dimensions, as valid_time does on runs and steps, which are then flattened into
    one. `as_dates` asks for forecast steps to be labelled by their valid time.
    """
    coords, dims = dict(variable.coords), tuple(variable.sizes)
    if along is None or along not in coords:
        return Part(file, file_name, variable, dims, variable.sizes, coords)
    if as_dates and coords[along].dtype.kind == "m" and VALID_TIME in coords:
        coords[LEADS], coords[along] = coords[along], coords[VALID_TIME]
    spanned = {dim: size for dim, size in variable.sizes.items() if dim in coords[along].dims}
    if list(spanned) in ([], [along]):
        return Part(file, file_name, variable, dims, variable.sizes, coords)
    coords = {name: _on_one_axis(labels, spanned, along) for name, labels in coords.items()}
    dims = tuple(along if dim in spanned else dim for dim in dims)
    sizes = {dim: variable.sizes.get(dim, 0) for dim in dims} | {along: coords[along].size}
    return Part(file, file_name, variable, dims, sizes, coords)


def _on_one_axis(labels: xr.Variable, spanned: Mapping[str, int], along: str) -> xr.Variable:
    if spanned.keys().isdisjoint(labels.dims):
        return labels
    others = {dim: size for dim, size in labels.sizes.items() if dim not in spanned}
    values = labels.set_dims({**spanned, **others}).values.reshape(-1, *others.values())
    return xr.Variable((along, *others), values, labels.attrs)


def with_leads_in_one_unit(parts: Sequence[Part]) -> Sequence[Part]:
    """Turn lead times into durations if the files give them as numbers in different units, as CDO does."""
    units: dict[str, set[object]] = {}
    for part in parts:
        for name, labels in part.coords.items():
            if is_lead(name, labels):
                units.setdefault(name, set()).add(labels.attrs.get("units"))
    mixed = [name for name, found in units.items() if len(found) > 1]

    def converted(name: str, labels: xr.Variable) -> xr.Variable:
        durations = times.as_durations(labels.data, labels.attrs.get("units")) if name in mixed else None
        attrs = {key: value for key, value in labels.attrs.items() if key != "units"}
        return labels if durations is None else xr.Variable(labels.dims, durations, attrs)

    if not mixed:
        return parts
    return [
        replace(part, coords={name: converted(name, labels) for name, labels in part.coords.items()})
        for part in parts
    ]


def refuse_mapped_twice(part: Part, along: str, mapped: Collection[str]) -> None:
    """Refuse a config that maps a dimension which was flattened into the time axis."""
    for stored, dim in zip(part.variable.sizes, part.dims, strict=True):
        if stored != dim and stored in mapped:
            raise ConfigError(
                f"{along} lies over {stored} in {part.file_name}, and both are mapped.",
                "For one series, map only the valid time. For forecasts, rename the runs to analysis_time "
                "and the steps to elapsed_forecast_duration.",
            )
