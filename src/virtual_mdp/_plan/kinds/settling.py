"""Working out the kind of each feature for which neither its source nor a config states one.

Only the steps that need kinds do this, because reading units takes a library that is slow to import.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..._core import times
from ..._core.units import measures_the_same_as
from ..features import Feature, Run, Stored
from ..plan import Plan, all_features
from ..runs.computed_run import Computed
from . import recognition
from .formulas import clock_kind
from .kind import AMOUNTS, NO_PARTNER, Kind
from .pairing import paired

_RESCALE = "virtual_mdp.functions.rescale"
_RATES = ("m s-1", "kg m-2 s-1", "W m-2", "N m-2")


def settled(plan: Plan) -> Plan:
    """Return the Plan with every feature's kind decided, and the two components of each vector paired."""
    named = plan.map_features(lambda one: one if one.kind.name else replace(one, kind=_kind_of(plan, one)))
    if plan.grid.follows_meridians:
        named = named.map_features(_towards_east_and_north)
    everywhere = all_features(named)
    return named.map_categories(lambda each: replace(each, features=tuple(paired(each.features, everywhere))))


def _towards_east_and_north(feature: Feature) -> Feature:
    half = feature.kind.component
    if half is None or half.frame:
        return feature
    return replace(feature, kind=replace(feature.kind, component=replace(half, frame="earth")))


def with_periods(plan: Plan) -> Plan:
    """Record the time step as the period of each feature that has none, in case it is a total.

    Call it before a selection makes the step longer.
    """
    step = step_of_the_weather(plan)

    def noted(feature: Feature) -> Feature:
        is_due = feature.kind.period is None and feature.along is not None
        return replace(feature, kind=replace(feature.kind, period=step)) if is_due else feature

    return plan.map_features(noted)


def step_of_the_weather(plan: Plan) -> int | None:
    """Return the time step or, in a forecast, the step between its lead times if they are even."""
    if plan.lead_dim is None:
        return plan.time_step
    leads = plan.coords.variables[plan.lead_dim]
    durations = times.as_durations(leads.values, leads.attrs.get("units"))
    steps = [] if durations is None else np.unique(np.diff(np.sort(times.ticks(durations)))).tolist()
    return int(steps[0]) if len(steps) == 1 else None


def _kind_of(plan: Plan, feature: Feature, first_step: int = 0) -> Kind:
    """Work out a feature's kind from its runs if they agree, and else from its names and units.

    For an operand, `first_step` is the Plan's time step at which it begins.
    """
    if feature.kind.name is not None:
        return feature.kind
    recognised = recognised_kind(feature.name, feature.attrs, feature.kind)
    by_run = [
        _of_run(plan, run, first_step + start, feature, recognised)
        for start, run in feature.runs_with_starts()
    ]
    if by_run and all(kind == by_run[0] for kind in by_run):
        return by_run[0]
    return recognised


def recognised_kind(name: str, attrs: Mapping[str, str], kind: Kind) -> Kind:
    """Complete `kind` from a feature's name, its long name and its units."""
    units, long_name = attrs.get("units", ""), attrs.get("long_name", "")
    if formula := recognition.formula_of_mdp(long_name, units):
        return replace(kind, name="clock", formula=formula)
    words = recognition.words_of(long_name, kind.clue, name)
    if kind.name is None:
        kind = recognition.named(words, units, kind)
    if kind.name not in ("plain", *AMOUNTS):
        return replace(kind, component=None)
    return replace(kind, component=kind.component or recognition.recognised_component(name, words, units))


def _of_run(plan: Plan, run: Run, start: int, feature: Feature, recognised: Kind) -> Kind:
    """Return the kind of one run's values, which for a function follows from the kinds of its inputs."""
    if isinstance(run, Stored) and run.made_from:
        return _kind_of(plan, replace(feature, runs=run.made_from.runs), start)
    if not isinstance(run, Computed):
        return recognised
    operands = {name: _kind_of(plan, operand, start) for name, operand in run.operands.items()}
    if clock := clock_kind(plan, run, slice(start, start + run.length), operands):
        return clock
    if run.function == _RESCALE and "x" in operands:
        return _rescaled(operands["x"], run, feature, recognised)
    if run.function.startswith("virtual_mdp.functions."):
        return Kind("plain", period=recognised.period)
    amount = next((kind for kind in operands.values() if kind.name in AMOUNTS), None)
    if amount and recognised.name in ("plain", "amount"):
        # The logarithm of a total is none, and no straight line is right for it either.
        return replace(recognised, name="amount", period=amount.period, resets=amount.resets)
    return recognised


def _rescaled(kind: Kind, run: Computed, feature: Feature, recognised: Kind) -> Kind:
    """Return the kind of what `rescale` makes of a feature of this `kind`."""
    has_offset = float(str(run.kwargs.get("offset", 0))) != 0
    if kind.name == "direction" and recognised.name != "direction":
        return replace(kind, name="angle")
    if kind.name in ("total", "amount") and measures_the_same_as(feature.units, *_RATES):
        kind = replace(kind, name="plain")
    if has_offset and kind.name in AMOUNTS:
        kind = replace(kind, name="amount")
    if has_offset:
        return kind.with_partner(NO_PARTNER)
    return kind if feature.name == run.operands["x"].name else kind.with_partner(None)
