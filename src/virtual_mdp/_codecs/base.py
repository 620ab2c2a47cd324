"""What every codec offers, and the simplest one: no compression."""

import bisect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._core import limits
from .._core.arrays import Array
from .._core.errors import DataError
from .._core.text import size_text
from .._storage.blobs import Blob, merge_spans
from .._storage.files import Span

Configs = tuple[Mapping[str, Any], ...]


class Fetched:
    """Encoded bytes that decode to the `spans` of a chunk, laid end to end."""

    def __init__(self, blob: Blob, data: bytes, spans: list[Span]) -> None:
        self.blob, self.data = blob, data
        self._starts = [start for start, _ in spans]
        *self._positions, self.size = itertools.accumulate((stop - start for start, stop in spans), initial=0)
        if self.size > limits.DECODED_CHUNK_BYTES:
            raise too_large(blob, self.size)

    def position(self, offset: int) -> int:
        """Where the chunk's byte `offset` is in the decoded result."""
        span = bisect.bisect_right(self._starts, offset) - 1
        return self._positions[span] + offset - self._starts[span]


def too_large(blob: Blob, size: int) -> DataError:
    return DataError(
        f"{blob.name} would decode to {size_text(size)}, above the limit of "
        f"{limits.DECODED_CHUNK_BYTES // 2**30} GiB for one chunk. Write the data with smaller chunks"
    )


class Codec(ABC):
    #: The fewest bytes that can be decoded alone; None if only the whole chunk can.
    granule: int | None = None
    #: numcodecs' description, in encoding order; None if it has none.
    configs: Configs | None = None

    def fetch(self, blob: Blob, size: int, spans: Sequence[Span]) -> Fetched:
        """Read what is needed for `spans` of a chunk that decodes to `size` bytes."""
        if size > limits.DECODED_CHUNK_BYTES:
            raise too_large(blob, size)
        return Fetched(blob, blob.head(), [(0, size)])

    def decode(self, fetched: Fetched) -> Array:
        try:
            decoded = self._decode(fetched.data, fetched.size)
        except DataError as error:
            raise DataError(f"{fetched.blob.name} is damaged: {error}") from None
        except Exception as error:
            # Codec libraries raise all sorts of things.
            raise DataError(f"{fetched.blob.name} is damaged: it does not decode ({error})") from error
        if decoded.size != fetched.size:
            raise DataError(
                f"{fetched.blob.name} is damaged: it holds {decoded.size} bytes, not {fetched.size}"
            )
        return decoded

    def inspect(self, blob: Blob, size: int) -> None:
        """Raise for any damage that shows without decoding."""
        if blob.size() == 0:
            raise DataError(f"{blob.name} is empty")

    @abstractmethod
    def _decode(self, data: bytes, size: int) -> Array:
        """The decoded bytes, as uint8."""


class Uncompressed(Codec):
    granule = 1
    configs = ()

    def fetch(self, blob: Blob, size: int, spans: Sequence[Span]) -> Fetched:
        if not blob.file.remote:
            self.inspect(blob, size)
        merged = merge_spans(spans)
        return Fetched(blob, b"".join(blob.read(merged)), merged)

    def inspect(self, blob: Blob, size: int) -> None:
        if (found := blob.size()) != size:
            raise DataError(f"{blob.name} is damaged: it holds {found} bytes, not {size}")

    def _decode(self, data: bytes, size: int) -> Array:
        return np.frombuffer(data, np.uint8)
