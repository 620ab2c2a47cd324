"""The steps that make a view's Plan from those of its bases, and their order.

A step serves one key of the config, and returns the Plan as it is if that key is absent. It does what
operations may not: it parses the key, loads the values that the operation needs, and gives the warnings.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import xarray as xr

from .._config.virtual_config import BASE, CUTOUT, INTERIOR, REGRID_TO, VirtualConfig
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
    turning,
    valid_times,
    windows,
)
from .._operations.names import by_full_name
from .._operations.redimension import is_known_to_vary
from .._operations.selectors import DerivedFeature, FeatureSelector, PairChoice, Ring, Window
from .._operations.stated_kinds import matches_any, refuse_unmatched, with_stated_kinds
from .._operations.time_axis import with_leads_as_durations
from .._plan.computed_run import Computed
from .._plan.features import Feature
from .._plan.kinds.settling import with_periods
from .._plan.plan import Plan
from .._reading.probing import describe
from .._reading.reader import Reader
from .._storage.urls import is_url
from .kinds_key import with_kinds_of_derived
from .label_parsing import parse_labels
from .selector_parsing import (
    parse_categories,
    parse_derived_feature,
    parse_factors,
    parse_interpolation,
    parse_kinds,
    parse_rename,
    parse_splitting,
    parse_subsetting,
)
from .static_fields import read_static_field, refuse_other_static_fields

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
        _kinds,
        _concat,
        _join,
        _missing_chunks,
        _derived_features,
        _valid_times,
        _interpolate,
        _subsetting,
        partial(_domain_cropping, geometry=geometry),
        partial(_turn_vectors, geometry=geometry),
        _coarsen,
        partial(_regrid, geometry=geometry),
        partial(_cutout, geometry=geometry),
        _rename,
        _splitting,
        _extra,
    )
    bases = {key: with_periods(base) for key, base in bases.items()}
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


def refuse_known_changes(config: VirtualConfig, bases: BasePlans) -> None:
    """Without a build, which reads them, only their statistics can speak against features made static."""
    choices = parse_categories(config.keys.categories)
    for base in (bases[key] for key in (BASE, *config.concat) if choices):
        for place in categories.made_static(base, choices):
            if is_known_to_vary(base.as_stored.categories[place.category], place.column):
                raise ConfigError(
                    f"categories.static names {place.name_in(base)}, but the statistics of {base.name} show "
                    "that it is not constant in time.",
                    "Move it to `forcing`. If they are of other times, set `statistics: recompute`.",
                )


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


def _kinds(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    return with_stated_kinds(plan, parse_kinds(config.keys.kinds))


def _concat(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    if not config.concat:
        return plan
    # More time steps of the same data need the same coordinates, moves and kinds.
    alike = {key: bases[key] for key in config.concat}
    for step in (_coords_from, _categories, _kinds):
        alike = {key: step(other, config, bases) for key, other in alike.items()}
    needed = combine.coordinates_to_concat(plan, list(alike.values()))
    others = {key: _with_loaded(other, needed) for key, other in alike.items()}
    whole = combine.concat(_with_loaded(plan, needed), others)
    for key, other in others.items():
        mine, theirs = (_missing_chunks(one, config, bases) for one in (plan, other))
        refuse_other_static_fields(mine, theirs, key)
    return whole


def _join(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    intersects = config.keys.align == "intersect"
    if intersects and not config.join:
        warn(f"{config.path}: `align` has no effect without `join`. Remove the key.")
    for key in config.join:
        plan, other = combine.on_common_times(plan, bases[key], key) if intersects else (plan, bases[key])
        needed = combine.coordinates_to_compare(plan, other)
        plan = combine.join(_with_loaded(plan, needed), _with_loaded(other, needed), key)
    return _kinds(plan, config, bases) if config.join else plan


def _missing_chunks(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    return subset.fill_missing_chunks(plan) if config.fills_missing_chunks else plan


def _derived_features(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    choices = parse_kinds(config.keys.kinds)
    unmatched = [choice for choice in choices if not matches_any(plan, choice)]
    for name, keys in config.keys.derived_features.items():
        plan = with_kinds_of_derived(
            _with_derived(plan, parse_derived_feature(name, keys)), choices, unmatched
        )
    # By now all the features are there.
    for choice in unmatched:
        refuse_unmatched(plan, choice)
    return plan


def _with_derived(plan: Plan, derived: DerivedFeature) -> Plan:
    if isinstance(derived.method, Window):
        return derive.add_window(plan, derived, derived.method)
    code = _checked_code(derived.method, derived.key)
    run = _with_loaded_inputs(derive.computation(plan, derived, derived.method, code))
    # The function is tried out only if the config leaves an attribute to it.
    function_attrs = {} if derived.attrs.keys() == derive.ATTRIBUTES else describe(run)
    return derive.add_computed(plan, derived, run, function_attrs)


def _valid_times(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    if config.keys.valid_times is None:
        return plan
    if config.leads is not None:
        axis = with_leads_as_durations(plan).axis(valid_times.lead_dim_of(plan))
        plan = valid_times.select_leads(plan, parse_labels(config.leads, axis, "valid_times.leads"))
    if held := valid_times.held_from_the_start(_features_kept(plan, config)):
        warn(
            f"{config.path}: valid_times gives {listing(held)} the value of each run's start at all of its "
            "valid times, as they have no lead time."
        )
    plan = _only_complete(valid_times.with_early_totals_incomplete(plan), config)
    return valid_times.by_valid_time(plan, by_full_name(_features_kept(plan, config)))


def _interpolate(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    if config.keys.interpolate is None:
        return plan
    wanted = parse_interpolation(config.keys.interpolate)
    plan = interpolation.interpolate(
        _only_complete(plan, config), wanted, by_full_name(_features_kept(plan, config))
    )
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
    """Keep the features that `subsetting` asks for. Several steps look ahead at those."""
    feature_dims = [category.feature_dim for category in plan.categories.values()]
    of_features = {name: given for name, given in config.subsetting.items() if name in feature_dims}
    return subset.subset(plan, parse_subsetting(of_features, plan), {})


def _subsetting(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    """Features are chosen in `_turn_vectors`, since one that goes may be needed to turn one that stays."""
    selectors = {
        name: selector
        for name, selector in parse_subsetting(config.subsetting, plan).items()
        if not isinstance(selector, FeatureSelector)
    }
    masks = subset.fields_needed(selectors.values())
    fields = {name: read_static_field(plan, name.category, name.feature) for name in masks}
    needed = subset.coordinates_needed(plan, selectors.values())
    # Incomplete steps go last, so that a `step` counts from the same time whichever windows there are.
    return _only_complete(subset.subset(_with_loaded(plan, needed), selectors, fields), config)


def _domain_cropping(plan: Plan, config: VirtualConfig, bases: BasePlans, geometry: placing.Geometry) -> Plan:
    keys = config.keys.domain_cropping
    if keys is None:
        return plan
    ring = Ring(float(keys.margin_width_degrees), keys.include_interior_points)
    cropped = cropping.crop_around(_with_grid(plan), _with_grid(bases[INTERIOR]), ring, geometry)
    for message in cropped.warnings:
        warn(f"{config.path}: {message}")
    return cropped.plan


def _turn_vectors(plan: Plan, config: VirtualConfig, bases: BasePlans, geometry: placing.Geometry) -> Plan:
    frame, wanted = config.keys.turn_vectors, partial(_features_kept, config=config)
    needing = "regrid" if config.keys.regrid else CUTOUT if CUTOUT in bases else None
    if needing and frame == "grid":
        raise ConfigError(
            f"turn_vectors is `grid`, but {needing} comes after it and turns them to east and north.",
            "To have them along the axes of the new grid, set it in a view of this config.",
        )
    if not (frame or needing):
        return wanted(plan)
    if frame:
        turning.refuse_without_vectors(plan)
    whole = _with_grid(_coords_from(bases[BASE], config, bases))
    return turning.turn_vectors(plan, frame or "earth", needing or "turn_vectors", geometry, wanted, whole)


def _coarsen(plan: Plan, config: VirtualConfig, bases: BasePlans) -> Plan:
    if config.keys.coarsen in (None, {}):
        return plan
    return coarsening.coarsen(_with_grid(plan), parse_factors(config.keys.coarsen))


def _regrid(plan: Plan, config: VirtualConfig, bases: BasePlans, geometry: placing.Geometry) -> Plan:
    if config.keys.regrid is None:
        return plan
    return regridding.regrid(
        _with_grid(plan), _with_grid(bases[REGRID_TO]), config.keys.regrid.method, geometry
    )


def _cutout(plan: Plan, config: VirtualConfig, bases: BasePlans, geometry: placing.Geometry) -> Plan:
    if CUTOUT not in bases:
        return plan
    other = _with_grid(_missing_chunks(bases[CUTOUT], config, bases))
    # It is another model's, so what is known of it holds against what the config says of the base.
    choices = parse_kinds(config.keys.kinds)
    if len(other.grid_axes) != 2:
        choices = [one for one in choices if not (isinstance(one, PairChoice) and one.frame == "grid")]
    other = with_stated_kinds(other, choices, only_undecided=True)
    wanted = partial(cutout.with_the_features_of, plan)
    other = turning.turn_vectors(other, "earth", CUTOUT, geometry, wanted, other)
    return cutout.cutout(_with_grid(plan), other, geometry)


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
