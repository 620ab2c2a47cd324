"""Fetching many remote chunks at once, ahead of their use. Neighbours in a file share one request."""

import contextlib
import copy
import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeVar

from ..._core.errors import DataError
from ..._core.waiting import Once, started_ahead
from ..._plan.chunking.stored_arrays import ChunkedArray
from ..._storage.blobs import REMOTE_HOLE, Blob, merge_spans
from ..._storage.files import File, Span
from ..._storage.remote.known_answers import asking_once
from ..._storage.remote.remote_files import RemoteFile
from .chunk import Chunk

T = TypeVar("T")
Item = TypeVar("Item")

_LOCATED_AT_ONCE = 256
# A longer request would take longer to arrive than several side by side, and hold up the decoding.
_MOST_MERGED_BYTES = 2**22


class Wanted(Generic[Item]):
    """Some spans of a decoded chunk, and the caller's item that they are for."""

    def __init__(
        self, item: Item, array: ChunkedArray, number: int, spans: Callable[[], Sequence[Span]]
    ) -> None:
        self.item, self.array, self.chunk = item, array, Once(partial(Chunk, array, number))
        #: How much is decoded. No more than about that is fetched.
        self.decoded_bytes = array.chunk_bytes
        if array.codec.granule:
            self.decoded_bytes = sum(stop - start for start, stop in merge_spans(spans()))

    def whole_blob(self) -> Blob | None:
        """Return its blob, if that is remote and about all of it is needed."""
        with contextlib.suppress(DataError):
            blob = self.chunk.result().blob if self.array.has_remote_chunks else None
            if blob and blob.file.remote:
                is_small = blob.length is not None and blob.length <= REMOTE_HOLE
                return blob if is_small or self.decoded_bytes > 0.9 * self.array.chunk_bytes else None
        return None


@dataclass(eq=False)
class _Group(Generic[Item]):
    """Chunks that one request fetches, or a single chunk of which only its codec knows what to ask for."""

    members: list[Wanted[Item]] = field(default_factory=list)
    file: File | None = None
    span: Span | None = None  # None stands for the whole file

    @property
    def most_bytes(self) -> int:
        """Neighbours keep the bytes of their request, and each has a copy of its own part."""
        shared = self.span[1] - self.span[0] if self.span and len(self.members) > 1 else 0
        return shared + sum(member.decoded_bytes for member in self.members)


def fetched_ahead(
    wanted: Iterable[Wanted[Item]], fetch: Callable[[Item, Once[Chunk]], T]
) -> Iterator[tuple[Item, Callable[[], T]]]:
    """Yield each item with a function that gives the result of `fetch`, while later ones are under way.

    So many requests are in flight, however few threads use the results. The order is about that of `wanted`.
    """
    waiting = iter(wanted)
    batches = iter(lambda: list(itertools.islice(waiting, _LOCATED_AT_ONCE)), [])
    groups = (group for batch in batches for group in _grouped(batch))
    for started in started_ahead(partial(_start, fetch), groups, lambda group: group.most_bytes):
        yield from ((item, fetching.result) for item, fetching in started)


def _grouped(batch: list[Wanted[Item]]) -> list[_Group[Item]]:
    """Locate the chunks, and group them. The groups come in the order of their first chunks in `batch`."""
    # The chunks of a shard all ask for its stamp.
    with asking_once():
        for each in batch:
            if each.array.has_remote_chunks and each.array.locator.may_ask_a_server:
                each.chunk.start()
        blobs = {each: each.whole_blob() for each in batch}
    groups: dict[Wanted[Item], _Group[Item]] = {}
    by_file: dict[Hashable, list[tuple[Wanted[Item], Blob]]] = defaultdict(list)
    for each, blob in blobs.items():
        if blob and blob.length is not None:
            by_file[blob.file.identity].append((each, blob))
        else:
            groups[each] = _Group([each], blob.file if blob else None)
    for windows in by_file.values():
        groups.update(_merged(windows))
    return list(dict.fromkeys(groups[each] for each in batch))


def _merged(in_one_file: list[tuple[Wanted[Item], Blob]]) -> Iterator[tuple[Wanted[Item], _Group[Item]]]:
    """Yield each chunk with the group of those that lie close to it."""
    group, start, stop = None, 0, 0
    for each, window in sorted(in_one_file, key=lambda pair: pair[1].offset):
        end = window.offset + window.size()
        if group is None or window.offset > stop + REMOTE_HOLE or end - start > _MOST_MERGED_BYTES:
            group, start, stop = _Group[Item](file=window.file), window.offset, end
        stop = max(stop, end)
        group.members.append(each)
        group.span = start, stop
        yield each, group


def _start(fetch: Callable[[Item, Once[Chunk]], T], group: _Group[Item]) -> list[tuple[Item, Once[T]]]:
    """Send a group's request. `fetch` gets a thread of its own only if it has to wait for further ones.

    Handing every chunk to a thread and back would double what a request costs the processor.
    """
    if not isinstance(group.file, RemoteFile):
        return [(each.item, Once(partial(fetch, each.item, each.chunk)).start()) for each in group.members]
    file = group.file.holding([group.span])
    started = [
        (each.item, Once(partial(fetch, each.item, Once(partial(_in_file, file, each.chunk)))))
        for each in group.members
    ]
    # The answer keeps its callback. A strong reference would be a cycle, which keeps the bytes in memory.
    file.in_case_of_waiting(partial(_start_all, [weakref.ref(fetching) for _, fetching in started]))
    return started


def _in_file(file: File, located: Once[Chunk]) -> Chunk:
    """Return a copy, so that the file's bytes are let go with the result and not with the batch."""
    chunk = copy.copy(located.result())
    assert chunk.blob is not None
    chunk.blob = replace(chunk.blob, file=file)
    return chunk


def _start_all(references: list[weakref.ref[Once[Any]]]) -> None:
    for reference in references:
        if fetching := reference():
            fetching.start()
