"""A build's ledger: the seal and the checksums of every chunk that the build was made from.

The file is part of the build's format. It has a row per chunk, sorted by `keys`, and a row per piece:

    keys, seals, sizes, filled_steps    by chunk
    starts                              by chunk, and one more: where its pieces begin
    pieces, checksums, values           by piece
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array
from .._core.process import PerProcess
from .._storage.disk.build_files import read_build_file
from .checksums import text_checksum


class LedgerRow(NamedTuple):
    """What a build recorded of one chunk."""

    stamp_hash: int
    size: int  # in bytes, as stored
    checksums: dict[int, int]  # by piece
    #: If appending would rewrite the chunk: the time steps that it held, and by piece their checksum.
    filled_steps: int
    values: dict[int, int]


@dataclass(frozen=True, eq=False)
class Ledger:
    """It is loaded by the first read, so opening costs the same for any number of chunks."""

    path: Path
    config: Path
    _columns: PerProcess[dict[str, Array]] = field(default_factory=PerProcess, repr=False)
    _confirmed: PerProcess[set[Hashable]] = field(default_factory=PerProcess, repr=False)

    @property
    def columns(self) -> dict[str, Array]:
        return self._columns.get(lambda: read_build_file(self.path, self.config)[1])

    @property
    def confirmed(self) -> set[Hashable]:
        """The chunks that this process found to have another seal, but the recorded checksums."""
        return self._confirmed.get(set)


@dataclass(frozen=True, eq=False)
class LedgerCheck:
    """One source's share of a ledger."""

    ledger: Ledger
    source: str  # tells the sources of one datastore apart

    @cached_property
    def _source_key(self) -> int:
        return source_key(self.source)

    def stamp_hash(self, chunk_key: int) -> int | None:
        row = self._row(chunk_key)
        return None if row is None else int(self.ledger.columns["seals"][row])

    def row(self, chunk_key: int) -> LedgerRow | None:
        row, columns = self._row(chunk_key), self.ledger.columns
        if row is None:
            return None
        rows = slice(*columns["starts"][row : row + 2].tolist())
        slabs = columns["pieces"][rows].tolist()
        checksums, values = (
            dict(zip(slabs, columns[name][rows].tolist(), strict=True)) for name in ("checksums", "values")
        )
        stamp_hash, size, filled_steps = (
            int(columns[name][row]) for name in ("seals", "sizes", "filled_steps")
        )
        return LedgerRow(stamp_hash, size, checksums, filled_steps, values)

    def _row(self, chunk_key: int) -> int | None:
        keys, key = self.ledger.columns["keys"], np.uint64(chunk_key ^ self._source_key)
        row = int(keys.searchsorted(key))
        return row if row < len(keys) and keys[row] == key else None


def source_key(source: str) -> int:
    """A ledger's key for a chunk is the chunk's own key, exclusive-or this."""
    return text_checksum(source)
