"""`rename`: other names for features, as in `{state_feature: {old: new}}`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..._config.schema import Text, check_keys
from ..._core.errors import ConfigError, listing, suggest
from ..._operations.selecting.names import categories_by_feature_dim
from ..._plan.features import Feature
from ..._plan.kinds.settling import settled
from ..._plan.plan import Plan
from ..step import Context, Step


def _apply(plan: Plan, by_feature_dim: Mapping[str, Mapping[str, str]], context: Context) -> Plan:
    categories = categories_by_feature_dim(plan)
    check_keys(by_feature_dim, categories, "rename")
    for feature_dim, new_names in by_feature_dim.items():
        plan = _renamed(plan, categories[feature_dim], new_names)
    return plan


def _renamed(plan: Plan, category_name: str, new_names: Mapping[str, str]) -> Plan:
    """Rename features all at once, so that two may swap their names. Statistics follow their features."""
    # A feature's kind may be known only by its name, so kinds are settled before the names change.
    plan = _with_partners_renamed(settled(plan), category_name, new_names)
    category = plan.categories[category_name]
    dim = category.feature_dim
    for old_name in new_names:
        if old_name not in category.names:
            raise ConfigError(
                f"rename.{dim}: '{old_name}' is not among the features kept.",
                suggest(old_name, category.names),
            )
    names = [new_names.get(name, name) for name in category.names]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ConfigError(
            f"rename.{dim} gives two features the name {listing(repeated)}.", "Choose distinct names."
        )
    features = tuple(
        replace(feature, name=name) for feature, name in zip(category.features, names, strict=True)
    )
    coords = plan.coords.assign_coords({dim: (dim, np.array(names, str), plan.coords[dim].attrs)})
    return replace(plan.with_category(replace(category, features=features)), coords=coords)


def _with_partners_renamed(plan: Plan, category_name: str, new_names: Mapping[str, str]) -> Plan:
    """Update the name by which each component of a vector knows the other."""
    new_partners = {
        (half.partner, feature.name): new_names[feature.name]
        for feature in plan.categories[category_name].features
        if (half := feature.kind.component) and feature.name in new_names
    }

    def with_partner_renamed(feature: Feature) -> Feature:
        half = feature.kind.component
        if half is None or (feature.name, half.partner) not in new_partners:
            return feature
        return replace(feature, kind=feature.kind.with_partner(new_partners[feature.name, str(half.partner)]))

    return plan.map_features(with_partner_renamed)


STEP = Step("rename", dict[str, dict[str, Text]], _apply)
