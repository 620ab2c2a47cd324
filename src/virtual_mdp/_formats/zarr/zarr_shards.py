"""Finding the chunks within the shards of a zarr array."""

import math
import operator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ..._core.arrays import Array
from ..._core.errors import DataError
from ..._plan.chunking.stored_arrays import Locator
from ..._storage.blobs import Blob, TableCache
from ..._storage.disk.atomic import unique_name
from ..._storage.files import AbsentError, MemoryFile

# A shard's index has an offset and a length for each chunk, as two uint64, and perhaps a CRC32C after them.
_ENTRY_BYTES, _CHECKSUM_BYTES = 16, 4
_EMPTY_SLOT = 2**64 - 1
_shard_indexes = TableCache(4096)


@dataclass(frozen=True)
class ShardLocator(Locator):
    shards: Locator
    counts: tuple[int, ...]  # of chunks in a shard
    index_comes_first: bool
    index_has_checksum: bool
    #: Indexes are remembered under this, so a dataset that is opened again starts with none.
    _opening: str = field(default_factory=unique_name, compare=False, repr=False)

    @property
    def may_ask_a_server(self) -> bool:
        return True

    def refers_to_a_server(self, chunk: tuple[int, ...]) -> bool:
        return self.shards.refers_to_a_server(tuple(map(operator.floordiv, chunk, self.counts)))

    def locate(self, chunk: tuple[int, ...]) -> Blob:
        shard_position, position_in_shard = zip(*map(divmod, chunk, self.counts), strict=True)
        shard = self.shards.locate(shard_position)
        # With the stamp in the key, an index is never used for a later file of the same name. A remote
        # archive is not asked again for each chunk: reads check it, and the key holds this very opening.
        try:
            stamp = None if shard.length is not None and shard.file.remote else shard.file.stamp()
        except AbsentError as error:
            raise DataError(error.cause) if shard.promised else error from None
        size = stamp.size if stamp and shard.length is None else shard.size()
        if stamp and shard.file.remote:
            shard = replace(shard, file=shard.file.pinned_to(stamp))
        load = partial(self._read_index, shard, size)
        may_remember = not isinstance(shard.file, MemoryFile) and (stamp is None or stamp.version is not None)
        index = _shard_indexes.get((self._opening, shard, stamp), load) if may_remember else load()
        offset, length = index[position_in_shard].tolist()
        if offset == length == _EMPTY_SLOT:
            raise AbsentError(f"{shard.name} lacks its chunk {list(position_in_shard)}")
        if offset + length > size:
            raise DataError(f"{shard.name} is damaged: its index points outside it")
        return shard.window(offset, length)

    def _read_index(self, shard: Blob, size: int) -> Array:
        import numcodecs

        length = _ENTRY_BYTES * math.prod(self.counts) + (_CHECKSUM_BYTES if self.index_has_checksum else 0)
        start = 0 if self.index_comes_first else size - length
        data = shard.read([(start, start + length)])[0]
        try:
            data = numcodecs.CRC32C().decode(bytes(data)) if self.index_has_checksum else data
        except RuntimeError:
            raise DataError(f"{shard.name} is damaged or cut short: its index fails its checksum") from None
        return np.frombuffer(data, "<u8").reshape(*self.counts, 2)
