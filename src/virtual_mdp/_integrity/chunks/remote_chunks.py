"""Fetching many remote chunks at once, ahead of their use. Neighbours in a file share one request."""

import contextlib
import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, TypeVar

from ..._core.errors import DataError
from ..._core.waiting import Once, started_ahead
from ..._plan.chunking.stored_arrays import ChunkedArray
from ..._storage.blobs import REMOTE_HOLE, Blob, merge_spans
from ..._storage.files import File, Span
from ..._storage.remote.known_answers import asking_once
from .chunk import Chunk

T = TypeVar("T")
Item = TypeVar("Item")

_LOCATED_AT_ONCE = 256
# A longer request would take longer to arrive than several side by side, and hold up the decoding.
_MOST_MERGED_BYTES = 2**22


@dataclass(eq=False)
class Wanted(Generic[Item]):
    """Some spans of a decoded chunk, and the caller's item that they are for."""

    item: Item
    array: ChunkedArray
    number: int
    spans: Sequence[Span]
    chunk: Once[Chunk] = field(init=False)

    def __post_init__(self) -> None:
        self.chunk = Once(partial(Chunk, self.array, self.number))
        in_spans = sum(stop - start for start, stop in merge_spans(self.spans))
        #: How much is decoded. No more than about that is fetched.
        self.decoded_bytes = in_spans if self.array.codec.granule else self.array.chunk_bytes

    def whole_window(self) -> Blob | None:
        """Return its blob, if that is a window into a remote file and about all of it is needed."""
        with contextlib.suppress(DataError):
            blob = self.chunk.result().blob if self.array.has_remote_chunks else None
            if blob and blob.file.remote and blob.length is not None:
                is_small = blob.length <= REMOTE_HOLE
                return blob if is_small or self.decoded_bytes > 0.9 * self.array.chunk_bytes else None
        return None


@dataclass(eq=False)
class _Neighbours(Generic[Item]):
    """Chunks that are fetched together."""

    members: list[Wanted[Item]]
    #: If there are several: the window that holds them all.
    window: Blob | None = None

    @property
    def most_bytes(self) -> int:
        return (self.window.size() if self.window else 0) + sum(each.decoded_bytes for each in self.members)


def fetched_ahead(
    wanted: Iterable[Wanted[Item]], fetch: Callable[[Item, Once[Chunk]], T]
) -> Iterator[tuple[Item, Callable[[], T]]]:
    """Yield each item with a function that gives the result of `fetch`, while later ones are under way.

    So many requests are in flight, however few threads use the results. The order is about that of `wanted`.
    """
    waiting = iter(wanted)
    batches = iter(lambda: list(itertools.islice(waiting, _LOCATED_AT_ONCE)), [])
    groups = (group for batch in batches for group in _as_neighbours(batch))
    for group, results in started_ahead(partial(_fetch_all, fetch), groups, lambda group: group.most_bytes):
        for position, member in enumerate(group.members):
            yield member.item, partial(_result_at, results, position)


def _as_neighbours(batch: list[Wanted[Item]]) -> list[_Neighbours[Item]]:
    """Locate the chunks, and group them. The groups come in the order of their first chunks in `batch`."""
    # The chunks of a shard all ask for its stamp.
    with asking_once():
        for each in batch:
            if each.array.has_remote_chunks and each.array.locator.may_ask_a_server:
                each.chunk.start()
        windows = [(each, each.whole_window()) for each in batch]
    by_file: dict[Hashable, list[tuple[Wanted[Item], Blob]]] = defaultdict(list)
    for each, window in windows:
        if window:
            by_file[window.file.identity].append((each, window))
    groups = {
        each: group for in_file in by_file.values() for group in _merged(in_file) for each in group.members
    }
    return list(dict.fromkeys(groups.get(each) or _Neighbours([each]) for each in batch))


def _merged(in_one_file: list[tuple[Wanted[Item], Blob]]) -> Iterator[_Neighbours[Item]]:
    """Yield each group of two or more chunks that lie close together."""
    file, start, stop = in_one_file[0][1].file, 0, 0
    members: list[Wanted[Item]] = []
    for each, window in sorted(in_one_file, key=lambda pair: pair[1].offset):
        end = window.offset + window.size()
        if not members or window.offset > stop + REMOTE_HOLE or end - start > _MOST_MERGED_BYTES:
            if len(members) > 1:
                yield _Neighbours(members, Blob(file).window(start, stop - start))
            members, start, stop = [], window.offset, end
        members.append(each)
        stop = max(stop, end)
    if len(members) > 1:
        yield _Neighbours(members, Blob(file).window(start, stop - start))


def _fetch_all(fetch: Callable[[Item, Once[Chunk]], T], group: _Neighbours[Item]) -> list[Once[T]]:
    """Fetch each chunk of a group. Each keeps its own error, so that the message can name what it is for."""
    chunks = [member.chunk for member in group.members]
    if window := group.window:
        holder = Once(lambda: window.holding([(0, window.size())]).file)
        chunks = [Once(partial(_within, holder, chunk.result())) for chunk in chunks]
    pairs = zip(group.members, chunks, strict=True)
    return [Once(partial(fetch, member.item, chunk)).wait() for member, chunk in pairs]


def _within(holder: Once[File], chunk: Chunk) -> Chunk:
    """Return a copy, so that the held bytes are let go with the result and not with the batch."""
    assert chunk.blob is not None
    held = copy.copy(chunk)
    held.blob = replace(chunk.blob, file=holder.result())
    return held


def _result_at(results: Once[list[Once[T]]], position: int) -> T:
    return results.result()[position].result()
