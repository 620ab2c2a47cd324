"""Running independent tasks on local threads, local processes or a Dask cluster, with progress."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from . import settings
from .errors import VirtualMDPError, require
from .progress import progress_bar
from .warning_filters import kept_warning_filters

Task = TypeVar("Task")
Result = TypeVar("Result")

#: Fewer tasks run at once on this machine if their values would take more than this between them.
MOST_WORKING_BYTES = 8 * 2**30


@dataclass(frozen=True)
class Runner:
    """Where tasks run: on a Dask cluster, or on this machine."""

    client: Any = None  # a `distributed.Client`, or None for this machine
    #: An error in the loop over `run` leaves its threads working, so `open_runner` waits for them.
    thread_pools: list[ThreadPoolExecutor] = field(default_factory=list, compare=False)
    task_bytes: int = 1

    def for_tasks_of(self, task_bytes: int) -> "Runner":
        """Return a Runner that has no more workers on this machine than there is room for such tasks."""
        return replace(self, task_bytes=task_bytes)

    @property
    def workers(self) -> int:
        if self.client is None:
            return max(1, min(settings.task_workers(), MOST_WORKING_BYTES // self.task_bytes))
        # A cluster that a batch queue is still filling must find work waiting.
        return max(2, sum(self.client.nthreads().values()))

    def run(
        self,
        function: Callable[[Task], Result],
        tasks: Iterable[Task],
        *,
        title: str,
        total: int,
        unit: str,
        weight: Callable[[Task], int] = lambda task: 1,
        holds_the_gil: bool = False,
    ) -> Iterator[tuple[Task, Result]]:
        """Yield each task with its result as it finishes. Few tasks are in flight, so memory stays flat.

        `weight` says how many of the `total` units of progress a task is worth. On this machine, a function
        that `holds_the_gil` runs in processes, since threads would not speed it up.
        """
        waiting = iter(tasks)
        running: dict[Future[Result], Task] = {}
        with self._executor(holds_the_gil) as executor, progress_bar(title, total, unit) as advance:
            try:
                while True:
                    for task in itertools.islice(waiting, max(0, 2 * self.workers - len(running))):
                        running[executor.submit(function, task)] = task
                    if not running:
                        return
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        task = running.pop(future)
                        yield task, future.result()
                        advance(weight(task))
            finally:
                for future in running:
                    future.cancel()

    def _executor(self, holds_the_gil: bool) -> Executor:
        executor: Executor
        if self.client is not None:
            executor = self.client.get_executor(pure=False)
        elif holds_the_gil and self.workers > 1:
            # Unlike multiprocessing, loky does not run the caller's script again in each worker.
            import loky

            executor = loky.ProcessPoolExecutor(self.workers, timeout=10)
        else:
            executor = ThreadPoolExecutor(self.workers, "vmdp-task")
            self.thread_pools.append(executor)
        return executor

    def compute(self, collection: Any) -> Any:
        """Evaluate a dask collection in the same place as the tasks."""
        if self.client is not None:
            return collection.compute(scheduler=self.client)
        # After an error, the threads of dask's own pool would go on behind the caller's back.
        with ThreadPoolExecutor(self.workers, "vmdp-dask") as pool:
            return collection.compute(scheduler="threads", pool=pool)


@contextmanager
def open_runner(scheduler: object = None) -> Iterator[Runner]:
    """Give a Runner for a Dask scheduler's address or a `distributed.Client`, or for this machine."""
    with kept_warning_filters(), ExitStack() as stack:
        if isinstance(scheduler, str):
            distributed = require("distributed", "distributed", "Running on a Dask cluster")
            try:
                scheduler = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
            except (OSError, ValueError) as error:
                raise VirtualMDPError(
                    f"No Dask scheduler answers at {scheduler} ({error}).",
                    remedy="Check the address, or leave it out to run on this machine.",
                ) from error
        runner = Runner(scheduler)
        try:
            yield runner
        finally:
            for pool in runner.thread_pools:
                pool.shutdown(cancel_futures=True)
