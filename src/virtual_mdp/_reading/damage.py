"""Checking the chunks that a read would use: are they there, whole, and what the builds were made from?"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from .._core import settings
from .._core.arrays import Array
from .._core.errors import DataError
from .._core.process import looking_at, thread_pool
from .._plan.features import Feature
from .._plan.ledger import Guard
from .._plan.stored_arrays import Source
from .._storage.files import AbsentError, LocalFile
from .._storage.pins import GoneError, Pin
from .chunks import Chunk
from .fetching import absence_is_fill
from .footprints import UsedRun, leading_dims, used_runs
from .inventory import Inventory

#: `stamps` only asks whether builds still fit, `headers` also looks at chunks that no build vouches for,
#: and `values` decodes every chunk and trusts no stamp.
Depth = Literal["stamps", "headers", "values"]
_CHUNKS_AT_ONCE = 4096


class Damage(NamedTuple):
    """The time steps of one feature that cannot be read, each with the cause."""

    feature: str
    causes: dict[int, str]


@dataclass
class Inspection:
    depth: Depth = "headers"
    #: When a build that has no checksums read the data, in nanoseconds.
    built_at: int | None = None
    #: Is told the number of chunks in each batch that is done.
    progress: Callable[[int], None] = lambda count: None
    _pin_causes: dict[Pin, str | None] = field(default_factory=dict)
    _gone: set[Pin] = field(default_factory=set)

    def damage(self, features: Sequence[Feature], are_origins: bool = False) -> Iterator[Damage]:
        """What stored features were made from is checked too, as far as it is still there."""
        alike: dict[tuple[Source, tuple[Guard, ...], bool], list[UsedRun]] = defaultdict(list)
        for used in used_runs(features):
            if used.run.guards or self.depth != "stamps":
                alike[used.run.source, used.run.guards, used.run.fill_missing].append(used)
        for (_, guards, fill_missing), runs in alike.items():
            inventory = Inventory()
            inventory.add(runs)
            if causes := self._causes(inventory, guards, fill_missing, are_origins):
                damages = (_damage_to(used, inventory, causes) for used in runs)
                yield from (damage for damage in damages if damage.causes)
            yield from self._damage_to_origins(runs)

    def _damage_to_origins(self, runs: Sequence[UsedRun]) -> Iterator[Damage]:
        by_steps: dict[range, list[UsedRun]] = defaultdict(list)
        for used in runs:
            if used.run.made_from:
                by_steps[used.steps].append(used)
        for together in by_steps.values():
            # Named by their position, since a view may have renamed what was stored.
            origins = [
                replace(used.run.made_from, name=str(position))
                for position, used in enumerate(together)
                if used.run.made_from
            ]
            for position, causes in self.damage(origins, are_origins=True):
                used = together[int(position)]
                yield Damage(used.feature.name, _at_steps_of(used, causes))

    def _causes(
        self, inventory: Inventory, guards: tuple[Guard, ...], fill_missing: bool, are_origins: bool
    ) -> dict[int, str]:
        """By the inventory's row of the chunk."""
        arrays = (member.array for member in inventory.footprints.members)
        pins = list(
            dict.fromkeys(pin for array in arrays for pin in array.pins if pin not in self._pin_causes)
        )
        self._pin_causes.update(zip(pins, looking_at(self._pin_cause, pins), strict=True))

        def cause_of(row: int) -> str | None:
            array_pins = inventory.member(row).array.pins
            if cause := next(filter(None, map(self._pin_causes.get, array_pins)), None):
                return None if are_origins and self._gone.intersection(array_pins) else cause
            try:
                self._check(inventory.chunk(row), inventory.pieces_of(row), guards, fill_missing)
            except DataError as error:
                return None if are_origins and isinstance(error, AbsentError) else error.finding
            return None

        causes: dict[int, str] = {}
        decoders = thread_pool("verify", settings.task_workers())
        is_decoding = self.depth == "values" and not inventory.member(0).array.is_remote
        for start in range(0, len(inventory), _CHUNKS_AT_ONCE):
            rows = range(start, min(start + _CHUNKS_AT_ONCE, len(inventory)))
            found = decoders.map(cause_of, rows) if is_decoding else looking_at(cause_of, rows)
            causes.update((row, cause) for row, cause in zip(rows, found, strict=True) if cause)
            self.progress(len(rows))
        return causes

    def _pin_cause(self, pin: Pin) -> str | None:
        try:
            pin.check(deep=self.depth == "values")
        except DataError as error:
            if isinstance(error, GoneError):
                self._gone.add(pin)
            return error.finding
        return None

    def _check(self, chunk: Chunk, pieces: list[int], guards: tuple[Guard, ...], fill_missing: bool) -> None:
        array, look = chunk.array, chunk.look()
        is_absent = look.stamp is None and not (chunk.blob and chunk.blob.promised)
        if is_absent and not absence_is_fill(array, fill_missing):
            raise chunk.absence or AbsentError(f"{chunk.name} is missing")
        if self.depth == "values":
            fetched = chunk.fetch([(0, array.chunk_bytes)])
            if fetched:
                array.codec.decode(fetched)
            chunk.compare(guards, fetched, pieces)
        elif guards:
            if not chunk.has_its_seal(guards, look):
                chunk.check(guards, pieces)
        elif chunk.blob and not is_absent:
            array.codec.inspect(chunk.blob, array.chunk_bytes)
        if (
            self.built_at
            and not guards
            and look.stamp
            and chunk.blob
            and isinstance(chunk.blob.file, LocalFile)
        ):
            # Where the metadata is newer too, the dataset was copied or touched as a whole.
            described = next((pin.stamp.version for pin in array.pins if pin.stamp), None)
            written = look.stamp.version
            if (
                isinstance(written, int)
                and isinstance(described, int)
                and described <= self.built_at < written
            ):
                raise DataError(f"{chunk.name} was written after the build")


def _damage_to(used: UsedRun, inventory: Inventory, causes: dict[int, str]) -> Damage:
    is_damaged = np.zeros(len(inventory), bool)
    is_damaged[list(causes)] = True
    by_step: dict[int, str] = {}
    for footprint in inventory.footprints.of(
        used.run, leading_dims(used.feature), np.arange(used.run.length)
    ):
        rows: Array = inventory.chunk_rows(inventory.rows_of(footprint)).reshape(len(footprint.where), -1)
        for position in np.flatnonzero(is_damaged[rows].any(1)).tolist():
            first_damaged = rows[position][is_damaged[rows[position]]][0]
            by_step[int(footprint.where[position])] = causes[int(first_damaged)]
    return Damage(used.feature.name, _at_steps_of(used, by_step))


def _at_steps_of(used: UsedRun, causes: dict[int, str]) -> dict[int, str]:
    """From the run's own time steps to those of the feature that it serves."""
    if used.run.length == len(used.steps):
        return {used.steps[step]: cause for step, cause in causes.items()}
    return dict.fromkeys(used.steps, causes[0]) if causes else {}
