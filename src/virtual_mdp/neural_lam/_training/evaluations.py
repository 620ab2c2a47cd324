"""Recording what the rows and columns of an evaluation's CSV files are, which neural-lam does not."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..._core.digests import digest
from ..._storage.disk import evaluation_record


def on_test_epoch_end(stock: Callable[..., None], model: Any) -> None:
    directory = getattr(model.logger, "save_dir", None)
    if directory is None or not model.trainer.is_global_zero:
        stock(model)
        return
    # neural-lam counts on its example maps, or on its logger, to have made the directory.
    Path(directory).mkdir(parents=True, exist_ok=True)
    stock(model)
    if evaluation_record.metric_path(Path(directory), "rmse").exists():
        evaluation_record.write_record(Path(directory), _describe(model, Path(directory)))


def _describe(model: Any, run: Path) -> evaluation_record.Evaluation:
    datastore = model.datastore
    split = str(getattr(model.trainer.datamodule, "eval_split", "test"))
    state = datastore.get_dataarray("state", split)
    dates = np.datetime_as_string(state["analysis_time" if datastore.is_forecast else "time"].values, "m")
    is_interior = datastore.boundary_mask.values == 0
    row_count = len(evaluation_record.metric_path(run, "rmse").read_bytes().splitlines())
    return {
        "features": list(datastore.get_vars_names("state")),
        "units": list(datastore.get_vars_units("state")),
        "lead_seconds": [datastore.step_length.total_seconds() * (row + 1) for row in range(row_count)],
        "split": split,
        "period": [str(dates[0]), str(dates[-1]), len(dates)],
        "points": digest(np.asarray(datastore.get_xy("state", stacked=True), np.float32)[is_interior]),
        "point_count": int(is_interior.sum()),
        "checksums": evaluation_record.checksums_in(run),
    }
