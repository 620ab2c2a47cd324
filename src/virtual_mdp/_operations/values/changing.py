"""Putting steps on top of a feature's runs, and keeping its units, kind and statistics true."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._plan.features import Category, Feature
from ..._plan.kinds.kind import Formula
from ..._plan.plan import Plan
from ..._plan.runs.cutting import cut_features
from ..._plan.runs.transformed_run import Transformed
from ..._plan.transforms.arithmetic import Convert, TransformStep
from ..._plan.transforms.transform import distort
from .conversions import with_units


def with_changed_features(plan: Plan, change: Callable[[Category, Feature], Feature]) -> Plan:
    """Change features, and give their categories the dtype and the labels of units that they then need."""
    for category in plan.categories.values():
        features = tuple(change(category, feature) for feature in category.features)
        if features == category.features:
            continue
        dtype = np.result_type(*(feature.dtype for feature in features))
        units = category.feature_dim, np.array([feature.units for feature in features])
        plan = plan.with_category(replace(category, features=features).astype(dtype))
        plan = replace(plan, coords=plan.coords.assign_coords({f"{category.feature_dim}_units": units}))
    return plan


def converted(feature: Feature, step: Convert) -> Feature:
    """Return a feature with a settled kind in other units. That is no transform, and is never undone."""
    if (step.by, step.offset) == (1, 0):
        return with_units(feature, step.to)
    kind = feature.kind
    if kind.formula:
        numbers = {"scale": step.by, "offset": step.offset}
        kind = replace(kind, formula=Formula("virtual_mdp.functions.rescale", {"x": kind.formula}, numbers))
    return replace(with_units(_with_steps(feature, [step]), step.to), kind=kind)


def transformed(feature: Feature, steps: Sequence[TransformStep], fillers: Sequence[Feature]) -> Feature:
    """Return a feature with a settled kind after more steps. It gets its `Transform` from the caller."""
    is_distorted = feature.is_distorted or distort(steps, feature.kind)
    # A clock feature's formula gives its physical values.
    kind = replace(feature.kind, formula=None, is_distorted=is_distorted)
    return replace(_with_steps(feature, steps, fillers), kind=kind)


def _with_steps(feature: Feature, steps: Sequence[TransformStep], fillers: Sequence[Feature] = ()) -> Feature:
    dtype: np.dtype[Any] = np.result_type(feature.dtype, np.float32)
    runs = []
    for start, run in feature.runs_with_starts():
        beside = cut_features(fillers, str(feature.along), range(start, start + run.length))
        source = replace(feature, dtype=dtype, runs=(run,))
        runs.append(Transformed(run.length, (source, *beside), tuple(steps), dtype))
    return replace(feature, dtype=dtype, runs=tuple(runs), origin=None)
