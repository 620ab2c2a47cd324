"""torch's `DataLoader`, with whole batches read by threads of this process."""

import contextlib
import math
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

from ..._core import settings
from ..._core.arrays import Array
from ..._core.errors import warn
from .assembly import Assembly, Fields
from .sample_windows import Sample, Step
from .sampler import FastWeatherDataset, SampleSource, source_of

# With two batches under way, one decodes its state while the other reads its forcing and copies.
_BATCHES_AT_ONCE = 2


class FastDataLoader(DataLoader):  # type: ignore[misc]
    """Takes `DataLoader`'s arguments, and gives its batches of a `FastWeatherDataset` in the same order.

    It starts no process: `num_workers` is the number of threads that decode, and `prefetch_factor` the number
    of batches that are read ahead. The tensors have each field contiguous, so call `.contiguous()` on the
    device if a model needs that. Memory is pinned where there is a GPU, unless `pin_memory` is False.
    """

    def __init__(self, dataset: Any, *arguments: Any, **keywords: Any) -> None:
        # `pin_memory` is the seventh after the dataset.
        if len(arguments) < 7:
            keywords.setdefault("pin_memory", torch.cuda.is_available())
        super().__init__(dataset, *arguments, **keywords)
        self._has_run, self._buffers = False, _Buffers()

    def check_worker_number_rationality(self) -> None:
        """Silence torch's warning of more workers than cores. There are never more threads than cores."""

    def __iter__(self) -> Iterator[Any]:
        source = source_of(self.dataset)
        if source is None or self.batch_sampler is None or self.collate_fn is not default_collate:
            # A FastWeatherDataset that leaves its samples to neural-lam has said so already.
            if source or type(self.dataset) is not FastWeatherDataset:
                warn(
                    "FastDataLoader reads sample by sample here, as DataLoader does. To read whole batches, "
                    "it needs a FastWeatherDataset's own samples, a batch size, and the default collate_fn."
                )
            stock: Iterator[Any] = super().__iter__()
            return stock
        indices = iter(self.batch_sampler)
        # torch draws a seed for its workers here, and every later random number follows from that.
        if not (self.persistent_workers and self._has_run):
            torch.empty((), dtype=torch.int64).random_(generator=self.generator)
        self._has_run = True
        return _Epoch(self, source, indices)


class _Buffers:
    """Memory for batches. A buffer is used again only once no tensor refers to it any more."""

    def __init__(self) -> None:
        # One more than are ever under way would only be left over from batches that a caller kept.
        self._free: deque[Array] = deque(maxlen=_BATCHES_AT_ONCE + 2)

    def take(self, size: int, gpu: int | None) -> torch.Tensor:
        """Return `size` floats, pinned for `gpu` if given. By default a new thread pins for the first."""
        if gpu is not None:
            # torch's own pool of pinned memory also knows when a copy to the GPU has finished.
            with torch.cuda.device(gpu):
                return torch.empty(size, dtype=torch.float32, pin_memory=True)
        try:
            memory: Array | None = self._free.pop()
        except IndexError:
            memory = None
        if memory is None or len(memory) < size:
            memory = np.empty(size, np.float32)
        # Every tensor that is made from this view keeps it alive.
        lease = memory[:size]
        weakref.finalize(lease, self._free.append, memory).atexit = False
        return torch.from_numpy(lease)

    def __reduce__(self) -> tuple[object, ...]:
        return _Buffers, ()


class _Planned(NamedTuple):
    samples: Sequence[Sample]
    steps: frozenset[Step]
    error: IndexError | None = None  # It is raised when this batch's turn comes.


class _Carry:
    """The steps that one batch has read and later ones need too, as a future for each category."""

    def __init__(self, steps: frozenset[Step]) -> None:
        self.steps = steps
        self.fields: dict[str, Future[Fields]] = {"state": Future(), "forcing": Future()}

    def close(self) -> None:
        """Give every pending future an empty result, so that the next batch reads those steps itself."""
        for fields in self.fields.values():
            if not fields.done():
                fields.set_result({})


class _Epoch:
    """Iterates over the batches of one epoch, reading ahead. Only the caller's thread uses the sampler."""

    def __init__(self, loader: FastDataLoader, source: SampleSource, indices: Iterator[list[int]]) -> None:
        self._loader, self._source, self._indices = loader, source, indices
        self._gpu = torch.cuda.current_device() if loader.pin_memory and torch.cuda.is_available() else None
        self._threads = settings.read_threads(loader.num_workers)
        self._ahead = loader.prefetch_factor or _BATCHES_AT_ONCE
        self._planned: deque[_Planned] = deque()
        self._under_way: deque[Future[list[torch.Tensor]]] = deque()
        self._carry = _Carry(frozenset())
        self._carry.close()
        self._pool, self._stop = ThreadPoolExecutor(_BATCHES_AT_ONCE, "vmdp-batch"), threading.Event()
        self._close = weakref.finalize(self, _shut_down, self._pool, self._stop)
        # This is when torch's workers start, and so when a shuffle draws its random numbers.
        if loader.num_workers:
            self._read_ahead()

    def __iter__(self) -> "_Epoch":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> list[torch.Tensor]:
        try:
            if not self._under_way:
                self._read_ahead()
            if not self._under_way or self._stop.is_set():
                raise StopIteration
            failure = self._under_way[0].exception(self._loader.timeout or None)
            batch = self._under_way.popleft()
            # After an error, only a caller who goes on has more batches read.
            if failure is None:
                self._read_ahead()
            return batch.result()
        except (StopIteration, KeyboardInterrupt, TimeoutError):
            self._close()
            raise

    def _read_ahead(self) -> None:
        while len(self._under_way) < self._ahead and not self._stop.is_set() and self._plan_ahead():
            samples, steps, error = self._planned.popleft()
            if error:
                self._under_way.append(Future())
                self._under_way[-1].set_exception(error)
                continue
            upcoming = frozenset[Step]().union(*(planned.steps for planned in self._planned))
            inherited = self._carry
            self._carry = _Carry((steps | inherited.steps) & upcoming)
            shape = self._source.shape
            take = partial(self._loader._buffers.take, shape.size(len(samples)), self._gpu)
            assembly = Assembly(samples, shape, take, self._source.fillers, self._threads, self._stop)
            self._under_way.append(self._pool.submit(_assemble, assembly, inherited, self._carry))

    def _plan_ahead(self) -> bool:
        """Draw batches from the sampler up to the same member's next window. Tell whether any is left."""
        batches = 1 + math.ceil(self._source.member_count / (self._loader.batch_size or 1))
        for indices in islice(self._indices, max(0, batches - len(self._planned))):
            try:
                samples = [self._source.sample(index) for index in indices]
            except IndexError as error:
                self._planned.append(_Planned([], frozenset(), error))
                continue
            steps = frozenset(step for sample in samples for step in (*sample.states, *sample.forcings))
            self._planned.append(_Planned(samples, steps))
        return bool(self._planned)


def _assemble(assembly: Assembly, inherited: _Carry, bequest: _Carry) -> list[torch.Tensor]:
    """Read a batch. It takes over the `inherited` steps, and leaves those of `bequest` to the next."""
    fields: dict[Step, Array] = {}
    with contextlib.closing(bequest):
        for category, left in bequest.fields.items():
            at_hand = inherited.fields[category].result()
            found = assembly.read(category, at_hand)
            # These are copies, since the caller may change a batch in place.
            steps = bequest.steps & found.keys()
            left.set_result({step: found[step] if step in at_hand else found[step].copy() for step in steps})
            fields |= found
    return assembly.finish(fields)


def _shut_down(pool: ThreadPoolExecutor, stop: threading.Event) -> None:
    """Stop the threads. Batches that are under way end at their next chunk."""
    stop.set()
    pool.shutdown(wait=False)
