"""Making the metadata checks of a zarr dataset, by which a read notices that it was rewritten."""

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
    group: ZarrGroup, recording: StoreRecording, prefix: PrefixChecksum, arrays: Iterable[str], remedy: str
) -> dict[str, tuple[MetadataCheck, ...]]:
    """Return the metadata checks for each of `arrays`. `recording` has what was read to open the group."""
    store = group.store
    if group.root.anchor is None:
        return dict.fromkeys(arrays, ())
    file, stamp = group.root.anchor
    if check := index_check(store, group.root.anchor, remedy):
        return dict.fromkeys(arrays, (check,))
    metadata, contents = recording.metadata_checksum(), recording.contents
    prefix = replace(prefix, created_on=group.raw.attrs.get("created_on"))
    still_holds = partial(is_unchanged_or_longer, store, metadata, prefix)
    root_check = MetadataCheck(
        file, stamp, store.name, remedy, still_holds, digest(contents[group.root.metadata_key])
    )
    return {
        name: (root_check, *array_metadata_checks(store, metadata, name, root_check, contents))
        for name in arrays
    }


def index_check(store: Store, anchor: StampedFile, remedy: str) -> MetadataCheck | None:
    """Return a check of the list of keys in an archive or a file of references. Other stores have none."""
    if not (index := store.recorded_index()):
        return None
    content_digest = None if store.holds_its_bytes else digest(anchor.file.head())
    still_holds = partial(is_unchanged_or_longer, anchor.file, FileChecksum.of(index), None)
    return MetadataCheck(anchor.file, anchor.stamp, store.name, remedy, still_holds, content_digest)


def array_metadata_checks(
    store: Store,
    metadata: StoreChecksum,
    array: str,
    root_check: MetadataCheck,
    contents: Mapping[str, bytes | None],
) -> list[MetadataCheck]:
    """Return checks of an array's own metadata, which can change alone if it is not consolidated."""
    if not isinstance(store, DirectoryStore) or not (metadata.was_listed or metadata.listed_groups):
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


def _has_only_grown(store: Store, prefix: PrefixChecksum) -> bool:
    """Tell whether the dataset in `store` still begins with that prefix. A damaged one does not."""
    zarr_format = find_root(store).zarr_format
    try:
        with quiet_libraries():
            group = zarr.open_group(
                ZarrView(store),
                mode="r",
                zarr_format=zarr_format,
                use_consolidated=consolidated_for(store, prefix.group),
            )
            for name in prefix.arrays:
                if isinstance(array := group.get(name), zarr.Array):
                    check_safe_to_read(f"{store.name}/{name}", array_metadata(array))
            return prefix.is_kept_by(group)
    except VirtualMDPError:
        raise
    except Exception:
        # zarr raises all sorts of things on metadata or coordinates that are damaged.
        return False
