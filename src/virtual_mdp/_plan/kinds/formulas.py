"""Clock features, such as the hour of the day: finding their formula, and computing it for other times."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from ..._core import times
from ..._core.function_lookup import MDP_FUNCTIONS
from ..features import GRID, Feature
from ..plan import Plan
from ..runs.computed_run import Computed
from .kind import Coordinate, Formula, Kind


def clock_kind(plan: Plan, run: Computed, steps: slice, operands: Mapping[str, Kind]) -> Kind | None:
    """Return the kind of a run whose only changing input is the time, or None for any other run.

    `steps` are the Plan's time steps that it spans, and `operands` the kinds of its operands.
    """
    in_time = {plan.time_dim, plan.lead_dim}
    changing = [name for name, given in run.inputs.items() if not in_time.isdisjoint(given.dims)]
    if not changing or any(operands[name].name != "clock" for name in changing if name in operands):
        return None
    follows_lead = [
        operands[name].is_of_valid_time if name in operands else plan.lead_dim in run.inputs[name].dims
        for name in changing
    ]
    inputs: dict[str, Coordinate | Formula | None] = {
        name: operands[name].formula if isinstance(given, Feature) else _coordinate(plan, given, steps)
        for name, given in run.inputs.items()
    }
    if run.function.startswith(f"{MDP_FUNCTIONS}."):
        # They add it to the time, and a formula gets the valid time.
        inputs.pop("lead_time", None)
    known = {name: given for name, given in inputs.items() if given is not None}
    formula = Formula(run.function, known, dict(run.kwargs)) if known == inputs else None
    is_of_valid_time = None if None in follows_lead else any(follows_lead)
    return Kind("clock", formula=formula, is_of_valid_time=is_of_valid_time)


def _coordinate(plan: Plan, given: xr.Variable, steps: slice) -> Coordinate | None:
    """Tell by its values which of the Plan's coordinates an input is."""
    if times.is_dates(given.values):
        dates = (
            valid_dates(plan) if plan.lead_dim in given.dims else plan.coords.variables[str(plan.time_dim)]
        )
        own = dates.isel({plan.time_dim: steps})
        if own.sizes != given.sizes:
            return None
        apart = times.ticks(own.values) - times.ticks(given.transpose(*own.dims).values)
        return None if times.whole_seconds(apart).any() else "time"
    if plan.grid.lat_lon is None or given.dims != (GRID,):
        return None
    latitudes, longitudes = (plan.coords.variables[name].values for name in plan.grid.lat_lon)
    if np.array_equal(given.values, latitudes):
        return "latitude"
    return "longitude" if np.array_equal(given.values, longitudes) else None


def valid_dates(plan: Plan) -> xr.Variable:
    """Return the date that each field is of. In a forecast, that is the run's start plus the lead time."""
    starts = plan.coords.variables[str(plan.time_dim)].to_base_variable()
    if plan.lead_dim is None:
        return starts
    leads = plan.coords.variables[plan.lead_dim]
    durations = times.as_durations(leads.values, leads.attrs.get("units"))
    if durations is None:
        return starts
    ticks = times.ticks(starts.values)[:, None] + times.ticks(durations)
    return xr.Variable((plan.time_dim, plan.lead_dim), times.like(ticks, starts.values))


def needs_places(formula: Formula) -> bool:
    return any(
        needs_places(given) if isinstance(given, Formula) else given != "time"
        for given in formula.inputs.values()
    )


def computed_from(
    formula: Formula, feature: Feature, coordinates: Mapping[Coordinate, xr.Variable]
) -> Feature:
    """Return the feature with the formula in place of its runs."""
    inputs = {
        name: computed_from(given, replace(feature, store=False), coordinates)
        if isinstance(given, Formula)
        else coordinates[given]
        for name, given in formula.inputs.items()
    }
    length = coordinates["time"].sizes.get(feature.along, 1)
    run = Computed.of(length, formula.function, inputs, formula.kwargs, feature.dtype)
    return replace(feature, runs=(run,))
