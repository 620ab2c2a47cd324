"""`units`: converting features of the base, and of the datastores in `concat`, `join` and `cutout`."""

import contextlib
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator

from ..._config.references import BASE
from ..._config.yaml_values import YamlValue
from ..._core.errors import ConfigError, listing
from ..._core.text import units_text, yaml_name
from ..._core.units import are_known, same_units
from ..._operations.selecting.names import FullName, match_features
from ..._operations.values.changing import converted, with_changed_features
from ..._operations.values.conversions import WantedUnits, conversion, with_units
from ..._plan.features import Category, Feature
from ..._plan.kinds.settling import settled
from ..._plan.plan import Plan
from ..._statistics.suitability import known_mean
from ..step import Context, Step, top_key
from .transform_parsing import by_feature, parse_units

_KEY, _OTHERS = "units", ("concat", "join", "cutout")


def _apply(plan: Plan, by_pattern: Mapping[str, WantedUnits], context: Context) -> Plan:
    plans = {key: each for key, each in context.plans.items() if top_key(key) in (BASE, *_OTHERS)}
    owner = next((key for key, each in plans.items() if each is plan), BASE)
    # The base is the one to report an entry that matches in none of them.
    relevant = {
        pattern: wanted
        for pattern, wanted in by_pattern.items()
        if _matches(plan, pattern)
        or (owner == BASE and not any(_matches(plans[key], pattern) for key in plans if key != BASE))
    }
    entries: dict[FullName, tuple[str, WantedUnits]] = {
        name: (key, wanted if _is_restated(name[1], wanted, owner, plans, key) else WantedUnits(wanted.to))
        for name, (key, wanted) in by_feature(plan, relevant, _KEY).items()
    }

    def restated(category: Category, feature: Feature) -> Feature:
        key, wanted = entries.get((category.name, feature.name), ("", None))
        if wanted and feature.transform and (wanted.given or not same_units(feature.units, wanted.to)):
            raise ConfigError(
                f"{key} cannot convert {feature.name} of {plan.name}, which has the transform "
                f"{feature.transform.text}.",
                "Give the units in the config that has that transform, or leave the feature out here.",
            )
        return with_units(feature, wanted.given) if wanted and wanted.given else feature

    def in_wanted_units(category: Category, feature: Feature) -> Feature:
        if (category.name, feature.name) not in entries:
            return feature
        key, wanted = entries[category.name, feature.name]
        place = key if owner == BASE else f"{key}, for {owner},"
        restate = f"as in `units: {{{yaml_name(feature.name)}: %s}}`"
        mean = known_mean(plan, category, feature)
        return converted(feature, conversion(feature, wanted, place, restate, mean))

    # Kinds are told from the true units, and before a conversion loses those.
    return (
        with_changed_features(settled(with_changed_features(plan, restated)), in_wanted_units)
        if entries
        else plan
    )


def _matches(plan: Plan, pattern: str) -> bool:
    with contextlib.suppress(ConfigError):
        return bool(match_features(plan, pattern, _KEY))
    return False


def _is_restated(name: str, wanted: WantedUnits, owner: str, plans: Mapping[str, Plan], key: str) -> bool:
    """Tell whether a `from` is about the feature of the datastore `owner`, since several may have it.

    It is about those that give no known units or, if all do, about all. They have to be one series.
    """
    if wanted.given is None:
        return False
    labels = {
        each: one.units for each, plan in plans.items() for _, one in plan.features() if one.name == name
    }
    meant = {each: units for each, units in labels.items() if not are_known(units)} or labels
    is_one_series = len(set(meant.values())) == 1 and all(top_key(each) in (BASE, "concat") for each in meant)
    if len(meant) > 1 and not is_one_series:
        found = (f"{'the base' if each == BASE else each} ('{units}')" for each, units in meant.items())
        raise ConfigError(
            f"{key}.from may be about {name} of any of {listing(found)}.",
            f"Move `units: {{{yaml_name(name)}: {{from: {units_text(wanted.given)}}}}}` into the entry "
            "that it is about, beside its `base_datastore_config_path`. For the base, put it in a view.",
        )
    return owner in meant


def _parsed(by_pattern: Mapping[str, YamlValue]) -> dict[str, WantedUnits]:
    return {pattern: parse_units(given, f"{_KEY}.{pattern}") for pattern, given in by_pattern.items()}


STEP = Step[Mapping[str, WantedUnits]](
    _KEY, Annotated[dict[str, YamlValue], AfterValidator(_parsed)], _apply, also_for=_OTHERS
)
