"""`vmdp info`, and the summary after a build."""

from typing import Any

from .._core import times
from .._core.errors import listing
from .._core.text import size_text, table_text
from .._datastore.datastore import Datastore
from .._plan.plan import Plan
from . import costs


def describe(datastore: Datastore, may_read: bool = True) -> dict[str, Any]:
    """Estimating the compressed size of a copy reads one time step."""
    plan = datastore.plan
    stored, copy = costs.stored_bytes(datastore), costs.copy_bytes(plan) if may_read else None
    is_virtual = datastore.kind != "dataset"
    return {
        "name": datastore.name,
        "kind": datastore.kind,
        "fingerprint": datastore.fingerprint,
        "features": {name: category.names for name, category in plan.categories.items()},
        "sizes": {dim: plan.size(dim) for dim in plan.dims},
        "grid": plan.grid.text,
        "time": _time(plan),
        "splits": {
            name: {"start": start, "end": end, "steps": len(plan.split_steps(name))}
            for name, (start, end) in plan.splits.items()
        },
        "statistics": _statistics(datastore),
        "lineage": list(datastore.lineage),
        "bytes": {
            "stored": stored if is_virtual else None,
            "copy": copy,
            "copy_uncompressed": plan.nbytes,
            "saved": copy - stored if is_virtual and copy is not None else None,
        },
        "read_amplification": costs.amplification(datastore),
        "warnings": datastore.warnings(),
    }


def _time(plan: Plan) -> dict[str, Any] | None:
    if plan.time_dim is None:
        return None
    axis, step = plan.axis(plan.time_dim), plan.time_step and times.duration_text(plan.time_step)
    ends = {"start": axis.text(0), "end": axis.text(len(axis.values) - 1)}
    return {"dim": plan.time_dim, **ends, "step": step, "steps": len(axis.values), "gaps": plan.gap_texts()}


def _statistics(datastore: Datastore) -> dict[str, Any]:
    categories = datastore.plan.categories.values()
    origins = {
        feature.origin for _, feature in datastore.plan.features() if feature.origin and feature.origin.keys
    }
    return {
        "names": sorted({key.text for category in categories for key in category.statistics}),
        "from": sorted({origin.source for origin in origins}),
        "repeated_differencing": any(origin.like_mdp for origin in origins),
    }


def as_text(info: dict[str, Any]) -> str:
    rows = [("kind", info["kind"]), ("fingerprint", info["fingerprint"])]
    rows += [(name, f"{len(names)}: {listing(names, most=200)}") for name, names in info["features"].items()]
    if time := info["time"]:
        every = f", every {time['step']}" if time["step"] else ""
        rows.append((time["dim"], f"{time['start']} to {time['end']}{every}, {time['steps']:,} steps"))
        rows += [("gaps", listing(time["gaps"], most=5))] * bool(time["gaps"])
    rows += [
        (dim, str(size))
        for dim, size in info["sizes"].items()
        if dim != "grid_index" and not (time and dim == time["dim"])
    ]
    rows.append(("grid", info["grid"]))
    rows += [
        (f"split {name}", f"{one['start']} to {one['end']}, {one['steps']:,} steps")
        for name, one in info["splits"].items()
    ]
    statistics = info["statistics"]
    how = "; diff_std is of the second difference, as in mdp 0.7" * statistics["repeated_differencing"]
    rows.append(("statistics", f"of {listing(statistics['from'])}{how}" if statistics["names"] else "none"))
    for number, entry in enumerate(info["lineage"]):
        rows.append(
            (
                "" if number else "lineage",
                f"{entry.get('kind')}: {entry.get('dataset') or entry.get('config')}",
            )
        )
    return f"{info['name']}\n{table_text([*rows, *cost_rows(info)], indent=2)}"


def cost_rows(info: dict[str, Any]) -> list[tuple[str, str]]:
    sizes = info["bytes"]
    copy = f"{size_text(sizes['copy_uncompressed'])} uncompressed"
    copy = copy if sizes["copy"] is None else f"about {size_text(sizes['copy'])} ({copy})"
    if sizes["stored"] is None:
        rows = [("size", copy)]
    else:
        saved = f", so {size_text(sizes['saved'])} saved" if (sizes["saved"] or 0) > 0 else ""
        rows = [("stored", f"{size_text(sizes['stored'])}; mdp's copy would take {copy}{saved}")]
    for number, entry in enumerate(info["read_amplification"]):
        subject = f"input {entry['input']}" if entry["input"] else entry["category"]
        factor = "computed on read" if entry["factor"] is None else f"{entry['factor']:.1f}x"
        remedy = f" (to lower it, {entry['remedy']})" if entry["remedy"] else ""
        rows.append(("" if number else "read amplification", f"{subject}: {factor}{remedy}"))
    return rows
