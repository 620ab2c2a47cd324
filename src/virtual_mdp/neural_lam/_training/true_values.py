"""The physical values that predictions of transformed features are scored against.

They are those before `transform:`, so that all runs have the same ones. Undoing the targets would not give
those after a `clip` or a `fill`, so the samples are read once more, without their transforms.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from neural_lam.datastore.base import BaseDatastore
from neural_lam.weather_dataset import WeatherDataset

from ..._core.arrays import Array
from ..._core.errors import ConfigError, listing, warn
from ..._operations.take import take_features
from ..._operations.values.physical import before_transforms
from ..._plan.plan import Plan
from ..._plan.transforms.arithmetic import Fill
from ..._plan.transforms.in_datasets import masks_in, transforms_in
from .._batches.data_module import SAMPLE_SETTINGS
from .._batches.fast_loader import FastDataLoader
from .._batches.sampler import FastWeatherDataset
from .._lam_datastore import VirtualMDPDatastore, internals_of, with_plan

_UNKNOWN_SAMPLES = (
    "The loader's samples cannot be found again, to score them against the values before `transform`.",
    "Evaluate with one loader that does not shuffle, on a WeatherDataset or a Subset of one.",
)


class TrueValues:
    """Its arrays are over (sample, step, interior point, transformed feature)."""

    def __init__(self, datastore: BaseDatastore, loader: Any, split: str) -> None:
        state = datastore.get_dataarray("state", split)
        self.transforms = transforms_in(state, "state_feature")
        self._is_interior = datastore.boundary_mask.values == 0
        self._masks = {name: mask.values[self._is_interior] for name, mask in masks_in(state).items()}
        self._read_again: list[str] = []
        self._samples: Iterator[Any] = iter(())
        if isinstance(datastore, VirtualMDPDatastore) and internals_of(datastore).reads_the_plan:
            plan = _physical_state(internals_of(datastore).plan)
            if names := plan.categories["state"].names:
                self._read_again, self._samples = names, _samples_of(loader, with_plan(datastore, plan))
        self._unknown = [
            name
            for name, transform in self.transforms.items()
            if name not in self._read_again
            and any(isinstance(step, Fill) and not step.mask for step in transform.steps)
        ]
        if self._unknown:
            warn(
                f"A copy does not say where a `fill` stood in for NaN, so {listing(self._unknown)} will "
                "have no score in physical units. For one, evaluate on the config that has the `transform`."
            )

    def undone(self, values: Array, masks: Mapping[str, Array] | None = None) -> Array:
        transforms = enumerate(self.transforms.values())
        return np.stack([transform.undo(values[..., column], masks) for column, transform in transforms], -1)

    def next_batch(self, states: Array, times: Array) -> Array:
        """Return the true values for `states`: the last initial state and the targets of the next batch."""
        truth, column_of = self.undone(states, self._masks), list(self.transforms).index
        truth[..., list(map(column_of, self._unknown))] = np.nan
        for place, (initial, targets, *_, found) in enumerate(itertools.islice(self._samples, len(times))):
            if found[0].tolist() != times[place].tolist():
                raise ConfigError(*_UNKNOWN_SAMPLES)
            values = np.concatenate([initial[0, -1:], targets[0]])[:, self._is_interior]
            truth[place][..., list(map(column_of, self._read_again))] = values
        return truth


def _physical_state(plan: Plan) -> Plan:
    """Keep only the transformed state features whose earlier values can be read, and give them those."""
    state = plan.categories["state"]
    found = {column: before_transforms(one) for column, one in enumerate(state.features) if one.transform}
    features = {column: feature for column, feature in found.items() if feature}
    for name in plan.categories:
        plan = take_features(plan, name, list(features) if name == "state" else [])
    return plan.with_category(replace(plan.categories["state"], features=tuple(features.values())))


def _samples_of(loader: Any, datastore: VirtualMDPDatastore) -> Iterator[Any]:
    """Give the samples that the loader gives on this rank, but of another datastore, in batches of one."""
    dataset, indices = getattr(loader, "dataset", None), list(getattr(loader, "sampler", ()))
    while isinstance(dataset, torch.utils.data.Subset):
        dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
    if not isinstance(dataset, WeatherDataset):
        raise ConfigError(*_UNKNOWN_SAMPLES)
    samples = FastWeatherDataset(datastore, **{name: getattr(dataset, name) for name in SAMPLE_SETTINGS})
    # With a generator of its own, it leaves the model's random numbers alone.
    return iter(FastDataLoader(samples, sampler=indices, generator=torch.Generator(), pin_memory=False))
