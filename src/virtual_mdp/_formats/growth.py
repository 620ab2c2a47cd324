"""Telling a zarr dataset that was only appended to from one that was changed.

Appending rewrites the metadata and the time coordinate. So what an opened dataset relies on is noted in a
form that outlasts it: how each array decodes, its shape so far, and the labels within that shape.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._codecs.packing import ATTRIBUTES as PACKING_ATTRIBUTES
from .._core.checksums import values_checksum
from .._core.library_internals import array_metadata

_MEANINGFUL_ATTRIBUTES = (*PACKING_ATTRIBUTES, "units", "calendar", "_ARRAY_DIMENSIONS")


def meaning_of(metadata: Mapping[str, Any], attributes: Mapping[str, Any]) -> str:
    """A hash of all that an array's stored bytes mean, whatever its length."""
    return digest({**metadata, "shape": None}, [attributes.get(name) for name in _MEANINGFUL_ATTRIBUTES])


@dataclass(frozen=True)
class Beginning:
    """What a dataset must still begin with."""

    #: By array: its shape, its meaning, and the checksum of its values if they were loaded.
    arrays: Mapping[str, Sequence[Any]]
    created_on: Any = None

    def is_kept_by(self, group: Any) -> bool:
        """It asks array by array, so that it also holds in the midst of an append."""
        if self.created_on is not None and group.attrs.get("created_on", self.created_on) != self.created_on:
            return False
        return all(_begins_with(group.get(name), *promised) for name, promised in self.arrays.items())


def _begins_with(array: Any, shape: Sequence[int], meaning: str, values: int | None) -> bool:
    if not hasattr(array, "shape") or meaning_of(array_metadata(array), array.attrs) != meaning:
        return False
    if len(array.shape) != len(shape) or any(np.less(array.shape, shape)):
        return False
    return values is None or values_checksum(np.asarray(array[tuple(map(slice, shape))])) == values
