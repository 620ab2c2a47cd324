"""The command itself: checking the datastore against the checkpoint, and then running and writing."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import Array
from ..._core.errors import ConfigError, NonFiniteBatchError, in_file, warn
from ..._core.progress import progress_bar
from ..._datastore.datastore import Datastore
from ..._datastore.opening import open_datastore
from ..._datastore.opening_for_checkpoint import open_with_statistics_of
from ..._datastore.write_protection import refuse_new_source, refuse_overlap
from ..._exports.forecast_files import check_target, writing_forecasts
from ..._plan.grid import IS_OUTER
from ..._storage.disk.checkpoint_record import Record, read_record
from .._lam_datastore import VirtualMDPDatastore, internals_of, lam_datastore_of
from .._training import checkpoint_scaling, checkpoints
from .._training.grid_record import refuse_other_grid
from .forecast_layout import ForecastLayout
from .model_inputs import ModelInputs
from .raw_values import RawValues, bad_values
from .start_dates import check_starts, wanted_starts
from .trained_model import read_checkpoint, roll_out, trained_model


class Request(NamedTuple):
    config: str
    checkpoint: Path
    start: str
    end: str | None
    steps: int


class _Data(NamedTuple):
    opened: Datastore
    datastore: VirtualMDPDatastore
    record: Record  # the checkpoint's, or else what the datastore would put in one
    inputs: ModelInputs
    starts: list[int]


def forecast(request: Request, output: Path, overwrite: bool) -> str:
    """Write the forecasts to `output`, and return a summary."""
    if request.steps < 1:
        raise ConfigError(f"--steps is {request.steps}.", "Give the number of time steps to predict.")
    path, stored = request.checkpoint, read_record(request.checkpoint)
    with in_file(path):
        checkpoint = read_checkpoint(path)
    opened, datastore, record, inputs, starts = _open(request, stored, checkpoint["hyper_parameters"]["args"])
    refuse_overlap(output, opened, "The output")
    refuse_new_source(output, opened, "The output")
    check_target(output, overwrite)
    with in_file(path):
        model = trained_model(checkpoint, datastore, record.get("grid"))
    with in_file(opened.name):
        _refuse_bad_static(datastore, record)
        check_starts(inputs, starts)
    layout = ForecastLayout(datastore, inputs, starts, record)
    origin = {"checkpoint": str(path), "config": opened.name, "fingerprint": opened.fingerprint}
    with writing_forecasts(output, layout.template, origin, overwrite) as write:
        for position, state in _predictions(model, inputs, starts, path):
            write(position if datastore.is_ensemble else position[:2], layout.fields(state))
    sizes = ", ".join(f"{dim}: {size:,}" for dim, size in next(iter(layout.template.values())).sizes.items())
    return f"Wrote {output}: {len(layout.template)} variables over ({sizes}), computed on {model.device}."


def _predictions(
    model: Any, inputs: ModelInputs, starts: list[int], path: Path
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Yield each predicted state, after the numbers of its start, its step and its member."""
    names = model.datastore.get_vars_names("state")
    with progress_bar("Forecasting", len(starts) * inputs.member_count * inputs.steps, "steps") as advance:
        for (number, start), member in itertools.product(enumerate(starts), range(inputs.member_count)):
            for step, state in enumerate(roll_out(model, inputs, start, member)):
                if bad := bad_values(state, names):
                    raise NonFiniteBatchError(
                        f"the model gives {bad} at step {step + 1} from {inputs.date(start)}.",
                        "Nothing was written. Lower --steps, or check that its training converged.",
                        where=path,
                    )
                yield (number, step, member), state
                advance(1)


def _open(request: Request, record: Record | None, arguments: Any) -> _Data:
    """Open the datastore. A cutout is opened again if its inner data ends too soon, as in a real forecast."""
    window = (arguments.num_past_forcing_steps, arguments.num_future_forcing_steps)
    for looks_ahead in (False, True):
        if record and "statistics" in record:
            opened = open_with_statistics_of(request.config, request.checkpoint, looks_ahead)
        else:
            opened = open_datastore(request.config)
        datastore = _as_in_training(opened, record, request.checkpoint)
        trained_on = record or checkpoints.record_of(datastore)
        with in_file(opened.name):
            inputs = ModelInputs(datastore, trained_on, request.steps, *window)
            starts = wanted_starts(inputs, request.start, request.end)
        if IS_OUTER not in opened.plan.coords or not inputs.lack(starts[-1]):
            break
    return _Data(opened, datastore, trained_on, inputs, starts)


def _as_in_training(opened: Datastore, record: Record | None, path: Path) -> VirtualMDPDatastore:
    """Return the datastore with the checkpoint's statistics and boundary, or raise if it does not fit."""
    grid = record.get("grid") if record else None
    width = grid["n_boundary_points"] if grid else None
    if grid and opened.n_boundary_points not in (None, width):
        warn(f"The model keeps its boundary of {width} points, and not {opened.name}'s `n_boundary_points`.")
    datastore = lam_datastore_of(opened, width)
    checkpoint_scaling.note_evaluation(datastore)
    try:
        checkpoint_scaling.adapt(datastore, record, new_statistics=False)
        if grid:
            refuse_other_grid(grid, datastore)
    except ConfigError as error:
        # Only training has that flag.
        remedy = error.remedy.removesuffix(checkpoints.NEW_STATISTICS_ADVICE).strip()
        raise ConfigError(error.cause, remedy or "Give the datastore of its training.", where=path) from None
    if not grid:
        warn(f"{path} does not record its grid, boundary and graph, so the datastore's are taken for those.")
    return datastore


def _refuse_bad_static(datastore: VirtualMDPDatastore, record: Record) -> None:
    static = datastore.get_dataarray("static", None)
    if static is None:
        return
    raw, points = RawValues(internals_of(datastore).plan, "static", record), np.arange(len(static))
    if bad := bad_values(static.values, datastore.get_vars_names("static")) or raw.fault({}, points):
        raise ConfigError(
            f"static has {bad}, so no forecast can be made.", "Take it from the data of the training."
        )
