"""Finding what would be lost with a copy, even if all its values are in the base."""

import json
import os
from collections.abc import Hashable, Iterator
from pathlib import Path

from ..._core.errors import DataError, listing
from ..._formats.bases.mdp_dataset import MdpDataset
from ..._storage.files import AbsentError
from ..._storage.safety.contents import files_of, foreign_to_zarr, summary_of
from ..._storage.safety.places import are_proven_distinct, local_path, marks


def are_the_same(first: MdpDataset, second: MdpDataset) -> bool:
    """Tell whether these are certainly one dataset under two names."""
    first_path, second_path = _local_path_of(first), _local_path_of(second)
    if not (first_path and second_path) or _differ_in_metadata(first, second):
        return False
    return not marks(first_path.stat()).isdisjoint(marks(second_path.stat()))


def doubt_of_distinctness(copy: MdpDataset, other: MdpDataset) -> str | None:
    """Say why deleting `copy` might delete some of `other`. Return None if they are proven distinct."""
    copy_path, other_path = _local_path_of(copy), _local_path_of(other)
    have_same_metadata = not _differ_in_metadata(copy, other)
    if not (copy_path and other_path):
        is_doubtful = have_same_metadata
    elif shared := _shared_directory(copy_path, other_path, list(other.group.metadata)):
        return f"{shared} is also a directory of {other.store.name}"
    else:
        is_doubtful = have_same_metadata and not _are_stored_apart(
            copy_path, other_path, list(copy.group.metadata)
        )
    if is_doubtful:
        return f"nothing proves that it is not {other.store.name} itself, under another name"
    return None


def uncompared_content(copy: MdpDataset) -> str | None:
    """Name what the copy holds beyond the arrays that were opened. Return None if there is nothing."""
    group = copy.group
    try:
        keys = files_of(group.store)
    except DataError as error:
        return f"it may hold more than was compared: {error}"
    opened_arrays = {
        name: metadata for name, metadata in group.metadata.items() if name in group.raw.variables
    }
    if foreign_keys := foreign_to_zarr(keys, opened_arrays):
        return f"it also holds {summary_of(foreign_keys, keys)}, which was not compared"
    if resized_arrays := [name for name in opened_arrays if _was_resized(copy, name)]:
        return (
            f"its consolidated metadata is out of date for {listing(resized_arrays)}, so not all was compared"
        )
    return None


def _local_path_of(dataset: MdpDataset) -> Path | None:
    path = local_path(dataset.store.location)
    return Path(path) if path else None


def _differ_in_metadata(first: MdpDataset, second: MdpDataset) -> bool:
    """Tell whether the stored metadata differs. Neither a dataset's name nor its config counts."""

    def description(dataset: MdpDataset) -> str:
        stored_metadata = [dataset.fingerprint, dataset.group.raw.attrs, dataset.group.metadata]
        return json.dumps(stored_metadata, sort_keys=True, default=str)

    return description(first) != description(second)


def _are_stored_apart(copy: Path, other: Path, arrays: list[str]) -> bool:
    parts = ["", *(name for name in arrays if (copy / name).exists() and (other / name).exists())]
    return all(are_proven_distinct((copy / part).stat(), (other / part).stat()) for part in parts)


def _shared_directory(copy: Path, other: Path, arrays_of_other: list[str]) -> str | None:
    """Find a directory of `copy` that holds data of `other`, as when one is mounted in the other."""
    marks_of_other: set[Hashable] = set()
    for name in arrays_of_other:
        for directory in _directories(other / name):
            marks_of_other |= marks(os.stat(directory))
    shared = (path for path in _directories(copy) if not marks_of_other.isdisjoint(marks(os.stat(path))))
    return next(shared, None)


def _directories(root: Path) -> Iterator[str]:
    return (directory for directory, _, _ in os.walk(root))


def _was_resized(copy: MdpDataset, name: str) -> bool:
    """Tell whether an array's own metadata has another shape than the consolidated metadata.

    Appending to an array without consolidating again hides its new values from readers.
    """
    consolidated = copy.group.metadata[name]
    key = f"{name}/{'.zarray' if consolidated['zarr_format'] == 2 else 'zarr.json'}"
    try:
        return bool(json.loads(copy.store.blob(key).head())["shape"] != consolidated["shape"])
    except AbsentError:
        return False
    except (ValueError, KeyError, TypeError):
        return True
