"""What a `fill` gets after its config is applied: the value of its mean, and the mask of what it filled.

A config's `transform` is the last key that makes runs, so its steps are in the features' topmost ones.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._core.arrays import Array
from ..._core.digests import digest
from ..._plan.features import GRID, Category, Feature
from ..._plan.plan import Plan
from ..._plan.runs.transformed_run import Transformed
from ..._plan.runs.weights import Weights
from ..._plan.statistic_origins import TRAIN, Period
from ..._plan.transforms.arithmetic import Fill, TransformStep
from ..._plan.transforms.in_datasets import MASK_PREFIX, masks_in
from ..._plan.transforms.transform import Transform, same_steps
from ..selecting.names import FullName, by_full_name

#: Coordinates, by their names.
_Masks: TypeAlias = dict[str, tuple[str, Array]]


class Filling(NamedTuple):
    """What the data says about the `fill` of one feature."""

    mean: float | None = None
    #: The points that are NaN in every field, if there are some and no field has others.
    mask: Array | None = None


def last_steps(feature: Feature) -> tuple[TransformStep, ...]:
    """Return the steps that the last config gave a feature, unless another step has made its runs since."""
    run = feature.runs[0] if feature.transform else None
    return run.steps if isinstance(run, Transformed) else ()


def has_fill(feature: Feature) -> bool:
    return any(isinstance(step, Fill) for step in last_steps(feature))


def _lacks_its_mean(step: TransformStep) -> bool:
    return isinstance(step, Fill) and step.is_by_mean and step.mean is None


def _map_runs(feature: Feature, change: Callable[[Transformed], Transformed]) -> Feature:
    runs = (change(run) if isinstance(run, Transformed) else run for run in feature.runs)
    return replace(feature, runs=tuple(runs))


def before_the_steps(feature: Feature) -> Feature:
    """Return the feature as it is before its `last_steps`."""
    sources = [run.inputs[0] for run in feature.runs if isinstance(run, Transformed)]
    return replace(sources[0], name=feature.name, runs=tuple(source.runs[0] for source in sources))


def before_the_mean(feature: Feature) -> Feature | None:
    """Return the feature as its `fill: mean` meets it, or None if no such step lacks its value."""
    steps = last_steps(feature)
    position = next((position for position, step in enumerate(steps) if _lacks_its_mean(step)), None)
    if position is None:
        return None
    if not position:
        return before_the_steps(feature)
    earlier = tuple(step for step in steps[:position] if not isinstance(step, Fill))
    return _map_runs(feature, lambda run: replace(run, steps=earlier))


def with_lent_mean(feature: Feature, lent: Transform | None) -> Feature:
    """Give a `fill: mean` that lacks its value the lender's, provided that both have the same steps."""
    if not (feature.transform and lent and same_steps(feature.transform, lent)):
        return feature
    for position, fill in feature.transform.fills.items():
        if _lacks_its_mean(fill):
            feature = _with_mean(feature, lent.fills[position].mean, lent.fills[position].period)
    return feature


def _with_mean(feature: Feature, mean: float | None, period: Period | None) -> Feature:
    """Complete the first step that lacks its mean. Only beneath an unbuilt base is there another."""

    def completed(steps: tuple[TransformStep, ...], fill: Fill) -> tuple[TransformStep, ...]:
        first = next(filter(_lacks_its_mean, steps), None)
        return tuple(fill if step is first else step for step in steps)

    if mean is None or feature.transform is None:
        return feature
    steps = completed(feature.transform.steps, Fill("mean", mean, period=period))
    feature = replace(feature, transform=replace(feature.transform, steps=steps))
    return _map_runs(feature, lambda run: replace(run, steps=completed(run.steps, Fill("mean", mean))))


def with_fillings(plan: Plan, fillings: Mapping[FullName, Filling]) -> Plan:
    """Put the means into the features' runs and records, and the masks among the coordinates."""
    masks: _Masks = {}

    def filled(category: Category, feature: Feature) -> Feature:
        mean, mask = fillings.get((category.name, feature.name), Filling())
        feature = _with_mean(feature, mean, plan.period(TRAIN) if feature.along else None)
        if mask is None or feature.transform is None:
            return feature
        earlier = len(feature.transform.steps) - len(last_steps(feature))
        position = next(position for position in feature.transform.fills if position >= earlier)
        return replace(feature, transform=_with_mask(feature.transform, position, mask, masks))

    if not fillings:
        return plan
    plan = plan.map_with_category(filled)
    return replace(plan, coords=plan.coords.assign_coords(masks))


def _with_mask(transform: Transform, position: int, mask: Array, masks: _Masks) -> Transform:
    """Give a mask to the `fill` at `position`, and add it to `masks`."""
    # Features with the same mask share it, and so do the datastores of a `concat`.
    name = MASK_PREFIX + digest(np.packbits(mask), len(mask))[:12] if mask.any() else None
    if name:
        masks[name] = GRID, mask
    return transform.with_fill(position, replace(transform.fills[position], mask=name))


def with_masks_moved(result: Plan, sources: Sequence[Plan], weights: Weights) -> Plan:
    """Mask the points of a new grid that a filled value went into. `weights` made them from `sources`."""
    if not any(masks_in(plan.coords) for plan in (result, *sources)):
        return result
    masks: _Masks = {}
    features = [by_full_name(source) for source in sources]

    def old_mask(source: Plan, feature: Feature, position: int) -> Array:
        name = feature.transform.fills[position].mask if feature.transform else None
        return source.coords[name].values if name in source.coords else np.zeros(source.grid.size)

    def moved(category: Category, feature: Feature) -> Feature:
        transform = feature.transform
        if transform is None or GRID not in feature.dims:
            return feature
        originals = [by_name[category.name, feature.name] for by_name in features]
        for position in transform.fills:
            old = np.concatenate([old_mask(*pair, position) for pair in zip(sources, originals, strict=True)])
            transform = _with_mask(transform, position, abs(weights.matrix) @ old > 0, masks)
        return replace(feature, transform=transform)

    result = result.map_with_category(moved)
    return replace(result, coords=result.coords.drop_vars(masks_in(result.coords)).assign_coords(masks))
