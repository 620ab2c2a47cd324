"""Checking the chunks that a read would use: are they there, whole, and what the builds were made from?"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from .._core import settings
from .._core.arrays import as_array
from .._core.errors import DataError
from .._core.process import looking_at, thread_pool
from .._plan.chunking.absent_chunks import absence_is_fill, explained
from .._plan.chunking.stated_constants import StatedConstant, confirm_constants
from .._plan.chunking.stored_arrays import Source
from .._plan.features import Feature
from .._plan.ledger import Guard
from .._storage.files import AbsentError, LocalFile
from .._storage.pins import GoneError, Pin
from .chunks import Chunk, Look
from .footprints import UsedRun, used_runs
from .inventory import Inventory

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
    guards: tuple[Guard, ...]
    fill_missing: bool
    is_origin: bool  # of stored features, which do without it once it is gone


@dataclass
class Inspection:
    depth: Depth = "headers"
    #: When a build that has no checksums read the data, in nanoseconds.
    built_at: int | None = None
    #: It is told the number of chunks in each batch that is done.
    progress: Callable[[int], None] = lambda count: None
    _pin_errors: dict[Pin, DataError | None] = field(default_factory=dict)

    def damage(self, features: Sequence[Feature], are_origins: bool = False) -> Iterator[Damage]:
        """What stored features were made from is checked too, as far as it is still there."""
        by_use: dict[_Use, list[UsedRun]] = defaultdict(list)
        for used in used_runs(features):
            if isinstance(used.run, StatedConstant) and self.depth != "stamps":
                yield from self._damage_to_constant(used)
            if used.run.guards or self.depth != "stamps":
                by_use[_Use(used.run.source, used.run.guards, used.run.fill_missing, are_origins)].append(
                    used
                )
        for use, runs in by_use.items():
            inventory = Inventory()
            inventory.add(runs)
            if causes := self._causes(inventory, use):
                damages = (_damage_to(used, inventory, causes) for used in runs)
                yield from (damage for damage in damages if damage.causes)
            yield from self._damage_to_origins(runs)

    def _damage_to_constant(self, used: UsedRun) -> Iterator[Damage]:
        try:
            confirm_constants([used.run], thoroughly=self.depth == "values")
        except DataError as error:
            yield _passed_on(used, dict.fromkeys(used.steps.tolist(), error.finding))

    def _damage_to_origins(self, runs: Sequence[UsedRun]) -> Iterator[Damage]:
        # They are named by their position, since a view may have renamed what was stored.
        origins = [
            replace(used.run.made_from, name=str(position))
            for position, used in enumerate(runs)
            if used.run.made_from
        ]
        for position, causes in self.damage(origins, are_origins=True):
            yield _passed_on(runs[int(position)], causes)

    def _causes(self, inventory: Inventory, use: _Use) -> dict[int, str]:
        """Return the cause for each damaged chunk, by its row in the inventory."""
        pins = (pin for member in inventory.footprints.members for pin in member.array.pins)
        unchecked = list(dict.fromkeys(pin for pin in pins if pin not in self._pin_errors))
        self._pin_errors.update(zip(unchecked, looking_at(self._pin_error, unchecked), strict=True))

        def cause_at(row: int) -> str | None:
            return self._cause(inventory, row, use)

        causes: dict[int, str] = {}
        decoders = thread_pool("verify", settings.task_workers())
        is_decoding = self.depth == "values" and not inventory.member(0).array.is_remote
        for start in range(0, len(inventory), _CHUNKS_AT_ONCE):
            rows = range(start, min(start + _CHUNKS_AT_ONCE, len(inventory)))
            found = decoders.map(cause_at, rows) if is_decoding else looking_at(cause_at, rows)
            causes.update((row, cause) for row, cause in zip(rows, found, strict=True) if cause)
            self.progress(len(rows))
        return causes

    def _pin_error(self, pin: Pin) -> DataError | None:
        try:
            pin.check(deep=self.depth == "values")
        except DataError as error:
            return error
        return None

    def _cause(self, inventory: Inventory, row: int, use: _Use) -> str | None:
        errors = [error for pin in inventory.member(row).array.pins if (error := self._pin_errors[pin])]
        if not errors:
            try:
                self._check(inventory.chunk(row), inventory.pieces_of(row), use)
            except DataError as error:
                errors.append(error)
        is_purged = use.is_origin and any(isinstance(error, GoneError) for error in errors)
        return errors[0].finding if errors and not is_purged else None

    def _check(self, chunk: Chunk, pieces: list[int], use: _Use) -> None:
        array, look = chunk.array, chunk.look()
        if look.is_absent and not absence_is_fill(array, chunk.indices, use.fill_missing):
            raise explained(array, chunk.absence or AbsentError(f"{chunk.name} is missing"))
        if self.depth == "values":
            fetched = chunk.fetch([(0, array.chunk_bytes)])
            if fetched:
                array.codec.decode(fetched)
            chunk.compare(use.guards, fetched, pieces)
        elif use.guards:
            if not chunk.has_its_seal(use.guards, look):
                chunk.check(use.guards, pieces)
        elif chunk.blob and not look.is_absent:
            array.codec.inspect(chunk.blob, array.chunk_bytes)
        if self.built_at and not use.guards and _was_written_after(self.built_at, chunk, look):
            raise DataError(f"{chunk.name} was written after the build")


def _was_written_after(built_at: int, chunk: Chunk, look: Look) -> bool:
    """Where the metadata is newer too, the dataset was copied or touched as a whole, which does not count."""
    if not (look.stamp and chunk.blob and isinstance(chunk.blob.file, LocalFile)):
        return False
    described, written = (
        next((pin.stamp.version for pin in chunk.array.pins if pin.stamp), None),
        look.stamp.version,
    )
    return isinstance(written, int) and isinstance(described, int) and described <= built_at < written


def _damage_to(used: UsedRun, inventory: Inventory, causes: Mapping[int, str]) -> Damage:
    is_damaged, steps = np.zeros(len(inventory), bool), used.steps
    is_damaged[list(causes)] = True
    by_step: dict[int, str] = {}
    for footprint in inventory.footprints.of(used.run, used.leading, steps):
        rows = inventory.chunk_rows(inventory.rows_of(footprint)).reshape(len(footprint.where), -1)
        for position in np.flatnonzero(is_damaged[rows].any(1)).tolist():
            first_damaged = rows[position][is_damaged[rows[position]]][0]
            by_step[int(steps[footprint.where[position]])] = causes[int(first_damaged)]
    return _passed_on(used, by_step)


def _passed_on(used: UsedRun, causes: Mapping[int, str]) -> Damage:
    """Turn damage to a run's own time steps into damage to the feature that it serves."""
    links = zip(as_array(used.links.users).tolist(), as_array(used.links.used).tolist(), strict=True)
    return Damage(used.feature.name, {user: causes[step] for user, step in links if step in causes})
