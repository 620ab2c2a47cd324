"""Stopping at a batch that is not finite, which would make the loss and then every weight NaN."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ..._core.errors import NonFiniteBatchError, listing
from ..._core.text import command_text
from .._batches.sample_windows import INITIAL_STEPS
from .._lam_datastore import VirtualMDPDatastore

# The places of these among a batch's parts. The targets lie between them.
_INITIAL, _FORCING = 0, 2


def on_after_batch_transfer(
    stock: Callable[..., Any], model: Any, batch: Any, *arguments: Any, **keywords: Any
) -> Any:
    """Raise for a batch that is not finite. It is checked after standardising, which may overflow."""
    standardised = stock(model, batch, *arguments, **keywords)
    if isinstance(model.datastore, VirtualMDPDatastore):
        fields = [
            part
            for part in standardised
            if torch.is_tensor(part) and part.is_floating_point() and part.numel()
        ]
        # The loss squares them, so a fill value such as 9.97e36 is as bad as an infinity.
        if not torch.stack([part.float().square().amax() for part in fields]).isfinite().all():
            raise _explain(model, batch, fields)
    return standardised


def _explain(
    model: Any, batch: Sequence[torch.Tensor], fields: Sequence[torch.Tensor]
) -> NonFiniteBatchError:
    datastore, config = model.datastore, model.datastore.config["config_path"]
    remedy = f"Run {command_text('vmdp', 'audit', config)}, and drop what it lists."
    is_bad = [~part.float().square().isfinite() for part in fields]
    part = next(number for number, marks in enumerate(is_bad) if marks.any())
    category = "state" if part < _FORCING else "forcing"
    names = datastore.get_vars_names(category)
    if part > _FORCING or not names:
        return NonFiniteBatchError(
            "a batch has values that are not finite at its boundary.", remedy, where=config
        )
    sample, step, point, column = is_bad[part].nonzero()[0].tolist()
    value, columns = batch[part][sample, step, point, column].item(), is_bad[part].shape[-1]
    width = columns // len(names)
    offset = step - INITIAL_STEPS if part == _INITIAL else step
    if part == _FORCING:
        # It has a window of steps for each feature, around the step of its target.
        offset += column % width - _past_forcing_steps(model)
    first_target = np.datetime64(int(batch[-1][sample, 0]), "ns")
    date = np.datetime_as_string(first_target + offset * np.timedelta64(datastore.step_length), "m")
    name = names[column // width]
    others = {
        names[other // width] for other in is_bad[part].flatten(0, -2).any(0).nonzero().ravel().tolist()
    }
    more = (
        f" That batch also has such values in {listing(sorted(others - {name}))}." if len(others) > 1 else ""
    )
    return NonFiniteBatchError(
        f"{category} {name} has the value {value:.6g} at {date}, which would make the loss NaN.{more}",
        remedy,
        where=config,
    )


def _past_forcing_steps(model: Any) -> int:
    return int(getattr(model.trainer.datamodule, "num_past_forcing_steps", 1))
