"""Finding what would spoil a training run, before it starts."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from neural_lam.config import NeuralLAMConfig

from ..._core import times
from ..._core.errors import VirtualMDPError, listing
from ..._plan.grid import IS_OUTER
from ..._plan.plan import Plan
from ..._statistics.suitability import difference_orders, difference_text
from .. import _graphs
from .._batches.sample_windows import sample_starts, window_length
from .._conventions import DifferenceConvention
from .._lam_datastore import DatastoreInternals, VirtualMDPDatastore, internals_of
from .._training.checkpoint_scaling import has_statistics_of_a_checkpoint
from .loader_checks import check_shuffling
from .training_options import TrainingOptions
from .value_checks import check_fields, check_statistics
from .verdicts import Finding, Level, error_finding


def run_checks(
    config: NeuralLAMConfig, datastores: Sequence[VirtualMDPDatastore], options: TrainingOptions
) -> list[Finding]:
    """Return each distinct finding. An error that a check raises ends only that check, as a finding."""
    datastore, *boundaries = datastores
    if not datastore.get_vars_names("state"):
        return [Finding("error", "the datastore has no state features. Train on one that has.")]
    internals = internals_of(datastore)
    # These are generators, so each does its work only in the loop below.
    checks = (
        _check_samples(datastore, internals.plan, options),
        _check_grid(datastore, internals, options),
        _check_scaling(datastore, internals),
        check_fields(datastore, options.splits),
        _check_feature_names(config, datastore),
        _check_graph(datastore, options),
        check_shuffling(datastore, options),
        *(
            _check_boundary(boundary, options)
            for boundary in boundaries
            if isinstance(boundary, VirtualMDPDatastore)
        ),
    )
    findings: list[Finding] = []
    for check in checks:
        try:
            for finding in check:
                findings.append(finding)
        except VirtualMDPError as error:
            findings.append(error_finding(error))
    return list(dict.fromkeys(findings))


def _check_samples(datastore: VirtualMDPDatastore, plan: Plan, options: TrainingOptions) -> Iterator[Finding]:
    if plan.time_dim and plan.coords[plan.time_dim].dtype.kind == "O":
        calendar = times.calendar_of(plan.coords[plan.time_dim].values)
        yield Finding(
            "error", f"neural-lam cannot use the {calendar} calendar. Train on data in the standard one."
        )
    if plan.gap_texts() and not datastore.is_forecast:
        yield Finding("note", f"gaps in time: {listing(plan.gap_texts(), most=5)}")
    for split in ("train", "val", "test"):
        level: Level = "error" if split in options.splits else "warning"
        if split in plan.splits:
            yield _check_split(datastore, split, options, level)
        else:
            yield Finding(level, f"there is no time step in a {split} split. Define one under `splitting`.")


def _check_split(
    datastore: VirtualMDPDatastore, split: str, options: TrainingOptions, problem_level: Level
) -> Finding:
    """Count the samples of a split, or say why it cannot be sampled."""
    state = datastore.get_dataarray("state", split)
    assert state is not None
    datastore.get_dataarray("forcing", split)  # This raises if neural-lam cannot use the forcing.
    has_forcing = bool(datastore.get_vars_names("forcing"))
    is_trained_on = split == "train" and options.eval != "train"
    ar_steps = options.ar_steps_train if is_trained_on else options.ar_steps_eval
    future_steps = 0 if datastore.is_forecast and not has_forcing else options.num_future_forcing_steps
    window = window_length(ar_steps, options.num_past_forcing_steps, future_steps)
    start_count = len(sample_starts(datastore, state, window))
    step_count = state.sizes["elapsed_forecast_duration" if datastore.is_forecast else "time"]

    if not start_count or step_count < window:
        flag = "--ar_steps_train" if is_trained_on else "--ar_steps_eval"
        return Finding(
            problem_level,
            f"{split}: no sample, as one needs {window} steps in a row and it has {step_count}. "
            f"Widen it, or lower {flag}.",
        )
    if options.stock_sampler and not datastore.is_forecast and start_count < step_count - window + 1:
        return Finding(
            problem_level,
            f"{split}: the stock sampler would step across gaps in time. Leave out --stock_sampler.",
        )
    member_count = 1 if options.load_single_member else state.sizes.get("ensemble_member", 1)
    return Finding("ok", f"{split}: {start_count * member_count:,} samples")


def _check_grid(
    datastore: VirtualMDPDatastore, internals: DatastoreInternals, options: TrainingOptions
) -> Iterator[Finding]:
    grid = internals.grid
    interior_count = np.count_nonzero(datastore.boundary_mask.values == 0)
    boundary = f"a boundary {internals.n_boundary_points} points wide"
    if IS_OUTER in grid.coords:
        boundary = "a boundary of the cutout's outer points"
    if interior_count:
        yield Finding("ok", f"grid: {grid.text}; {interior_count:,} are interior, within {boundary}")
    else:
        yield Finding(
            "error",
            f"no interior point is left of {grid.text} within {boundary}. Widen the area, "
            "or lower `n_boundary_points`.",
        )
    if not grid.is_regular:
        yield Finding("warning", "the grid is not a full rectangle, so evaluation skips neural-lam's maps.")
    for name in internals.nodes.mirrored_axes:
        yield Finding(
            "ok", f"{name} is not stored rising. As under `kind: mdp`, the graph is its exact mirror image"
        )
    if not internals.nodes.has_axes:
        source = "extra.projection" if "projection" in internals.plan.extra else "the default"
        yield Finding("ok", f"positions: in {type(datastore.coords_projection).__name__}, which is {source}")
    elif options.eval and grid.is_regular:
        _ = datastore.coords_projection  # Evaluation draws maps, and this raises if it could not.


def _check_boundary(boundary: VirtualMDPDatastore, options: TrainingOptions) -> Iterator[Finding]:
    internals = internals_of(boundary)
    yield Finding("ok", f"boundary: {internals.grid.text}, from {internals.plan.name}")
    for finding in chain(check_statistics(boundary), check_fields(boundary, options.splits)):
        yield finding._replace(text=f"boundary: {finding.text}")


def _check_scaling(datastore: VirtualMDPDatastore, internals: DatastoreInternals) -> Iterator[Finding]:
    if has_statistics_of_a_checkpoint(datastore):
        yield Finding("ok", "statistics: the checkpoint's own. --new_statistics takes the datastore's")
        return
    yield from check_statistics(datastore)
    # Whoever borrows statistics compares with their lender, and not with the base.
    yield from _check_convention(internals.plan, None if internals.lender else internals.base_convention)


def _check_convention(plan: Plan, base: DifferenceConvention | None) -> Iterator[Finding]:
    """Warn if `diff_std` is of another difference in time than the base's."""
    orders = set(difference_orders(plan).values())
    if not orders:
        return
    statement = f"diff_std is of the {difference_text(orders)} in time"
    if base is None or orders <= base.orders:
        yield Finding("ok", statement)
        return
    same_ops = ", with the base's `ops` in their order" if base.recompute_key == "recompute_like_mdp" else ""
    yield Finding(
        "warning",
        f"{statement}, but that of the base {base.datastore_name} is of the {difference_text(base.orders)}. "
        "neural-lam scales its loss by diff_std, so this run cannot be compared with runs on the base. "
        f"To match it, set `statistics: {base.recompute_key}`{same_ops}, and run `vmdp build`.",
    )


def _check_feature_names(config: NeuralLAMConfig, datastore: VirtualMDPDatastore) -> Iterator[Finding]:
    state_names, training = datastore.get_vars_names("state"), config.training
    weights = getattr(training.state_feature_weighting, "weights", None)
    sections = {
        "state_feature_weighting.weights": weights or {},
        "output_clamping.lower": training.output_clamping.lower,
        "output_clamping.upper": training.output_clamping.upper,
    }
    for key, values_by_feature in sections.items():
        if dropped := [name for name in values_by_feature if name not in state_names]:
            yield Finding(
                "error",
                f"training.{key} names {listing(dropped)}, which the datastore's state lacks. "
                "Remove them there.",
            )
    if weights is not None and (lacking := [name for name in state_names if name not in weights]):
        yield Finding(
            "error", f"training.state_feature_weighting.weights lacks {listing(lacking)}. Give each a weight."
        )


def _check_graph(datastore: VirtualMDPDatastore, options: TrainingOptions) -> Iterator[Finding]:
    name = options.graph or "multiscale"
    directory, remedy = (
        _graphs.graph_directory(datastore, name),
        "Make one with `vmdp lam create_graph_with_wmg",
    )
    if not _graphs.exists(directory):
        yield Finding(
            "error" if options.graph else "warning",
            f"there is no graph at {directory}. {remedy} --name {name}`.",
        )
    elif mismatch := _graphs.mismatch(datastore, directory):
        yield Finding("error", f"{mismatch}. {remedy}`, under another --name.")
    else:
        yield Finding("ok", f"graph: {directory} fits")
