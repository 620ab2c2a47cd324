"""Searching the chunks behind some features for those that are lost, corrupt, or changed since a build."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from ..._core import settings
from ..._core.arrays import as_array
from ..._core.errors import DataError
from ..._core.process import thread_pool
from ..._core.waiting import looking_at
from ..._plan.chunking.absent_chunks import absence_is_fill, explained
from ..._plan.chunking.stated_constants import StatedConstant, confirm_constants
from ..._plan.chunking.stored_arrays import Source
from ..._plan.features import Feature
from ..._plan.used_runs import UsedRun, used_runs
from ..._storage.files import AbsentError, LocalFile
from ..._storage.remote.known_answers import asking_once
from ..._storage.remote.remote_files import list_stamps
from ..ledger import LedgerCheck
from ..metadata.metadata_checks import GoneError, MetadataCheck
from .chunk import Chunk, ChunkStamp
from .chunk_index import ChunkIndex
from .chunk_stamps import looking_at_chunks

#: `stamps` only asks whether builds still fit, `headers` also inspects the chunks that are in no ledger,
#: and `values` decodes every chunk and trusts no stamp.
Depth = Literal["stamps", "headers", "values"]
_CHUNKS_AT_ONCE = 4096


class Damage(NamedTuple):
    """The time steps of one feature that cannot be read, each with the cause."""

    feature: str
    causes: dict[int, str]


class _Use(NamedTuple):
    """How some runs use their source. Each chunk is checked once for each use."""

    source: Source
    ledger_checks: tuple[LedgerCheck, ...]
    fill_missing: bool
    is_input: bool  # whether stored features were made from it; they do without it once it is gone


@dataclass
class DamageSearch:
    """One search, which may cover several sets of features. It runs each metadata check only once."""

    depth: Depth = "headers"
    #: When a build that has no checksums read the data, in nanoseconds.
    built_at: int | None = None
    #: Is called with the number of chunks in each batch that is done.
    progress: Callable[[int], None] = lambda count: None
    _metadata_errors: dict[MetadataCheck, DataError | None] = field(default_factory=dict)

    def damage(self, features: Sequence[Feature], are_inputs: bool = False) -> Iterator[Damage]:
        """Yield the damage to `features`, and to the inputs of stored ones, where those are still there."""
        by_use: dict[_Use, list[UsedRun]] = defaultdict(list)
        for used in used_runs(features):
            run = used.run
            if isinstance(run, StatedConstant) and self.depth != "stamps":
                yield from self._damage_to_constant(used)
            if run.ledger_checks or self.depth != "stamps":
                by_use[_Use(run.source, run.ledger_checks, run.fill_missing, are_inputs)].append(used)
        for use, runs in by_use.items():
            index = ChunkIndex(runs)
            if causes := self._causes(index, use):
                damages = (_damage_to(used, index, causes) for used in runs)
                yield from (damage for damage in damages if damage.causes)
            yield from self._damage_to_inputs(runs)

    def _damage_to_constant(self, used: UsedRun) -> Iterator[Damage]:
        try:
            confirm_constants([used.run], thoroughly=self.depth == "values")
        except DataError as error:
            yield _passed_on(used, dict.fromkeys(used.steps.tolist(), error.finding))

    def _damage_to_inputs(self, runs: Sequence[UsedRun]) -> Iterator[Damage]:
        # They are named by their position, since a view may have renamed what was stored.
        inputs = [
            replace(used.run.made_from, name=str(position))
            for position, used in enumerate(runs)
            if used.run.made_from
        ]
        for position, causes in self.damage(inputs, are_inputs=True):
            yield _passed_on(runs[int(position)], causes)

    def _causes(self, index: ChunkIndex, use: _Use) -> dict[int, str]:
        """Return the cause for each damaged chunk, by its row in the index."""
        checks = (check for member in index.numbering.members for check in member.array.metadata_checks)
        unchecked = list(dict.fromkeys(check for check in checks if check not in self._metadata_errors))
        with asking_once():
            list_stamps(check.file for check in unchecked)
            self._metadata_errors.update(
                zip(unchecked, looking_at(self._metadata_error, unchecked), strict=True)
            )

        cause_at = partial(self._cause, index, use)
        causes: dict[int, str] = {}
        decoders = thread_pool("verify", settings.task_workers())
        is_decoding = self.depth == "values" and not index.member(0).array.has_remote_chunks
        for start in range(0, len(index), _CHUNKS_AT_ONCE):
            rows = range(start, min(start + _CHUNKS_AT_ONCE, len(index)))
            found = (
                decoders.map(cause_at, rows)
                if is_decoding
                else looking_at_chunks(cause_at, index, rows, may_read=True)
            )
            causes.update((row, cause) for row, cause in zip(rows, found, strict=True) if cause)
            self.progress(len(rows))
        return causes

    def _metadata_error(self, check: MetadataCheck) -> DataError | None:
        try:
            check.run(deep=self.depth == "values")
        except DataError as error:
            return error
        return None

    def _cause(self, index: ChunkIndex, use: _Use, row: int) -> str | None:
        checks = index.member(row).array.metadata_checks
        errors = [error for check in checks if (error := self._metadata_errors[check])]
        if not errors:
            try:
                self._check(index.chunk(row), index.slabs_of(row), use)
            except DataError as error:
                errors.append(error)
        is_purged = use.is_input and any(isinstance(error, GoneError) for error in errors)
        return errors[0].finding if errors and not is_purged else None

    def _check(self, chunk: Chunk, slabs: list[int], use: _Use) -> None:
        array, found = chunk.array, chunk.stamp()
        if found.is_absent and not absence_is_fill(array, chunk.indices, use.fill_missing):
            raise explained(array, chunk.absence or AbsentError(f"{chunk.name} is missing"))
        if self.depth == "values":
            fetched = chunk.fetch([(0, array.chunk_bytes)])
            if fetched:
                array.codec.decode(fetched)
            chunk.compare(use.ledger_checks, fetched, slabs)
        elif use.ledger_checks:
            if not chunk.has_recorded_stamp(use.ledger_checks, found):
                chunk.check(use.ledger_checks, slabs)
        elif chunk.blob and not found.is_absent:
            array.codec.inspect(chunk.blob, array.chunk_bytes)
        if self.built_at and not use.ledger_checks and _was_written_after(self.built_at, chunk, found):
            raise DataError(f"{chunk.name} was written after the build")


def _was_written_after(built_at: int, chunk: Chunk, found: ChunkStamp) -> bool:
    """Tell whether a chunk is newer than the build while the metadata is not, as it would be in a copy."""
    if not (found.of_file and chunk.blob and isinstance(chunk.blob.file, LocalFile)):
        return False
    described = next((check.stamp.version for check in chunk.array.metadata_checks if check.stamp), None)
    written = found.of_file.version
    return isinstance(written, int) and isinstance(described, int) and described <= built_at < written


def _damage_to(used: UsedRun, index: ChunkIndex, causes: Mapping[int, str]) -> Damage:
    is_damaged, steps = np.zeros(len(index), bool), used.steps
    is_damaged[list(causes)] = True
    by_step: dict[int, str] = {}
    for fields in index.numbering.of(used.run, used.leading, steps):
        rows = index.chunk_rows(index.rows_of(fields)).reshape(len(fields.where), -1)
        for position in np.flatnonzero(is_damaged[rows].any(1)).tolist():
            first_damaged = rows[position][is_damaged[rows[position]]][0]
            by_step[int(steps[fields.where[position]])] = causes[int(first_damaged)]
    return _passed_on(used, by_step)


def _passed_on(used: UsedRun, causes: Mapping[int, str]) -> Damage:
    """Turn damage to a run's own time steps into damage to the feature that it serves."""
    links = zip(as_array(used.links.users).tolist(), as_array(used.links.used).tolist(), strict=True)
    return Damage(used.feature.name, {user: causes[step] for user, step in links if step in causes})
