"""Making neural-lam's maps safe for any grid. They take each for a rectangle whose axes rise."""

from collections.abc import Callable
from typing import Any

import xarray as xr

from ..._core.errors import warn
from .._lam_datastore import VirtualMDPDatastore, internals_of
from .coastlines import without_downloads

_NOTE = "neural-lam draws maps only of a full rectangle of points, so they are skipped."


def cannot_draw(datastore: object) -> bool:
    """Tell whether a map has to be skipped, and if so, say that."""
    is_skipped = isinstance(datastore, VirtualMDPDatastore) and not internals_of(datastore).grid.is_regular
    if is_skipped:
        warn(f"{_NOTE} The loss at each point is in mean_spatial_loss.pt.")
    return is_skipped


def plot_examples(stock: Callable[..., None], model: Any, *arguments: Any, **keywords: Any) -> None:
    if not cannot_draw(model.datastore):
        stock(model, *arguments, **keywords)


def plot_spatial_error(
    stock: Callable[..., Any], error: Any, datastore: object, *arguments: Any, **keywords: Any
) -> Any:
    """Draw the map, or a note of why there is none, since the caller saves a figure either way."""
    if not cannot_draw(datastore):
        return stock(error, datastore, *arguments, **keywords)
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1))
    figure.text(0.5, 0.5, _NOTE, horizontalalignment="center")
    return figure


def plot_on_axis(
    stock: Callable[..., Any], ax: Any, da: Any, datastore: object, *arguments: Any, **keywords: Any
) -> Any:
    """Draw a field in the order of the grid's points. Unstacking has sorted it, but not its positions."""
    if isinstance(datastore, VirtualMDPDatastore) and isinstance(da, xr.DataArray):
        grid = internals_of(datastore).grid
        if set(da.dims) == set(grid.axes):
            by_point = {axis: xr.Variable("point", grid.coords[axis].values) for axis in grid.axes}
            da = xr.DataArray(da.sel(by_point).values)
    with without_downloads(ax):
        return stock(ax, da, datastore, *arguments, **keywords)
