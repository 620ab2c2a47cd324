"""Fetching the stored bytes that a job needs, and checking them against the ledgers of its builds."""

import contextlib
from collections.abc import Sequence

from .._codecs.codec import Fetched
from .._core.errors import ChangedError, DataError, listing
from .._core.waiting import Once
from .._integrity.chunks.chunk import Chunk, ChunkChecksums
from .._integrity.metadata.metadata_checks import GoneError
from .._plan.chunking.absent_chunks import absence_is_fill, explained
from .._storage.files import ReplacedError
from .requests import Job, ReadRequest
from .schedule import Schedule


def fetch(
    job: Job, located: Once[Chunk] | None = None, checksums_read: list[ChunkChecksums] | None = None
) -> Fetched | None:
    """Return a job's bytes, or None for a chunk of fill values. Add their checksums to `checksums_read`.

    `located` is its chunk, if that has been looked for already.
    """
    try:
        return _fetch(job, located.result() if located else Chunk(job.array, job.chunk), checksums_read)
    except ReplacedError:
        pass
    except DataError:
        # An append may have rewritten the chunk since its offset table or shard index was read. Only
        # where that is expected, or checksums will judge the result, is it right to look again.
        if not job.ledger_checks and not job.array.filled_steps(job.chunk):
            raise
    return _fetch(job, Chunk(job.array, job.chunk), checksums_read)


def _fetch(job: Job, chunk: Chunk, checksums_read: list[ChunkChecksums] | None) -> Fetched | None:
    if checksums_read is not None:
        return _fetch_with_checksums(job, chunk, checksums_read)
    return _fetch_and_check(job, chunk) if job.ledger_checks else _stored_bytes(job, chunk, job.spans())


def _fetch_with_checksums(job: Job, chunk: Chunk, checksums_read: list[ChunkChecksums]) -> Fetched | None:
    """Checksums are of whole slabs, so this may fetch more than the job decodes."""
    array, spans = job.array, job.spans()
    slabs = array.slabs_in(spans)
    chunk.note_stamps()
    fetched = _stored_bytes(job, chunk, array.spans_of(slabs))
    if job.ledger_checks:
        chunk.compare(job.ledger_checks, fetched, slabs)
    checksums_read.append(chunk.stamped_checksums(fetched, slabs, is_decoded=True))
    return fetched and array.codec.narrowed(fetched, spans)


def _fetch_and_check(job: Job, chunk: Chunk) -> Fetched | None:
    array, spans = job.array, job.spans()
    slabs = array.slabs_in(spans)
    # The stamp is taken after the read, so that it also shows a write during the read. From a server it
    # comes with the bytes, since those that were fetched ahead must not vouch for a later stamp.
    chunk.note_stamps()
    fetched = _stored_bytes(job, chunk, spans)
    if fetched is not None and fetched.size < array.chunk_bytes and not fetched.covers(array.spans_of(slabs)):
        read_again = chunk.check(job.ledger_checks, slabs, after_reading=True)
        return array.codec.narrowed(read_again, spans) if read_again else fetched
    # Hashing bytes that are at hand costs less than asking a server for their stamp.
    if fetched is None or chunk.is_remote or not chunk.has_recorded_stamp(job.ledger_checks, chunk.stamp()):
        chunk.compare(job.ledger_checks, fetched, slabs)
    return fetched


def _stored_bytes(job: Job, chunk: Chunk, spans: Sequence[tuple[int, int]]) -> Fetched | None:
    fetched = chunk.fetch(spans)
    if chunk.absence and not absence_is_fill(
        job.array, chunk.indices, all(write.fill_missing for write in job.writes)
    ):
        raise explained(job.array, chunk.absence)
    return fetched


def check_stored_inputs(requests: Sequence[ReadRequest]) -> None:
    """Raise if the inputs from which a build made its stored features have changed.

    Features are stored to do without a source that is far away or will be purged, so only a dataset that
    is still on this file system is looked at. A chunk that it lacks is a change: zarr deletes a chunk when it
    is set to the fill value.
    """
    for request in requests:
        schedule = Schedule(request)
        for job in schedule.jobs:
            try:
                with contextlib.suppress(GoneError):
                    _check_input(job)
            except ChangedError as error:
                names = listing(dict.fromkeys(feature.name for feature, _ in job.fields()), most=8)
                raise ChangedError(
                    f"The stored values of {names} are out of date: {error.finding}.", error.remedy
                ) from None
            except DataError:
                continue
        check_stored_inputs(schedule.stored_inputs)


def _check_input(job: Job) -> None:
    if job.array.is_remote:
        return
    for check in job.array.metadata_checks:
        check.run()
    chunk = Chunk(job.array, job.chunk)
    if not chunk.is_remote:
        chunk.check(job.ledger_checks, job.array.slabs_in(job.spans()))
