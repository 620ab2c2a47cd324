"""Making new values along a dimension, as regridding does, with coordinates and statistics to match."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from .._core.arrays import Array
from .._core.units import full_turn_in
from .._plan.features import GRID, Category, Feature
from .._plan.kinds.blends import Blend, HeaviestCode, UnitVectors
from .._plan.kinds.settling import settled
from .._plan.plan import Plan
from .._plan.runs.cutting import Cutter
from .._plan.runs.weighted_run import weighted_feature
from .._plan.runs.weights import Weights
from .._plan.statistic_origins import Caveat, Origin
from .asking import refuse_distorted, refuse_undecided
from .values.fills import with_masks_moved


def float_dtype(category: Category) -> np.dtype[Any]:
    """Return the dtype for means of a category: its own, or a float if it holds integers."""
    return category.dtype if category.dtype.kind == "f" else np.result_type(category.dtype, np.float32)


def full_turn_of(direction: Feature) -> float:
    """Return a full circle in a direction's units, which are degrees unless they name another angle."""
    refuse_distorted(direction, "Averaging or interpolating", "a direction")
    return full_turn_in(direction.units) or 360.0


def blend_of_means(feature: Feature) -> Blend | None:
    """Return the rule for averaging a direction or a code, and None where a weighted sum will do."""
    if feature.kind.name == "direction":
        return UnitVectors(full_turn_of(feature))
    return HeaviestCode() if feature.kind.name == "code" else None


def with_weights(plan: Plan, weights: Weights, coords: xr.Dataset, caveat: Caveat | None, key: str) -> Plan:
    """Apply weights along the grid to every feature on it. `coords` are those of the result."""
    plan, cutter = settled(plan), Cutter(GRID)
    refuse_undecided((feature for _, feature in plan.features() if GRID in feature.dims), "angle", key)

    def mapped(category: Category) -> Category:
        dtype = float_dtype(category)
        features = (
            weighted_feature(cutter, weights.blended(blend_of_means(feature)), [feature], dtype)
            for feature in category.features
        )
        return replace(category, dtype=dtype, features=tuple(features))

    return with_masks_moved(reshaped(plan, [GRID], mapped, coords, caveat), [plan], weights)


def with_caveat(feature: Feature, caveat: Caveat) -> Feature:
    """Note on a feature why its inherited statistics no longer quite fit it."""
    origin = feature.origin and replace(feature.origin, caveats=(*feature.origin.caveats, caveat))
    return replace(feature, origin=origin)


def reshaped(
    plan: Plan,
    dims: Collection[str],
    change: Callable[[Category], Category],
    coords: xr.Dataset,
    caveat: Caveat | None,
) -> Plan:
    """Apply `change` to the categories that have any of `dims`, and give the Plan the new `coords`.

    Their statistics stay, with the `caveat` that says why they no longer fit.
    """
    categories = {
        name: category
        if set(dims).isdisjoint(category.dims)
        else _with_inherited(change(category), dims, coords, caveat)
        for name, category in plan.categories.items()
    }
    return replace(plan, categories=categories, coords=coords)


def _with_inherited(
    category: Category, dims: Collection[str], coords: xr.Dataset, caveat: Caveat | None
) -> Category:
    """Add the caveat to a category's statistics, and blank those along `dims` for a build to fill in."""
    statistics, lost = dict(category.statistics), set()
    for key, statistic in category.statistics.items():
        if not set(dims).isdisjoint(statistic.dims):
            lost.add(key)
            kept = [dim for dim in statistic.dims if dim not in dims]
            shape = [coords.sizes[dim] for dim in kept]
            statistics[key] = xr.Variable(kept, np.full(shape, np.nan), statistic.attrs)

    def changed(origin: Origin) -> Origin:
        added = (caveat,) if caveat else ()
        return replace(origin, keys=origin.keys - lost, caveats=(*origin.caveats, *added))

    return replace(category.map_origins(changed), statistics=statistics)


def mapped_variable(variable: xr.Variable, weights: Weights) -> xr.Variable:
    axis = variable.dims.index(weights.dim)
    return xr.Variable(variable.dims, weights.apply(variable.values, axis, variable.dtype), variable.attrs)


def with_new_dim(
    coords: xr.Dataset, old_dims: Iterable[str], dim: str, labels: Array, along: Mapping[str, xr.Variable]
) -> xr.Dataset:
    """Drop all variables over `old_dims`, and add `dim` with its labels and the variables `along` it."""
    result = coords.drop_dims(old_dims, errors="ignore").drop_vars([dim, *along], errors="ignore")
    attrs = coords[dim].attrs if dim in coords.dims else {}
    # xarray would take `units` on labels that are times for their encoding.
    attrs = {key: value for key, value in attrs.items() if key != "units" or labels.dtype.kind in "iuf"}
    result = result.assign_coords({dim: (dim, labels, attrs), **along})
    return result.reset_coords([name for name in along if name in coords.data_vars])
