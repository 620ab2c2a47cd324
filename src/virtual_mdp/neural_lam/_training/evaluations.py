"""Recording what the rows and columns of an evaluation's CSV files are, and the errors that they lack."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..._core.digests import digest
from ..._core.errors import ConfigError
from ..._core.progress import progress_bar
from ..._storage.disk import checkpoint_record, evaluation_record
from ..._storage.disk.evaluation_record import Errors, Evaluation
from .._batches.fast_loader import FastDataLoader
from .._batches.sampler import FastWeatherDataset
from .._lam_datastore import VirtualMDPDatastore, internals_of, statistics_unneeded
from . import checkpoints
from .scoring import ErrorSums, Scores

_SCORES = "_vmdp_scores"
_SAMPLE_OPTIONS = ("num_past_forcing_steps", "num_future_forcing_steps", "load_single_member")


def on_test_start(stock: Callable[..., None], model: Any) -> None:
    stock(model)
    vars(model)[_SCORES] = Scores(model, _split_of(model))


def common_step(stock: Callable[..., Any], model: Any, batch: Any) -> Any:
    result = stock(model, batch)
    if _SCORES in vars(model) and model.trainer.testing:
        vars(model)[_SCORES].add(model, batch, prediction=result[0])
    return result


def on_test_epoch_end(stock: Callable[..., None], model: Any) -> None:
    scores = vars(model).pop(_SCORES)
    scores.gather(model.trainer.world_size)
    directory = getattr(model.logger, "save_dir", None)
    if directory is None or not model.trainer.is_global_zero:
        stock(model)
        return
    run = Path(directory)
    # neural-lam counts on its example maps, or on its logger, to have made the directory.
    run.mkdir(parents=True, exist_ok=True)
    stock(model)
    if (table := evaluation_record.metric_path(run, "rmse")).exists():
        record = _describe(model.datastore, _split_of(model), len(table.read_bytes().splitlines()))
        record["checksums"] = evaluation_record.checksums_in(run)
        evaluation_record.write_record(run, _with_scores(record, scores))


def _split_of(model: Any) -> str:
    return str(getattr(model.trainer.datamodule, "eval_split", "test"))


def _describe(datastore: Any, split: str, lead_count: int) -> Evaluation:
    state = datastore.get_dataarray("state", split)
    dates = np.datetime_as_string(state["analysis_time" if datastore.is_forecast else "time"].values, "m")
    is_interior = datastore.boundary_mask.values == 0
    return {
        "features": list(datastore.get_vars_names("state")),
        "units": list(datastore.get_vars_units("state")),
        "lead_seconds": [datastore.step_length.total_seconds() * (row + 1) for row in range(lead_count)],
        "split": split,
        "period": [str(dates[0]), str(dates[-1]), len(dates)],
        "points": digest(np.asarray(datastore.get_xy("state", stacked=True), np.float32)[is_interior]),
        "point_count": int(is_interior.sum()),
        "checksums": {},
        "places": _places(datastore, is_interior),
    }


def _places(datastore: Any, is_interior: Any) -> str | None:
    grid = internals_of(datastore).grid if isinstance(datastore, VirtualMDPDatastore) else None
    if grid is None or grid.lat_lon is None:
        return None
    return digest(*(grid.degrees(name)[is_interior].astype(np.float32) for name in grid.lat_lon))


def _with_scores(record: Evaluation, scores: Scores) -> Evaluation:
    record["transformed"] = {
        name: {"units": transform.units, "steps": transform.text}
        for name, transform in scores.transforms.items()
    }
    # There are none if this neural-lam predicts by another method than `common_step`.
    if scores.first_targets:
        record["samples"] = digest(sorted(scores.first_targets))
        record["sample_count"] = len(scores.first_targets)
        record["physical"] = scores.physical.errors() if scores.transforms else {}
        record["persistence"] = scores.persistence.errors()
    return record


def score_persistence(config: str, checkpoint: Path, record: Evaluation) -> Errors:
    """Score persistence for an older evaluation, with the samples that its checkpoint's options give."""
    fingerprint, settings = _trained_with(checkpoint)
    with statistics_unneeded():
        datastore = VirtualMDPDatastore(config)
    leads = len(record["lead_seconds"])
    present = _describe(datastore, record["split"], leads)
    keys = ("features", "units", "lead_seconds", "period", "points")
    if fingerprint != datastore.config["fingerprint"] or any(
        present.get(key) != record.get(key) for key in keys
    ):
        raise ConfigError(f"{config} is not the datastore that it was evaluated on.")
    samples = FastWeatherDataset(datastore, split=record["split"], ar_steps=leads, **settings)
    sums, is_interior = ErrorSums(record["features"]), datastore.boundary_mask.values == 0
    with progress_bar("Scoring persistence", len(samples), "samples") as advance:
        for initial, targets, *_ in FastDataLoader(samples, pin_memory=False):
            sums.add_persistence(torch.cat([initial[:, -1:], targets], 1)[:, :, is_interior])
            advance(1)
    return sums.errors()


def _trained_with(checkpoint: Path) -> tuple[str, dict[str, Any]]:
    """Return the fingerprint of a checkpoint's datastore, and the options that made its samples."""
    checkpoints.allow_loading()
    try:
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True, mmap=True)
        options = {name: getattr(saved["hyper_parameters"]["args"], name) for name in _SAMPLE_OPTIONS}
        return saved[checkpoint_record.KEY]["lineage"][-1]["fingerprint"], options
    except (KeyError, AttributeError, RuntimeError, pickle.UnpicklingError) as error:
        raise ConfigError(f"{checkpoint} does not say how its samples were made.") from error
