"""`domain_cropping`: keeping the points around another datastore."""

from typing import Annotated

from pydantic import Field

from ..._config.references import Use
from ..._config.schema import EntryKeys, Keys
from ..._core.errors import warn
from ..._operations.spatial.cropping import crop_around
from ..._plan.plan import Plan
from ..lazy_values import with_grid_loaded
from ..step import Context, NamesDatastores, Step

_INTERIOR = "interior_dataset_config_path"


class DomainCroppingKeys(Keys):
    interior_dataset_config_path: EntryKeys
    margin_width_degrees: Annotated[float, Field(ge=0, le=180)]
    include_interior_points: bool = False


def _apply(plan: Plan, keys: DomainCroppingKeys, context: Context) -> Plan:
    interior = with_grid_loaded(context.plans[f"{STEP.key}.{_INTERIOR}"])
    cropped = crop_around(with_grid_loaded(plan), interior, keys, STEP.key, context.geometry)
    for message in cropped.warnings:
        warn(f"{context.path}: {message}")
    return cropped.plan


STEP: Step[DomainCroppingKeys] = Step(
    "domain_cropping",
    DomainCroppingKeys,
    _apply,
    paths=NamesDatastores(Use.GRID, under=_INTERIOR),
    recipe=lambda keys, _: keys.model_dump(exclude={_INTERIOR}),
)
