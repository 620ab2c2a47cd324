"""What every codec offers, and the simplest one: no compression."""

import bisect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from .._core import limits
from .._core.arrays import Array
from .._core.errors import DataError
from .._core.text import size_text
from .._core.type_aliases import Json, JsonObject
from .._integrity.checksums import checksum
from .._storage.blobs import Blob, merge_spans
from .._storage.files import MemoryFile, Span

Configs = tuple[JsonObject, ...]
# The settings of these matter only to a writer.
_SELF_DESCRIBING = ("blosc", "zstd", "gzip", "zlib", "bz2", "lz4")


class Fetched:
    """Stored bytes that are yet to be decoded. They give the `spans` of a chunk, laid end to end."""

    def __init__(self, blob: Blob, data: bytes, spans: list[Span]) -> None:
        self.blob, self.data = blob, data
        self.spans = spans
        #: If the decoded bytes are wanted just as they are, the memory to decode them into.
        self.destination: Array | None = None
        #: The decoded bytes, where they were needed before a read came to them.
        self.decoded: Array | None = None
        self._starts = [start for start, _ in spans]
        *self._positions, self.size = itertools.accumulate((stop - start for start, stop in spans), initial=0)
        if self.size > limits.DECODED_CHUNK_BYTES:
            raise too_large(blob, self.size)

    def position(self, offset: int) -> int:
        """Find where the chunk's byte `offset` is in the decoded result."""
        span = bisect.bisect_right(self._starts, offset) - 1
        return self._positions[span] + offset - self._starts[span]

    def covers(self, spans: Sequence[Span]) -> bool:
        found = ((bisect.bisect_right(self._starts, start) - 1, stop) for start, stop in spans)
        return all(span >= 0 and stop <= self.spans[span][1] for span, stop in found)

    def within(self, spans: Sequence[Span]) -> list[Span]:
        """Find where some of the chunk's spans are in the decoded result."""
        return [(self.position(start), self.position(start) + stop - start) for start, stop in spans]


class _Narrowed(Fetched):
    """A part of what was fetched. `position` still takes offsets in the whole chunk."""

    def __init__(self, whole: Fetched, part: Fetched) -> None:
        super().__init__(whole.blob, part.data, part.spans)
        self._position_in_whole = whole.position
        whole.data = b""  # This frees the memory of the rest.

    def position(self, offset: int) -> int:
        return super().position(self._position_in_whole(offset))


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

    @property
    def description(self) -> Json:
        """All that decides which values a chunk's bytes stand for, as JSON."""
        return [config["id"] if config["id"] in _SELF_DESCRIBING else config for config in self.configs or ()]

    @property
    def library(self) -> str:
        """The version of the decoder, where another version may give other values."""
        return ""

    def fetch(self, blob: Blob, size: int, spans: Sequence[Span]) -> Fetched:
        """Read what is needed for `spans` of a chunk that decodes to `size` bytes."""
        if size > limits.DECODED_CHUNK_BYTES:
            raise too_large(blob, size)
        return Fetched(blob, blob.head(), [(0, size)])

    def narrowed(self, fetched: Fetched, spans: Sequence[Span]) -> Fetched:
        """Keep no more of what was fetched than has to be decoded for `spans`. This uses up `fetched`."""
        if fetched.decoded is not None:
            return fetched
        if self.granule is None or sum(stop - start for start, stop in spans) > 0.9 * fetched.size:
            return fetched
        in_memory = Blob(MemoryFile(fetched.blob.name, fetched.data))
        return _Narrowed(fetched, self.fetch(in_memory, fetched.size, fetched.within(spans)))

    def checksums(self, fetched: Fetched, spans: Sequence[Span]) -> list[int]:
        """For each of `spans`, take a checksum of the stored bytes that it is decoded from."""
        return [checksum(fetched.data)] * len(spans)

    def decode(self, fetched: Fetched) -> Array:
        try:
            decoded = self._decode(fetched)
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

    def decoded_once(self, fetched: Fetched) -> Array:
        """Decode, and leave the result with `fetched` for the read that it is meant for."""
        if fetched.decoded is None:
            fetched.decoded = self.decode(fetched)
        return fetched.decoded

    def inspect(self, blob: Blob, size: int) -> None:
        """Raise for any damage that shows without decoding."""
        if blob.size() == 0:
            raise DataError(f"{blob.name} is empty")

    @abstractmethod
    def _decode(self, fetched: Fetched) -> Array:
        """Return the decoded bytes as uint8: in `fetched.destination`, if the codec can decode into it."""


class Uncompressed(Codec):
    granule = 1
    configs = ()

    def fetch(self, blob: Blob, size: int, spans: Sequence[Span]) -> Fetched:
        if not blob.file.remote:
            self.inspect(blob, size)
        merged = merge_spans(spans)
        return Fetched(blob, b"".join(blob.read(merged)), merged)

    def checksums(self, fetched: Fetched, spans: Sequence[Span]) -> list[int]:
        return [checksum(memoryview(fetched.data)[start:stop]) for start, stop in fetched.within(spans)]

    def inspect(self, blob: Blob, size: int) -> None:
        if (found := blob.size()) != size:
            raise DataError(f"{blob.name} is damaged: it holds {found} bytes, not {size}")

    def _decode(self, fetched: Fetched) -> Array:
        return np.frombuffer(fetched.data, np.uint8)
