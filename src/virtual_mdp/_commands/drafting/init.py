"""`vmdp init` and `draft`, and the commented view that they make of an existing dataset or config."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..._config.paths import is_yaml, locate, working_directory
from ..._config.yaml_text import parse_yaml
from ..._config.yaml_values import YamlValue, plain
from ..._config.yaml_writing import inline_yaml
from ..._core import times
from ..._core.arrays import Array
from ..._core.errors import ConfigError, warn
from ..._core.text import command_text, is_a_mapping, mapping_name, printable
from ..._datastore.datastore import Datastore
from ..._datastore.opening import open_datastore
from ..._datastore.write_protection import refuse_overlap
from ..._formats.bases.mdp_dataset import NotMdpDatasetError
from ..._plan.axis import Axis
from ..._plan.features import GRID, Category
from ..._plan.kinds.settling import settled
from ..._plan.plan import Plan
from ..._statistics.suitability import recompute_key
from ..._storage.disk.atomic import refuse_existing, write_new_text
from ..._storage.urls import is_url, path_for_config, restore_secrets
from .draft import draft_from_sources
from .kind_comments import kind_comments
from .sources import is_config_file, is_store

# An axis with more labels than this is shown as a range, if it has an order.
_MOST_LISTED_LABELS = 20
_MOST_NOTES = 30


def base_keys(base: Datastore, directory: Path) -> dict[str, YamlValue]:
    """Return the keys with which a config in `directory` names `base` and pins its fingerprint."""
    keys: dict[str, YamlValue] = {}
    if base.config and is_a_mapping(base.config.entry):
        keys["base_datastore_config_path"] = plain(base.config.document)
    elif base.config:
        keys["base_datastore_config_path"] = path_for_config(str(base.config.entry), directory)
    elif base.dataset:
        store = base.dataset.store
        keys["base_dataset_path"] = store.named_at(path_for_config(store.location, directory))
    return {**keys, "base_fingerprint": base.fingerprint}


def init(given: Sequence[str], output: Path, overwrite: bool) -> str:
    """Write the config, and return what to tell the user."""
    if base := _as_a_base(given):
        refuse_overlap(output, base, "The output")
        write_new_text(output, _view_text(base, output.parent), overwrite)
        return f"Wrote {output}. Edit its `subsetting`, then check it with `vmdp info`."
    refuse_existing(output, overwrite)
    text, summary, notes = draft_from_sources(given, output)
    write_new_text(output, text, overwrite)
    shown = notes if len(notes) <= _MOST_NOTES else [*notes[:_MOST_NOTES], "  The config lists the rest."]
    next_step = f"Look it over, then run {command_text('vmdp', 'build', output)}."
    return "\n".join([f"Wrote {output}: {summary}.", *shown, next_step])


def draft(sources: object) -> dict[str, YamlValue]:
    """Return what `init` would write in the working directory, and warn of what it would say in comments."""
    directory = working_directory()
    paths = [] if isinstance(sources, Mapping) else _as_paths(sources)
    if base := _as_a_base(paths) if paths else open_datastore(sources):
        text, remarks = _view_text(base, directory), _open_kinds(base.plan)
    else:
        text = draft_from_sources(paths, directory / mapping_name("")).text
        # The first line only says what the file is.
        remarks = text.splitlines()[1:]
    if comments := [line.lstrip().removeprefix("# ") for line in remarks if line.lstrip().startswith("#")]:
        warn("\n  ".join(["The draft has these remarks:", *comments]))
    return dict(_with_secrets(plain(parse_yaml(text)), paths))


def _with_secrets(value: YamlValue, urls: list[str]) -> YamlValue:
    """Put back the credentials of `urls`. A file must not have them, but a mapping is never written."""
    if isinstance(value, dict):
        return {key: _with_secrets(item, urls) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_secrets(item, urls) for item in value]
    return restore_secrets(value, urls) if isinstance(value, str) and is_url(value) else value


def _as_paths(sources: object) -> list[str]:
    given = list(sources) if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources]
    paths = [os.fsdecode(each) for each in given if isinstance(each, str | os.PathLike)]
    if not paths or len(paths) < len(given):
        raise ConfigError(
            "`sources` is empty, or holds something that is no path.",
            "Pass a path or a glob, a list of those, or a config.",
        )
    return paths


def _as_a_base(given: Sequence[str]) -> Datastore | None:
    """Open a single config, or a dataset in mdp's or anemoi's layout. Return None for anything else."""
    if len(given) > 1:
        return None
    location = locate(given[0], Path.cwd(), "The path")
    if is_yaml(location) or is_config_file(location):
        return open_datastore(given[0])
    if not is_store(location):
        return None
    try:
        return open_datastore(given[0])
    except NotMdpDatasetError:
        return None


def _view_text(base: Datastore, directory: Path) -> str:
    *location_lines, fingerprint_line = (
        f"{key}: {inline_yaml(value)}" for key, value in base_keys(base, directory).items()
    )
    lines = [
        "# A virtual datastore. As it stands it is the whole base: delete or edit lines to narrow it.",
        *location_lines,
        f"{fingerprint_line}  # refuses a rebuilt base; delete this line to accept any",
        "",
        "subsetting:",
        '  # Names or globs such as "t*", in the order wanted; or {drop: [...]}.',
        *_subsetting_lines(base.plan),
        *_open_kinds(base.plan),
        "",
        "# The base's statistics are used by default. After a change of years, area or time step, recompute",
        "# them: uncomment the next line and run `vmdp build` on this file. diff_std keeps its meaning.",
        f"# statistics: {recompute_key(base.plan)}",
        *_splitting_lines(base.plan),
    ]
    return "\n".join(lines) + "\n"


def _open_kinds(plan: Plan) -> list[str]:
    return kind_comments([feature for _, feature in settled(plan).features()])


def _subsetting_lines(plan: Plan) -> list[str]:
    """List every feature, and show in comments a selection of everything along each other dimension."""
    lines = [line for category in plan.categories.values() for line in _feature_lines(category)]
    dims = [dim for dim in plan.dims if dim != GRID] + list(plan.grid_axes)
    lines += [f"  # {inline_yaml(dim)}: {_whole_axis_selector(plan, dim)}" for dim in dims]
    if plan.grid.lat_lon:
        latitudes, longitudes = (plan.grid.degrees(name).astype(float) for name in plan.grid.lat_lon)
        lines.append(f"  # area: {_enclosing_area(latitudes, longitudes)}")
    return lines


def _feature_lines(category: Category) -> list[str]:
    key = inline_yaml(category.feature_dim)
    if not category.features:
        return [f"  {key}: []"]
    names = [inline_yaml(name) for name in category.names]
    width = max(map(len, names))
    lines = [f"  {key}:"]
    for name, feature in zip(names, category.features, strict=True):
        comment = ", ".join(filter(None, (feature.attrs.get("long_name"), feature.attrs.get("units"))))
        lines.append(f"    - {name.ljust(width)}  # {printable(comment)}".rstrip(" #"))
    return lines


def _whole_axis_selector(plan: Plan, dim: str) -> str:
    """Write a selector that keeps every label of `dim`, as a list or as a range."""
    is_time, is_grid_axis = dim == plan.time_dim, dim in plan.grid_axes
    axis = Axis(dim, plan.grid.labels(dim)[0]) if is_grid_axis else plan.axis(dim)
    count = len(axis.values)
    if not is_time and not is_grid_axis and (count <= _MOST_LISTED_LABELS or not axis.is_ordered):
        labels = [axis.text(position) for position in range(count)]
        return f"[{', '.join(labels if axis.is_ordered else map(inline_yaml, labels))}]"
    step = f"step: {times.duration_text(plan.time_step)}" if is_time and plan.time_step else "stride: 1"
    start, end = axis.text(int(axis.numbers.argmin())), axis.text(int(axis.numbers.argmax()))
    return f"{{start: {start}, end: {end}, {step}}}  # {count:,} labels"


def _enclosing_area(latitudes: Array, longitudes: Array) -> str:
    """Write an `area` around all points. Its edges are rounded outwards to a hundredth of a degree."""
    north, east = (math.ceil(degrees.max() * 100) / 100 for degrees in (latitudes, longitudes))
    south, west = (math.floor(degrees.min() * 100) / 100 for degrees in (latitudes, longitudes))
    return f"{{north: {north:g}, west: {west:g}, south: {south:g}, east: {east:g}}}"


def _splitting_lines(plan: Plan) -> list[str]:
    if not plan.splits:
        return []
    split_lines = [
        f"#     {inline_yaml(name)}: {inline_yaml({'start': start, 'end': end})}"
        for name, (start, end) in plan.splits.items()
    ]
    return ["", "# splitting:", f"#   dim: {inline_yaml(plan.time_dim)}", "#   splits:", *split_lines]
