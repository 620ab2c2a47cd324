"""One pass over a loader's batches, which threads read ahead of the training loop."""

import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

from .._core.settings import read_threads
from .._loading.batch_reading import BatchReading
from .._loading.pacing import Pacing, ordered_pacing, roomy_pacing, shuffled_pacing
from .._loading.pool import Loan, Pool
from .._reading.lazy_dataset import Fill, Filler
from ._batch_source import BatchSource, SampleWithSteps

#: With two batches under way, one decodes its state while the other reads its forcing and copies.
BATCHES_AT_ONCE = 2
# So many samples show whether a sampler goes through time in order.
_TRIAL_SAMPLES = 8


@dataclass(frozen=True)
class EpochSettings:
    length: Callable[[], int]
    workers: int
    batches_ahead: int
    buffer: int
    timeout: float | None
    take_memory: Callable[[int], torch.Tensor]
    #: That of the blocks, if the samples come in those.
    pacing: Pacing | None


class _Drawn(NamedTuple):
    samples: Sequence[SampleWithSteps]
    error: IndexError | None = None  # It is raised when this batch's turn comes.


class Epoch:
    """Iterates over batches. Only the caller's thread uses the sampler and the pool.

    A batch is first *drawn* from the sampler, then *lent* its steps by the pool, which starts to read them,
    and then *under way*: a thread puts it together.
    """

    def __init__(self, source: BatchSource, indices: Iterator[list[int]], settings: EpochSettings) -> None:
        self._source, self._settings = source, settings
        self._batches: Iterator[_Drawn] = map(partial(_draw, source), indices)
        self._drawn: deque[_Drawn] = deque()
        self._lent: deque[tuple[_Drawn, Loan]] = deque()
        self._under_way: deque[tuple[Future[Any], Loan]] = deque()
        self._pool: Pool | None = None
        self._foresight = self._lead = 0  # in batches
        is_remote = any(each.reader and each.reader.has_remote_chunks for each in source.fillers.values())
        # Reads from a server mostly wait, so all that are ahead can be under way.
        at_once = max(settings.batches_ahead if is_remote else 0, BATCHES_AT_ONCE)
        self._assemblers = ThreadPoolExecutor(at_once, "vmdp-batch")
        self._pool_readers = ThreadPoolExecutor(at_once, "vmdp-batch-pool")
        self._stop = threading.Event()
        self._shut_down = weakref.finalize(self, _shut_down, self._stop, self._assemblers, self._pool_readers)

    def __iter__(self) -> "Epoch":
        return self

    def __len__(self) -> int:
        return self._settings.length()

    def __next__(self) -> Any:
        try:
            if not self._under_way:
                self.read_ahead()
            if not self._under_way or self._pool is None:
                raise StopIteration
            failure = self._under_way[0][0].exception(self._settings.timeout)
            batch, loan = self._under_way.popleft()
            self._pool.take_back(loan)
            # After an error, only a caller who goes on has more batches read.
            if failure is None:
                self.read_ahead()
                # Lightning stops at the last batch, and keeps this iterator while it validates.
                if not self._under_way:
                    self._close()
            return batch.result()
        except (StopIteration, KeyboardInterrupt, TimeoutError):
            self._close()
            raise

    def _close(self) -> None:
        """Stop reading, and free the pool even if the caller keeps this iterator."""
        self._shut_down()
        self._pool = None
        self._lent.clear()
        self._under_way.clear()

    def read_ahead(self) -> None:
        if self._stop.is_set():
            return
        pool = self._pool = self._pool or self._start()
        ahead = self._settings.batches_ahead
        while len(self._lent) + len(self._under_way) < ahead + self._lead:
            for drawn in itertools.islice(self._batches, max(0, 1 + self._foresight - len(self._drawn))):
                self._drawn.append(drawn)
                pool.expect(dict.fromkeys(step for sample in drawn.samples for step in sample.steps))
            if not self._drawn or (loan := pool.lend()) is None:
                break
            self._lent.append((self._drawn.popleft(), loan))
        # This comes last, so that the caller lets go of its old batch before a thread looks for memory.
        while self._lent and len(self._under_way) < ahead:
            drawn, lent = self._lent.popleft()
            self._under_way.append((self._put_together(drawn, lent), lent))

    def _start(self) -> Pool:
        """Look at the first batches, and make a pool that suits their order."""
        source, buffer, first = self._source, self._settings.buffer, list[_Drawn]()
        for drawn in self._batches:
            first.append(drawn)
            if sum(len(batch.samples) for batch in first) >= _TRIAL_SAMPLES:
                break
        self._batches = itertools.chain(first, self._batches)
        positions = [sample.steps[0].position for batch in first for sample in batch.samples]
        batch_size = max([1, *(len(batch.samples) for batch in first)])
        pacing = self._settings.pacing
        if pacing is None and positions and positions == sorted(positions):
            pacing = ordered_pacing(source.pieces(), source.samples_a_position, positions, batch_size, buffer)
        if pacing is None and source.is_cropped:
            pacing = roomy_pacing(source.tracks, buffer)
        pieces = source.pieces() if pacing else None
        pacing = pacing or shuffled_pacing(source.samples_a_position, source.is_cropped, buffer)
        self._foresight, self._lead = pacing.in_batches(batch_size)
        read = partial(_read_for_pool, source.fillers, read_threads(self._settings.workers), self._stop)
        return Pool(
            source.tracks, pieces, partial(self._pool_readers.submit, read), buffer, pacing.kept_bytes
        )

    def _put_together(self, drawn: _Drawn, loan: Loan) -> Future[Any]:
        if drawn.error:
            failed: Future[Any] = Future()
            failed.set_exception(drawn.error)
            return failed
        threads = read_threads(self._settings.workers, min(1 + len(self._under_way), BATCHES_AT_ONCE))
        return self._assemblers.submit(
            _assemble, self._source, drawn.samples, loan, self._settings.take_memory, threads, self._stop
        )


def _assemble(
    source: BatchSource,
    samples: Sequence[SampleWithSteps],
    loan: Loan,
    take_memory: Callable[[int], torch.Tensor],
    threads: int,
    stop: threading.Event,
) -> Any:
    reading = BatchReading(source.fillers, loan.fields(), threads, stop)
    # Memory is taken as late as may be, when the training loop has let go of the batch before last.
    return source.assemble(samples, take_memory(len(samples) * source.sample_floats), reading)


def _draw(source: BatchSource, indices: list[int]) -> _Drawn:
    try:
        return _Drawn([source.sample(index) for index in indices])
    except IndexError as error:
        return _Drawn([], error)


def _read_for_pool(
    fillers: Mapping[str, Filler], threads: int, stop: threading.Event, track: str, fills: Sequence[Fill]
) -> bool:
    try:
        fillers[track].fill(fills, threads, stop)
    except Exception:
        # The batches that need these steps read them again, and raise the error if it is theirs.
        return False
    return True


def _shut_down(stop: threading.Event, *executors: ThreadPoolExecutor) -> None:
    """Stop the threads. Reads that are under way end at their next chunk."""
    stop.set()
    for executor in executors:
        executor.shutdown(wait=False)
