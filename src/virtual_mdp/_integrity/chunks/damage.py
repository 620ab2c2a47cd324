"""Checking the chunks that a read would use: are they there, whole, and what the builds were made from?"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from ..._core import settings
from ..._core.arrays import as_array
from ..._core.errors import DataError
from ..._core.process import looking_at, thread_pool
from ..._plan.chunking.absent_chunks import absence_is_fill, explained
from ..._plan.chunking.stated_constants import StatedConstant, confirm_constants
from ..._plan.chunking.stored_arrays import Source
from ..._plan.features import Feature
from ..._plan.used_runs import UsedRun, used_runs
from ..._storage.files import AbsentError, LocalFile
from ..ledger import LedgerCheck
from ..metadata.metadata_checks import GoneError, MetadataCheck
from .chunk import Chunk, ChunkStamp
from .chunk_index import ChunkIndex

#: `stamps` only asks whether builds still fit, `headers` also looks at chunks that no build vouches for,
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
    is_input: bool  # of stored features, which do without it once it is gone


@dataclass
class DamageSearch:
    depth: Depth = "headers"
    #: When a build that has no checksums read the data, in nanoseconds.
    built_at: int | None = None
    #: It is told the number of chunks in each batch that is done.
    progress: Callable[[int], None] = lambda count: None
    _metadata_errors: dict[MetadataCheck, DataError | None] = field(default_factory=dict)

    def damage(self, features: Sequence[Feature], are_inputs: bool = False) -> Iterator[Damage]:
        """What stored features were made from is checked too, as far as it is still there."""
        by_use: dict[_Use, list[UsedRun]] = defaultdict(list)
        for used in used_runs(features):
            if isinstance(used.run, StatedConstant) and self.depth != "stamps":
                yield from self._damage_to_constant(used)
            if used.run.ledger_checks or self.depth != "stamps":
                by_use[
                    _Use(used.run.source, used.run.ledger_checks, used.run.fill_missing, are_inputs)
                ].append(used)
        for use, runs in by_use.items():
            chunk_index = ChunkIndex()
            chunk_index.add(runs)
            if causes := self._causes(chunk_index, use):
                damages = (_damage_to(used, chunk_index, causes) for used in runs)
                yield from (damage for damage in damages if damage.causes)
            yield from self._damage_to_inputs(runs)

    def _damage_to_constant(self, used: UsedRun) -> Iterator[Damage]:
        try:
            confirm_constants([used.run], thoroughly=self.depth == "values")
        except DataError as error:
            yield _passed_on(used, dict.fromkeys(used.steps.tolist(), error.finding))

    def _damage_to_inputs(self, runs: Sequence[UsedRun]) -> Iterator[Damage]:
        # They are named by their position, since a view may have renamed what was stored.
        origins = [
            replace(used.run.made_from, name=str(position))
            for position, used in enumerate(runs)
            if used.run.made_from
        ]
        for position, causes in self.damage(origins, are_inputs=True):
            yield _passed_on(runs[int(position)], causes)

    def _causes(self, chunk_index: ChunkIndex, use: _Use) -> dict[int, str]:
        """Return the cause for each damaged chunk, by its row in the inventory."""
        metadata_checks = (
            check for member in chunk_index.footprints.members for check in member.array.metadata_checks
        )
        unchecked = list(
            dict.fromkeys(check for check in metadata_checks if check not in self._metadata_errors)
        )
        self._metadata_errors.update(zip(unchecked, looking_at(self._metadata_error, unchecked), strict=True))

        def cause_at(row: int) -> str | None:
            return self._cause(chunk_index, row, use)

        causes: dict[int, str] = {}
        decoders = thread_pool("verify", settings.task_workers())
        is_decoding = self.depth == "values" and not chunk_index.member(0).array.is_remote
        for start in range(0, len(chunk_index), _CHUNKS_AT_ONCE):
            rows = range(start, min(start + _CHUNKS_AT_ONCE, len(chunk_index)))
            found = decoders.map(cause_at, rows) if is_decoding else looking_at(cause_at, rows)
            causes.update((row, cause) for row, cause in zip(rows, found, strict=True) if cause)
            self.progress(len(rows))
        return causes

    def _metadata_error(self, check: MetadataCheck) -> DataError | None:
        try:
            check.run(deep=self.depth == "values")
        except DataError as error:
            return error
        return None

    def _cause(self, chunk_index: ChunkIndex, row: int, use: _Use) -> str | None:
        errors = [
            error
            for check in chunk_index.member(row).array.metadata_checks
            if (error := self._metadata_errors[check])
        ]
        if not errors:
            try:
                self._check(chunk_index.chunk(row), chunk_index.slabs_of(row), use)
            except DataError as error:
                errors.append(error)
        is_purged = use.is_input and any(isinstance(error, GoneError) for error in errors)
        return errors[0].finding if errors and not is_purged else None

    def _check(self, chunk: Chunk, slabs: list[int], use: _Use) -> None:
        array, look = chunk.array, chunk.stamp()
        if look.is_absent and not absence_is_fill(array, chunk.indices, use.fill_missing):
            raise explained(array, chunk.absence or AbsentError(f"{chunk.name} is missing"))
        if self.depth == "values":
            fetched = chunk.fetch([(0, array.chunk_bytes)])
            if fetched:
                array.codec.decode(fetched)
            chunk.compare(use.ledger_checks, fetched, slabs)
        elif use.ledger_checks:
            if not chunk.has_recorded_stamp(use.ledger_checks, look):
                chunk.check(use.ledger_checks, slabs)
        elif chunk.blob and not look.is_absent:
            array.codec.inspect(chunk.blob, array.chunk_bytes)
        if self.built_at and not use.ledger_checks and _was_written_after(self.built_at, chunk, look):
            raise DataError(f"{chunk.name} was written after the build")


def _was_written_after(built_at: int, chunk: Chunk, look: ChunkStamp) -> bool:
    """Where the metadata is newer too, the dataset was copied or touched as a whole, which does not count."""
    if not (look.stamp and chunk.blob and isinstance(chunk.blob.file, LocalFile)):
        return False
    described, written = (
        next((check.stamp.version for check in chunk.array.metadata_checks if check.stamp), None),
        look.stamp.version,
    )
    return isinstance(written, int) and isinstance(described, int) and described <= built_at < written


def _damage_to(used: UsedRun, chunk_index: ChunkIndex, causes: Mapping[int, str]) -> Damage:
    is_damaged, steps = np.zeros(len(chunk_index), bool), used.steps
    is_damaged[list(causes)] = True
    by_step: dict[int, str] = {}
    for footprint in chunk_index.footprints.of(used.run, used.leading, steps):
        rows = chunk_index.chunk_rows(chunk_index.rows_of(footprint)).reshape(len(footprint.where), -1)
        for position in np.flatnonzero(is_damaged[rows].any(1)).tolist():
            first_damaged = rows[position][is_damaged[rows[position]]][0]
            by_step[int(steps[footprint.where[position]])] = causes[int(first_damaged)]
    return _passed_on(used, by_step)


def _passed_on(used: UsedRun, causes: Mapping[int, str]) -> Damage:
    """Turn damage to a run's own time steps into damage to the feature that it serves."""
    links = zip(as_array(used.links.users).tolist(), as_array(used.links.used).tolist(), strict=True)
    return Damage(used.feature.name, {user: causes[step] for user, step in links if step in causes})
