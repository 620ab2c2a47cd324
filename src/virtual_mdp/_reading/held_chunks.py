"""Holding on to decoded chunks for the other reads of a pass that need them.

Reads that start at breaks share no chunk, and none of this concerns them. Others do share some: windows reach
back, differences reach into the next task, and a very long stretch is read in pieces. Those reads are
*announced* beforehand. Whichever comes to a chunk first decodes it for all of them, and what they want of it
is held until the last one has had it.
"""

import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from .._codecs.codec import Fetched
from .._integrity.chunks.chunk import ChunkChecksums
from .._integrity.ledger import LedgerCheck
from .._storage.blobs import merge_spans
from .._storage.files import Span
from .breaks import is_decoded_whole
from .reader import FetchJob, Reader
from .requests import Job, Outputs

#: Beyond this, reads of many features at once rather decode a chunk again than hold it.
MOST_HELD_BYTES = 8 * 2**30


class _Decoded(NamedTuple):
    fetched: Fetched
    checksums: list[ChunkChecksums]  # of the bytes that it was decoded from, if the pass takes them


class _Held(NamedTuple):
    spans: list[Span]
    ledger_checks: frozenset[LedgerCheck]  # those that its bytes have passed
    #: It gives None if the chunk is absent or was not decoded after all.
    decoded: Future[_Decoded | None]


@dataclass(eq=False)
class _LendingJob(Job):
    """A job that also decodes what other reads want of its chunk."""

    held: _Held

    def spans(self) -> list[Span]:
        return merge_spans([*super().spans(), *self.held.spans])


class HeldChunks:
    """What the tasks of one pass share in one process. A copy that is sent to another starts empty."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._chunks_of: dict[Hashable, list[Hashable]] = {}  # by read
        self._wants: dict[Hashable, list[tuple[Hashable, list[Span]]]] = {}  # by chunk: reads and their spans
        self._held: dict[Hashable, _Held] = {}  # by chunk
        self._held_bytes = 0

    def __reduce__(self) -> tuple[object, ...]:
        return HeldChunks, ()

    def announce(self, read: Hashable, jobs_of: Callable[[], list[Job]]) -> None:
        """Note what a read will need, unless that is known. Any unique name will do for it."""
        if read in self._chunks_of:
            return
        wants = [(_chunk_of(job), merge_spans(job.spans())) for job in jobs_of()]
        with self._lock:
            self._chunks_of[read] = [chunk for chunk, _ in wants]
            for chunk, spans in wants:
                self._wants.setdefault(chunk, []).append((read, spans))

    def forget(self, read: Hashable) -> None:
        """Let go of all that is held just for a read that has ended or will not take place."""
        with self._lock:
            for chunk in self._chunks_of.pop(read, ()):
                self._keep_wants(chunk, [want for want in self._wants.get(chunk, ()) if want[0] != read])

    def claim(
        self, read: Hashable, jobs: Iterable[Job], is_limited: bool
    ) -> tuple[list[Job], dict[Job, _Held]]:
        """Return the jobs that a read has to decode, and those for which it can borrow a decoded chunk."""
        own, borrowed = list[Job](), dict[Job, _Held]()
        with self._lock:
            for job in jobs:
                chunk, spans = _chunk_of(job), merge_spans(job.spans())
                others, held = self._wants.get(chunk, []), self._held.get(chunk)
                if (read, spans) in others:
                    others.remove((read, spans))
                if held and held.ledger_checks.issuperset(job.ledger_checks) and _covers(held.spans, spans):
                    borrowed[job] = held
                else:
                    wanted = merge_spans([span for _, of_read in others for span in of_read])
                    own.append(self._lending(job, spans, wanted, is_limited))
                self._keep_wants(chunk, others)
        return own, borrowed

    def _lending(self, job: Job, spans: list[Span], wanted: list[Span], is_limited: bool) -> Job:
        """Make a job decode the `wanted` spans too, and hold them, if that saves work and there is room."""
        is_apart = _size(merge_spans([*spans, *wanted])) == _size(spans) + _size(wanted)
        if not wanted or (is_apart and not is_decoded_whole(job.array)):
            return job
        self._let_go(_chunk_of(job))
        if is_limited and self._held_bytes + _size(wanted) > MOST_HELD_BYTES:
            return job
        held = self._held[_chunk_of(job)] = _Held(wanted, frozenset(job.ledger_checks), Future())
        self._held_bytes += _size(wanted)
        return _LendingJob(job.array, job.chunk, job.writes, job.ledger_checks, held)

    def _keep_wants(self, chunk: Hashable, wants: list[tuple[Hashable, list[Span]]]) -> None:
        if wants:
            self._wants[chunk] = wants
        else:
            self._wants.pop(chunk, None)
            self._let_go(chunk)

    def _let_go(self, chunk: Hashable) -> None:
        if held := self._held.pop(chunk, None):
            self._held_bytes -= _size(held.spans)


def _chunk_of(job: Job) -> Hashable:
    """Name a chunk by where it lies, since two inputs or two datastores may read the same one."""
    return job.array.chunk_address(job.array.chunk_indices(job.chunk))


def _size(spans: list[Span]) -> int:
    return sum(stop - start for start, stop in spans)


def _covers(outer: list[Span], inner: list[Span]) -> bool:
    return merge_spans([*outer, *inner]) == outer


@dataclass(frozen=True, eq=False)
class SharingReader(Reader):
    """A Reader for one read of a pass, which lends chunks to the others and borrows theirs."""

    held: HeldChunks
    name: Hashable  # of the read
    #: Whether what it holds counts against `MOST_HELD_BYTES`.
    is_limited: bool
    #: The list that the read is given, if the pass takes checksums. Those of borrowed chunks are added to it.
    checksums_read: list[ChunkChecksums] = field(default_factory=list)

    def _run(self, jobs: list[Job], outputs: Outputs, threads: int, fetch_job: FetchJob) -> None:
        own, borrowed = self.held.claim(self.name, jobs, self.is_limited)
        # A read first decodes all that it has promised, and only then waits, so no two wait for each other.
        try:
            super()._run(own, outputs, threads, fetch_job)
        finally:
            for job in own:
                if isinstance(job, _LendingJob) and not job.held.decoded.done():
                    job.held.decoded.set_result(None)
        own.clear()
        for job in list(borrowed):
            if decoded := borrowed.pop(job).decoded.result():
                self.checksums_read.extend(decoded.checksums)
                super()._finish(outputs, job, partial(getattr, decoded, "fetched"))
            else:
                own.append(job)
        # This read now meets the fill value or the error for itself.
        super()._run(own, outputs, threads, fetch_job)

    def _finish(self, outputs: Outputs, job: Job, get_bytes: Callable[[], Fetched | None]) -> None:
        is_lending = isinstance(job, _LendingJob)
        super()._finish(
            outputs, job, partial(self._decode_and_lend, job, get_bytes) if is_lending else get_bytes
        )

    def _decode_and_lend(self, job: Job, get_bytes: Callable[[], Fetched | None]) -> Fetched | None:
        assert isinstance(job, _LendingJob)
        if fetched := get_bytes():
            job.array.codec.decoded_once(fetched)
            address = _chunk_of(job)
            checksums = next(([each] for each in self.checksums_read[::-1] if each.address == address), [])
            job.held.decoded.set_result(_Decoded(_trimmed(fetched, job.held.spans), checksums))
        return fetched


def _trimmed(fetched: Fetched, spans: list[Span]) -> Fetched:
    """Copy some spans out of a decoded chunk, so that the rest can be freed. Most of it is kept as it is."""
    assert fetched.decoded is not None
    if _size(spans) > 0.8 * fetched.size:
        return fetched
    part = Fetched(fetched.blob, b"", spans)
    part.decoded = np.concatenate([fetched.decoded[start:stop] for start, stop in fetched.within(spans)])
    return part
