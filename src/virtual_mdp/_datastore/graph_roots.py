"""Where neural-lam keeps the graphs of a datastore: in `graph/<name>` under its root."""

from pathlib import Path

from .._operations.spatial.degrees import unwrap_longitudes, with_degrees
from .._plan.grid import Grid
from .._plan.plan import Plan
from .datastore import Datastore


def as_trained_on(plan: Plan) -> Plan:
    """Return the Plan as neural-lam gets it: in degrees, and with no jump in its longitudes."""
    return unwrap_longitudes(with_degrees(plan))


def graph_root(datastore: Datastore, grid: Grid) -> Path:
    """Return the root for graphs on `grid`, from `as_trained_on`. A changed grid has a subdirectory."""
    home = datastore.graph_home
    if not datastore.own_grid and grid.checksum == datastore.plan.grid.checksum:
        return home
    size = "x".join(map(str, grid.shape)) or grid.size
    return home / f"vmdp-grids/{size}-{grid.digest[:12]}"
