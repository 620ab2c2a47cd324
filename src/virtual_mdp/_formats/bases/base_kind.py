"""What a kind of dataset has to provide, so that it can be the base of a view.

To add one, make a `BaseKind` in a new module of this folder, and list it in `_BASE_KINDS` in `registry.py`.
It is given a zarr store, in any of the containers that `_storage/stores/store_kinds.py` lists.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._core.type_aliases import JsonObject
from ..._integrity.stamps import Stamp
from ..._plan.notes import Notes
from ..._plan.plan import Plan
from ..._storage.stores.store import Store


@dataclass(frozen=True)
class OpenedBase:
    """A stored dataset of any kind, opened."""

    #: Its features have no runs if the dataset holds only coordinates and statistics.
    plan: Plan
    #: Users pin this in their configs, so a kind's formula for it must never change.
    fingerprint: str
    #: What the dataset says about itself if virtual-mdp wrote it.
    notes: Notes | None
    store: Store
    #: The stamp that its root metadata had before anything was read; None if the store cannot change.
    root_stamp: Stamp | None
    #: Whether it lists its gaps in time as missing dates, so that they need no warning.
    declares_gaps: bool = field(default=False, kw_only=True)


class BaseKind(NamedTuple):
    recognises: Callable[[Store], bool]
    #: Takes the store, the config that made the dataset if one is known, and whether absent chunks are to
    #: read as fill values. It raises AbsentError if the store holds no dataset at all.
    open: Callable[[Store, JsonObject | None, bool], OpenedBase]
