"""`vmdp init`: a commented config for an existing dataset."""

import math
from pathlib import Path

from .._config.yaml_writing import inline_yaml
from .._core import times
from .._core.text import printable
from .._datastore.datastore import Datastore
from .._datastore.resolve import open_datastore
from .._datastore.write_protection import refuse_overlap
from .._plan.axis import Axis
from .._plan.features import GRID
from .._plan.plan import Plan
from .._statistics.suitability import recompute_key
from .._storage.atomic import write_new_text
from .._storage.urls import path_for_config


def base_keys(base: Datastore, directory: Path) -> dict[str, str]:
    """How a config in `directory` names `base`, and pins it."""
    keys = {}
    if base.config:
        keys["base_datastore_config_path"] = path_for_config(str(base.config.entry), directory)
    elif base.dataset:
        keys["base_dataset_path"] = path_for_config(base.dataset.group.store.location, directory)
    return {**keys, "base_fingerprint": base.fingerprint}


def init(given: str, output: Path, overwrite: bool) -> None:
    base = open_datastore(given)
    refuse_overlap(output, base, "The output")
    *named, pin = (f"{key}: {inline_yaml(value)}" for key, value in base_keys(base, output.parent).items())
    lines = [
        "# A virtual datastore. As it stands it is the whole base: delete or edit lines to narrow it.",
        *named,
        f"{pin}  # refuses a rebuilt base; delete this line to accept any",
        "",
        "subsetting:",
        '  # Names or globs such as "t*", in the order wanted; or {drop: [...]}.',
        *_subsetting(base.plan),
        "",
        "# The base's statistics are used by default. After a change of years, area or time step, recompute",
        "# them: uncomment the next line and run `vmdp build` on this file. diff_std keeps its meaning.",
        f"# statistics: {recompute_key(base.plan)}",
        *_splitting(base.plan),
    ]
    write_new_text(output, "\n".join(lines) + "\n", overwrite)


def _subsetting(plan: Plan) -> list[str]:
    lines = []
    for category in plan.categories.values():
        lines.append(f"  {inline_yaml(category.feature_dim)}:{'' if category.features else ' []'}")
        names = [inline_yaml(name) for name in category.names]
        for name, feature in zip(names, category.features, strict=True):
            about = ", ".join(filter(None, (feature.attrs.get("long_name"), feature.attrs.get("units"))))
            lines.append(f"    - {name.ljust(max(map(len, names)))}  # {printable(about)}".rstrip(" #"))
    for dim in (*(dim for dim in plan.dims if dim != GRID), *plan.grid_axes):
        axis = Axis(dim, plan.grid.labels(dim)[0]) if dim in plan.grid_axes else plan.axis(dim)
        count = len(axis.values)
        if dim != plan.time_dim and dim not in plan.grid_axes and (count <= 20 or not axis.is_ordered):
            texts = map(axis.text, range(count))
            example = f"[{', '.join(texts if axis.is_ordered else map(inline_yaml, texts))}]"
        else:
            step = (
                f"step: {times.duration_text(plan.time_step)}"
                if dim == plan.time_dim and plan.time_step
                else "stride: 1"
            )
            low, high = (axis.text(int(at)) for at in (axis.numbers.argmin(), axis.numbers.argmax()))
            example = f"{{start: {low}, end: {high}, {step}}}  # {count:,} labels"
        lines.append(f"  # {inline_yaml(dim)}: {example}")
    if plan.grid.lat_lon:
        latitudes, longitudes = (plan.coords[name].values.astype(float) for name in plan.grid.lat_lon)
        north, east = (math.ceil(values.max() * 100) / 100 for values in (latitudes, longitudes))
        south, west = (math.floor(values.min() * 100) / 100 for values in (latitudes, longitudes))
        lines.append(f"  # area: {{north: {north:g}, west: {west:g}, south: {south:g}, east: {east:g}}}")
    return lines


def _splitting(plan: Plan) -> list[str]:
    splits = [
        f"#     {inline_yaml(name)}: {inline_yaml({'start': start, 'end': end})}"
        for name, (start, end) in plan.splits.items()
    ]
    return (
        ["", "# splitting:", f"#   dim: {inline_yaml(plan.time_dim)}", "#   splits:", *splits]
        if splits
        else []
    )
