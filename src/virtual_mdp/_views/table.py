"""The table of a virtual config's keys. They apply in this order, wherever they stand in the file."""

from dataclasses import replace
from typing import Any

import pydantic

from .._config.references import BASE
from .._config.schema import CommonKeys
from .._plan.kinds.settling import with_periods
from .._plan.plan import Plan
from .step import Context, Step, top_key
from .steps import (
    categories,
    coarsen,
    concat,
    converting,
    coords_from,
    cutout,
    derived_features,
    domain_cropping,
    extra,
    interpolate,
    join,
    missing_chunks,
    regrid,
    rename,
    splitting,
    stated_kinds,
    statistics_source,
    subsetting,
    transforming,
    turn_vectors,
    valid_times,
)

STEPS: tuple[Step[Any], ...] = (
    coords_from.STEP,
    categories.STEP,
    stated_kinds.STEP,
    converting.STEP,
    concat.STEP,
    join.STEP,
    join.ALIGN,
    missing_chunks.STEP,
    derived_features.STEP,
    valid_times.STEP,
    interpolate.STEP,
    subsetting.STEP,
    domain_cropping.STEP,
    turn_vectors.STEP,
    coarsen.STEP,
    regrid.STEP,
    cutout.STEP,
    transforming.STEP,
    rename.STEP,
    splitting.STEP,
    statistics_source.STEP,
    extra.STEP,
)

_FIELDS: dict[str, Any] = {step.key: (step.schema, step.default) for step in STEPS}
#: The schema of a whole virtual config.
VirtualKeys = pydantic.create_model("VirtualKeys", __base__=CommonKeys, __module__=__name__, **_FIELDS)


def apply_steps(context: Context) -> Plan:
    """Return the view's Plan, whose statistics are still those of its bases."""
    plans = {key: with_periods(plan) for key, plan in context.plans.items()}
    plan = plans[BASE]
    for step in STEPS:
        context = replace(context, plans=plans)
        plan = step.applied(plan, context)
        plans = {
            key: step.applied(other, context) if top_key(key) in step.also_for else other
            for key, other in plans.items()
        }
    return plan
