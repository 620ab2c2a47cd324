"""`missing_chunks: fill`: making absent chunks read as their fill value, where they would be an error."""

from dataclasses import replace
from typing import Literal

from ..._plan.plan import Plan
from ..step import Context, Step


def _apply(plan: Plan, choice: str, context: Context) -> Plan:
    if choice != "fill":
        return plan
    return plan.map_features(lambda feature: feature.map_stored(lambda run: replace(run, fill_missing=True)))


STEP = Step[str]("missing_chunks", Literal["error", "fill"], _apply, also_for=("cutout",))
