"""Telling a zarr dataset that was only appended to from one that was changed.

Appending rewrites the metadata and the time coordinate, so their checksums change. A prefix checksum covers
only what appending leaves alone: how each array decodes, its shape so far, and the labels within that shape.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import zarr

from ..._codecs.packing import ATTRIBUTES as PACKING_ATTRIBUTES
from ..._core.digests import digest
from ..._core.library_internals import array_metadata
from ..._core.type_aliases import Json, JsonObject
from ..checksums import values_checksum

_MEANINGFUL_ATTRIBUTES = (*PACKING_ATTRIBUTES, "units", "calendar", "_ARRAY_DIMENSIONS")


def meaning_of(metadata: JsonObject, attributes: JsonObject) -> str:
    """Hash all that decides what an array's stored bytes mean, whatever its length."""
    return digest({**metadata, "shape": None}, [attributes.get(name) for name in _MEANINGFUL_ATTRIBUTES])


@dataclass(frozen=True)
class PrefixChecksum:
    """The arrays that a dataset must still begin with. Builds store it under the names of its fields."""

    #: For each array: its shape, its `meaning_of`, and the checksum of its values if they were loaded.
    arrays: Mapping[str, Sequence[Json]]
    created_on: Json = None
    group: str = ""  # the path of the opened group; the names in `arrays` still start at the root

    def is_kept_by(self, group: zarr.Group) -> bool:
        """Tell whether `group` begins with them. Each is judged alone, so an append under way passes too."""
        if self.created_on is not None and group.attrs.get("created_on", self.created_on) != self.created_on:
            return False
        return all(_begins_with(group.get(name), *expected) for name, expected in self.arrays.items())


def _begins_with(array: object, shape: Sequence[int], meaning: str, checksum: int | None) -> bool:
    if not isinstance(array, zarr.Array) or meaning_of(array_metadata(array), array.attrs) != meaning:
        return False
    if len(array.shape) != len(shape) or any(np.less(array.shape, shape)):
        return False
    return checksum is None or values_checksum(np.asarray(array[tuple(map(slice, shape))])) == checksum
