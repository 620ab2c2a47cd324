"""Recording the grid, the boundary and the graph that a model was trained on. A forecast needs the same."""

from typing import Any

import numpy as np
from neural_lam.datastore import MDPDatastore

from ..._core.arrays import Array
from ..._core.digests import digest
from ..._core.errors import ConfigError
from ..._geometry.sphere import around
from ..._plan.grid import Grid
from ..._storage.disk.checkpoint_record import GridRecord

# Another format rounds the same coordinates otherwise, so they are sampled, and not hashed.
_SAMPLE_SIZE = 100
# In degrees for places, and as a share of the grid's extent for positions.
_TOLERANCE = 1e-4


def grid_record(model: Any) -> GridRecord:
    """Describe the grid of a model whose datastore is an `MDPDatastore`, as ours is too."""
    datastore = model.datastore
    return {
        "size": datastore.num_grid_points,
        "positions": _positions(datastore).tolist(),
        "places": _places(datastore).tolist(),
        "falling_axes": _falling_axes(datastore),
        "n_boundary_points": datastore._n_boundary_points,
        "boundary": _boundary_digest(datastore),
        "graph_root": str(datastore.root_path.absolute()),
        "edges": edges_digest(model),
    }


def _sample(points: Array) -> Array:
    chosen = np.linspace(0, len(points) - 1, min(len(points), _SAMPLE_SIZE)).astype(int)
    return np.asarray(points[chosen], np.float64)


def _positions(datastore: MDPDatastore) -> Array:
    return _sample(datastore.get_xy("state", stacked=True))


def _places(datastore: MDPDatastore) -> Array:
    """Return the latitudes and longitudes of the sample, or nothing if the points have none."""
    grid = Grid(datastore._ds.coords.to_dataset(), ())
    if grid.lat_lon is None or grid.coords[grid.lat_lon[0]].ndim > 1:
        return np.empty((0, 2))
    return _sample(np.stack([grid.degrees(name) for name in grid.lat_lon], 1))


def _falling_axes(datastore: MDPDatastore) -> list[bool]:
    labels = (datastore._ds[name].values for name in datastore.spatial_coordinates)
    return [bool(values[-1] < values[0]) for values in labels]


def _boundary_digest(datastore: MDPDatastore) -> str:
    return digest(datastore.boundary_mask.values != 0)


def edges_digest(model: Any) -> str:
    """Hash the edges of the graph that the model has loaded. The weights do not include them."""
    edges = {name: tensor for name, tensor in model.named_buffers() if "_edge_index" in name}
    return digest(*(edges[name].cpu().numpy() for name in sorted(edges)))


def refuse_other_grid(recorded: GridRecord, datastore: MDPDatastore) -> None:
    if difference := _difference(recorded, datastore):
        raise ConfigError(
            f"The checkpoint was trained on another grid: {difference}.",
            "Give the datastore the same points in the same order, with the same `cutout` and "
            "`extra.projection`. Or first fine-tune the model on this grid.",
        )


def _difference(recorded: GridRecord, datastore: MDPDatastore) -> str | None:
    if recorded["size"] != datastore.num_grid_points:
        return f"it had {recorded['size']:,} points, and the datastore has {datastore.num_grid_points:,}"
    old, new = np.array(recorded["places"]), _places(datastore)
    if not (len(old) and len(new)):
        if recorded["falling_axes"] != _falling_axes(datastore):
            return "an axis ran the other way"
    elif not np.allclose(around(new, old), old, 0, _TOLERANCE, equal_nan=True):
        return "its points had other latitudes and longitudes, or another order"
    old, new = np.array(recorded["positions"]), _positions(datastore)
    if not np.allclose(new, old, 1e-6, _TOLERANCE * np.ptp(old, axis=0).max()):
        return "its points had other values of x and y, or another order"
    if recorded["boundary"] != _boundary_digest(datastore):
        return "other points were its boundary"
    return None
