"""`vmdp plot` draws one field, the domain within the base's, and the splits in time; or a forecast."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from ..._core.arrays import Array
from ..._core.errors import ConfigError, suggest
from ..._core.warning_filters import quiet_libraries
from ..._datastore.opening import open_datastore
from ..._datastore.write_protection import refuse_overlap, refuse_overlap_with
from ..._exports.forecast_files import START, STEP, VALID_TIME, is_forecast_file, open_forecasts
from ..._geometry.sphere import around, central_longitude
from ..._operations.selecting import labels
from ..._operations.selecting.names import find_feature
from ..._operations.selecting.selectors import Keep
from ..._operations.spatial.degrees import with_degrees
from ..._plan.axis import Axis
from ..._plan.features import GRID, Category
from ..._plan.geography import find_lat_lon
from ..._plan.grid import IS_OUTER, Grid
from ..._plan.interior import interior_of
from ..._plan.plan import Plan
from ..._plan.transforms.in_datasets import masks_in
from ..._reading.reader import Reader
from ..._writing.pictures import COLOURS, picture

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import Collection
    from matplotlib.colors import Colormap

_MOST_STEPS, _MOST_COLUMNS = 6, 3
_GREY = "0.85"
_SPLIT_COLOURS = {"train": "#0072b2", "val": "#e69f00", "test": "#009e73"}


def plot(given: str, output: Path, feature: str | None, time: str | None) -> None:
    """Write the picture to `output`. By default it shows the first feature at the first time step."""
    if is_forecast_file(path := Path(given).expanduser()):
        refuse_overlap_with([output], [str(path.absolute())], "The output")
        with open_forecasts(path) as forecasts:
            _plot_forecast(forecasts, output, feature, time, given)
        return
    datastore = open_datastore(given).warn()
    refuse_overlap(output, datastore, "The output")
    *views, root = datastore, *datastore.ancestors()
    keys = {key for view in views for key in view.lineage[-1]}
    plan, base = with_degrees(datastore.plan), with_degrees(root.plan)
    title, fields = _fields(plan, feature, time)
    with picture(output, 4 + 6 * len(fields), 6.5) as figure:
        axes = figure.subplot_mosaic(
            [[*fields, "domain"], ["time"] * (len(fields) + 1)],
            height_ratios=[3, 1.2],
            width_ratios=[*(3 for _ in fields), 2],
        )
        figure.suptitle(Path(datastore.name).name)
        for note, (values, units) in fields.items():
            drawn = _draw_field(axes[note], plan, values)
            figure.colorbar(drawn, ax=axes[note], label=units, shrink=0.8)
            axes[note].set_title(f"{title}\n{note}".strip())
        _draw_domain(axes["domain"], plan, base, keys)
        _draw_splits(axes["time"], plan, base)


def _plot_forecast(
    forecasts: xr.Dataset, output: Path, feature: str | None, time: str | None, name: str
) -> None:
    """Draw some steps of the forecast that starts at `time`, for its first member and on one scale."""
    feature = feature.removeprefix("state.") if feature else str(next(iter(forecasts)))
    starts = Axis(START, forecasts[START].values)
    if feature not in forecasts.data_vars:
        raise ConfigError(f"--feature is '{feature}', which {name} lacks.", suggest(feature, forecasts))
    start = int(labels.select(starts, Keep((time,)), "--time", name)[0]) if time else 0
    steps = np.unique(np.linspace(0, forecasts.sizes[STEP] - 1, _MOST_STEPS).round().astype(int))
    maps = forecasts[feature].isel({START: start, STEP: steps, "ensemble_member": 0}, missing_dims="ignore")
    plane, hours = _plane_of_forecast(maps.load()), maps[STEP].values / np.timedelta64(1, "h")
    dates = Axis(VALID_TIME, maps[VALID_TIME].values)
    rows, columns = math.ceil(len(steps) / _MOST_COLUMNS), min(len(steps), _MOST_COLUMNS)
    with picture(output, 1.5 + 4 * columns, 0.5 + 3.5 * rows) as figure:
        figure.suptitle(f"{feature}, from {starts.text(start)}")
        for number, values in enumerate(maps.values):
            title = f"{dates.text(number)} (+{hours[number]:g} h)"
            axes = figure.add_subplot(rows, columns, number + 1, title=title)
            drawn = _draw_points(axes, plane, values.ravel())
            drawn.set_clim(float(maps.min()), float(maps.max()))
            axes.locator_params(nbins=4)
        figure.colorbar(drawn, ax=figure.axes, label=maps.attrs.get("units"), shrink=0.8)


def _plane_of_forecast(maps: xr.DataArray) -> "_Plane":
    lat_lon = find_lat_lon(maps.coords.variables)
    names = lat_lon if GRID in maps.dims else tuple(map(str, maps.dims[-2:]))
    if names is None:
        raise ConfigError(
            "The forecast has neither two axes nor latitudes.", "There is nothing to draw it on."
        )
    y, x = (each.values.ravel() for each in xr.broadcast(*(maps[name] for name in names)))
    if Grid(maps.coords.to_dataset(), ()).is_longitude(names[1]):
        x = around(x, central_longitude(x))
    return _Plane((names[1], names[0]), x, y, GRID not in maps.dims)


class _Plane(NamedTuple):
    """Where the points of a Plan are drawn."""

    names: tuple[str, str]  # the horizontal one first
    x: Array
    y: Array
    has_cells: bool  # The points lie in rows and columns.


def _plane(plan: Plan, along: tuple[str, str] | None = None, centre: float | None = None) -> _Plane:
    """Place the points by the coordinates `along`, or else by the grid's axes.

    Longitudes are wrapped around `centre`, or else around the grid's own.
    """
    names = along or _usual_names(plan)
    x, y = (plan.coords[name].values for name in names)
    if plan.grid.is_longitude(names[0]):
        x = around(x, central_longitude(x) if centre is None else centre)
    return _Plane(names, x, y, set(names) == set(plan.grid_axes))


def _usual_names(plan: Plan) -> tuple[str, str]:
    if len(plan.grid_axes) == 2:
        return plan.grid.xy_axes
    if plan.grid.lat_lon is None:
        raise ConfigError(
            f"{plan.name} has neither two grid axes nor latitudes and longitudes.",
            "There is nothing to draw it on.",
        )
    return plan.grid.lat_lon[::-1]


def _draw_points(
    axes: "Axes", plane: _Plane, values: Array, colours: "Colormap | None" = None
) -> "Collection":
    """Draw a cell for each point of a grid with two axes, and a dot for each point of any other."""
    axes.set(xlabel=plane.names[0], ylabel=plane.names[1], aspect="equal")
    if not plane.has_cells:
        size = max(1, 4000 / len(values) ** 0.75)
        return axes.scatter(plane.x, plane.y, c=values, s=size, cmap=colours, rasterized=True)
    (x_centres, columns), (y_centres, rows) = _cells(plane.x), _cells(plane.y)
    image = np.full((len(y_centres), len(x_centres)), np.nan)
    image[rows, columns] = values
    return axes.pcolormesh(x_centres, y_centres, image, shading="nearest", rasterized=True, cmap=colours)


def _cells(coordinate: Array) -> tuple[Array, Array]:
    """Return the centres of the cells along one axis, and the cell of each point.

    A hole gets an empty cell on either side, because its neighbours would otherwise stretch across it.
    """
    centres = np.unique(coordinate)
    steps = np.diff(centres)
    if len(steps):
        holes = np.flatnonzero(steps > 2.5 * np.median(steps))
        empty_cells = [centres[holes] + steps.min(), centres[holes + 1] - steps.min()]
        centres = np.sort(np.concatenate([centres, *empty_cells]))
    return centres, np.searchsorted(centres, coordinate)


def _find_feature(plan: Plan, wanted: str | None) -> tuple[Category, int]:
    """Find a feature by its name, with or without its category. Without a name, take the first."""
    for category, feature in plan.features():
        if wanted in (None, feature.name):
            return category, category.names.index(feature.name)
    return find_feature(plan, str(wanted), "--feature")


def _fields(plan: Plan, wanted: str | None, time: str | None) -> tuple[str, dict[str, tuple[Array, str]]]:
    """Return a title, and the values and units of each map by its note. A transformed feature has two."""
    category, column = _find_feature(plan, wanted)
    feature = category.features[column]
    positions = dict.fromkeys(category.dims[:-1], 0)
    if time and plan.time_dim is not None and plan.time_dim in positions:
        steps = labels.select(plan.axis(plan.time_dim), Keep((time,)), "--time", plan.name)
        positions[plan.time_dim] = int(steps[0])
    selection = {dim: range(position, position + 1) for dim, position in positions.items()}
    values = Reader.of(plan, category.name).read(selection, range(column, column + 1)).ravel()
    title = ", ".join([feature.name, *(plan.axis(dim).text(position) for dim, position in positions.items())])
    if (transform := feature.transform) is None:
        return title, {"": (values, feature.units)}
    masks = {name: mask.values for name, mask in masks_in(plan.coords).items()}
    physical = (transform.undo(values, masks), transform.units)
    return title, {"physical": physical, f"after {transform.text}": (values, feature.units)}


def _draw_field(axes: "Axes", plan: Plan, values: Array) -> "Collection":
    """Draw the values. A cutout's interior gets cells, as dots that suit the outer points would blur it."""
    from matplotlib.colors import Normalize

    plane = _plane(plan)
    if IS_OUTER not in plan.coords:
        return _draw_points(axes, plane, values)
    is_outer = plan.coords[IS_OUTER].values == 1
    inner = Grid(*interior_of(plan.coords))
    if not (inner.is_regular and is_outer.any()):
        return _draw_points(axes, plane, values)
    dots = _draw_points(axes, plane._replace(x=plane.x[is_outer], y=plane.y[is_outer]), values[is_outer])
    meshes, (rows, columns) = np.empty((3, *inner.shape)), (inner.labels(axis)[1] for axis in inner.axes)
    meshes[:, rows, columns] = np.stack([plane.x, plane.y, values])[:, ~is_outer]
    dots.norm = scale = Normalize(np.nanmin(values), np.nanmax(values))
    with quiet_libraries():
        return axes.pcolormesh(*meshes, shading="nearest", norm=scale, rasterized=True)


def _draw_domain(axes: "Axes", plan: Plan, base: Plan, keys: set[str]) -> None:
    """Draw the Plan's points on top of the base's. `keys` are those of the configs between the two."""
    from matplotlib.colors import ListedColormap

    # After `regrid` or `cutout`, only their latitudes and longitudes relate the two grids.
    shares_axes = len(plan.grid_axes) == 2 and plan.grid_axes == base.grid_axes and "regrid" not in keys
    lat_lon = plan.grid.lat_lon
    plane = _plane(plan, None if shares_axes or lat_lon is None else lat_lon[::-1])
    # The base may have no places for its cells, which a view got by `coords_from`.
    base_names = plane.names if shares_axes else base.grid.lat_lon and base.grid.lat_lon[::-1]
    if base_names:
        centre = float(plane.x.min() + plane.x.max()) / 2
        _draw_points(axes, _plane(base, base_names, centre), np.ones(base.grid.size), ListedColormap([_GREY]))
    axes.locator_params(nbins=4)
    if IS_OUTER in plan.coords:
        is_outer = plan.coords[IS_OUTER].values == 1
        _draw_points(axes, plane, is_outer, ListedColormap(COLOURS[:2])).set_clim(0, 1)
        axes.set_title(f"{np.sum(~is_outer):,} inner and {np.sum(is_outer):,} outer points")
        return
    _draw_points(axes, plane, np.ones(plan.grid.size), ListedColormap(COLOURS[:1]))
    relation = "of" if keys.isdisjoint(["coarsen", "regrid", "cutout"]) else "from"
    axes.set_title(f"{plan.grid.size:,} {relation} the base's {base.grid.size:,} points")


def _draw_splits(axes: "Axes", plan: Plan, base: Plan) -> None:
    if plan.time_dim is None or base.time_dim is None:
        axes.set_axis_off()
        return
    rows = [
        ("base", _bars(base, range(base.size(base.time_dim))), _GREY),
        ("all steps", _bars(plan, range(plan.size(plan.time_dim))), "0.5"),
    ]
    for split in plan.splits:
        rows.append((split, _bars(plan, plan.split_steps(split)), _SPLIT_COLOURS.get(split, "#cc79a7")))
    for number, (_, bars, colour) in enumerate(rows):
        axes.broken_barh(bars, (number - 0.35, 0.7), color=colour)
    axes.set_yticks(range(len(rows)), [label for label, _, _ in rows])
    axes.invert_yaxis()
    # After a `concat`, the datastore may span more time than its base.
    longest = max(base.axis(base.time_dim), plan.axis(plan.time_dim), key=lambda axis: np.ptp(axis.numbers))
    marks = np.unique(np.linspace(0, len(longest.values) - 1, 5).astype(int))
    axes.set_xticks(longest.numbers[marks], [longest.text(mark) for mark in marks.tolist()])


def _bars(plan: Plan, steps: range) -> list[tuple[float, float]]:
    """Return the start and the length, in ticks, of each stretch of `steps` that has no gap."""
    ticks, step_length = plan.axis(str(plan.time_dim)).numbers, plan.time_step or 1
    breaks = [gap + 1 - steps.start for gap in plan.gaps if gap in steps[:-1]]
    return [
        (ticks[stretch[0]] - step_length / 2, ticks[stretch[-1]] - ticks[stretch[0]] + step_length)
        for stretch in np.split(np.array(steps, int), breaks)
        if len(stretch)
    ]
