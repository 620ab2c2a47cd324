"""Where neural-lam keeps the graphs of a datastore: in `graph/<name>` under its root."""

from pathlib import Path

from .._operations.spatial.degrees import unwrap_longitudes, with_degrees
from .._plan.grid import Grid
from .._plan.plan import Plan
from .datastore import Datastore


def as_trained_on(plan: Plan) -> Plan:
    """neural-lam gets places in degrees, and an area across the seam of the longitudes in one piece."""
    return unwrap_longitudes(with_degrees(plan))


def graph_root(datastore: Datastore, grid: Grid) -> Path:
    """`grid` is as neural-lam gets it. One that is not the base's has a directory of its own."""
    home = datastore.graph_home
    if not datastore.own_grid and grid.checksum == datastore.plan.grid.checksum:
        return home
    size = "x".join(map(str, grid.shape)) or grid.size
    return home / f"vmdp-grids/{size}-{grid.digest[:12]}"
