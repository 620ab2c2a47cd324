"""`statistics: {from: ...}`: another datastore's statistics, matched by name."""

from dataclasses import replace

from .._core.errors import ConfigError, listing
from .._core.units import same_units
from .._operations.combining.matching import match_labels, refuse_repeated_labels
from .._operations.take import take, take_named
from .._operations.values.fills import with_lent_mean
from .._plan.features import GRID, Category, Feature
from .._plan.plan import Plan
from .._plan.transforms.transform import same_steps, same_transform, transform_text
from .suitability import recompute_key


def borrow(plan: Plan, lender: Plan) -> Plan:
    """Give the Plan the lender's statistics and means to fill with. That must have its features, alike."""
    recompute = f"`statistics: {recompute_key(plan)}`"
    if not any(category.statistics for category in lender.categories.values()):
        raise ConfigError(
            f"statistics.from: {lender.name} has no statistics.",
            f"Name a datastore that has, or use {recompute}.",
        )
    for name, category in plan.categories.items():
        if not category.features:
            continue
        theirs = _matching(plan, category, lender, recompute).categories[name]
        features = tuple(
            replace(with_lent_mean(feature, other.transform), origin=other.origin)
            for feature, other in zip(category.features, theirs.features, strict=True)
        )
        for mine, other in zip(features, theirs.features, strict=True):
            _refuse_other_values(f"{name}.{mine.name}", mine, other, lender.name, recompute)
        plan = plan.with_category(replace(category, features=features, statistics=theirs.statistics))
    return replace(plan, requests=lender.requests or plan.requests)


def _refuse_other_values(name: str, mine: Feature, theirs: Feature, lender: str, recompute: str) -> None:
    if not same_steps(mine.transform, theirs.transform):
        raise ConfigError(
            f"statistics.from: {name} has {transform_text(theirs.transform)} in {lender}, and "
            f"{transform_text(mine.transform)} here.",
            f"Give it the same `transform`, or use {recompute}.",
        )
    if not same_transform(mine.transform, theirs.transform):
        raise ConfigError(
            f"statistics.from: {name} has {transform_text(theirs.transform)} in {lender}, but a base has "
            f"given it {transform_text(mine.transform)}.",
            "Move the `fill` from the base to the config that borrows, which then takes the lender's mean.",
        )
    if not same_units(mine.units, theirs.units):
        raise ConfigError(
            f"statistics.from: {name} is in '{theirs.units}' there, and in '{mine.units}' here.",
            f"Convert it with `units`, or use {recompute}.",
        )


def _matching(plan: Plan, category: Category, lender: Plan, recompute: str) -> Plan:
    """Cut the lender to the category's features, and to its labels along any dimension of a statistic."""
    names = lender.categories[category.name].names if category.name in lender.categories else []
    if lacking := [name for name in category.names if name not in names]:
        raise ConfigError(
            f"statistics.from: {lender.name} lacks the {category.name} features {listing(lacking)}.",
            f"Name a datastore that has them under these names, or use {recompute}.",
        )
    lender = take_named(lender, category.name, category.names)
    kept = {
        str(dim) for variable in lender.categories[category.name].statistics.values() for dim in variable.dims
    }
    for dim in sorted(kept - {category.feature_dim}):
        if dim in category.dims and lender.label_digest(dim) == plan.label_digest(dim):
            continue
        positions = None
        if dim in category.dims and dim != GRID:
            refuse_repeated_labels(lender, dim, "statistics.from")
            positions = match_labels(plan, lender, dim)
        if positions is None or (positions < 0).any():
            raise ConfigError(
                f"statistics.from: those of {lender.name} are per {dim}, and it has other {dim} labels.",
                f"Use {recompute}.",
            )
        lender = take(lender, dim, positions)
    return lender
