"""The steps that make a view's Plan from those of its bases, and their order.

A step serves one key of the config, and returns the Plan as it is if that key is absent. It does what
operations may not: it parses the key, loads the values that the operation needs, and gives the warnings.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
import xarray as xr

from .._config.virtual_config import BASE, VirtualConfig
from .._core.arrays import Array
from .._core.errors import ConfigError, warn
from .._core.function_lookup import code_digest, running_code
from .._direct.points import read_points
from .._operations import adoption, categories, combine, derive, splits, subset
from .._operations.selectors import DerivedFeature, FeatureName
from .._plan.computed_run import Computed
from .._plan.features import Feature
from .._plan.plan import Plan
from .._reading.probing import describe
from .._reading.reader import Reader
from .._storage.urls import is_url
from .selector_parsing import (
    parse_categories,
    parse_derived_feature,
    parse_rename,
    parse_splitting,
    parse_subsetting,
)

#: The Plans of the datastores that a config names, by the keys of `VirtualConfig.references`.
BasePlans: TypeAlias = Mapping[str, Plan]
ViewStep: TypeAlias = Callable[[Plan, VirtualConfig, BasePlans], Plan]


class ConstancyClaim(NamedTuple):
    """Some features that `categories` makes static: as a base has them, and as the view does."""

    plan: Plan  # of that base
    varying: Reader
    static: Reader


def apply_steps(config: VirtualConfig, bases: BasePlans) -> Plan:
    """Return the view's Plan, whose statistics are still those of its bases."""
    # The config reference in the docs lists the keys in this order.
    steps: tuple[ViewStep, ...] = (
        _coords_from,
        _categories,
        _concat,
        _join,
        _missing_chunks,
        _derived_features,
        _subsetting,
        _rename,
        _splitting,
        _extra,
    )
    plan = bases[BASE]
    for step in steps:
        plan = step(plan, config, bases)
    return plan


def constancy_claims(config: VirtualConfig, bases: BasePlans) -> Iterator[ConstancyClaim]:
    """Yield what the view takes on trust, in the base and in all that is concatenated to it."""
    choices = parse_categories(config.keys.categories)
    if not choices:
        return
    moved = _missing_chunks(_categories(bases[BASE], config, bases), config, bases)
    for key in (BASE, *config.concat):
        places = categories.made_static(bases[key], choices)
        plan = _missing_chunks(bases[key].as_stored, config, bases)
        for name, category in plan.categories.items():
            if varying := [category.features[place.column] for place in places if place.category == name]:
                by_name = {feature.name: feature for feature in moved.categories["static"].features}
                static = Reader.of(moved, "static", [by_name[feature.name] for feature in varying])
                yield ConstancyClaim(plan, Reader.of(plan, name, varying), static)


def _coords_from(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    if config.coords_from is None:
        return plan
    # The base's options are for its server, so a local file gets none.
    points = read_points(config.coords_from, config.base.options if is_url(config.coords_from) else {})
    return adoption.adopt(_with_loaded(plan, plan.grid_axes), points)


def _categories(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    choices = parse_categories(config.keys.categories)
    moved = categories.move_features(plan, choices) if choices else plan
    # No later step keeps this in line with the times and points.
    return replace(moved, static_as_stored=None) if moved.static_as_stored else moved


def _concat(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    if not config.concat:
        return plan
    needed = combine.coordinates_to_concat(plan, [bases[key] for key in config.concat])
    # More time steps of the same data need the same coordinates and moves.
    alike = {
        key: _categories(_coords_from(bases[key], config, bases), config, bases) for key in config.concat
    }
    others = {key: _with_loaded(other, needed) for key, other in alike.items()}
    concatenation = combine.concat(_with_loaded(plan, needed), others)
    for message in concatenation.warnings:
        warn(message)
    return concatenation.plan


def _join(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    for key in config.join:
        needed = combine.coordinates_to_compare(plan, bases[key])
        plan = combine.join(_with_loaded(plan, needed), _with_loaded(bases[key], needed), key)
    return plan


def _missing_chunks(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    return subset.fill_missing_chunks(plan) if config.fills_missing_chunks else plan


def _derived_features(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    for name, keys in config.keys.derived_features.items():
        derived = parse_derived_feature(name, keys)
        run = _with_loaded_inputs(derive.computation(plan, derived, _checked_code(derived)))
        # The function is tried out only if the config leaves an attribute to it.
        function_attrs = {} if derived.attrs.keys() == derive.ATTRIBUTES else describe(run)
        plan = derive.add_feature(plan, derived, run, function_attrs)
    return plan


def _subsetting(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    selectors = parse_subsetting(config.subsetting, plan)
    fields = {name: _read_static_field(plan, name) for name in subset.fields_needed(selectors.values())}
    needed = subset.coordinates_needed(plan, selectors.values())
    return subset.subset(_with_loaded(plan, needed), selectors, fields)


def _rename(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    for renaming in parse_rename(config.keys.rename, plan):
        plan = subset.rename(plan, renaming)
    return plan


def _splitting(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    keys = config.keys.splitting
    return splits.set_splits(plan, parse_splitting(keys)) if keys else plan


def _extra(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    return replace(plan, extra={**plan.extra, **config.keys.extra})


def _checked_code(derived: DerivedFeature) -> str:
    """Return a digest of the function's code, once it is known to be allowed, present and not edited."""
    try:
        code_digest(derived.function)
    except ConfigError as error:
        raise error.within(f"{derived.key}.function") from error.__cause__
    return running_code(derived.function)


def _with_loaded(plan: Plan, names: Iterable[str]) -> Plan:
    """Return the Plan with those of these coordinates that it has in memory. Opening left large ones lazy."""
    present = [name for name in names if name in plan.coords.variables]
    if not present:
        return plan
    coords = plan.coords.copy()
    for name in present:
        coords.variables[name].load()
    return replace(plan, coords=coords)


def _with_loaded_inputs(run: Computed) -> Computed:
    """Return the run with the coordinates among its inputs in memory."""

    def loaded(operand: Feature | xr.Variable) -> Feature | xr.Variable:
        if isinstance(operand, Feature):
            return operand
        return xr.Variable(operand.dims, operand.values, operand.attrs)

    return replace(run, inputs={argument: loaded(operand) for argument, operand in run.inputs.items()})


def _read_static_field(plan: Plan, name: FeatureName) -> Array:
    column = plan.categories[name.category].names.index(name.feature)
    return Reader.of(plan, name.category).read(columns=np.array([column]))[:, 0]
