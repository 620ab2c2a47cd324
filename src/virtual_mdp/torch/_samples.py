"""`Samples`: windows of time steps, and patches, from one or more datastores as a torch dataset."""

import math
import operator
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch.utils.data import Dataset

from .._core.arrays import Array
from .._core.errors import ConfigError, listing
from .._core.settings import read_threads
from .._loading.batch_reading import BatchReading
from .._loading.physical_values import physical_values
from .._loading.sample_arguments import Keys, open_plans
from .._loading.sampling import Sample, SampledArray, Sampling, nested
from .._plan.statistic_origins import TRAIN
from ._batch_source import BatchSource
from ._patch_draws import PatchDraws, whole_number


class Samples(Dataset):  # type: ignore[misc]
    """Samples of one config, or of a mapping of names to configs on the times that they share.

    A sample has a float32 tensor for each category, over `(step, feature, y, x)`, or over
    `(step, feature, grid_index)` on an unstructured grid. `static` has no step. Several datastores each have
    those under their name. Beside them are `time` in nanoseconds, `patch` with the first row and column, and
    for an ensemble `member`.

    `steps` are offsets from a sample's time, or a mapping of them that is nested as a sample is. They stay
    within `split`, which may be None for all times, and span no gap.

    `patch`, such as `{"y": 128, "x": 128}`, is random in the train split, and tiles the grid in any other.
    Random patches follow from `seed`, which by default is torch's, and are new each time that a sample is
    read: see `set_epoch`. `standardize` uses the mean and the std of the train split.
    """

    def __init__(
        self,
        configs: Any,
        split: str | None = TRAIN,
        steps: Sequence[int] | Mapping[str, Any] = (0,),
        patch: Mapping[str, int] | None = None,
        standardize: bool = False,
        seed: int | None = None,
    ) -> None:
        if not isinstance(standardize, bool):
            raise ConfigError(f"standardize is {standardize!r}.", "Give True or False.")
        if not isinstance(split, str | None):
            raise ConfigError(f"split is {split!r}.", "Give the name of one split, or None for all times.")
        seed = torch.initial_seed() if seed is None else whole_number(seed, "seed")
        self._sampling = Sampling(open_plans(configs, standardize), split, steps, patch, standardize)
        self._patches, self._draws = 1, None
        if patching := self._sampling.patching:
            self._patches = patching.random_count if split == TRAIN else len(patching.tiles)
            self._draws = PatchDraws(self._count, seed) if split == TRAIN else None

    @property
    def _samples_a_time(self) -> int:
        return self._sampling.members * self._patches

    @property
    def _count(self) -> int:
        return len(self._sampling.timeline.origins) * self._samples_a_time

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._read([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """torch's DataLoader calls this, so the samples of a batch share the chunks that they decode."""
        if type(self).__getitem__ is not Samples.__getitem__:
            return [self[index] for index in indices]
        return self._read(indices)

    def set_epoch(self, epoch: int) -> None:
        """Make random patches follow from the seed and `epoch` alone, until the next call.

        That holds in the workers of torch's DataLoader too. `Loader.sampler.set_epoch` calls it.
        """
        epoch = whole_number(epoch, "epoch")
        if self._draws:
            self._draws.set_epoch(epoch)

    @property
    def features(self) -> dict[str, Any]:
        """The names of the features, nested as a sample is."""
        return nested({keys: array.category.names for keys, array in self._sampling.arrays.items()})

    @property
    def times(self) -> Array:
        """The times that have samples, as dates."""
        return np.asarray(self._sampling.timeline.time.values[self._sampling.timeline.origins])

    @property
    def members(self) -> Array | None:
        """The labels of the members, among which a sample's `member` is a position."""
        members = self._sampling.timeline.members
        return None if members is None else members.copy()

    def coords(self, *name: str) -> xr.Dataset:
        """Return the axes of a datastore's grid, as samples have them, with latitudes and longitudes."""
        return self._sampling.rasters[_chosen(self._sampling.plans, name).name].coordinates()

    def unstandardize(self, values: torch.Tensor, *keys: str) -> torch.Tensor:
        """Undo `standardize` on any device, for values over `(..., feature, y, x)` or the like.

        `keys` lead to the array in a sample, as in `"fine", "state"`. The last is `"state"` by default.
        """
        array, values = self._array(keys), torch.as_tensor(values)
        field_dims, names = len(array.field_shape), array.category.names
        if values.ndim <= field_dims or values.shape[-1 - field_dims] != len(names):
            raise ConfigError(
                f"The values have the shape {tuple(values.shape)}, and {array.category.name} of "
                f"{array.plan.name} is over (..., feature: {len(names)}, {', '.join(array.raster.axes)}).",
                f"Give all its features, in the order {listing(names)}.",
            )
        if array.scaling is None:
            return values
        shape = (-1, *[1] * field_dims)
        mean, std = (torch.tensor(each, device=values.device).view(shape) for each in array.scaling)
        return values * std + mean

    def to_physical(self, values: torch.Tensor, *keys: str, patch: Any = None) -> xr.Dataset:
        """Undo `standardize` and the transforms, and give a variable for each feature with its coordinates.

        `keys` are as for `unstandardize`. If the values are of a patch, give that sample's `patch`.
        """
        array, patching, window = self._array(keys), self._sampling.patching, None
        if patching and patch is not None:
            corner = tuple(torch.as_tensor(patch).flatten().tolist())
            if len(corner) != 2 or not patching.is_corner(corner):
                raise ConfigError(
                    f"patch is {patch!r}, which is not the first row and column of one patch.",
                    'Give one sample at a time, with `batch["patch"][i]`.',
                )
            window = patching.window(array.plan.name, corner)
        restored = self.unstandardize(values, *keys).detach().cpu().float().numpy()
        return physical_values(array, restored, window)

    def _array(self, keys: Keys) -> SampledArray:
        array: SampledArray = _chosen(
            self._sampling.arrays, (*keys, "state") if keys in self._sampling.plans else keys
        )
        return array

    def _sample(self, index: int) -> Sample:
        if not -self._count <= (index := operator.index(index)) < self._count:
            raise IndexError(f"index {index} out of range for Samples of length {self._count}")
        index %= self._count
        rest, patch = divmod(index, self._patches)
        corner = (0, 0)
        if patching := self._sampling.patching:
            draws = self._draws
            corner = patching.random_corner(draws.next_key(index)) if draws else patching.tiles[patch]
        return self._sampling.sample(*divmod(rest, self._sampling.members), corner)

    def _places(self) -> Array:
        time_numbers, members = np.divmod(np.arange(self._count) // self._patches, self._sampling.members)
        return np.stack([self._sampling.timeline.origins[time_numbers], members], axis=1)

    @property
    def _sizes(self) -> list[int]:
        return [math.prod(array.shape) for array in self._sampling.arrays.values()]

    def _tensors(
        self, samples: Sequence[Sample], memory: torch.Tensor, reading: BatchReading
    ) -> dict[Keys, torch.Tensor]:
        parts = memory.split([len(samples) * size for size in self._sizes])
        tensors = {
            keys: part.view(len(samples), *array.shape)
            for (keys, array), part in zip(self._sampling.arrays.items(), parts, strict=True)
        }
        self._sampling.read(samples, {keys: tensor.numpy() for keys, tensor in tensors.items()}, reading)
        return tensors | {
            keys: torch.from_numpy(each) for keys, each in self._sampling.labels(samples).items()
        }

    def _read(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        samples = [self._sample(index) for index in indices]
        memory = torch.from_numpy(np.empty(len(samples) * sum(self._sizes), np.float32))
        reading = BatchReading(self._sampling.fillers, {}, read_threads(), threading.Event())
        tensors = self._tensors(samples, memory, reading)
        return [nested({keys: each[at] for keys, each in tensors.items()}) for at in range(len(samples))]

    def _batch_source(self) -> BatchSource:
        return BatchSource(
            sample=self._sample,
            assemble=lambda *arguments: nested(self._tensors(*arguments)),
            sample_floats=sum(self._sizes),
            tracks=self._sampling.tracks,
            fillers=self._sampling.fillers,
            pieces=lambda: self._sampling.pieces,
            places=self._places,
            samples_a_position=self._samples_a_time,
            is_cropped=self._patches > 1,
            set_epoch=self.set_epoch,
        )


def _chosen(choices: Mapping[Keys, Any], keys: Keys) -> Any:
    if keys not in choices:
        texts = [", ".join(map(repr, each)) or "no name" for each in (keys, *choices)]
        raise ConfigError(f"A sample has nothing under {texts[0]}.", f"Give one of: {'; '.join(texts[1:])}.")
    return choices[keys]
