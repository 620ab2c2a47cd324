"""Turning vectors between components along a grid's axes and those towards the east and the north."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..._core.arrays import Array
from ..._core.errors import ConfigError, listing
from ..._core.units import same_units
from ..._geometry.lattice import turn_of_rows
from ..._plan.features import GRID, Category, Feature
from ..._plan.kinds.kind import NO_PARTNER, Component, Frame
from ..._plan.kinds.settling import settled
from ..._plan.plan import Plan
from ..._plan.runs.cutting import Cutter
from ..._plan.runs.weighted_run import weighted_feature
from ..._plan.runs.weights import Weights
from ..._plan.statistic_origins import Caveat
from ..._plan.transforms.transform import same_steps
from ..asking import asking, questions_of_frames, refuse_distorted
from ..reshaping import float_dtype, with_caveat
from .placing import Geometry, lattice_answer, places_of

# A grid turned by less than the first angle is not turned at all. Below the second, no frame need be stated.
_NOT_TURNED, _HARDLY_TURNED = np.radians(0.05), np.radians(1)
_CAVEAT = Caveat("they are of vectors before those were turned", serious=False)


def turn_vectors(
    plan: Plan, frame: Frame, key: str, geometry: Geometry, select: Callable[[Plan], Plan], whole: Plan
) -> Plan:
    """Return the features that `select` keeps, with their vectors turned into `frame`.

    A feature that it drops may still serve as the other component of a kept one. `whole` has the grid that
    the Plan's points were selected from, which shows the axes better than a few of its points do.
    """
    plan = settled(plan)
    kept = select(plan)
    halves = [
        feature
        for _, feature in kept.features()
        if feature.kind.component and feature.kind.component.frame != frame and GRID in feature.dims
    ]
    if not halves:
        return kept
    turning = _Turning(plan, whole, frame, key, geometry)
    turning.refuse_unknown([half for half in halves if _component(half).frame is None])
    turned = kept.map_with_category(lambda each, one: turning.turned(each, one) if one in halves else one)
    return turned.map_categories(
        lambda each: each.astype(np.result_type(each.dtype, *(feature.dtype for feature in each.features)))
    )


def _component(feature: Feature) -> Component:
    assert feature.kind.component is not None
    return feature.kind.component


class _Turning:
    """Turns the vectors of one Plan. The angles are worked out once, and only if they are needed."""

    def __init__(self, plan: Plan, whole: Plan, frame: Frame, key: str, geometry: Geometry) -> None:
        self._plan, self._whole, self._frame, self._key, self._geometry = plan, whole, frame, key, geometry
        self._cutter = Cutter(GRID)

    @cached_property
    def _angles(self) -> Array:
        """From north to the grid's y axis at each point, clockwise."""
        plan, whole = self._plan, self._whole
        if whole.grid.follows_meridians:
            return np.zeros(plan.grid.size)
        remedy = (
            "If those points are a selection, turn the vectors in the config that selects them. If the "
            "vectors point east and north already, list them under `kinds.earth_vector`."
        )
        (angles,) = lattice_answer(
            "turn", [whole], self._key, remedy, self._geometry, lambda grid: [grid.turn()]
        )
        if plan.grid.size < whole.grid.size:
            angles = angles[whole.coords.get_index(GRID).get_indexer(plan.coords[GRID].values)]
        return angles

    def refuse_unknown(self, halves: list[Feature]) -> None:
        """Raise for components of an unknown frame, unless both frames are nearly the same on this grid."""
        if not halves:
            return
        turn = self._largest_turn()
        if turn is not None and turn <= _HARDLY_TURNED:
            return
        extent = "may be turned" if turn is None else f"is turned by up to {np.degrees(turn):.3g} degrees"
        if alone := [half for half in halves if not _component(half).partner]:
            raise _half_a_pair(self._plan, alone, self._key, f", and the grid {extent} from north")
        raise asking(
            f"{self._key} has to know which way {listing(half.name for half in halves)} point, since the "
            f"grid of {self._plan.name} {extent} from north.",
            questions_of_frames(halves),
        )

    def _largest_turn(self) -> float | None:
        """Return the largest angle between north and the grid's y axis, or None if that cannot be told."""
        places = places_of(self._whole, self._key)
        if len(self._whole.grid_axes) != 2:
            return turn_of_rows(places)
        try:
            return float(np.abs(self._angles).max())
        except ConfigError:
            return None

    def turned(self, category: Category, feature: Feature) -> Feature:
        half = _component(feature)
        kind = replace(feature.kind, component=replace(half, frame=self._frame))
        if half.frame is None or np.abs(self._angles).max() < _NOT_TURNED:
            return replace(feature, kind=kind)
        pair = [feature, partner_of(self._plan, category, feature, self._key)]
        turned = weighted_feature(self._cutter, self._weights[half.axis], pair, float_dtype(category))
        return with_caveat(replace(turned, kind=kind), _CAVEAT)

    @cached_property
    def _weights(self) -> dict[str, Weights]:
        count = self._plan.grid.size
        return turning_weights(np.arange(count), self._angles * (1 if self._frame == "earth" else -1), count)


def turning_weights(points: Array, angles: Array, count: int) -> dict[str, Weights]:
    """Return weights that turn the vectors at some of a grid's `count` points clockwise, in radians.

    There is one set for the x component and one for y. Its operands are that component, and then the other.
    """
    columns = points[:, None] + [0, count]
    return {
        axis: Weights.of(GRID, columns, np.stack([np.cos(angles), sign * np.sin(angles)], -1), [count] * 2)
        for axis, sign in (("x", 1), ("y", -1))
    }


def partner_of(plan: Plan, category: Category, feature: Feature, key: str) -> Feature:
    """Find the other component of a vector. Raises ConfigError if it is missing, or unlike this one."""
    half = _component(feature)
    counterpart = Component("y" if half.axis == "x" else "x", half.frame, feature.name)
    found = [
        other
        for some in (plan.categories[category.name], *plan.categories.values())
        for other in some.features
        if other.name == half.partner and other.kind.component == counterpart
    ]
    if not found:
        raise _half_a_pair(plan, [feature], key, "")
    partner = found[0]
    for component in (feature, partner):
        refuse_distorted(component, key, "a vector's component")
    is_alike = (
        set(partner.dims) == set(feature.dims)
        and same_units(partner.units, feature.units)
        and partner.kind.name == feature.kind.name
        and same_steps(partner.transform, feature.transform)
    )
    if not is_alike:
        raise ConfigError(
            f"{key} cannot turn {feature.name} and {partner.name}, which differ in their dimensions, units, "
            "kinds or transforms.",
            "Treat both halves of a vector alike, or turn them in a view that comes before this one.",
        )
    return partner


def _half_a_pair(plan: Plan, halves: list[Feature], key: str, reason: str) -> ConfigError:
    if spoiled := [half.name for half in halves if _component(half).partner == NO_PARTNER]:
        return ConfigError(
            f"{key} cannot turn {listing(spoiled)}: the extremes of components, and components with an "
            "offset, make no vector.",
            "Derive it in a view of this config, after the turning.",
        )
    return ConfigError(
        f"{key} cannot turn {listing(half.name for half in halves)}: the other half of the vector is not "
        f"in {plan.name}{reason}.",
        "Use a base that has both, and select one afterwards. If it has the other under an unusual name, "
        "pair them as in `kinds: {grid_vector: [[u, v]]}`. If no turning is needed, list it under "
        "`kinds.plain`.",
    )
