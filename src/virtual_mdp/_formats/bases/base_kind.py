"""What a kind of dataset has to provide, so that it can be the base of a view.

To add one, write a function like `open_anemoi_dataset` in a new module of this folder, and try it in
`open_base` in `registry.py`. It is given a zarr store, in any of the containers that
`_storage/stores/store_kinds.py` lists. It returns an `OpenedBase`, or None if the store is of another kind.
"""

from dataclasses import dataclass, field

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
