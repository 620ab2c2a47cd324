"""One stored chunk: fetching its bytes, taking its stamp and checksums, and comparing those with ledgers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._codecs.codec import Fetched
from ..._core.errors import ChangedError
from ..._core.text import command_text
from ..._plan.chunking.stored_arrays import ChunkedArray
from ..._storage.blobs import Blob
from ..._storage.files import AbsentError, Span
from ..checksums import text_checksum, values_checksum
from ..ledger import LedgerCheck, LedgerRow
from ..stamps import Stamp, StampHash

#: The checksum of each slab of a chunk that has no stored bytes.
ABSENT = text_checksum("absent")


class ChunkStamp(NamedTuple):
    """What the storage says of a chunk without reading it."""

    stamp_hash: StampHash
    of_file: Stamp | None  # None if there is no file
    size: int  # of the chunk's stored bytes
    is_absent: bool  # it has no file, and no index promises one


class ChunkChecksums(NamedTuple):
    """The checksums of the very bytes that a read used of one chunk, and its stamp hash after that read."""

    name: str
    address: int
    stamp_hash: StampHash
    slabs: list[int]
    checksums: list[int]
    #: Those of its values, if appending would rewrite the chunk, and taking them later would cost more.
    values: list[int] | None
    filled_steps: int  # that `values` are of


class Chunk:
    """A chunk of an array. It is located only once, so that its stamp and its bytes belong together."""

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
        """Fetch what is needed to decode `spans`. Return None if the chunk is absent, and set `absence`."""
        if self.blob is None:
            return None
        try:
            return self.array.codec.fetch(self.blob, self.array.chunk_bytes, spans)
        except AbsentError as error:
            self.absence = error
            return None

    def note_stamps(self) -> None:
        """Have it keep the stamps that come with its bytes, so that one after reading needs no request."""
        if self.blob and self.is_remote:
            self.blob = self.blob.holding([])

    def stamp(self, after_reading: bool = False) -> ChunkStamp:
        blob, place, stamp = self.blob, str(self.address), None
        if blob is not None:
            try:
                stamp = blob.file.stamp_after_reading() if after_reading else blob.file.stamp()
            except AbsentError:
                stamp = None
            if blob.promised:
                # An index can be made to point elsewhere. A local file is known by its inode.
                place += f" {blob.offset} {blob.length} {blob.name if blob.file.remote else ''}"
        size = 0
        if blob and stamp:
            size = stamp.size if blob.length is None else blob.length
        is_absent = stamp is None and not (blob and blob.promised)
        return ChunkStamp(StampHash.of(place, [stamp]), stamp, size, is_absent)

    def checksums(self, fetched: Fetched | None, slabs: Sequence[int]) -> list[int]:
        if fetched is None:
            return [ABSENT] * len(slabs)
        return self.array.codec.checksums(fetched, self.array.spans_of(slabs))

    def stamped_checksums(
        self, fetched: Fetched | None, slabs: list[int], is_decoded: bool = False
    ) -> ChunkChecksums:
        """`is_decoded` says that the caller is going to decode the chunk anyway."""
        stamp_hash, values = self.stamp(after_reading=True).stamp_hash, None
        steps = self.array.filled_steps(self.number)
        if steps and (is_decoded or self.is_remote):
            values = self.values_checksums(fetched, slabs, steps)
        return ChunkChecksums(
            self.name, self.address, stamp_hash, slabs, self.checksums(fetched, slabs), values, steps
        )

    def values_checksums(self, fetched: Fetched | None, slabs: Sequence[int], steps: int) -> list[int]:
        """Return for each slab a checksum of its decoded values in the chunk's first `steps` time steps."""
        array, axis = self.array, self.array.growing_axis
        assert axis is not None
        decoded = None if fetched is None else array.codec.decoded_once(fetched)
        checksums = []
        for start, _ in array.spans_of(slabs):
            if fetched is None or decoded is None:
                values = np.full(array.slab_length, array.fill, array.dtype)
            else:
                values = np.frombuffer(decoded, array.dtype, array.slab_length, fetched.position(start))
            # Otherwise the slab lies within one time step.
            if array.strides[axis] < array.slab_length:
                values = values.reshape(-1, array.chunks[axis], array.strides[axis])[:, :steps]
            checksums.append(values_checksum(values))
        return checksums

    def holds(self, recorded: LedgerRow, fetched: Fetched | None, slabs: Sequence[int]) -> bool:
        """Tell whether the fetched slabs are as recorded, but for time steps that were appended to them."""
        slabs = [slab for slab in slabs if slab in recorded.checksums]
        if self.checksums(fetched, slabs) == [recorded.checksums[slab] for slab in slabs]:
            return True
        steps, values = recorded.filled_steps, [recorded.values[slab] for slab in slabs]
        return steps > 0 and self.values_checksums(fetched, slabs, steps) == values

    def compare(self, checks: Sequence[LedgerCheck], fetched: Fetched | None, slabs: Sequence[int]) -> None:
        """Raise unless the fetched slabs are what each build was made from."""
        key = self.array.chunk_key(self.indices)
        # The latest build is named first, since building it also builds its bases.
        for check in reversed(checks):
            recorded, config = check.row(key), check.ledger.config
            if recorded is None or not self.holds(recorded, fetched, slabs):
                raise ChangedError(
                    f"{self.name} has changed since {config} was built.",
                    f"Restore it, or run {command_text('vmdp', 'build', config)} to take in the change.",
                )

    def has_recorded_stamp(self, checks: Sequence[LedgerCheck], found: ChunkStamp) -> bool:
        key = self.array.chunk_key(self.indices)
        return all(found.stamp_hash.matches(check.stamp_hash(key) or 0) for check in checks)

    def check(
        self, checks: Sequence[LedgerCheck], slabs: Sequence[int], after_reading: bool = False
    ) -> Fetched | None:
        """Raise if the slabs have changed. Under a new stamp they are read to tell, and then returned."""
        found = self.stamp(after_reading)
        if self.has_recorded_stamp(checks, found):
            return None
        finding = (found.stamp_hash.with_ctime, *checks, *slabs)
        confirmed = checks[-1].ledger.confirmed
        if finding in confirmed:
            return None
        is_settled = found.of_file is None or not found.of_file.seconds_to_settle
        fetched = self.fetch(self.array.spans_of(slabs))
        self.compare(checks, fetched, slabs)
        if is_settled and found.stamp_hash.is_known:
            confirmed.add(finding)
        return fetched
