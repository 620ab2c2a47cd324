"""What a module has to provide so that its kind of dataset can be the base of a view."""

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
    #: Whether it says itself that the time steps which it lacks are missing.
    declares_gaps: bool = field(default=False, kw_only=True)


class BaseKind(NamedTuple):
    recognises: Callable[[Store], bool]
    #: Takes the store, the config that made the dataset if one is known, and whether absent chunks are to
    #: read as fill values. It raises AbsentError if the store holds no dataset at all.
    open: Callable[[Store, JsonObject | None, bool], OpenedBase]
