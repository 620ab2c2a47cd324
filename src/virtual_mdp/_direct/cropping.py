"""`output.domain_cropping` of an mdp config, which keeps the same points as that key does in a view."""

from .._core.errors import ConfigError
from .._operations.selecting.selectors import Ring
from .._operations.spatial.cropping import Cropping, crop_around
from .._plan.plan import Plan
from .parsed_config import ParsedCropping


def crop(plan: Plan, interior: Plan, keys: ParsedCropping) -> Cropping:
    margin = float(keys.margin_width_degrees)
    if not 0 <= margin <= 180:
        raise ConfigError(
            f"output.domain_cropping.margin_width_degrees is {margin:g}.", "It takes 0 to 180 degrees of arc."
        )
    ring = Ring(margin, keys.include_interior_points)
    # The build stores the points themselves, so there is no answer to keep.
    return crop_around(plan, interior, ring, lambda question, places, work_out: work_out())
