"""Checking that features which `concat` or `cutout` make into one agree in units, transforms and kinds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

from ..._core import times
from ..._core.errors import ConfigError, listing
from ..._core.text import units_text, yaml_name
from ..._core.units import are_known, same_units
from ..._plan.features import Feature
from ..._plan.kinds.kind import AMOUNTS, CHOICES, Frame, Kind
from ..._plan.kinds.settling import settled
from ..._plan.plan import Plan
from ..._plan.transforms.transform import same_transform, transform_text
from ..asking import refuse_undecided
from ..selecting.names import by_full_name

_Value = TypeVar("_Value")


def _counterparts(plan: Plan, other: Plan) -> Iterator[tuple[str, Feature, Feature]]:
    """Yield the features that both have, each with its full name."""
    theirs = by_full_name(other)
    for name, feature in by_full_name(plan).items():
        if name in theirs:
            yield ".".join(name), feature, theirs[name]


def check_units(plan: Plan, other: Plan, key: str) -> None:
    """Raise ConfigError unless a number means the same in both, by their transforms and their units."""
    pairs = list(_counterparts(plan, other))
    if transforms := [
        f"{name} with {transform_text(theirs.transform)}, and the base with {transform_text(mine.transform)}"
        for name, mine, theirs in pairs
        if not same_transform(mine.transform, theirs.transform)
    ]:
        raise ConfigError(
            f"{key} has {'; '.join(transforms)}.",
            "Name datastores without those steps, and give `transform` once, in this config.",
        )
    if unlike := [
        (name, mine, theirs) for name, mine, theirs in pairs if not same_units(mine.units, theirs.units)
    ]:
        found = (
            f"{name} in units of '{theirs.units}', and the base in '{mine.units}'"
            for name, mine, theirs in unlike
        )
        entries = dict.fromkeys(_units_entry(mine, theirs) for _, mine, theirs in unlike)
        raise ConfigError(
            f"{key} has {'; '.join(found)}.",
            f"Add `units: {{{', '.join(entries)}}}`, which applies to each, before any `derived_features`.",
        )


def _units_entry(mine: Feature, theirs: Feature) -> str:
    """Return the entry under `units` that makes two features alike, with a blank for what is not known."""
    known = [units_text(one.units) for one in (mine, theirs) if are_known(one.units)]
    value = known[0] if len(known) == 2 else f"{{from: <its units>, to: {known[0] if known else '<units>'}}}"
    return f"{yaml_name(mine.name)}: {value}"


def with_common_kinds(plan: Plan, other: Plan, key: str) -> Plan:
    """Give the Plan's features the kinds that hold for both. Raises ConfigError where there is none."""
    if all(
        (mine.kind, mine.attrs) == (theirs.kind, theirs.attrs)
        for _, mine, theirs in _counterparts(plan, other)
    ):
        return plan
    plan, other = settled(plan), settled(other)
    pairs = list(_counterparts(plan, other))
    if conflicts := [
        f"{name} as {_described(theirs.kind)}, and the base as {_described(mine.kind)}"
        for name, mine, theirs in pairs
        if _conflict(mine.kind, theirs.kind)
    ]:
        raise ConfigError(
            f"{key} has {listing(conflicts)}.",
            "Make them alike with `turn_vectors` or a `window` in a view of one, or correct its `kinds`.",
        )
    common = {mine: replace(mine, kind=_common(mine.kind, theirs.kind)) for _, mine, theirs in pairs}
    # Amounts over different periods conflict if they are totals, so their kind must be known.
    refuse_undecided(
        (common[mine] for _, mine, theirs in pairs if _periods_differ(mine.kind, theirs.kind)), "amount", key
    )
    return plan.map_features(lambda feature: common.get(feature, feature))


def _periods_differ(first: Kind, second: Kind) -> bool:
    return bool(first.period and second.period and first.period != second.period)


def _conflict(first: Kind, second: Kind) -> bool:
    """Tell whether two kinds contradict each other, as a direction and a total do."""
    frames = {_frame(first), _frame(second)} - {None}
    # `plain` is also what is left when a source says nothing.
    names = {first.name, second.name} - {"plain", *CHOICES}
    are_totals = first.name == second.name == "total"
    return len(frames) > 1 or len(names) > 1 or (are_totals and _periods_differ(first, second))


def _described(kind: Kind) -> str:
    over = f" over {times.duration_text(kind.period)}" if kind.name == "total" and kind.period else ""
    return f"{kind.text}{over}"


def _common(first: Kind, second: Kind) -> Kind:
    """Return the kind that holds for both. What either leaves undecided stays undecided."""
    model = min(first, second, key=lambda kind: (kind.name not in CHOICES, kind.name == "plain"))
    component = first.component or second.component
    if component:
        component = replace(component, frame=_if_equal(_frame(first), _frame(second)))
    resets = _if_equal(first.resets, second.resets)
    if resets is None and {first.resets, second.resets} - {None, "never"}:
        resets = "irregularly"
    return replace(
        model,
        period=first.period or second.period,
        ends_at_its_time=first.ends_at_its_time and second.ends_at_its_time,
        resets=resets if model.name in AMOUNTS else None,
        component=component,
        formula=None
        if first.formula and second.formula and first.formula != second.formula
        else model.formula,
        is_of_valid_time=_if_equal(first.is_of_valid_time, second.is_of_valid_time),
    )


def _frame(kind: Kind) -> Frame | None:
    return kind.component.frame if kind.component else None


def _if_equal(first: _Value | None, second: _Value | None) -> _Value | None:
    return first if first == second else None
