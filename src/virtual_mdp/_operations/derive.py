"""Features that are computed from others."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from .._config.schema import DerivedFeature
from .._core import limits
from .._core.errors import ConfigError, listing, suggest
from .._core.function_lookup import running_code
from .._plan.computed_run import Computed
from .._plan.features import GRID, Category, Feature, ordered_dims
from .._plan.plan import Plan
from .combine import append_features
from .points import find_feature
from .take import take_features


def derive(
    plan: Plan, name: str, keys: DerivedFeature, describe: Callable[[Computed], Mapping[str, str]]
) -> Plan:
    """Add or replace one feature. `describe` gives the attributes that the function itself sets."""
    key = f"derived_features.{name}"
    plan = _with_category(plan, keys.category, key)
    category = plan.categories[keys.category]
    if keys.replace and name not in category.names:
        raise ConfigError(
            f"{key} has `replace: true`, but there is no such {category.name} feature.",
            suggest(name, category.names),
        )
    if name in category.names and not keys.replace:
        raise ConfigError(
            f"{key} is already a {category.name} feature.", "Choose another name, or set `replace: true`."
        )
    if category.dtype.kind != "f":
        raise ConfigError(
            f"{key} would be cut to {category.dtype}, the dtype of {category.name}.",
            "Use a category of floats.",
        )
    if not keys.inputs or (both := keys.inputs.keys() & keys.kwargs.keys()):
        found = f"has {listing(both)} under both inputs and kwargs" if keys.inputs else "has no inputs"
        raise ConfigError(
            f"{key} {found}.", "Name features and coordinates under inputs, and literals under kwargs."
        )
    inputs = {
        argument: _operand(plan, text, category, f"{key}.inputs.{argument}")
        for argument, text in keys.inputs.items()
    }
    along = plan.time_dim if plan.time_dim in category.dims else None
    length, code = plan.size(along) if along else 1, running_code(keys.function)
    run = Computed(length, keys.function, inputs, keys.kwargs, category.dtype, code)
    operands = (
        one for operand in inputs.values() if isinstance(operand, Feature) for one in operand.all_runs()
    )
    if next(itertools.islice(operands, limits.DERIVATION_STEPS, None), None):
        raise ConfigError(
            f"{key} depends on more than the limit of {limits.DERIVATION_STEPS:,} other fields.",
            "Store an intermediate feature in a datastore of its own, and derive from that.",
        )
    if unknown := keys.attrs.keys() - {"units", "long_name"}:
        raise ConfigError(
            f"{key}.attrs has {listing(unknown)}, but a feature has only units and long_name.",
            "Remove the rest.",
        )
    attrs = {"units": "", "long_name": name, **(describe(run) if len(keys.attrs) < 2 else {}), **keys.attrs}
    feature = Feature(name, category.dims, category.dtype, along, (run,), attrs, store=keys.store)

    dim = category.feature_dim
    labels = {
        dim: name,
        f"{dim}_source_dataset": "derived",
        **{f"{dim}_{attr}": text for attr, text in attrs.items()},
    }
    coords = xr.Dataset(coords={label: (dim, [text]) for label, text in labels.items()})
    plan = append_features(plan, replace(category, features=(feature,), statistics={}), coords)
    if not keys.replace:
        return plan
    last = len(category.features)
    return take_features(
        plan, category.name, [last if one == name else at for at, one in enumerate(category.names)]
    )


def _with_category(plan: Plan, name: str, key: str) -> Plan:
    """A base without forcing or static features can be given some."""
    if name in plan.categories:
        return plan
    if name not in ("forcing", "static"):
        raise ConfigError(
            f"{key}.category is '{name}'.", f"{suggest(name, {*plan.categories, 'forcing', 'static'})}"
        )
    model = next(iter(plan.categories.values()))
    dims = (GRID,) if name == "static" else ordered_dims(set(model.dims) - {"ensemble_member"}, plan.time_dim)
    dim = f"{name}_feature"
    statistics = {
        statistic: xr.Variable(dim, np.empty(0, one.dtype))
        for statistic, one in model.statistics.items()
        if name != "static" or not statistic.is_of_differences
    }
    plan = replace(plan, coords=plan.coords.assign_coords({dim: np.array([], str)}))
    return plan.with_category(
        Category(name, dims, dim, model.dtype, (), {"variables_mapping_dim": dim}, statistics)
    )


def _operand(plan: Plan, text: str, category: Category, key: str) -> Feature | xr.Variable:
    operand: Feature | xr.Variable
    if text.startswith("coords."):
        name = text.removeprefix("coords.")
        usable = [
            one for one, variable in plan.coords.variables.items() if set(variable.dims) <= set(plan.dims)
        ]
        if name not in usable:
            raise ConfigError(
                f"{key} is '{text}', which {plan.name} lacks.",
                f"{suggest(text, (f'coords.{one}' for one in usable))}",
            )
        variable = plan.coords.variables[name]
        operand = xr.Variable(variable.dims, variable.values, variable.attrs)
    else:
        source, name = find_feature(plan, text, key)
        operand = plan.categories[source].features[plan.categories[source].names.index(name)]
    if extra := set(operand.dims) - set(category.dims):
        raise ConfigError(
            f"{key} is {text}, which varies over {listing(extra)}, as {category.name} does not.",
            "Use another category.",
        )
    return operand
