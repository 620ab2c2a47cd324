"""The pins by which a read notices that a zarr dataset is no longer the one that was opened."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

from ..._core.digests import digest
from ..._storage.files import File
from ..._storage.pins import Pin
from ..._storage.stores.store import DirectoryStore, Store
from ..._storage.witnesses import FileWitness, StoreTranscript, StoreWitness
from .growth import Beginning, has_only_grown
from .zarr_group import ZarrGroup
from .zarr_view import StampedFile


def pins_by_array(
    group: ZarrGroup, transcript: StoreTranscript, beginning: Beginning, arrays: Iterable[str], remedy: str
) -> dict[str, tuple[Pin, ...]]:
    """Give each of `arrays` the pins that its reads are to check. `transcript` is of the group's opening."""
    store = group.store
    if group.root.anchor is None:
        return dict.fromkeys(arrays, ())
    file, stamp = group.root.anchor
    if pin := index_pin(store, group.root.anchor, remedy):
        return dict.fromkeys(arrays, (pin,))
    witness, contents = transcript.witness(), transcript.contents
    beginning = replace(beginning, created_on=group.raw.attrs.get("created_on"))
    proof = partial(_is_unchanged_or_longer, store, witness, beginning)
    root_pin = Pin(file, stamp, store.name, remedy, proof, digest(contents[group.root.metadata_key]))
    return {name: (root_pin, *metadata_pins(store, witness, name, root_pin, contents)) for name in arrays}


def index_pin(store: Store, anchor: StampedFile, remedy: str) -> Pin | None:
    """An archive or a file of references is unchanged as long as its list of keys is. Others give None."""
    if not (index_witness := store.index_witness()):
        return None
    content_digest = None if store.holds_its_bytes else digest(anchor.file.head())
    proof = partial(_has_the_same_index, index_witness, anchor.file)
    return Pin(anchor.file, anchor.stamp, store.name, remedy, proof, content_digest)


def metadata_pins(
    store: Store, witness: StoreWitness, array: str, root_pin: Pin, contents: Mapping[str, bytes | None]
) -> list[Pin]:
    """Pin an array's own metadata, which can change without the root's unless it is consolidated there."""
    if not isinstance(store, DirectoryStore) or not (witness.was_listed or witness.listed_groups):
        return []
    names = ["zarr.json"] if root_pin.file.name.endswith("zarr.json") else [".zarray", ".zattrs"]
    return [
        replace(
            root_pin,
            file=store.anchor(key),
            stamp=None,
            digest=digest(contents[key]) if key in contents else None,
        )
        for key in (f"{array}/{name}" for name in names)
    ]


def _has_the_same_index(witness: FileWitness, file: File, deep: bool) -> bool:
    return witness.renewed(file, deep) is not None


def _is_unchanged_or_longer(store: Store, witness: StoreWitness, beginning: Beginning, deep: bool) -> bool:
    return witness.renewed(store, deep) is not None or has_only_grown(store, beginning)
