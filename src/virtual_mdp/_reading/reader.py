"""The Reader, through which all values are read: it schedules, fetches, decodes and computes them."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import DTypeLike

from .._codecs.codec import Fetched
from .._core import settings
from .._core.arrays import Array, Indices, as_indexer, compact
from .._core.errors import ChangedError, DataError, listing
from .._core.process import share_out
from .._core.waiting import Once
from .._integrity.chunks.chunk import Chunk, ChunkChecksums
from .._integrity.chunks.remote_chunks import Wanted, fetched_ahead
from .._plan.axis import Axis
from .._plan.chunking.stated_constants import confirm_constants
from .._plan.features import Feature
from .._plan.plan import Plan
from .._plan.runs.cutting import cut_features
from .._plan.transforms.arithmetic import OutsideDomainError
from .._plan.used_runs import used_runs
from .._storage.disk.build_files import remedy_for_lost_part
from .._storage.files import AbsentError
from .bad_values import explain_bad_value
from .fetching import check_stored_inputs, fetch
from .halving import halves_of
from .requests import Job, Outputs, ReadRequest
from .scatter import change_in_place, direct_destination, evaluate, scatter, scatter_fill_value
from .schedule import Schedule

# Below this, handing a chunk to another thread takes longer than decoding it.
_SMALLEST_SHARED_BYTES = 1 << 17


FetchJob = Callable[[Job, Once[Chunk] | None], Fetched | None]
_GetBytes = Callable[[], Fetched | None]


@dataclass(frozen=True, eq=False)
class Reader:
    """Reads some features that share their dimensions. It holds no handle, and pickles small."""

    category: str
    features: tuple[Feature, ...]
    sizes: Mapping[str, int]
    time: Axis | None  # for messages

    @classmethod
    def of(cls, plan: Plan, category: str, features: Sequence[Feature] | None = None) -> "Reader":
        dims, all_features = plan.categories[category].dims, plan.categories[category].features
        time = Axis(plan.time_dim, plan.coords[plan.time_dim].values) if plan.time_dim in dims else None
        sizes = {dim: plan.size(dim) for dim in dims}
        return cls(category, all_features if features is None else tuple(features), sizes, time)

    def narrowed(
        self, selection: Mapping[str, Indices] | None = None, columns: Iterable[int] | None = None
    ) -> "Reader":
        """Return a reader of just `selection` and `columns`. It ignores dimensions that it lacks."""
        features = self.features if columns is None else tuple(self.features[column] for column in columns)
        sizes, time = dict(self.sizes), self.time
        for dim, positions in (selection or {}).items():
            if dim in sizes and not _is_all(positions, sizes[dim]):
                features, sizes[dim] = cut_features(features, dim, positions), len(positions)
                if time and time.name == dim:
                    time = replace(time, values=time.values[as_indexer(positions)])
        return Reader(self.category, features, sizes, time)

    @cached_property
    def has_remote_chunks(self) -> bool:
        """Whether a read is likely to wait for a server, judging by each source's first array."""
        sources = {used.run.source for used in used_runs(self.features)}
        return any(source.member(0)[0].has_remote_chunks for source in sources)

    def request(
        self, selection: Mapping[str, Indices] | None = None, columns: Indices | None = None
    ) -> ReadRequest:
        features = self.features if columns is None else [self.features[column] for column in columns]
        chosen = selection or {}
        return ReadRequest(
            features, {dim: compact(chosen.get(dim, range(size))) for dim, size in self.sizes.items()}
        )

    def read(
        self,
        selection: Mapping[str, Indices] | None = None,
        columns: Indices | None = None,
        *,
        by_feature: bool = False,
        dtype: DTypeLike | None = None,
        threads: int | None = None,
        checksums_read: list[ChunkChecksums] | None = None,
    ) -> Array:
        """Return the `selection` of the features in `columns`, with those along the last axis.

        With `by_feature` the shape is the same, but each field is contiguous in memory. A build passes
        `checksums_read`, to which the checksums of all the bytes that were used are added.
        """
        request = self.request(selection, columns)
        shape = (*map(len, request.selection.values()), len(request.features))
        if 0 in shape:
            return np.empty(shape, dtype or (self.features[0].dtype if self.features else None))
        dtype = dtype or request.features[0].dtype
        if by_feature:
            out = np.empty((*shape[:-2], shape[-1], shape[-2]), dtype).swapaxes(-1, -2)
        else:
            out = np.empty(shape, dtype)
        self._fill(
            {request: out}, threads or settings.read_threads(), partial(fetch, checksums_read=checksums_read)
        )
        return out

    def read_into(self, outputs: Outputs, threads: int, stop: threading.Event) -> None:
        """Fill an array for each request, in one read. Once `stop` is set, it raises CancelledError."""

        def fetch_unless_stopped(job: Job, located: Once[Chunk] | None) -> Fetched | None:
            if stop.is_set():
                raise CancelledError
            return fetch(job, located)

        self._fill(outputs, threads, fetch_unless_stopped)

    def _fill(self, wanted: Outputs, threads: int, fetch_job: FetchJob) -> None:
        try:
            self._carry_out(wanted, threads, fetch_job)
        except OutsideDomainError as error:
            # A plain reader, since the further reads are no part of any pass.
            attempt = Reader(self.category, self.features, self.sizes, self.time)._attempt
            raise explain_bad_value(
                error, wanted, attempt, self.category, lambda step: self.period_text(step, step)
            ) from None

    def _attempt(self, request: ReadRequest) -> OutsideDomainError | None:
        try:
            self._carry_out({request: _column_by_column(request)}, 1, fetch)
        except OutsideDomainError as error:
            return error
        return None

    def _carry_out(self, wanted: Outputs, threads: int, fetch_job: FetchJob) -> None:
        schedule = Schedule(*wanted, outputs=wanted)
        operands = schedule.operands
        if halves := halves_of(wanted, schedule):
            for half in halves:
                self._carry_out(half, threads, fetch_job)
            return
        outputs = {**wanted, **{operand: _column_by_column(operand) for operand in operands}}
        self._run(schedule.jobs, outputs, threads, fetch_job)
        check_stored_inputs(schedule.stored_inputs)
        confirm_constants(schedule.stored)
        operand_bytes = sum(operand.nbytes for operand in operands)
        for depth in sorted({*schedule.evaluations, *schedule.changes}, reverse=True):
            if evaluations := schedule.evaluations[depth]:
                useful_threads = _threads_for(len(evaluations), operand_bytes, threads)
                share_out(evaluations, partial(evaluate, outputs=outputs), useful_threads)
            if changes := schedule.changes[depth]:
                column_bytes = outputs[changes[0].destination.request][..., 0].nbytes
                useful_threads = _threads_for(len(changes), len(changes) * column_bytes, threads)
                share_out(changes, partial(change_in_place, outputs=outputs), useful_threads)

    def _run(self, jobs: list[Job], outputs: Outputs, threads: int, fetch_job: FetchJob) -> None:
        """Carry out the jobs on some threads, and check that their datasets' metadata has not changed."""
        metadata_checks = list(dict.fromkeys(check for job in jobs for check in job.array.metadata_checks))
        remote_checks = [Once(check.run).start() for check in metadata_checks if check.file.remote]
        useful_threads = _threads_for(len(jobs), sum(job.array.chunk_bytes for job in jobs), threads)
        try:
            pending: Iterable[tuple[Job, _GetBytes]]
            if any(job.array.has_remote_chunks for job in jobs):
                wanted = (Wanted(job, job.array, job.chunk, job.spans) for job in jobs)
                pending = fetched_ahead(wanted, fetch_job)
            else:
                pending = ((job, partial(fetch_job, job, None)) for job in jobs)
            share_out(pending, lambda item: self._finish(outputs, *item), useful_threads)
        finally:
            # Checked after the read, even a failed one: a rebuilt base explains a lost chunk.
            for check in metadata_checks:
                if not check.file.remote:
                    check.run()
            for remote_check in remote_checks:
                remote_check.result()

    def _finish(self, outputs: Outputs, job: Job, get_bytes: _GetBytes) -> None:
        """Decode a job's chunk into the outputs. An absent chunk that is no damage gives its fill value."""
        array = job.array
        try:
            fetched = get_bytes()
            decoded = None if fetched is None else fetched.decoded
            if fetched is not None and decoded is None:
                fetched.destination = direct_destination(job, fetched, outputs)
                decoded = array.codec.decode(fetched)
        except DataError as error:
            raise self._explain(job, error) from None
        if fetched is None or decoded is None:
            scatter_fill_value(job, outputs)
            return
        if decoded is fetched.destination:
            return
        # The stored bytes are let go before the output is filled, which lowers the peak of memory.
        fetched.data = b""
        scatter(job, fetched, decoded, outputs)

    def _explain(self, job: Job, error: DataError) -> DataError:
        fields = list(job.fields())
        names = listing(dict.fromkeys(feature.name for feature, _ in fields), most=8)
        steps = [step for _, step in fields if step is not None]
        when = f" at {self.period_text(min(steps), max(steps))}" if steps else ""
        cause = f"Cannot read {self.category} {names}{when}: {error.finding}."
        if isinstance(error, ChangedError):
            return ChangedError(cause, error.remedy)
        if ledger := next((check.ledger for check in job.ledger_checks if check.is_of_stored_features), None):
            return DataError(cause, remedy_for_lost_part(ledger.config))
        remedy = "Restore or rebuild that data; `vmdp verify` lists all damage."
        if isinstance(error, AbsentError):
            remedy = (
                "It was deleted, or its dataset is still being written. `vmdp verify` lists all damage.\n"
                f"If it is all {_fill_text(job)}, which zarr omits, or was never written, set "
                "`missing_chunks: fill`."
            )
        return DataError(cause, remedy)

    def period_text(self, first: int, last: int) -> str:
        texts = dict.fromkeys(self.time.text(step) if self.time else str(step) for step in (first, last))
        return " to ".join(texts)


def _is_all(positions: Indices, size: int) -> bool:
    return isinstance(compacted := compact(positions), range) and compacted == range(size)


def _threads_for(count: int, total_bytes: int, threads: int) -> int:
    """Tell how many of `threads` are worth using for `count` pieces of work on so many bytes in all."""
    return min(threads, count) if total_bytes >= _SMALLEST_SHARED_BYTES * count else 1


def _fill_text(job: Job) -> str:
    return "NaN" if np.isnan(job.array.fill_value) else f"{float(job.array.fill_value):g}"


def _column_by_column(request: ReadRequest) -> Array:
    """Make an output in which all the values of each feature are contiguous."""
    *shape, columns = request.shape
    return np.moveaxis(np.empty((columns, *shape), request.features[0].dtype), 0, -1)
