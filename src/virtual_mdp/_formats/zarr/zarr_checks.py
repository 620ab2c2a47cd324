"""The pins by which a read notices that a zarr dataset is no longer the one that was opened."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import zarr

from ..._core.digests import digest
from ..._core.errors import VirtualMDPError
from ..._core.library_internals import array_metadata
from ..._core.warning_filters import quiet_libraries
from ..._integrity.metadata.metadata_checks import MetadataCheck
from ..._integrity.metadata.metadata_checksums import (
    FileChecksum,
    MetadataChecksum,
    StoreChecksum,
    StoreRecording,
)
from ..._integrity.metadata.prefix_checksums import PrefixChecksum
from ..._storage.files import File
from ..._storage.stores.store import DirectoryStore, Store
from .zarr_group import ZarrGroup
from .zarr_view import StampedFile, ZarrView, check_safe_to_read, consolidated_for, find_root


def checks_by_array(
    group: ZarrGroup,
    recording: StoreRecording,
    prefix_checksum: PrefixChecksum,
    arrays: Iterable[str],
    remedy: str,
) -> dict[str, tuple[MetadataCheck, ...]]:
    """Give each of `arrays` the pins that its reads are to check. `transcript` is of the group's opening."""
    store = group.store
    if group.root.anchor is None:
        return dict.fromkeys(arrays, ())
    file, stamp = group.root.anchor
    if check := index_check(store, group.root.anchor, remedy):
        return dict.fromkeys(arrays, (check,))
    metadata_checksum, contents = recording.metadata_checksum(), recording.contents
    prefix_checksum = replace(prefix_checksum, created_on=group.raw.attrs.get("created_on"))
    proof = partial(is_unchanged_or_longer, store, metadata_checksum, prefix_checksum)
    root_check = MetadataCheck(
        file, stamp, store.name, remedy, proof, digest(contents[group.root.metadata_key])
    )
    return {
        name: (root_check, *array_metadata_checks(store, metadata_checksum, name, root_check, contents))
        for name in arrays
    }


def index_check(store: Store, anchor: StampedFile, remedy: str) -> MetadataCheck | None:
    """An archive or a file of references is unchanged as long as its list of keys is. Others give None."""
    if not (index := store.recorded_index()):
        return None
    content_digest = None if store.holds_its_bytes else digest(anchor.file.head())
    proof = partial(is_unchanged_or_longer, anchor.file, FileChecksum.of(index), None)
    return MetadataCheck(anchor.file, anchor.stamp, store.name, remedy, proof, content_digest)


def array_metadata_checks(
    store: Store,
    metadata_checksum: StoreChecksum,
    array: str,
    root_check: MetadataCheck,
    contents: Mapping[str, bytes | None],
) -> list[MetadataCheck]:
    """Pin an array's own metadata, which can change without the root's unless it is consolidated there."""
    if not isinstance(store, DirectoryStore) or not (
        metadata_checksum.was_listed or metadata_checksum.listed_groups
    ):
        return []
    names = ["zarr.json"] if root_check.file.name.endswith("zarr.json") else [".zarray", ".zattrs"]
    return [
        replace(
            root_check,
            file=store.anchor(key),
            stamp=None,
            digest=digest(contents[key]) if key in contents else None,
        )
        for key in (f"{array}/{name}" for name in names)
    ]


def is_unchanged_or_longer(
    source: Store | File, metadata: MetadataChecksum, prefix: PrefixChecksum | None, deep: bool
) -> bool:
    """Tell whether a source still has this metadata or, given a `prefix`, was only appended to."""
    if metadata.renewed(source, deep):
        return True
    return isinstance(source, Store) and prefix is not None and _has_only_grown(source, prefix)


def _has_only_grown(store: Store, prefix_checksum: PrefixChecksum) -> bool:
    """Whether the dataset in `store` still has that beginning. A damaged one does not."""
    zarr_format = find_root(store).zarr_format
    try:
        with quiet_libraries():
            group = zarr.open_group(
                ZarrView(store),
                mode="r",
                zarr_format=zarr_format,
                use_consolidated=consolidated_for(store, prefix_checksum.group),
            )
            for name in prefix_checksum.arrays:
                if isinstance(array := group.get(name), zarr.Array):
                    check_safe_to_read(f"{store.name}/{name}", array_metadata(array))
            return prefix_checksum.is_kept_by(group)
    except VirtualMDPError:
        raise
    except Exception:
        # zarr raises all sorts of things on metadata or coordinates that are damaged.
        return False
