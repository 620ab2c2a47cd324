"""`domain_cropping`: keeping the points around another datastore."""

from typing import Annotated

from pydantic import Field

from ..._config.references import Use
from ..._config.schema import (
    EntryKeys,
    Keys,
)
from ..._core.errors import warn
from ..._operations.selecting.selectors import Ring
from ..._operations.spatial.cropping import crop_around
from ..._plan.plan import Plan
from ..lazy_values import with_grid_loaded
from ..step import Context, NamesDatastores, Step

_INTERIOR = "interior_dataset_config_path"


class CroppingKeys(Keys):
    interior_dataset_config_path: EntryKeys
    margin_width_degrees: Annotated[float, Field(ge=0, le=180)]
    include_interior_points: bool = False


def _apply(plan: Plan, keys: CroppingKeys, context: Context) -> Plan:
    interior = context.plans[f"domain_cropping.{_INTERIOR}"]
    ring = Ring(float(keys.margin_width_degrees), keys.include_interior_points)
    cropped = crop_around(with_grid_loaded(plan), with_grid_loaded(interior), ring, context.geometry)
    for message in cropped.warnings:
        warn(f"{context.path}: {message}")
    return cropped.plan


STEP = Step(
    "domain_cropping",
    CroppingKeys,
    _apply,
    paths=NamesDatastores(Use.GRID, under=_INTERIOR),
    recipe=lambda keys, _: keys.model_dump(exclude={_INTERIOR}),
)
