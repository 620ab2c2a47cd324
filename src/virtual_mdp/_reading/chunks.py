"""One stored chunk: its bytes, its seal, its checksums, and whether those are what a build recorded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._codecs.codec import Fetched
from .._core.checksums import text_checksum, values_checksum
from .._core.errors import ChangedError
from .._core.text import command_text
from .._plan.chunking.stored_arrays import ChunkedArray
from .._plan.ledger import Entry, Guard
from .._storage.blobs import Blob
from .._storage.files import AbsentError, Span
from .._storage.stamps import Seal, Stamp

#: The checksum of each piece of a chunk that has no stored bytes.
ABSENT = text_checksum("absent")


class Look(NamedTuple):
    """What shows of a chunk without reading it."""

    seal: Seal
    stamp: Stamp | None  # of its file; None if there is none
    size: int
    is_absent: bool  # it has no file, and no index promises one


class Sighting(NamedTuple):
    """The checksums of the very bytes that a read used, and the seal that they had afterwards."""

    name: str
    address: int
    seal: Seal
    pieces: list[int]
    checksums: list[int]


class Chunk:
    """It is located once, so that all that is asked of it is about the same bytes."""

    def __init__(self, array: ChunkedArray, number: int) -> None:
        self.array, self.number, self.indices = array, number, array.chunk_indices(number)
        self.address = array.chunk_address(self.indices)
        self.blob: Blob | None = None
        self.absence: AbsentError | None = None
        try:
            self.blob = array.locator.locate(self.indices)
        except AbsentError as error:
            self.absence = error

    @property
    def name(self) -> str:
        if self.blob is None:
            return f"the chunk {list(self.indices)} of {self.array.name.shown}"
        return self.blob.name

    @property
    def is_remote(self) -> bool:
        return self.blob is not None and self.blob.file.remote

    def fetch(self, spans: Sequence[Span]) -> Fetched | None:
        """Return None if the chunk is absent; `absence` then says how."""
        if self.blob is None:
            return None
        try:
            return self.array.codec.fetch(self.blob, self.array.chunk_bytes, spans)
        except AbsentError as error:
            self.absence = error
            return None

    def look(self) -> Look:
        blob, place, stamp = self.blob, str(self.address), None
        if blob is not None:
            try:
                stamp = blob.file.stamp()
            except AbsentError:
                stamp = None
            if blob.promised:
                # An index can be made to point elsewhere. A local file is known by its inode.
                place += f" {blob.offset} {blob.length} {blob.name if blob.file.remote else ''}"
        size = 0
        if blob and stamp:
            size = stamp.size if blob.length is None else blob.length
        return Look(Seal.of(place, [stamp]), stamp, size, stamp is None and not (blob and blob.promised))

    def checksums(self, fetched: Fetched | None, pieces: Sequence[int]) -> list[int]:
        if fetched is None:
            return [ABSENT] * len(pieces)
        return self.array.codec.checksums(fetched, self.array.spans_of(pieces))

    def sighting(self, fetched: Fetched | None, pieces: list[int]) -> Sighting:
        return Sighting(self.name, self.address, self.look().seal, pieces, self.checksums(fetched, pieces))

    def values_checksums(self, fetched: Fetched | None, pieces: Sequence[int], steps: int) -> list[int]:
        """Return for each piece a checksum of its decoded values in the chunk's first `steps` time steps."""
        array, axis = self.array, self.array.growing_axis
        assert axis is not None
        decoded = None if fetched is None else array.codec.decode(fetched)
        checksums = []
        for start, _ in array.spans_of(pieces):
            if fetched is None or decoded is None:
                values = np.full(array.piece_length, array.fill, array.dtype)
            else:
                values = np.frombuffer(decoded, array.dtype, array.piece_length, fetched.position(start))
            # Otherwise the piece lies within one time step.
            if array.strides[axis] < array.piece_length:
                values = values.reshape(-1, array.chunks[axis], array.strides[axis])[:, :steps]
            checksums.append(values_checksum(values))
        return checksums

    def holds(self, entry: Entry, fetched: Fetched | None, pieces: Sequence[int]) -> bool:
        """Tell whether the fetched pieces are as recorded, but for time steps that were appended to them."""
        recorded = [piece for piece in pieces if piece in entry.checksums]
        if self.checksums(fetched, recorded) == [entry.checksums[piece] for piece in recorded]:
            return True
        return entry.filled_steps > 0 and self.values_checksums(fetched, recorded, entry.filled_steps) == [
            entry.values[piece] for piece in recorded
        ]

    def compare(self, guards: Sequence[Guard], fetched: Fetched | None, pieces: Sequence[int]) -> None:
        """Raise unless the fetched pieces are what each build was made from."""
        key = self.array.chunk_key(self.indices)
        # The latest build is named first, since building it also builds its bases.
        for guard in reversed(guards):
            entry, config = guard.entry(key), guard.ledger.config
            if entry is None or not self.holds(entry, fetched, pieces):
                raise ChangedError(
                    f"{self.name} has changed since {config} was built.",
                    f"Restore it, or run {command_text('vmdp', 'build', config)} to take in the change.",
                )

    def has_its_seal(self, guards: Sequence[Guard], look: Look) -> bool:
        key = self.array.chunk_key(self.indices)
        return all(look.seal.matches(guard.seal(key) or 0) for guard in guards)

    def check(self, guards: Sequence[Guard], pieces: Sequence[int]) -> Fetched | None:
        """Raise if the pieces have changed. If they had to be read to tell, they are returned."""
        look = self.look()
        if self.has_its_seal(guards, look):
            return None
        finding, confirmed = (look.seal.with_ctime, *guards, *pieces), guards[-1].ledger.confirmed
        if finding in confirmed:
            return None
        is_settled = look.stamp is None or not look.stamp.seconds_to_settle
        fetched = self.fetch(self.array.spans_of(pieces))
        self.compare(guards, fetched, pieces)
        if is_settled and look.seal.is_telling:
            confirmed.add(finding)
        return fetched
