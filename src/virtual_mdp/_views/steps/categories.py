"""`categories`: moving features from one category to another."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import xarray as xr

from ..._config.schema import Texts
from ..._core.errors import ConfigError, listing, suggest
from ..._operations.combining.combine import append_features
from ..._operations.selecting.names import FeaturePlace, match_features
from ..._operations.take import take_features
from ..._plan.features import Category, ordered_dims
from ..._plan.plan import Plan
from ..step import Context, Step
from .categories_dims import is_known_to_vary, with_dims

#: By category, the names and globs of the features that go there. Each may start with a category.
Choices: TypeAlias = Mapping[str, Sequence[str]]

_STATE, _STATIC = "state", "static"
_USUAL_CATEGORIES = (_STATE, "forcing", _STATIC)


def _apply(plan: Plan, choices: Choices, context: Context) -> Plan:
    moved = _moved(plan, choices) if choices else plan
    # Later steps would not cut `static_as_stored` to their times and points, so it ends here.
    return replace(moved, static_as_stored=None) if moved.static_as_stored else moved


def _moved(plan: Plan, choices: Choices) -> Plan:
    """Put each chosen feature last in its new category, unless it is there already. Statistics follow.

    A feature that moves to `static` loses its other dimensions. Any other category gains those that its new
    features have. A `state` that is left empty is removed.
    """
    moves = {
        target: elsewhere
        for target, places in _chosen(plan, choices).items()
        if (elsewhere := [place for place in places if place.category != target])
    }
    moved = {place for places in moves.values() for place in places}
    result = plan
    for name, category in plan.categories.items():
        staying = [column for column in range(len(category.features)) if (name, column) not in moved]
        result = take_features(result, name, staying)
    for target, places in moves.items():
        result = _with_arrivals(result, target, plan.as_stored, places)
    _check_result(plan, result)
    state = result.categories.get(_STATE)
    if state is None or state.features:
        return result
    categories = {name: category for name, category in result.categories.items() if name != _STATE}
    return replace(result, categories=categories, coords=result.coords.drop_dims(state.feature_dim))


def made_static(plan: Plan, choices: Choices) -> list[FeaturePlace]:
    """Find the features that are chosen for `static` but stored over more dimensions, such as time.

    A build checks that they are constant along those.
    """
    return [
        place
        for place in _chosen(plan, choices)[_STATIC]
        if place.category != _STATIC or plan.static_as_stored
    ]


def refuse_known_changes(base: Plan, choices: Choices) -> None:
    """Raise if a feature that is made static has statistics that show it to change in time.

    This is the check for a view without a build, since opening reads no values.
    """
    for place in made_static(base, choices):
        if is_known_to_vary(base.as_stored.categories[place.category], place.column):
            raise ConfigError(
                f"categories.static names {place.name_in(base)}, but the statistics of {base.name} show "
                "that it is not constant in time.",
                "Move it to `forcing`. If they are of other times, set `statistics: recompute`.",
            )


def _chosen(plan: Plan, choices: Choices) -> dict[str, list[FeaturePlace]]:
    """Return the features that are chosen for each category. The order of the choices has no effect."""
    known = list(dict.fromkeys((*_USUAL_CATEGORIES, *plan.categories)))
    targets: dict[FeaturePlace, str] = {}
    for target, patterns in choices.items():
        key = f"categories.{target}"
        if target not in known:
            raise ConfigError(f"{key} is not a category.", suggest(target, known))
        for place in (place for pattern in patterns for place in _matching(plan, pattern, key)):
            if (earlier := targets.setdefault(place, target)) != target:
                raise ConfigError(
                    f"categories.{earlier} and {key} both name {place.name_in(plan)}.",
                    "Leave it in one of them, and narrow any glob that matches it in the other.",
                )
    return {name: [place for place, target in targets.items() if target == name] for name in known}


def _matching(plan: Plan, pattern: str, key: str) -> list[FeaturePlace]:
    """Find the features that a pattern matches. Raises ConfigError if two of them share a name."""
    places = match_features(plan, pattern, key)
    for name in _repeated([place.name_in(plan) for place in places]):
        spellings = [f"{place.category}.{name}" for place in places if place.name_in(plan) == name]
        raise ConfigError(
            f"'{pattern}' is ambiguous: {plan.name} has {listing(spellings)}.",
            f"Put the category before it, as in {spellings[0]}.",
            where=key,
        )
    return places


def _repeated(names: Sequence[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _with_arrivals(plan: Plan, target: str, source: Plan, places: Sequence[FeaturePlace]) -> Plan:
    """Append the features at some `places` of `source` to the category `target`, which is made if need be."""
    existing = plan.categories.get(target)
    dims = _dims_of(plan, target, [source.categories[place.category] for place in places])
    feature_dim = existing.feature_dim if existing else f"{target}_feature"
    arrivals = []
    for name, neighbours in itertools.groupby(places, key=lambda place: place.category):
        part = take_features(source, name, [place.column for place in neighbours])
        category = with_dims(plan, part.categories[name], dims)
        arrivals.append(_relabelled(category, part.coords, target, feature_dim))
    if existing and existing.features:
        plan = plan.with_category(with_dims(plan, existing, dims))
    else:
        categories, coords_of_each = zip(*arrivals, strict=True)
        plan = plan.with_category(_empty_like(categories))
        labels = coords_of_each[0].isel({feature_dim: slice(0)}).coords
        plan = replace(plan, coords=plan.coords.drop_dims(feature_dim, errors="ignore").assign_coords(labels))
    for category, coords in arrivals:
        plan = append_features(plan, category, coords)
    return plan


def _dims_of(plan: Plan, target: str, sources: Sequence[Category]) -> tuple[str, ...]:
    """Return the dimensions that `target` has once it holds features from these categories."""
    existing = plan.categories.get(target)
    if target == _STATIC:
        return existing.dims if existing else sources[0].dims[-1:]
    dims = [dim for category in sources for dim in category.dims]
    if existing:
        dims = [*existing.dims, *dims]
    else:
        dims += [dim for dim in plan.dims if dim != "ensemble_member"]
    return ordered_dims(dict.fromkeys(dims), plan.time_dim)


def _relabelled(
    category: Category, coords: xr.Dataset, name: str, feature_dim: str
) -> tuple[Category, xr.Dataset]:
    """Give features the name and the feature dimension of their new category.

    Of their labels, only those named after the old dimension come along, such as `state_feature_units`.
    """
    old_dim = category.feature_dim

    def renamed(variable: xr.Variable) -> xr.Variable:
        dims = [feature_dim if dim == old_dim else dim for dim in variable.dims]
        return xr.Variable(dims, variable.values, variable.attrs)

    labels = {
        str(label).replace(old_dim, feature_dim, 1): renamed(variable)
        for label, variable in coords.coords.variables.items()
        if str(label).startswith(old_dim) and variable.dims == (old_dim,)
    }
    statistics = {
        key: renamed(statistic) for key, statistic in category.statistics.items() if old_dim in statistic.dims
    }
    category = replace(category, name=name, feature_dim=feature_dim, statistics=statistics)
    return category, xr.Dataset(coords=labels)


def _empty_like(categories: Sequence[Category]) -> Category:
    """Return a category without features, which has room for the statistics of any of these."""
    model = categories[0]
    statistics = {
        key: statistic.isel({model.feature_dim: slice(0)})
        for category in categories
        for key, statistic in category.statistics.items()
    }
    attrs = {"variables_mapping_dim": model.feature_dim}
    return replace(model, features=(), attrs=attrs, statistics=statistics)


def _check_result(before: Plan, result: Plan) -> None:
    for name, category in result.categories.items():
        if repeated := _repeated(category.names):
            raise ConfigError(
                f"categories.{name} would give {name} two features named {listing(repeated)}.",
                "Use a view that drops or renames one of them as the base.",
            )
    if _varies_in_time(before) and not _varies_in_time(result):
        raise ConfigError(
            "categories.static leaves no feature that varies in time.", "Name only the constant features."
        )


def _varies_in_time(plan: Plan) -> bool:
    return any(feature.along for _, feature in plan.features())


STEP = Step[Choices]("categories", dict[str, Texts], _apply, default={}, also_for=("concat",))
