"""Regridding vectors near a pole, where north differs much from one point to the next."""

from dataclasses import replace

import numpy as np

from ..._geometry.sphere import around
from ..._plan.features import GRID, Category, Feature
from ..._plan.plan import Plan
from ..._plan.runs.cutting import Cutter
from ..._plan.runs.weighted_run import weighted_feature
from ..._plan.runs.weights import Weights
from ..selecting.names import by_full_name
from .turning import partner_of, turning_weights

# In degrees: the latitude beyond which vectors are turned, and the smallest turn that is worth making.
_NEAR_A_POLE, _ANOTHER_NORTH = 80, 2


def with_vectors_mended(result: Plan, source: Plan, weights: Weights, key: str) -> Plan:
    """Redo the vectors of `result`, which `weights` made from those of `source`, near the poles.

    Each source vector is first turned to the north of the target point that it contributes to.
    """
    halves = {
        name: feature
        for name, feature in by_full_name(source).items()
        if feature.kind.component and feature.kind.component.frame == "earth" and GRID in feature.dims
    }
    if not (halves and source.grid.lat_lon and result.grid.lat_lon):
        return result
    # Along a parallel, components change smoothly with the longitude, so only a mean around the pole fails.
    if source.grid.follows_meridians and (result.grid.follows_meridians or weights.reduction != "mean"):
        return result
    latitudes, longitudes = map(result.grid.degrees, result.grid.lat_lon)
    is_near_a_pole = np.abs(latitudes) > _NEAR_A_POLE
    if not is_near_a_pole.any():
        return result
    terms = np.flatnonzero(is_near_a_pole[weights.row_of_term])
    rows, points = weights.row_of_term[terms], weights.matrix.indices
    source_longitudes = source.grid.degrees(source.grid.lat_lon[1])[points[terms]]
    turns = around(longitudes[rows] - source_longitudes, 0) * np.sign(latitudes[rows])
    if np.abs(turns).max(initial=0) <= _ANOTHER_NORTH:
        return result

    # Each of those terms becomes a further point of the source, which holds its vector turned.
    count, cutter = source.grid.size, Cutter(GRID)
    angles = np.concatenate([np.zeros(count), np.radians(turns, dtype=float)])
    turning = turning_weights(np.concatenate([np.arange(count), points[terms]]), angles, count)
    points = points.astype(np.int64)
    points[terms] = count + np.arange(len(terms))
    of_turned = Weights.of_means(GRID, weights.matrix.indptr, points, weights.matrix.data, len(angles))
    of_turned = replace(of_turned, reduction=weights.reduction)

    def mended(category: Category, feature: Feature) -> Feature:
        half = halves.get((category.name, feature.name))
        if half is None or feature.kind.component is None:
            return feature
        pair = [half, partner_of(source, category, half, f"{key}, near a pole,")]
        turned = weighted_feature(cutter, turning[feature.kind.component.axis], pair, feature.dtype)
        return replace(feature, runs=weighted_feature(cutter, of_turned, [turned], feature.dtype).runs)

    return result.map_with_category(mended)
