"""`transform`: steps such as a logarithm or a `fill`, which are recorded so that they can be undone."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator

from ..._config.yaml_values import YamlValue
from ..._core.errors import ConfigError, listing
from ..._core.text import yaml_name
from ..._core.units import same_units
from ..._operations.selecting.names import find_feature
from ..._operations.values.changing import converted, transformed, with_changed_features
from ..._operations.values.conversions import WantedUnits, conversion, with_units
from ..._plan.features import Category, Feature
from ..._plan.kinds.settling import settled
from ..._plan.plan import Plan
from ..._plan.transforms.arithmetic import Clip, Convert, Fill, Power, TransformStep
from ..._plan.transforms.transform import Transform, same_transform, transform_text
from ..._statistics.suitability import known_mean
from ..step import Context, Step
from .subsetting import features_kept
from .transform_parsing import WantedStep, by_feature, parse_steps

_KEY = "transform"
#: The labels that `_units_after` makes up.
_NO_UNITS = re.compile(r"[a-z]+\(.*\)")


def _apply(plan: Plan, by_pattern: Mapping[str, Sequence[WantedStep]], context: Context) -> Plan:
    if not by_pattern:
        return replace(plan, newly_transformed=frozenset()) if plan.newly_transformed else plan
    # Until here, `subsetting` has spared the features that others are filled from.
    whole = settled(plan)
    kept = features_kept(whole, context, spares_fillers=False)
    matched = by_feature(replace(kept, name=f"the features kept of {kept.name}"), by_pattern, _KEY)
    entries = {name: entry for name, entry in matched.items() if entry[1]}

    def changed(category: Category, feature: Feature) -> Feature:
        if not (entry := entries.get((category.name, feature.name))):
            return feature
        return _transformed(whole, feature, known_mean(kept, category, feature), *entry)

    places = ((category, kept.categories[category].names.index(name)) for category, name in entries)
    return replace(with_changed_features(kept, changed), newly_transformed=frozenset(places))


def _transformed(
    plan: Plan, feature: Feature, mean: float | None, key: str, wanted: Sequence[WantedStep]
) -> Feature:
    first = wanted[0]
    # A `from` at the very start corrects the physical units.
    physical = with_units(feature, first.given) if isinstance(first, WantedUnits) and first.given else feature
    units, steps = physical.units, list[TransformStep]()
    for each in wanted:
        if isinstance(each, WantedUnits):
            if _NO_UNITS.fullmatch(units) and each.given is None:
                raise ConfigError(
                    f"{key} cannot convert {feature.name}, whose values are {units} by then.",
                    "Put `units` before the steps that take the physical units away.",
                )
            each = conversion(with_units(feature, units), each, key, "as in `{units: %s}`", mean)
            mean = None  # It was in the units before.
        steps.append(each)
        units = _units_after(each, units)
    fillers = [
        _filler(plan, str(step.source), feature, physical.units, key)
        for step in steps
        if isinstance(step, Fill) and step.is_by_feature
    ]
    earlier = feature.transform or Transform(physical.units, ())
    record = replace(earlier, steps=(*earlier.steps, *steps))
    return replace(with_units(transformed(feature, steps, fillers), units), transform=record)


def _units_after(step: TransformStep, units: str) -> str:
    """Label the values after a step. Where they are in no physical units, no library can read the label."""
    if isinstance(step, Convert):
        return step.to
    if isinstance(step, Clip | Fill):
        return units
    return f"{'sqrt' if step == Power(0.5) else step.name}({units or '?'})"


def _filler(plan: Plan, text: str, feature: Feature, units: str, key: str) -> Feature:
    """Find the feature to fill from, as it is before this config's `transform`, and put it in `units`."""
    try:
        category, column = find_feature(plan, text, f"{key}: fill")
    except ConfigError as error:
        raise ConfigError(error.cause, f"{error.remedy} `fill` also takes `mean` or a number.") from None
    filler, key = category.features[column], f"{key} cannot fill from {text}"
    if filler is feature:
        raise ConfigError(f"{key}, which is the feature itself.", "Name another, or narrow the glob.")
    if extra_dims := set(filler.dims) - set(feature.dims):
        raise ConfigError(
            f"{key}, which varies over {listing(extra_dims)}, as {feature.name} does not.",
            "Fill it with a number, with `mean`, or from a static feature.",
        )
    is_physical = not (filler.is_distorted or feature.is_distorted)
    if not is_physical and not same_transform(filler.transform, feature.transform):
        raise ConfigError(
            f"{key}, which has {transform_text(filler.transform)}, while {feature.name} has "
            f"{transform_text(feature.transform)}.",
            "Move the `fill` to the config that has those steps.",
        )
    if same_units(filler.units, units):
        return filler
    advice = f"as in `units: {{{yaml_name(filler.name if units else feature.name)}: %s}}`"
    if not units:
        conversion(feature, WantedUnits(filler.units), f"{key}, and", advice)
    return converted(filler, conversion(filler, WantedUnits(units), f"{key}, and", advice))


def _parsed(by_pattern: Mapping[str, YamlValue]) -> dict[str, tuple[WantedStep, ...]]:
    return {pattern: parse_steps(given, f"{_KEY}.{pattern}") for pattern, given in by_pattern.items()}


STEP = Step[Mapping[str, Sequence[WantedStep]]](
    _KEY, Annotated[dict[str, YamlValue], AfterValidator(_parsed)], _apply, default={}
)
