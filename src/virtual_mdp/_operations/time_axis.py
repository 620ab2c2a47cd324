"""The axis that windows and interpolation run along: time or, in a forecast, the lead time."""

from dataclasses import dataclass, replace

import numpy as np

from .._core import times
from .._core.arrays import Array
from .._core.errors import ConfigError
from .._plan.plan import Plan


def with_leads_as_durations(plan: Plan) -> Plan:
    """Turn lead times into durations if they are numbers with units, as NetCDF files often have them."""
    dim = plan.lead_dim
    if dim is None or plan.coords[dim].dtype.kind == "m":
        return plan
    durations = times.as_durations(plan.coords[dim].values, plan.coords[dim].attrs.get("units"))
    return plan if durations is None else replace(plan, coords=plan.coords.assign_coords({dim: durations}))


@dataclass(frozen=True)
class TimeAxis:
    dim: str
    ticks: Array  # by position. Lead times may be in any order.
    step: int  # for lead times, the longest one that they are all a multiple of apart

    @classmethod
    def of(cls, plan: Plan, key: str) -> "TimeAxis":
        dim = plan.lead_dim or plan.time_dim
        ticks = ticks_of(plan, dim, key)
        step = int(np.gcd.reduce(np.diff(ticks))) if plan.lead_dim else plan.time_step
        if dim is None or not step or len(ticks) < 2:
            raise ConfigError(
                f"{key} cannot be used: {plan.name} has a single {dim} step.", "Use a base with more."
            )
        return cls(dim, ticks, step)

    def positions(self, ticks: Array) -> Array:
        """Return the position of each tick, or -1 where there is none."""
        order = np.argsort(self.ticks, kind="stable")
        found = order[np.minimum(np.searchsorted(self.ticks, ticks, sorter=order), len(order) - 1)]
        return np.where(self.ticks[found] == ticks, found, -1)

    @property
    def step_text(self) -> str:
        return times.duration_text(self.step)


def ticks_of(plan: Plan, dim: str | None, key: str) -> Array:
    """Return the dates or durations along `dim` as ticks. Raises ConfigError for any other labels."""
    axis = None if dim is None else with_leads_as_durations(plan).axis(dim)
    if axis is None or not axis.is_temporal:
        lack = "has no time dimension" if axis is None else f"labels {dim} with plain numbers"
        raise ConfigError(
            f"{key} cannot be used: {plan.name} {lack}.", "It needs dates, or durations with units."
        )
    return axis.comparable
