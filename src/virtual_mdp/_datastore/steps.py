"""The steps that make a view's Plan from those of its bases, and their order.

A step serves one key of the config, and returns the Plan as it is if that key is absent. It does what
operations may not: it parses the key, loads the values that the operation needs, and gives the warnings.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import xarray as xr

from .._config.virtual_config import BASE, CUTOUT, INTERIOR, REGRID_TO, VirtualConfig
from .._core.arrays import Array
from .._core.errors import ConfigError, listing, warn
from .._core.function_lookup import code_digest, running_code
from .._direct.points import read_points
from .._operations import (
    adoption,
    categories,
    coarsening,
    combine,
    cropping,
    cutout,
    derive,
    interpolation,
    placing,
    regridding,
    splits,
    subset,
    valid_times,
    windows,
)
from .._operations.selectors import FeatureName, Ring, Window
from .._operations.time_axis import with_leads_as_durations
from .._plan.computed_run import Computed
from .._plan.features import Feature
from .._plan.plan import Plan
from .._reading.probing import describe
from .._reading.reader import Reader
from .._storage.urls import is_url
from .label_parsing import parse_labels
from .selector_parsing import (
    parse_categories,
    parse_derived_feature,
    parse_factors,
    parse_interpolation,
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


def apply_steps(config: VirtualConfig, bases: BasePlans, geometry: placing.Geometry) -> Plan:
    """Return the view's Plan, whose statistics are still those of its bases."""
    # The config reference in the docs lists the keys in this order.
    steps: tuple[ViewStep, ...] = (
        _coords_from,
        _categories,
        _concat,
        _join,
        _missing_chunks,
        _derived_features,
        _valid_times,
        _interpolate,
        _subsetting,
        partial(_domain_cropping, geometry=geometry),
        _coarsen,
        partial(_regrid, geometry=geometry),
        partial(_cutout, geometry=geometry),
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
    intersects = config.keys.align == "intersect"
    if intersects and not config.join:
        warn(f"{config.path}: `align` has no effect without `join`. Remove the key.")
    for key in config.join:
        plan, other = combine.on_common_times(plan, bases[key], key) if intersects else (plan, bases[key])
        needed = combine.coordinates_to_compare(plan, other)
        plan = combine.join(_with_loaded(plan, needed), _with_loaded(other, needed), key)
    return plan


def _missing_chunks(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    return subset.fill_missing_chunks(plan) if config.fills_missing_chunks else plan


def _derived_features(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    for name, keys in config.keys.derived_features.items():
        derived = parse_derived_feature(name, keys)
        if isinstance(derived.method, Window):
            plan = derive.add_window(plan, derived, derived.method)
            continue
        code = _checked_code(derived.method, derived.key)
        run = _with_loaded_inputs(derive.computation(plan, derived, derived.method, code))
        # The function is tried out only if the config leaves an attribute to it.
        function_attrs = {} if derived.attrs.keys() == derive.ATTRIBUTES else describe(run)
        plan = derive.add_computed(plan, derived, run, function_attrs)
    return plan


def _valid_times(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    if config.keys.valid_times is None:
        return plan
    if config.leads is not None:
        axis = with_leads_as_durations(plan).axis(valid_times.lead_dim_of(plan))
        plan = valid_times.select_leads(plan, parse_labels(config.leads, axis, "valid_times.leads"))
    if held := valid_times.held_from_the_start(_features_kept(plan, config)):
        warn(
            f"{config.path}: valid_times gives {listing(held)} the value of each run's start at all of its "
            "valid times, as they have no lead time. If they should follow the clock, drop them under "
            "`subsetting`, and derive them from `coords.time` in a view of this config."
        )
    return valid_times.by_valid_time(_only_complete(plan, config))


def _interpolate(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    if config.keys.interpolate is None:
        return plan
    wanted = parse_interpolation(config.keys.interpolate)
    plan = interpolation.interpolate(_only_complete(plan, config), wanted)
    if wanted.max_gap is None and (gap := interpolation.widest_gap_in_leads(plan)):
        warn(
            f"{config.path}: interpolate leaves lead times that are up to {gap} apart, since it takes uneven "
            f"ones for gaps. To fill them, add `max_gap: {gap}`."
        )
    return plan


def _only_complete(plan: Plan, config: VirtualConfig) -> Plan:
    """Leave out incomplete windows before anything is made from them."""
    return windows.without_incomplete(plan, _features_kept(plan, config))


def _features_kept(plan: Plan, config: VirtualConfig) -> Plan:
    """Look ahead at which features `subsetting` is going to keep."""
    feature_dims = [category.feature_dim for category in plan.categories.values()]
    of_features = {name: given for name, given in config.subsetting.items() if name in feature_dims}
    return subset.subset(plan, parse_subsetting(of_features, plan), {})


def _subsetting(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    selectors = parse_subsetting(config.subsetting, plan)
    fields = {name: _read_static_field(plan, name) for name in subset.fields_needed(selectors.values())}
    needed = subset.coordinates_needed(plan, selectors.values())
    plan = subset.subset(_with_loaded(plan, needed), selectors, fields)
    # This comes last, so that a `step` counts from the same time whichever windows there are.
    return windows.without_incomplete(plan, plan)


def _domain_cropping(plan: Plan, config: VirtualConfig, bases: BasePlans, geometry: placing.Geometry) -> Plan:
    keys = config.keys.domain_cropping
    if keys is None:
        return plan
    ring = Ring(float(keys.margin_width_degrees), keys.include_interior_points)
    cropped = cropping.crop_around(_with_grid(plan), _with_grid(bases[INTERIOR]), ring, geometry)
    for message in cropped.warnings:
        warn(f"{config.path}: {message}")
    return cropped.plan


def _coarsen(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    if config.keys.coarsen in (None, {}):
        return plan
    plan, factors = _with_grid(plan), parse_factors(config.keys.coarsen)
    coarse = coarsening.coarsen(plan, factors)
    for axis, labels in coarsening.jumps_within_blocks(plan.grid, factors).items():
        warn(
            f"{config.path}: coarsen averages points that are not neighbours, since {axis} jumps from "
            f"{labels}. Coarsen first, and select in a view of that."
        )
    return coarse


def _regrid(plan: Plan, config: VirtualConfig, bases: BasePlans, geometry: placing.Geometry) -> Plan:
    if config.keys.regrid is None:
        return plan
    return regridding.regrid(
        _with_grid(plan), _with_grid(bases[REGRID_TO]), config.keys.regrid.method, geometry
    )


def _cutout(plan: Plan, config: VirtualConfig, bases: BasePlans, geometry: placing.Geometry) -> Plan:
    if CUTOUT not in bases:
        return plan
    return cutout.cutout(
        _with_grid(plan), _with_grid(_missing_chunks(bases[CUTOUT], config, bases)), geometry
    )


def _rename(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    for renaming in parse_rename(config.keys.rename, plan):
        plan = subset.rename(plan, renaming)
    return plan


def _splitting(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    keys = config.keys.splitting
    return splits.set_splits(plan, parse_splitting(keys)) if keys else plan


def _extra(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    return replace(plan, extra={**plan.extra, **config.keys.extra})


def _checked_code(function: str, key: str) -> str:
    """Return a digest of the function's code, once it is known to be allowed, present and not edited."""
    try:
        code_digest(function)
    except ConfigError as error:
        raise error.within(f"{key}.function") from error.__cause__
    return running_code(function)


def _with_loaded(plan: Plan, names: Iterable[str]) -> Plan:
    """Return the Plan with those of these coordinates that it has in memory. Opening left large ones lazy."""
    present = [name for name in names if name in plan.coords.variables]
    if not present:
        return plan
    coords = plan.coords.copy()
    for name in present:
        coords.variables[name].load()
    return replace(plan, coords=coords)


def _with_grid(plan: Plan) -> Plan:
    return _with_loaded(plan, plan.grid.identifying)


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
