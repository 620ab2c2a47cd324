"""`vmdp info`, and the summary after a build.

`describe` gives what `vmdp info --json` prints, so its keys must stay as they are.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from ..._core import times
from ..._core.errors import listing
from ..._core.text import size_text, table_text, under_heading
from ..._core.type_aliases import JsonObject
from ..._datastore.config_loading import reference_to
from ..._datastore.datastore import Datastore
from ..._datastore.opening import open_datastore
from ..._operations.time_axis import with_leads_as_durations
from ..._plan.features import GRID, Category
from ..._plan.kinds.settling import settled
from ..._plan.plan import Plan
from ..._plan.transforms.transform import Transform
from ..._storage import suffixes
from ..._storage.disk.checkpoint_record import describe_checkpoint
from . import costs
from .report import Report
from .statistics_notes import absence_lines, origin_lines

_Row: TypeAlias = tuple[str, str]

_SHOWN_STATISTICS = ("train__mean", "train__std", "train__diff_std")


def info(given: object) -> Report:
    """Describe a datastore, or what a checkpoint was trained on."""
    if (path := reference_to(given).config) and path.suffix == suffixes.CHECKPOINT:
        recorded = describe_checkpoint(path)
        return Report(recorded, _checkpoint_text(recorded))
    datastore = open_datastore(given).warn()
    facts = describe(datastore)
    return Report(facts, "\n".join([_info_text(facts), *origin_lines(datastore), *absence_lines(datastore)]))


def describe(datastore: Datastore, may_read: bool = True) -> JsonObject:
    """Gather the facts about a datastore. If it `may_read`, one time step is read to size a copy."""
    plan = datastore.plan
    return {
        "name": datastore.name,
        "kind": datastore.kind,
        "fingerprint": datastore.fingerprint,
        "features": {name: category.names for name, category in plan.categories.items()},
        "units": {
            name: {feature.name: feature.units for feature in category.features}
            for name, category in plan.categories.items()
        },
        "kinds": {
            name: {feature.name: feature.kind.text for feature in category.features}
            for name, category in settled(plan).categories.items()
        },
        "transforms": {
            name: {one.name: _transform_info(one.transform) for one in category.features if one.transform}
            for name, category in plan.categories.items()
        },
        "sizes": {dim: plan.size(dim) for dim in plan.dims},
        "grid": plan.grid.text,
        "time": _time_info(plan),
        "lead_times": _lead_times(plan),
        "splits": {
            name: {"start": start, "end": end, "steps": len(plan.split_steps(name))}
            for name, (start, end) in plan.splits.items()
        },
        "statistics": _statistics_info(plan),
        "lineage": list(datastore.lineage),
        **describe_costs(datastore, may_read),
        "warnings": datastore.warnings(),
    }


def describe_costs(datastore: Datastore, may_read: bool) -> JsonObject:
    """Gather just what `cost_rows` shows."""
    return {"bytes": _bytes_info(datastore, may_read), "read_amplification": costs.amplification(datastore)}


def _bytes_info(datastore: Datastore, may_read: bool) -> JsonObject:
    stored_bytes = costs.stored_bytes(datastore)
    copy_bytes = costs.copy_bytes(datastore.plan) if may_read else None
    is_virtual = datastore.kind != "dataset"
    return {
        "stored": stored_bytes if is_virtual else None,
        "copy": copy_bytes,  # None if the data was not read, or could not be
        "copy_uncompressed": datastore.plan.nbytes,
        "saved": copy_bytes - stored_bytes if is_virtual and copy_bytes is not None else None,
    }


def _transform_info(transform: Transform) -> JsonObject:
    return {
        "steps": transform.text,
        "physical_units": transform.units,
        "means": transform.means,
        "restores_nan": bool(transform.masks),
    }


def _time_info(plan: Plan) -> JsonObject | None:
    if plan.time_dim is None:
        return None
    axis = plan.axis(plan.time_dim)
    return {
        "dim": plan.time_dim,
        "start": axis.text(0),
        "end": axis.text(len(axis.values) - 1),
        "step": times.duration_text(plan.time_step) if plan.time_step else None,
        "steps": len(axis.values),
        "gaps": plan.gap_texts(),
        "left_out": list(plan.left_out),  # because a window is incomplete
    }


def _statistics_info(plan: Plan) -> JsonObject:
    origins = {feature.origin for _, feature in plan.features() if feature.origin and feature.origin.keys}
    complete = (key for each in plan.categories.values() for key in each.statistics if not each.lacking(key))
    return {
        "names": sorted({key.text for key in complete}),
        "from": sorted({origin.source for origin in origins}),
        "repeated_differencing": any(origin.like_mdp for origin in origins),
        "values": {name: _statistic_values(category) for name, category in plan.categories.items()},
    }


def _statistic_values(category: Category) -> dict[str, dict[str, float | None]]:
    """Return by feature and name the statistics that are a single number. None stands for not finite."""
    values: dict[str, dict[str, float | None]] = {name: {} for name in category.names}
    for key, variable in category.statistics.items():
        if variable.dims == (category.feature_dim,) and not key.is_of_statistics:
            lacking = set(category.lacking(key))
            for column, value in enumerate(variable.values.tolist()):
                if column not in lacking:
                    values[category.features[column].name][key.text] = value if math.isfinite(value) else None
    return values


def _lead_times(plan: Plan) -> list[str]:
    if plan.lead_dim is None:
        return []
    axis = with_leads_as_durations(plan).axis(plan.lead_dim)
    return [axis.text(position) for position in range(len(axis.values))]


def _info_text(facts: JsonObject) -> str:
    rows = [
        ("kind", facts["kind"]),
        ("fingerprint", facts["fingerprint"]),
        *_feature_rows(facts["features"]),
        *_dimension_rows(facts),
        *((f"split {name}", _split_text(split)) for name, split in facts["splits"].items()),
        ("statistics", _statistics_text(facts["statistics"])),
        *under_heading("transforms", _transform_texts(facts["transforms"])),
        *under_heading("lineage", map(_ancestor_text, facts["lineage"])),
        *cost_rows(facts),
    ]
    return f"{facts['name']}\n{table_text(rows, indent=2)}\n\n{table_text(_rows_by_feature(facts), indent=2)}"


def _rows_by_feature(facts: JsonObject) -> list[list[str]]:
    """Make the table with a row per feature: its units, the statistics that neural-lam uses, its kind."""
    values = facts["statistics"]["values"]
    keys = [key for key in _SHOWN_STATISTICS if key in facts["statistics"]["names"]]

    def cell(of_feature: Mapping[str, float | None], key: str) -> str:
        if key not in of_feature:
            return ""
        return "not finite" if of_feature[key] is None else f"{of_feature[key]:.6g}"

    rows = [["category", "feature", "units", *(key.replace("__", " ") for key in keys), "kind"]]
    for category, by_name in facts["units"].items():
        for name, units in by_name.items():
            cells = [cell(values[category][name], key) for key in keys]
            rows.append([category, name, units, *cells, facts["kinds"][category][name]])
    return rows


def _checkpoint_text(facts: JsonObject) -> str:
    transforms = {
        category: {name: _transform_info(Transform.from_json(stored)) for name, stored in by_name.items()}
        for category, by_name in facts.get("transforms", {}).items()
    }
    rows = [
        ("kind", f"checkpoint, of epoch {facts['epoch']} and step {facts['global_step']}"),
        *_feature_rows(facts["features"]),
        ("statistics", f"hash {facts['statistics_hash']}"),
        *under_heading("transforms", _transform_texts(transforms)),
        *under_heading("lineage", map(_ancestor_text, facts["lineage"])),
    ]
    return f"{facts['name']}\n{table_text(rows, indent=2)}"


def cost_rows(facts: JsonObject) -> list[_Row]:
    """Return the rows of the table that say what the datastore costs to store and to read."""
    amplifications = map(_amplification_text, facts["read_amplification"])
    return [_size_row(facts["bytes"]), *under_heading("read amplification", amplifications)]


def _feature_rows(features: Mapping[str, Sequence[str]]) -> list[_Row]:
    return [(category, f"{len(names)}: {listing(names, most=200)}") for category, names in features.items()]


def _dimension_rows(facts: JsonObject) -> list[_Row]:
    """Describe time first, then any other dimensions, and the grid last."""
    rows = []
    time = facts["time"]
    if time:
        every = f", every {time['step']}" if time["step"] else ""
        rows.append((time["dim"], f"{time['start']} to {time['end']}{every}, {time['steps']:,} steps"))
        if time["gaps"]:
            rows.append(("gaps", listing(time["gaps"], most=5)))
        rows += under_heading("left out", time["left_out"])
    time_dim = time["dim"] if time else None
    rows += [(dim, str(size)) for dim, size in facts["sizes"].items() if dim not in (GRID, time_dim)]
    if facts["lead_times"]:
        rows.append(("lead times", listing(facts["lead_times"], most=100)))
    return [*rows, ("grid", facts["grid"])]


def _transform_texts(transforms: Mapping[str, Mapping[str, JsonObject]]) -> Iterator[str]:
    for category, by_name in transforms.items():
        for name, transform in by_name.items():
            notes = [
                f"{category}.{name}: {transform['steps']}",
                *([f"from {transform['physical_units']}"] if transform["physical_units"] else []),
                *(f"the mean is {mean:.6g}" for mean in transform["means"] if mean is not None),
                *(["its NaN can be put back"] if transform["restores_nan"] else []),
            ]
            yield ", ".join(notes)


def _split_text(split: JsonObject) -> str:
    return f"{split['start']} to {split['end']}, {split['steps']:,} steps"


def _statistics_text(statistics: JsonObject) -> str:
    if not statistics["names"]:
        return "none"
    text = f"of {listing(statistics['from'])}"
    if statistics["repeated_differencing"]:
        text += "; diff_std is of the second difference, as in mdp 0.7"
    return text


def _ancestor_text(ancestor: JsonObject) -> str:
    key = f"{ancestor['inline']} in " if "inline" in ancestor else ""
    return f"{ancestor.get('kind')}: {key}{ancestor.get('dataset') or ancestor.get('config')}"


def _size_row(sizes: JsonObject) -> _Row:
    copy_text = f"{size_text(sizes['copy_uncompressed'])} uncompressed"
    if sizes["copy"] is not None:
        copy_text = f"about {size_text(sizes['copy'])} ({copy_text})"
    if sizes["stored"] is None:
        return "size", copy_text
    saved_bytes = sizes["saved"] or 0
    saving = f", so {size_text(saved_bytes)} saved" if saved_bytes > 0 else ""
    return "stored", f"{size_text(sizes['stored'])}; mdp's copy would take {copy_text}{saving}"


def _amplification_text(entry: JsonObject) -> str:
    subject = f"input {entry['input']}" if entry["input"] else entry["category"]
    factor = "computed on read" if entry["factor"] is None else f"{entry['factor']:.1f}x"
    remedy = f" (to lower it, {entry['remedy']})" if entry["remedy"] else ""
    return f"{subject}: {factor}{remedy}"
