"""Getting the stored bytes of a job, and making sure that they are those that its builds were made from."""

import contextlib
from collections.abc import Sequence

from .._codecs.codec import Fetched
from .._core.errors import ChangedError, DataError, listing
from .._plan.chunking.absent_chunks import absence_is_fill, explained
from .._storage.pins import GoneError
from .chunks import Chunk, Sighting
from .requests import Job, ReadRequest
from .schedule import Schedule


def fetch(job: Job, sightings: list[Sighting] | None = None) -> Fetched | None:
    """None stands for a chunk that is all fill value. What was read is added to any `sightings`."""
    try:
        return _fetch(job, sightings)
    except DataError:
        # An append may have rewritten the chunk since its offset table or shard index was read. Only
        # where that is expected, or checksums will judge the result, is it right to look again.
        if not job.guards and not job.array.filled_steps(job.chunk):
            raise
    return _fetch(job, sightings)


def _fetch(job: Job, sightings: list[Sighting] | None) -> Fetched | None:
    chunk = Chunk(job.array, job.chunk)
    if sightings is not None:
        return _fetch_and_sight(job, chunk, sightings)
    return _fetch_and_check(job, chunk) if job.guards else _stored_bytes(job, chunk, job.spans())


def _fetch_and_sight(job: Job, chunk: Chunk, sightings: list[Sighting]) -> Fetched | None:
    """Checksums are of whole pieces, so this may fetch more than the job decodes."""
    array, spans = job.array, job.spans()
    pieces = array.pieces_in(spans)
    fetched = _stored_bytes(job, chunk, array.spans_of(pieces))
    if job.guards:
        chunk.compare(job.guards, fetched, pieces)
    sightings.append(chunk.sighting(fetched, pieces))
    return fetched and array.codec.narrowed(fetched, spans)


def _fetch_and_check(job: Job, chunk: Chunk) -> Fetched | None:
    array, spans = job.array, job.spans()
    pieces = array.pieces_in(spans)
    # The stamp is taken after the read, so that it also shows a write during the read.
    fetched = _stored_bytes(job, chunk, spans)
    if fetched is not None and not fetched.covers(array.spans_of(pieces)):
        read_again = chunk.check(job.guards, pieces)
        return array.codec.narrowed(read_again, spans) if read_again else fetched
    # Hashing bytes that are at hand costs less than asking a server for their stamp.
    if fetched is None or chunk.is_remote or not chunk.has_its_seal(job.guards, chunk.look()):
        chunk.compare(job.guards, fetched, pieces)
    return fetched


def _stored_bytes(job: Job, chunk: Chunk, spans: Sequence[tuple[int, int]]) -> Fetched | None:
    fetched = chunk.fetch(spans)
    if chunk.absence and not absence_is_fill(
        job.array, chunk.indices, all(write.fill_missing for write in job.writes)
    ):
        raise explained(job.array, chunk.absence)
    return fetched


def check_origins(requests: Sequence[ReadRequest]) -> None:
    """Raise if what some stored features were made from has changed.

    Features are stored to do without a source that is far away or will be purged, so only a dataset that
    is still on this file system is looked at. A chunk that it lacks is a change: zarr deletes a chunk when it
    is set to the fill value.
    """
    for request in requests:
        schedule = Schedule(request)
        for job in schedule.jobs:
            try:
                with contextlib.suppress(GoneError):
                    _check_origin(job)
            except ChangedError as error:
                names = listing(dict.fromkeys(feature.name for feature, _ in job.fields()), most=8)
                raise ChangedError(
                    f"The stored values of {names} are out of date: {error.finding}.", error.remedy
                ) from None
            except DataError:
                continue
        check_origins(schedule.origins)


def _check_origin(job: Job) -> None:
    if job.array.is_remote:
        return
    for pin in job.array.pins:
        pin.check()
    chunk = Chunk(job.array, job.chunk)
    if not chunk.is_remote:
        chunk.check(job.guards, job.array.pieces_in(job.spans()))
