"""Where a Plan's times, features, members and points go in anemoi's one array, if they can go there."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from .._core import times
from .._core.arrays import Array
from .._core.errors import ConfigError, listing
from .._plan.features import GRID
from .._plan.grid import Grid
from .._plan.plan import Plan
from .._reading.batches import MEMBERS

#: The step of a date that the Plan does not have.
MISSING = -1


@dataclass(frozen=True, eq=False)
class AnemoiLayout:
    """anemoi's dates are evenly spaced, so a gap in the Plan becomes some missing dates."""

    dates: Array
    steps: Array  # for each date, the Plan's time step
    seconds: int  # between two dates
    variables: list[str]  # a name for each of the Plan's features, in their order
    members: int
    latitudes: Array
    longitudes: Array
    field_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.dates), len(self.variables), self.members, len(self.latitudes)


def anemoi_layout(plan: Plan) -> AnemoiLayout:
    """Raises ConfigError for a Plan that anemoi has no layout for."""
    _refuse_other_dims(plan)
    if plan.grid.lat_lon is None:
        raise ConfigError(
            "anemoi needs each point's latitude and longitude, and this datastore has none.",
            "Name a file that has them with `coords_from`.",
        )
    dates, steps = _dates_and_steps(plan)
    latitudes, longitudes = (plan.grid.degrees(name).astype(float) for name in plan.grid.lat_lon)
    return AnemoiLayout(
        dates=dates,
        steps=steps,
        seconds=int((dates[1] - dates[0]).astype(int)),
        variables=_variables(plan),
        members=plan.size(MEMBERS) if MEMBERS in plan.dims else 1,
        latitudes=latitudes,
        longitudes=longitudes,
        field_shape=_field_shape(plan.grid),
    )


def _refuse_other_dims(plan: Plan) -> None:
    if plan.lead_dim:
        raise ConfigError(
            f"anemoi has one axis of dates, and this datastore also has the lead times {plan.lead_dim}.",
            "Make one series of them with `valid_times`.",
        )
    if others := [dim for dim in plan.dims if dim not in (plan.time_dim, MEMBERS, GRID)]:
        raise ConfigError(
            f"anemoi has dates, members and points, and no place for the dimension {listing(others)}.",
            f"In the mdp config's `dim_mapping`, stack it into the features, or rename it to {MEMBERS}.",
        )


def _dates_and_steps(plan: Plan) -> tuple[Array, Array]:
    if plan.time_dim is None or not times.is_dates(plan.axis(plan.time_dim).values):
        raise ConfigError(
            "anemoi needs dates, and this datastore has none.",
            "Use one whose splitting dimension holds dates.",
        )
    axis = plan.axis(plan.time_dim)
    calendar = times.calendar_of(axis.values)
    if axis.values.dtype.kind != "M" and calendar != "proleptic_gregorian":
        raise ConfigError(
            f"anemoi has only numpy's dates, and this datastore's are of the calendar {calendar}.",
            "Convert the sources with xarray's `convert_calendar`, or train with `virtual_mdp.torch`.",
        )
    if len(axis.values) < 2 or not plan.time_step:
        raise ConfigError(
            "anemoi needs a frequency, and this datastore has no two time steps that are a second apart.",
            "Select more time steps.",
        )
    first = axis.comparable[0]
    slots, beside = np.divmod(axis.comparable - first, plan.time_step)
    if beside.any():
        raise ConfigError(
            f"anemoi needs evenly spaced dates, and {axis.text(int(beside.nonzero()[0][0]))} is no whole "
            f"number of steps of {times.duration_text(plan.time_step)} after {axis.text(0)}.",
            "Leave such times out with `subsetting`, or give them one step with `interpolate`.",
        )
    steps = np.full(slots[-1] + 1, MISSING)
    steps[slots] = np.arange(len(slots))
    return ((first + plan.time_step * np.arange(len(steps))) // times.SECOND).astype("M8[s]"), steps


def _variables(plan: Plan) -> list[str]:
    """As in `to_gridded`, a name that occurs twice gets its category before it."""
    uses = Counter(feature.name for _, feature in plan.features())
    names = [
        feature.name if uses[feature.name] == 1 else f"{category.name}_{feature.name}"
        for category, feature in plan.features()
    ]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ConfigError(
            f"several of anemoi's variables would be named {listing(repeated)}.",
            "Select each feature once, or `rename` one of them.",
        )
    return names


def _field_shape(grid: Grid) -> tuple[int, ...]:
    """Return the shape that a field can be given without moving a point. Its slower axis comes first."""
    if grid.is_regular:
        places = np.array([grid.ranks(axis)[grid.labels(axis)[1]] for axis in grid.axes])
        if np.array_equal(places, np.indices(grid.shape).reshape(2, -1)):
            return grid.shape
    return (grid.size,)
