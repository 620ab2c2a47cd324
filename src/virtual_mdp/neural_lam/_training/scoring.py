"""The errors that neural-lam does not give: of transformed features in physical units, and of persistence.

An RMSE cannot be converted afterwards, so they are added up batch by batch. Tensors here are over
(sample, step, interior point, feature).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..._storage.disk.evaluation_record import Errors
from .true_values import TrueValues


class ErrorSums:
    """Sums over samples and points, for each lead time and feature."""

    def __init__(self, features: Sequence[str]) -> None:
        self._features = features
        #: Of the squared errors, of the absolute errors, and of how many there are.
        self.totals: Any = 0

    def add(self, errors: torch.Tensor, counts: torch.Tensor) -> None:
        """Add the errors where `counts` is true."""
        errors = errors.where(counts, 0)
        sums = (part.sum((0, 2)).cpu().double() for part in (errors.square(), errors.abs(), counts))
        self.totals = self.totals + torch.stack(list(sums)).numpy()

    def add_persistence(self, states: torch.Tensor) -> None:
        """Score the first step of `states` as a forecast for the others, wherever both have a value."""
        errors = states[:, 1:] - states[:, :1]
        self.add(errors, ~errors.isnan())

    def errors(self) -> Errors:
        squares, absolutes, counts = self.totals
        with np.errstate(invalid="ignore"):
            tables = {"rmse": np.sqrt(squares / counts), "mae": absolutes / counts}
        return {
            metric: {
                feature: [error if math.isfinite(error) else None for error in by_lead]
                for feature, by_lead in zip(self._features, table.T.tolist(), strict=True)
            }
            for metric, table in tables.items()
        }


class Scores:
    """What one rank has seen of an evaluation."""

    def __init__(self, model: Any, split: str) -> None:
        datastore = model.datastore
        self._truth = TrueValues(datastore, model.trainer.test_dataloaders, split)
        self._interior = torch.from_numpy(np.flatnonzero(datastore.boundary_mask.values == 0))
        self.transforms = self._truth.transforms
        self._names = list(datastore.get_vars_names("state"))
        self.physical, self.persistence = ErrorSums(list(self.transforms)), ErrorSums(self._names)
        self.first_targets: list[int] = []

    def add(self, model: Any, batch: Sequence[torch.Tensor], prediction: torch.Tensor) -> None:
        """Score a standardised batch, and the model's prediction for it."""

        def unscaled(values: torch.Tensor) -> torch.Tensor:
            return values[:, :, self._interior].float() * model.state_std + model.state_mean

        initial, targets, *_, times = batch
        states = unscaled(torch.cat([initial[:, -1:], targets], 1))
        if self.transforms:
            columns = list(map(self._names.index, self.transforms))
            truth = self._truth.next_batch(states[..., columns].cpu().numpy(), times.cpu().numpy())
            states[..., columns] = torch.from_numpy(truth).to(states.device)
            predicted = self._truth.undone(unscaled(prediction)[..., columns].cpu().numpy())
            # A prediction that is NaN counts, and so spoils the score.
            self.physical.add(
                torch.from_numpy(predicted - truth[:, 1:]), ~torch.from_numpy(truth[:, 1:]).isnan()
            )
        self.persistence.add_persistence(states)
        self.first_targets += times[:, 0].tolist()

    def gather(self, ranks: int) -> None:
        """Add what the other ranks have seen. All must call this."""
        if ranks == 1:
            return
        parts: list[Any] = [None] * ranks
        own = (self.physical.totals, self.persistence.totals, self.first_targets)
        torch.distributed.all_gather_object(parts, own)
        physical, persistence, times = zip(*parts, strict=True)
        self.physical.totals, self.persistence.totals = sum(physical), sum(persistence)
        self.first_targets = [time for of_rank in times for time in of_rank]
