"""Having a datastore give a checkpoint's statistics, so that a model made from it scales as it was trained.

All of neural-lam takes its statistics from `get_standardization_dataarray`, while it makes a model and later.
"""

import copy
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import xarray as xr
from neural_lam.datastore.base import BaseDatastore

from ..._core.errors import ConfigError, warn
from ..._storage.disk.checkpoint_record import Record, read_record, record_in, statistics_in
from .._lam_datastore import VirtualMDPDatastore, internals_of
from . import checkpoints

_Datastore = TypeVar("_Datastore", bound=BaseDatastore)
_METHOD, _NEW_STATISTICS = "get_standardization_dataarray", "_vmdp_has_new_statistics"
_IS_EVALUATED = "_vmdp_is_evaluated_on"
_CLAMPING = re.compile(r"\.(\w+_lims|clamp_\w+_idx)$")


@dataclass(frozen=True)
class _Statistics:
    """Replaces a datastore's `get_standardization_dataarray`. Unlike a closure, it can be pickled."""

    by_category: Mapping[str, xr.Dataset]

    def __call__(self, category: str) -> xr.Dataset:
        return self.by_category[category].copy(deep=True)


def for_checkpoint(
    datastore: _Datastore, checkpoint: str | os.PathLike[str], *, new_statistics: bool = False
) -> _Datastore:
    """Return a copy of `datastore` that gives the statistics which `checkpoint` was trained with.

    Make the model from the copy, and then load the checkpoint. With `new_statistics` the copy keeps the
    datastore's own, and the checkpoint loads even if they differ from those it was trained with.
    """
    adapted = copy.copy(datastore)
    checkpoints.allow_loading()
    adapt(adapted, read_record(Path(checkpoint)), new_statistics)
    return adapted


def adapt(datastore: BaseDatastore, record: Record | None, new_statistics: bool) -> None:
    """Do the work of `for_checkpoint` on the datastore itself, before any model is made from it."""
    for name in (_METHOD, checkpoints.SCALED_BY):
        vars(datastore).pop(name, None)
    vars(datastore)[_NEW_STATISTICS] = new_statistics
    if record and "statistics" in record and not new_statistics:
        vars(datastore)[_METHOD] = _Statistics(statistics_in(record))
        vars(datastore)[checkpoints.SCALED_BY] = record
    check(record, datastore)


def note_evaluation(datastore: BaseDatastore) -> None:
    """Say that checkpoints will be run on the datastore as they are, with no training."""
    vars(datastore)[_IS_EVALUATED] = True


def has_statistics_of_a_checkpoint(datastore: BaseDatastore) -> bool:
    return _METHOD in vars(datastore)


def check(record: Record | None, datastore: BaseDatastore) -> None:
    """Refuse a checkpoint that a model of this datastore would give other inputs than it was trained on."""
    if record:
        checkpoints.compare_features(record, datastore)
        checkpoints.compare_transforms(record, datastore, with_means=not vars(datastore).get(_NEW_STATISTICS))
        if vars(datastore).get(_IS_EVALUATED):
            checkpoints.refuse_other_time_step(record, datastore)
    if vars(datastore).get(_NEW_STATISTICS):
        return
    if record is None:
        _check_without_record(datastore)
        return
    checkpoints.compare_scaling(record, datastore)


def _check_without_record(datastore: BaseDatastore) -> None:
    """Warn of a checkpoint that plain neural-lam wrote, or refuse it if a build made our statistics.

    neural-lam alone trains with the statistics in a dataset, so it cannot have used those of a build.
    """
    if not isinstance(datastore, VirtualMDPDatastore):
        return
    internals = internals_of(datastore)
    if internals.has_built_statistics and not internals.lender:
        raise ConfigError(
            "The checkpoint does not record its statistics, and this datastore's were computed by "
            "`vmdp build`, so they may be others than it was trained with.",
            "Set `statistics: {from: <the dataset it was trained on>}`. "
            f"{checkpoints.NEW_STATISTICS_ADVICE}",
        )
    warn("The checkpoint records neither its features nor its statistics, so they cannot be compared.")


def on_load_checkpoint(stock: Callable[..., None], model: Any, checkpoint: dict[str, Any]) -> None:
    check(record_in(checkpoint), model.datastore)
    stock(model, checkpoint)
    if vars(model.datastore).get(_NEW_STATISTICS):
        # neural-lam keeps the limits of clamping among the weights, standardised with the old statistics.
        checkpoint["state_dict"].update(
            (name, tensor) for name, tensor in model.state_dict().items() if _CLAMPING.search(name)
        )
