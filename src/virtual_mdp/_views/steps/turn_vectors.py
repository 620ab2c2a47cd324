"""`turn_vectors`: turning vectors to the axes of the earth or of the grid, and then dropping features.

`subsetting` says which features stay, but one that goes may be needed to turn its other half.
"""

from functools import partial
from typing import Literal

from ..._config.references import BASE
from ..._core.errors import ConfigError
from ..._operations.spatial.turning import turn_vectors
from ..._plan.kinds.settling import settled
from ..._plan.plan import Plan
from ..lazy_values import with_grid_loaded
from ..step import Context, Step
from . import coords_from
from .subsetting import features_kept

#: These later keys need vectors that point east and north, so they are turned for them unasked.
_NEEDING_EARTH = ("regrid", "cutout")
_Wanted = Literal["earth", "grid", "as needed"]


def _apply(plan: Plan, frame: _Wanted, context: Context) -> Plan:
    needing = next((key for key in _NEEDING_EARTH if context.plans_under(key)), None)
    if needing and frame == "grid":
        raise ConfigError(
            f"turn_vectors is `grid`, but {needing} comes after it and turns them to east and north.",
            "To have them along the axes of the new grid, set it in a view of this config.",
        )
    select_features = partial(features_kept, context=context)
    if frame != "as needed":
        _refuse_without_vectors(plan)
    elif needing:
        frame = "earth"
    else:
        return select_features(plan)
    # The grid before any selection shows the direction of its axes best.
    whole = with_grid_loaded(coords_from.STEP.applied(context.plans[BASE], context))
    return turn_vectors(plan, frame, needing or "turn_vectors", context.geometry, select_features, whole)


def _refuse_without_vectors(plan: Plan) -> None:
    if not any(feature.kind.component for _, feature in settled(plan).features()):
        raise ConfigError(
            f"turn_vectors finds no vector in {plan.name}.",
            "Name the pairs, as in `kinds: {grid_vector: [[u, v]]}`, or remove the key.",
        )


STEP = Step[_Wanted]("turn_vectors", Literal["earth", "grid"], _apply, default="as needed")
