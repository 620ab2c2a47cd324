"""Recognising and opening a dataset that anemoi-datasets wrote. Its package is never imported."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ..._core import times
from ..._core.digests import digest
from ..._integrity.fingerprints import as_fingerprint
from ..._integrity.metadata.metadata_checks import MetadataCheck
from ..._integrity.metadata.prefix_checksums import meaning_of
from ..._plan.chunking.stored_arrays import ArrayName, ChunkedArray
from ..._storage.files import AbsentError, RefusedError
from ..._storage.stores.store import DirectoryStore, Store
from ..._storage.urls import real_place
from ..zarr.zarr_array import zarr_array
from ..zarr.zarr_checks import index_check
from ..zarr.zarr_view import StampedFile, ZarrView, find_root
from .anemoi_metadata import (
    DATA,
    KEYS_BY_ZARR_FORMAT,
    AnemoiLayoutError,
    AnemoiMetadata,
    MetadataKeys,
    read_metadata,
)
from .anemoi_plan import anemoi_plan
from .base_kind import OpenedBase

_REMEDY = (
    "Restore it or correct its path. If it is rewritten on purpose, open the datastore again afterwards."
)
#: No dataset has them all, and any one of them may be another program's.
_TELLING_ATTRIBUTES = frozenset(
    {"variables", "name_to_index", "variables_metadata", "field_shape", "frequency", "layout", "uuid"}
)


def _metadata_keys(store: Store) -> MetadataKeys | None:
    """Find where an anemoi dataset keeps its metadata. Return None for any other store."""
    ZarrView(store).fetch_root_ahead()
    store.fetch_ahead(keys.data for keys in KEYS_BY_ZARR_FORMAT.values())
    # Opening it as an mdp dataset then says what is absent, refused or not JSON.
    with suppress(AbsentError, RefusedError, ValueError):
        keys = KEYS_BY_ZARR_FORMAT[find_root(store).zarr_format]
        store.blob(keys.data).size()
        attributes = keys.attributes_in(store.content(keys.root))
        if len(_TELLING_ATTRIBUTES.intersection(attributes)) > 1:
            return keys
    return None


def open_anemoi_dataset(store: Store, fill_missing: bool) -> OpenedBase | None:
    """Read a dataset's metadata, coordinates and statistics, and of its data only a few constant fields.

    Return None if the store holds no anemoi dataset.
    """
    keys = _metadata_keys(store)
    if keys is None:
        return None
    # The stamps are taken before anything is read, so that a rewrite during the opening shows later.
    anchors = _anchors(store, keys)
    view = ZarrView(store)
    with view.recording(takes_stamps=False) as recording:
        metadata = read_metadata(view, keys, fill_missing)
    slots = len(metadata.dates)
    opening = _Opening(store, keys, fill_missing, slots, _relied_on(metadata, slots))
    metadata_checks = tuple(
        index_check(store, anchor, _REMEDY)
        or MetadataCheck(*anchor, store.name, _REMEDY, opening.still_holds, digest(recording.contents[key]))
        for key, anchor in anchors.items()
    )
    array = _data_array(store, metadata, metadata_checks)
    plan = anemoi_plan(store.name, metadata, array, fill_missing)
    root_stamp = anchors[keys.root].stamp if anchors else None
    has_every_slot = not len(times.gaps(times.ticks(metadata.dates), plan.time_step))
    fingerprint = as_fingerprint(metadata.identity(slots))
    return OpenedBase(plan, fingerprint, None, store, root_stamp, declares_gaps=has_every_slot)


def _data_array(
    store: Store, metadata: AnemoiMetadata, metadata_checks: tuple[MetadataCheck, ...]
) -> ChunkedArray:
    name = ArrayName(f"{store.name}/{DATA}", DATA, f"{real_place(store.location)}/{DATA}")
    array = zarr_array(store, DATA, metadata.data, name, None, metadata_checks)
    # anemoi writes every chunk of a date that it has, so an absent one is lost even if zarr would read zeros.
    shards = array.whole_files and replace(array.whole_files, fill=np.nan)
    return replace(array, fill=np.nan, whole_files=shards, growing_axis=0)


@dataclass(frozen=True)
class _Opening:
    """What was learnt on opening, in a form that is small and outlasts an append."""

    store: Store
    keys: MetadataKeys
    fill_missing: bool
    slots: int
    relied_on: str

    def still_holds(self, deep: bool) -> bool:
        """Read the metadata again, and compare what matters. anemoi's notes on its own work may change."""
        try:
            metadata = read_metadata(ZarrView(self.store), self.keys, self.fill_missing)
        except AnemoiLayoutError:
            return False
        return _relied_on(metadata, self.slots) == self.relied_on


def _relied_on(metadata: AnemoiMetadata, slots: int) -> str:
    return digest(metadata.identity(slots), meaning_of(metadata.data, {}))


def _anchors(store: Store, keys: MetadataKeys) -> dict[str, StampedFile]:
    """Stamp, by key, the files that are written when the metadata is. A store that cannot change has none."""
    if not isinstance(store, DirectoryStore):
        anchor = find_root(store).anchor
        return {keys.root: anchor} if anchor else {}
    files = {key: store.anchor(key) for key in (keys.root, keys.data)}
    return {key: StampedFile(file, file.stamp()) for key, file in files.items()}
