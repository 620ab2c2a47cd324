"""Going through many chunks for their stamps, with few requests where they are remote."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from ..._core.errors import DataError
from ..._core.waiting import looking_at, side_by_side
from ..._storage.files import File
from ..._storage.remote.known_answers import asking_once
from ..._storage.remote.remote_files import list_stamps
from .chunk_index import ChunkIndex

T = TypeVar("T")
# So many stamps are held at once. Keys are listed as text sorts, so fewer would list each page more often.
_CHUNKS_AT_ONCE = 2**15


def looking_at_chunks(
    look: Callable[[int], T], index: ChunkIndex, rows: range, may_read: bool = False
) -> Iterator[T]:
    """Work like `map` over rows of the index, for a function that takes a chunk's stamp and `may_read` it.

    A remote file is asked about once however many chunks it holds, and not at all if a listing has it.
    """

    def bytes_of(row: int) -> int:
        return index.member(row).array.chunk_bytes if may_read else 0

    for start in range(0, len(rows), _CHUNKS_AT_ONCE):
        batch = rows[start : start + _CHUNKS_AT_ONCE]
        numbers = set(index.member_numbers[batch.start : batch.stop].tolist())
        if not any(index.numbering.members[number].array.has_remote_chunks for number in numbers):
            yield from looking_at(look, batch)
            continue
        with asking_once():
            list_stamps(_files_of(index, batch))
            results = list(side_by_side(look, batch, bytes_of))
        yield from results


def _files_of(index: ChunkIndex, rows: range) -> Iterator[File]:
    """Yield the files of those chunks that can be found without a request."""
    for row in rows:
        array, number = index.place(row)
        if not array.locator.may_ask_a_server:
            with contextlib.suppress(DataError):
                yield array.blob(number).file
