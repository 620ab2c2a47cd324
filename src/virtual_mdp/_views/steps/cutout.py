"""`cutout`: a limited area, and around it the points of a larger datastore."""

import contextlib
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from ..._config.references import Use
from ..._config.schema import EntryKeys
from ..._core.arrays import Array
from ..._core.errors import ConfigError, listing
from ..._geometry import locating
from ..._geometry.hull import Hull, NoHullError
from ..._geometry.sphere import Places
from ..._operations.combining.combine import check_dims
from ..._operations.combining.common_kinds import check_units, with_common_kinds
from ..._operations.combining.matching import match_labels, refuse_repeated_labels
from ..._operations.future_steps import with_future_steps
from ..._operations.label_arrays import label_kind
from ..._operations.reshaping import reshaped, with_new_dim
from ..._operations.selecting.names import by_full_name
from ..._operations.spatial.placing import Geometry, places_of
from ..._operations.spatial.turning import turn_vectors
from ..._operations.take import take, take_named
from ..._operations.values.fills import with_masks_moved
from ..._plan.features import GRID, Category
from ..._plan.geography import ATTRIBUTES, DIRECTIONS
from ..._plan.interior import cutout_coordinates
from ..._plan.plan import Plan
from ..._plan.runs.cutting import Cutter
from ..._plan.runs.weighted_run import weighted_feature
from ..._plan.runs.weights import Weights
from ..._plan.statistic_origins import Caveat
from ..lazy_values import with_grid_loaded
from ..step import Context, NamesDatastores, Step
from . import join, stated_kinds

_KEY = "cutout"
_CAVEAT = Caveat("they are of the inner grid, without the points that `cutout` adds", serious=False)


def _apply(plan: Plan, entry: EntryKeys, context: Context) -> Plan:
    other = with_grid_loaded(context.plans[_KEY])
    # `kinds` describes the base. The outer data is another model's, so it settles only what is open there.
    choices = stated_kinds.parse_kinds(stated_kinds.STEP.value(context.keys))
    if len(other.grid_axes) != 2:
        choices = [choice for choice in choices if choice.frame != "grid"]
    other = stated_kinds.with_stated_kinds(other, choices, only_undecided=True)
    other = turn_vectors(other, "earth", _KEY, context.geometry, partial(_with_the_features_of, plan), other)
    if context.looks_ahead:
        plan = with_future_steps(with_grid_loaded(plan), other)
    if join.intersects(context):
        common, _ = join.on_common_times(plan, other, _KEY)
        # A base that loses nothing also keeps its time step.
        plan = plan if common.coords.sizes == plan.coords.sizes else common
    return _with_outer_points(with_grid_loaded(plan), other, context.geometry)


def _with_outer_points(plan: Plan, other: Plan, geometry: Geometry) -> Plan:
    """Put those points of `other` that lie outside the Plan's grid after its own. The result has no axes.

    `other` has just the Plan's features, and the vectors of both point east and north.
    """
    inner, candidates = places_of(plan, _KEY), places_of(other, _KEY)
    other = _on_the_labels_of(plan, other)
    plan = with_common_kinds(plan, other, _KEY)
    is_masked = inner.is_stacked and not plan.grid.is_regular
    (is_inside,) = geometry(
        f"inside or on the edge, {is_masked=}",
        [inner, candidates],
        lambda: [_inside(inner, candidates, is_masked)],
    )
    if is_inside.all():
        raise ConfigError(
            f"{_KEY} adds nothing: all the points of {other.name} lie within the grid of {plan.name}.",
            f"Make the limited area the base, and name the larger datastore under `{_KEY}`.",
        )
    outer = candidates[~is_inside]
    count = len(inner) + len(outer)
    columns = np.concatenate([np.arange(len(inner)), len(inner) + np.flatnonzero(~is_inside)])
    weights = Weights.of(GRID, columns[:, None], 1, [len(inner), len(candidates)])
    degrees = ([inner.latitudes, outer.latitudes], [inner.longitudes, outer.longitudes])
    along = {
        name: xr.Variable(GRID, np.concatenate(parts), ATTRIBUTES[direction])
        for name, direction, parts in zip(plan.grid.lat_lon or (), DIRECTIONS, degrees, strict=True)
    }
    along |= cutout_coordinates(plan.grid, len(outer))
    coords, cutter = with_new_dim(plan.coords, [GRID], GRID, np.arange(count), along), Cutter(GRID)

    def extended(category: Category) -> Category:
        if not category.features:
            return category
        theirs = other.categories[category.name]
        dtype = category.dtype if category.dtype.kind == "f" else np.result_type(category.dtype, theirs.dtype)
        pairs = zip(category.features, theirs.features, strict=True)
        features = tuple(weighted_feature(cutter, weights, pair, dtype) for pair in pairs)
        return replace(category, dtype=dtype, features=features)

    result = reshaped(replace(plan, grid_axes=()), [GRID], extended, coords, _CAVEAT)
    return with_masks_moved(result, [plan, other], weights)


def _inside(inner: Places, candidates: Places, is_masked: bool) -> Array:
    """Mark the candidates that lie within the inner grid. A hole that a mask left counts as within it."""
    is_inside = locating.corners(inner, candidates).is_inside
    if is_masked:
        with contextlib.suppress(NoHullError):
            is_inside |= Hull(inner).contains(candidates)
    return is_inside


def _with_the_features_of(plan: Plan, other: Plan) -> Plan:
    """Cut `other` to the Plan's features, in their order."""
    categories = [
        category for category in plan.categories.values() if GRID in category.dims and category.features
    ]
    present = by_full_name(other)
    wanted = [(category.name, name) for category in categories for name in category.names]
    if lacking := [".".join(names) for names in wanted if names not in present]:
        raise ConfigError(
            f"{_KEY} must have the base's features, but {other.name} lacks {listing(lacking)}.",
            "Leave those out under `subsetting`, or bring them in line with `rename` or `categories` under "
            f"`{_KEY}`.",
        )
    other = replace(
        other, categories={category.name: other.categories[category.name] for category in categories}
    )
    for category in categories:
        check_dims(category, other.categories[category.name], _KEY)
        other = take_named(other, category.name, category.names)
    check_units(plan, other, _KEY)
    return other


def _on_the_labels_of(plan: Plan, other: Plan) -> Plan:
    """Cut `other` to the Plan's times, lead times and members, all of which it must have."""
    for dim in other.dims:
        if dim != GRID:
            other = take(other, dim, _positions_in_other(plan, other, dim))
    return other


def _positions_in_other(plan: Plan, other: Plan, dim: str) -> Array:
    mine, theirs = plan.axis(dim), other.axis(dim)
    if label_kind(mine.values) != label_kind(theirs.values):
        raise ConfigError(
            f"{_KEY} has {dim} labels of another kind or calendar than the base.",
            "Only such data can be combined.",
        )
    refuse_repeated_labels(other, dim, _KEY)
    positions = match_labels(plan, other, dim)
    if len(lacking := np.flatnonzero(positions < 0)):
        how = "`align: intersect`" if dim in (plan.time_dim, plan.lead_dim) else f"subsetting.{dim}"
        finer = f", or give it finer steps with `interpolate` under `{_KEY}`" if mine.is_temporal else ""
        raise ConfigError(
            f"{_KEY} must have the base's {dim} labels, but {other.name} lacks {len(lacking):,} of them, "
            f"first {mine.text(lacking[0])}.",
            f"Keep only those that it has, with {how}{finer}.",
        )
    return positions


STEP = Step(
    _KEY, EntryKeys, _apply, paths=NamesDatastores(Use.GRID | Use.VALUES), recipe=lambda entry, _: True
)
