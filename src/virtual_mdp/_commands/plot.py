"""`vmdp plot`: one field, the domain within the base's, and the splits in time."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.arrays import Array
from .._core.errors import ConfigError, require
from .._datastore.resolve import open_datastore
from .._datastore.write_protection import refuse_overlap
from .._operations import labels
from .._operations.selectors import FeatureName, Keep
from .._plan.features import Category
from .._plan.plan import Plan
from .._reading.reader import Reader
from .._storage.atomic import writing_to

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GREY = "0.85"
_SPLIT_COLOURS = {"train": "#0072b2", "val": "#e69f00", "test": "#009e73"}


def plot(given: str, output: Path, feature: str | None, time: str | None) -> None:
    matplotlib = require("matplotlib", "plot", "Plotting")
    from matplotlib.figure import Figure

    datastore = root = open_datastore(given).warn()
    refuse_overlap(output, datastore, "The output")
    while root.bases:
        root = root.bases[0]
    # Names are text, even those with dollar signs.
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(10, 6.5), layout="constrained")
        axes = figure.subplot_mosaic(
            [["field", "domain"], ["time", "time"]], height_ratios=[3, 1.2], width_ratios=[3, 2]
        )
        figure.suptitle(Path(datastore.name).name)
        _draw_field(axes["field"], datastore.plan, feature, time)
        _draw_domain(axes["domain"], datastore.plan, root.plan)
        _draw_splits(axes["time"], datastore.plan, root.plan)
        if output.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
            raise ConfigError(f"{output} does not name a picture format.", "End it in .png, .pdf or .svg.")
        with writing_to(output):
            output.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(output, dpi=100)


def _plane(plan: Plan) -> tuple[str, str]:
    """The coordinates to draw along, horizontal first."""
    if len(plan.grid_axes) == 2:
        first, second = plan.grid_axes
        return (
            (second, first) if plan.grid.is_longitude(second) or second in ("x", "rlon") else (first, second)
        )
    if plan.grid.lat_lon is None:
        raise ConfigError(
            f"{plan.name} has neither two grid axes nor latitudes and longitudes.",
            "There is nothing to draw it on.",
        )
    return plan.grid.lat_lon[::-1]


def _draw_points(axes: Any, plan: Plan, values: Array, **style: Any) -> Any:
    names = _plane(plan)
    axes.set(xlabel=names[0], ylabel=names[1], aspect="equal")
    x, y = (plan.coords[name].values for name in names)
    if len(plan.grid_axes) != 2:
        return axes.scatter(x, y, c=values, s=max(1, 4000 / len(values) ** 0.75), **style)
    (xs, columns), (ys, rows) = (_evenly(one) for one in (x, y))
    image = np.full((len(ys), len(xs)), np.nan)
    image[rows, columns] = values
    return axes.pcolormesh(xs, ys, image, shading="nearest", rasterized=True, **style)


def _evenly(values: Array) -> tuple[Array, Array]:
    """Labels with empty cells on either side of a hole, which a cell would otherwise stretch across."""
    labels = np.unique(values)
    steps = np.diff(labels)
    if len(steps):
        holes = np.flatnonzero(steps > 2.5 * np.median(steps))
        labels = np.sort(
            np.concatenate([labels, labels[holes] + steps.min(), labels[holes + 1] - steps.min()])
        )
    return labels, np.searchsorted(labels, values)


def _find_feature(plan: Plan, wanted: str | None) -> tuple[Category, int]:
    """Find a feature by its name, with or without its category. Without a name, take the first."""
    for category, feature in plan.features():
        if wanted in (None, feature.name):
            return category, category.names.index(feature.name)
    return labels.find_feature(plan, FeatureName(str(wanted)), "--feature")


def _draw_field(axes: "Axes", plan: Plan, wanted: str | None, time: str | None) -> None:
    category, column = _find_feature(plan, wanted)
    feature = category.features[column]
    positions = dict.fromkeys(category.dims[:-1], 0)
    if time and plan.time_dim is not None and plan.time_dim in positions:
        steps = labels.select(plan.axis(plan.time_dim), Keep((time,)), "--time", plan.name)
        positions[plan.time_dim] = int(steps[0])
    selection = {dim: range(position, position + 1) for dim, position in positions.items()}
    values = Reader.of(plan, category.name).read(selection, range(column, column + 1))
    drawn = _draw_points(axes, plan, values.ravel())
    axes.figure.colorbar(drawn, ax=axes, label=feature.attrs.get("units", ""), shrink=0.8)
    places = [plan.axis(dim).text(position) for dim, position in positions.items()]
    axes.set_title(", ".join([feature.name, *places]))


def _draw_domain(axes: Any, plan: Plan, base: Plan) -> None:
    from matplotlib.colors import ListedColormap

    for one, colour in ((base, _GREY), (plan, _SPLIT_COLOURS["train"])):
        _draw_points(axes, one, np.ones(one.grid.size), cmap=ListedColormap([colour]))
    axes.locator_params(nbins=4)
    axes.set_title(f"{plan.grid.size:,} of the base's {base.grid.size:,} points")


def _draw_splits(axes: Any, plan: Plan, base: Plan) -> None:
    if plan.time_dim is None or base.time_dim is None:
        axes.set_axis_off()
        return
    rows = [
        ("base", base, range(base.size(base.time_dim)), _GREY),
        ("all steps", plan, range(plan.size(plan.time_dim)), "0.5"),
    ]
    rows += [
        (name, plan, plan.split_steps(name), _SPLIT_COLOURS.get(name, "#cc79a7")) for name in plan.splits
    ]
    for row, (_, owner, steps, colour) in enumerate(rows):
        numbers, width = owner.axis(str(owner.time_dim)).numbers, owner.time_step or 1
        parts = np.split(
            np.array(steps, int), [gap + 1 - steps.start for gap in owner.gaps if gap in steps[:-1]]
        )
        bars = [
            (numbers[part[0]] - width / 2, numbers[part[-1]] - numbers[part[0]] + width)
            for part in parts
            if len(part)
        ]
        axes.broken_barh(bars, (row - 0.35, 0.7), color=colour)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.invert_yaxis()
    axis = max((one.axis(str(one.time_dim)) for one in (base, plan)), key=lambda axis: np.ptp(axis.numbers))
    marks = np.unique(np.linspace(0, len(axis.values) - 1, 5).astype(int))
    axes.set_xticks(axis.numbers[marks], [axis.text(mark) for mark in marks.tolist()])
