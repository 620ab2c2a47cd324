"""Checking the chunks that a read would use."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._core import settings
from .._core.errors import DataError
from .._core.process import network_pool, thread_pool
from .._storage.files import LocalFile
from .._storage.pins import Pin
from .batches import batchings
from .jobs import Job, Schedule
from .reader import Reader, is_fill

_FIELDS_AT_ONCE = 20_000


class Damage(NamedTuple):
    cause: str
    features: tuple[str, ...]
    steps: tuple[int, ...]


def all_jobs(reader: Reader) -> Iterator[list[Job]]:
    """The jobs of reading everything, a bounded number at a time."""
    along = reader.features[0].along if reader.features else None
    if along is None:
        yield Schedule(reader.request()).jobs if reader.features else []
        return
    (batching,) = batchings(reader, together=True)
    batching = replace(batching, steps=max(1, _FIELDS_AT_ONCE // len(reader.features)))
    for steps in batching.batches(np.arange(reader.sizes[along])):
        yield Schedule(reader.request({along: steps})).jobs


def find_damage(
    reader: Reader,
    deep: bool = False,
    built_at: int | None = None,
    seen: Callable[[int], None] = lambda count: None,
) -> Iterator[Damage]:
    """`built_at` is when a build read the data, in nanoseconds. `seen` is told of each batch of chunks."""
    causes: dict[Pin, str | None] = {}
    for jobs in all_jobs(reader):
        pins = list(dict.fromkeys(pin for job in jobs for pin in job.array.pins if pin not in causes))
        is_remote = any(pin.file.remote for job in jobs[:1] for pin in job.array.pins)
        pool: Executor = (
            network_pool() if is_remote or not deep else thread_pool("verify", settings.task_workers())
        )
        causes.update(zip(pins, pool.map(_pin_cause, pins), strict=True))
        for job, cause in zip(
            jobs,
            pool.map(partial(_chunk_cause, causes=causes, deep=deep, built_at=built_at), jobs),
            strict=True,
        ):
            if cause:
                fields = list(job.fields())
                names = tuple(dict.fromkeys(feature.name for feature, _ in fields))
                yield Damage(cause, names, tuple(sorted({step for _, step in fields if step is not None})))
        seen(len(jobs))


def _pin_cause(pin: Pin) -> str | None:
    try:
        pin.check()
    except DataError as error:
        return str(error).splitlines()[0].rstrip(".")
    return None


def _chunk_cause(job: Job, causes: dict[Pin, str | None], deep: bool, built_at: int | None) -> str | None:
    array = job.array
    if cause := next(filter(None, map(causes.get, array.pins)), None):
        return cause
    try:
        blob = array.blob(job.chunk)
        array.codec.inspect(blob, array.chunk_bytes)
        if deep:
            array.codec.decode(array.codec.fetch(blob, array.chunk_bytes, [(0, array.chunk_bytes)]))
        # Where the metadata is newer too, the dataset was copied or touched as a whole.
        if built_at and isinstance(blob.file, LocalFile) and array.pins:
            written, described = blob.file.stamp().version, array.pins[0].stamp.version
            if isinstance(written, int) and isinstance(described, int) and described <= built_at < written:
                return f"{blob.name} was written after the build"
    except DataError as error:
        return None if is_fill(job, error) else str(error).splitlines()[0].rstrip(".")
    return None
