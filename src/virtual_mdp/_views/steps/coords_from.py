"""`coords_from`: giving the grid the latitudes and longitudes that a file has."""

from ..._config.schema import Text
from ..._direct.sources.points_file import read_points
from ..._operations.spatial.adoption import adopt
from ..._plan.plan import Plan
from ..._storage.urls import is_url
from ..lazy_values import with_loaded
from ..step import Context, NamesFile, Step


def _apply(plan: Plan, location: str, context: Context) -> Plan:
    # The base's options are for its server, so a local file gets none.
    points = read_points(location, context.storage_options if is_url(location) else {})
    return adopt(with_loaded(plan, plan.grid_axes), points)


STEP = Step[str]("coords_from", Text, _apply, paths=NamesFile(), also_for=("concat",))
