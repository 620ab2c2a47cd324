"""What would spoil a training run, found before it starts."""

import argparse
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._core import times
from .._core.errors import VirtualMDPError, listing
from .._plan.statistic_origins import StatisticKey
from .._statistics.suitability import caveats, difference_orders, recompute_key
from . import _graphs
from ._conventions import difference_text
from ._datastore import VirtualMDPDatastore
from ._sampler import sample_starts, window_length


class Finding(NamedTuple):
    level: str  # ok, warning or error
    text: str


def findings(config: Any, datastore: VirtualMDPDatastore, options: argparse.Namespace) -> list[Finding]:
    if not datastore.get_vars_names("state"):
        return [Finding("error", "the datastore has no state features. Train on one that has.")]
    found: list[Finding] = []
    for check in (
        _samples(datastore, options),
        _grid(datastore, options),
        _statistics(datastore),
        _convention(datastore),
        _names(config, datastore),
        _graph(datastore, options),
    ):
        try:
            for finding in check:
                found.append(finding)
        except VirtualMDPError as error:
            found.append(Finding("error", f"{error.finding}. {error.remedy}".rstrip()))
    return list(dict.fromkeys(found))


def _samples(datastore: VirtualMDPDatastore, options: argparse.Namespace) -> Iterator[Finding]:
    plan = datastore._plan
    if plan.time_dim and plan.coords[plan.time_dim].dtype.kind == "O":
        calendar = times.calendar_of(plan.coords[plan.time_dim].values)
        yield Finding(
            "error", f"neural-lam cannot use the {calendar} calendar. Train on data in the standard one."
        )
    if plan.gap_texts() and not datastore.is_forecast:
        yield Finding("warning", f"gaps in time: {listing(plan.gap_texts(), most=5)}")
    has_forcing = bool(datastore.get_vars_names("forcing"))
    for split in ("train", "val", "test"):
        level = "error" if split in ([options.eval] if options.eval else ["train", "val"]) else "warning"
        ar_steps = (
            options.ar_steps_train if split == "train" and options.eval != split else options.ar_steps_eval
        )
        future = options.num_future_forcing_steps * (has_forcing or not datastore.is_forecast)
        window = window_length(ar_steps, options.num_past_forcing_steps, future)
        if split not in plan.splits:
            yield Finding(level, f"there is no time step in a {split} split. Define one under `splitting`.")
            continue
        state: Any = datastore.get_dataarray("state", split)
        datastore.get_dataarray("forcing", split)
        starts = len(sample_starts(datastore, state, window))
        available = state.sizes["elapsed_forecast_duration" if datastore.is_forecast else "time"]
        members = 1 if options.load_single_member else state.sizes.get("ensemble_member", 1)
        flag = (
            "--ar_steps_train"
            if ar_steps == options.ar_steps_train and split == "train"
            else "--ar_steps_eval"
        )
        if not starts or available < window:
            yield Finding(
                level,
                f"{split}: no sample, as one needs {window} steps in a row and it has {available}. "
                f"Widen it, or lower {flag}.",
            )
        elif options.stock_sampler and not datastore.is_forecast and starts < available - window + 1:
            yield Finding(
                level,
                f"{split}: the stock sampler would step across gaps in time. Leave out --stock_sampler.",
            )
        else:
            yield Finding("ok", f"{split}: {starts * members:,} samples")


def _grid(datastore: VirtualMDPDatastore, options: argparse.Namespace) -> Iterator[Finding]:
    interior, grid = int((datastore.boundary_mask.values == 0).sum()), datastore._grid
    border = f"a boundary {datastore._n_boundary_points} points wide"
    if interior:
        yield Finding("ok", f"grid: {grid.text}; {interior:,} are interior, within {border}")
    else:
        yield Finding(
            "error",
            f"no interior point is left of {grid.text} within {border}. Widen the area, "
            "or lower `n_boundary_points`.",
        )
    if not grid.is_regular:
        yield Finding(
            "warning", "the grid is not a full rectangle, so neural-lam cannot draw its maps on evaluation."
        )
    for name in grid.axes if grid.is_regular else ():
        if (np.diff(grid.labels(name)[0]) < 0).any():
            yield Finding(
                "warning", f"{name} is not stored rising. As under `kind: mdp`, the graph takes it as rising."
            )
    if options.eval:
        _ = datastore.coords_projection


def _statistics(datastore: VirtualMDPDatastore) -> Iterator[Finding]:
    sound = True
    for category in ("state", "forcing", "static"):
        names = np.array(datastore.get_vars_names(category))
        if not len(names):
            continue
        datastore.get_standardization_dataarray(category)
        for op in ("std", "diff_std") if category == "state" else ("std",):
            values = datastore._ds[StatisticKey("train", op).variable_name(category)]
            if kept := [dim for dim in values.dims if dim != f"{category}_feature"]:
                sound = False
                yield Finding(
                    "error",
                    f"the {category} statistics are per {listing(kept)}. "
                    "Add that to their `dims` under `splitting`, and set "
                    f"`statistics: {recompute_key(datastore._plan)}`.",
                )
            elif (bad := ~(np.isfinite(values.values) & (values.values > 0))).any():
                sound = False
                yield Finding(
                    "error",
                    f"{op} is zero or NaN for the {category} features {listing(names[bad])}. Drop them, "
                    "or widen the train split.",
                )
    for caveat in caveats(datastore._plan):
        sound = False
        yield Finding("warning", f"the statistics were taken from other data: {caveat.text}")
    if sound:
        yield Finding("ok", "statistics: they describe this data, and no std is zero or NaN")


def _convention(datastore: VirtualMDPDatastore) -> Iterator[Finding]:
    orders, base = set(difference_orders(datastore._plan).values()), datastore._base_convention
    if not orders:
        return
    stated = f"diff_std is of the {difference_text(orders)} in time"
    if base is None or orders <= base.orders:
        yield Finding("ok", stated)
        return
    same_ops = ", with the base's `ops` in their order" if base.key == "recompute_like_mdp" else ""
    yield Finding(
        "warning",
        f"{stated}, but that of the base {base.name} is of the {difference_text(base.orders)}. neural-lam "
        "scales its loss by diff_std, so this run cannot be compared with runs on the base. "
        f"To match it, set `statistics: {base.key}`{same_ops}, and run `vmdp build`.",
    )


def _names(config: Any, datastore: VirtualMDPDatastore) -> Iterator[Finding]:
    state, training = datastore.get_vars_names("state"), config.training
    weights = getattr(training.state_feature_weighting, "weights", None)
    sections = {
        "state_feature_weighting.weights": weights or {},
        "output_clamping.lower": training.output_clamping.lower,
        "output_clamping.upper": training.output_clamping.upper,
    }
    for key, by_name in sections.items():
        if dropped := [name for name in by_name if name not in state]:
            yield Finding(
                "error",
                f"training.{key} names {listing(dropped)}, which the datastore's state lacks. "
                "Remove them there.",
            )
    if weights is not None and (lacking := [name for name in state if name not in weights]):
        yield Finding(
            "error", f"training.state_feature_weighting.weights lacks {listing(lacking)}. Give each a weight."
        )


def _graph(datastore: VirtualMDPDatastore, options: argparse.Namespace) -> Iterator[Finding]:
    name = options.graph or "multiscale"
    directory, remedy = _graphs.graph_directory(datastore, name), "Make one with `vmdp lam create_graph"
    if not _graphs.exists(directory):
        yield Finding(
            "error" if options.graph else "warning",
            f"there is no graph at {directory}. {remedy} --name {name}`.",
        )
    elif misfit := _graphs.misfit(datastore, directory):
        yield Finding("error", f"{misfit}. {remedy}`, under another --name.")
    else:
        yield Finding("ok", f"graph: {directory} fits")
