"""Reading a build's ledger: the stamp hash and the checksums of every chunk that the build was made from.

`WorkingLedger` writes it. These columns of `ledger.npz` are part of the format of builds:

    by chunk    keys            the chunk's key, exclusive-or its source's; the rows are sorted by this
                seals           its stamp hash
                sizes           its stored bytes
                filled_steps    the time steps in it if appending would rewrite it, else 0
                starts          the row of its first slab; a last entry gives the number of slabs
    by slab     pieces          the slab's number in its chunk
                checksums       of its stored bytes
                values          a checksum of its decoded values, where `filled_steps` is not 0
"""

import bisect
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .._core.arrays import Array
from .._core.process import PerProcess
from .._storage.disk.build_files import read_build_file
from .checksums import text_checksum

#: The start of the name under which a ledger lists a dataset of stored features.
STORED_PREFIX = "stored "


class LedgerRow(NamedTuple):
    """What a build recorded of one chunk."""

    stamp_hash: int
    size: int  # in bytes, as stored
    checksums: dict[int, int]  # by slab
    #: If appending would rewrite the chunk: the time steps that it held, and their checksum by slab.
    filled_steps: int
    values: dict[int, int]


@dataclass(frozen=True, eq=False)
class Ledger:
    """A ledger's file. The first read loads it, so opening costs the same for any number of chunks."""

    path: Path
    config: Path
    _columns: PerProcess[dict[str, Array]] = field(default_factory=PerProcess, repr=False)
    _confirmed: PerProcess[set[Hashable]] = field(default_factory=PerProcess, repr=False)

    @property
    def columns(self) -> dict[str, Array]:
        return self._columns.get(lambda: read_build_file(self.path, self.config)[1])

    @property
    def confirmed(self) -> set[Hashable]:
        """The chunks that this process found to have a new stamp but the recorded checksums."""
        return self._confirmed.get(set)


@dataclass(frozen=True, eq=False)
class LedgerCheck:
    """What a stored run carries to look its chunks up in a ledger. `Chunk.check` does the comparing."""

    ledger: Ledger
    source: str  # the name of the run's source in that ledger; see `source_names`

    @property
    def is_of_stored_features(self) -> bool:
        """Whether the chunks are part of the build itself, which a new build would write again."""
        return self.source.startswith(STORED_PREFIX)

    def stamp_hash(self, chunk_key: int) -> int | None:
        row = self._position(chunk_key)
        return None if row is None else int(self.ledger.columns["seals"][row])

    def row(self, chunk_key: int) -> LedgerRow | None:
        row, columns = self._position(chunk_key), self.ledger.columns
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

    def _position(self, chunk_key: int) -> int | None:
        # numpy's own search lets go of the GIL, and taking that back costs more than the search.
        keys, key = self.ledger.columns["keys"], ledger_key(self.source, chunk_key)
        row = bisect.bisect_left(range(len(keys)), key, key=keys.item)
        return row if row < len(keys) and keys.item(row) == key else None


def ledger_key(source: str, chunk_key: int) -> int:
    """Return a chunk's key in a ledger, which keeps one source's chunks apart from another's."""
    return chunk_key ^ text_checksum(source)
