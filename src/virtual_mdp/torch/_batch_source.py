"""All that the loader knows of a dataset. Where the steps go in a batch is left to the dataset."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from .._core.arrays import Array
from .._loading.batch_reading import BatchReading
from .._loading.pieces import Pieces
from .._loading.steps import Step, Track
from .._reading.lazy_dataset import Filler


class SampleWithSteps(Protocol):
    @property
    def steps(self) -> Sequence[Step]: ...


class BatchSource(NamedTuple):
    sample: Callable[[int], SampleWithSteps]
    #: Makes a batch of some samples, in a flat tensor with `sample_floats` for each.
    assemble: Callable[[Any, torch.Tensor, BatchReading], Any]
    sample_floats: int
    tracks: Mapping[str, Track]
    fillers: Mapping[str, Filler]
    pieces: Callable[[], Mapping[str, Pieces]]
    #: Gives a row for each sample: its position in time, and its member.
    places: Callable[[], Array]
    samples_a_position: int
    #: Whether a sample takes only a part of each field.
    is_cropped: bool = False
    set_epoch: Callable[[int], None] | None = None


def source_of(dataset: Any) -> BatchSource | None:
    """Return what the dataset's `_batch_source` gives, also for a Subset of it. Other datasets have none."""
    if type(dataset) is torch.utils.data.Subset:
        whole = source_of(dataset.dataset)
        return whole and whole._replace(
            sample=lambda index: whole.sample(dataset.indices[index]),
            places=lambda: whole.places()[np.asarray(dataset.indices, int)],
        )
    # A wrapper that passes on its attributes, or a subclass, may give other samples.
    owner = next((each for each in type(dataset).__mro__ if "__getitem__" in vars(each)), object)
    source: BatchSource | None = dataset._batch_source() if "_batch_source" in vars(owner) else None
    return source
