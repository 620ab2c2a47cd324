"""A zarr group: its metadata, and its small arrays by way of xarray."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import xarray as xr

from ..._core.digests import digest
from ..._core.errors import DataError, VirtualMDPError
from ..._core.type_aliases import JsonObject
from ..._core.warning_filters import quiet_libraries
from ..._integrity.checksums import values_checksum
from ..._integrity.metadata.metadata_checks import MetadataCheck
from ..._integrity.metadata.metadata_checksums import StoreRecording
from ..._integrity.metadata.prefix_checksums import PrefixChecksum, meaning_of
from ..._plan.chunking.stored_arrays import ArrayName, ChunkedArray
from ..._storage.stores.store import DirectoryStore, Store
from ..._storage.stores.zarr_keys import chunk_keys, chunk_shape
from ..cf.decoding import decode, packing_of
from ..cf.groups import no_such_group, with_inherited
from ..chunk_tables import chunk_counts
from .small_chunks import labels_may_be_fill
from .zarr_array import zarr_array
from .zarr_hierarchy import Hierarchy
from .zarr_view import ZarrRoot, ZarrView, find_root

# mdp chunks a coordinate such as valid_time like the data, into a file per time step.
_MOST_CHUNKS_TO_LOAD = 64
_MOST_BYTES_TO_LOAD = 2**28


@dataclass(frozen=True, eq=False)
class ZarrGroup:
    store: Store
    root: ZarrRoot
    raw: xr.Dataset  # lazy, and not decoded
    metadata: Mapping[str, JsonObject]  # by array
    _view: ZarrView = field(repr=False)
    _hierarchy: Hierarchy = field(repr=False)
    path: str  # within the store, and empty for its root
    #: Each array's path within the store. A coordinate may lie in a group above.
    paths: Mapping[str, str]

    def is_small(self, name: str) -> bool:
        """Whether an array is worth loading on opening. A dimension's own labels always are."""
        variable = self.raw.variables[name]
        chunks = [max(extent, 1) for extent in variable.encoding.get("chunks") or variable.shape]
        has_few_chunks = math.prod(chunk_counts(variable.shape, chunks)) <= _MOST_CHUNKS_TO_LOAD
        return (has_few_chunks and variable.nbytes <= _MOST_BYTES_TO_LOAD) or variable.dims == (name,)

    def fills_with_nan(self, name: str) -> bool:
        fill_value = self.metadata[name].get("fill_value")
        return bool(fill_value == "NaN" or fill_value != fill_value)

    def require_chunks(self, names: Iterable[str]) -> None:
        """Make it an error if a chunk of these is absent."""
        self._view.complete_arrays.update(names)

    def absences(self, name: str) -> list[str]:
        """Describe each chunk of an array that has been asked for so far, and is absent."""
        absences = sorted(self._view.absences.items())
        return [finding for key, finding in absences if key.startswith(f"{self.paths[name]}/")]

    def lost_labels(self, name: str) -> str | None:
        """Describe a chunk that a loaded coordinate has lost. None if absent ones may be all fill value."""
        absences, chunks = self.absences(name), chunk_shape(self.metadata[name])
        if not absences or self.fills_with_nan(name):
            return None
        may_be_fill = labels_may_be_fill(name, self.raw.variables[name], chunks, len(absences))
        return None if may_be_fill else absences[0]

    def fetch_ahead(self, names: Iterable[str]) -> None:
        """Start to fetch the chunks of some small arrays, all at once."""
        for name in names:
            self._view.fetch_ahead(chunk_keys(self.paths[name], self.metadata[name]))

    def load(self, names: Sequence[str]) -> None:
        self.fetch_ahead(names)
        for name in names:
            try:
                self.raw.variables[name].load()
            except VirtualMDPError:
                raise
            except Exception as error:
                raise DataError(
                    f"{self.store.name}/{name} is damaged ({error}).", "Restore or rebuild the dataset."
                ) from error

    def array(
        self,
        name: str,
        metadata_checks: tuple[MetadataCheck, ...],
        time_dim: str | None,
        place: str | None = None,
    ) -> ChunkedArray:
        """Describe an array for our own read path. `place` replaces the dataset's real path in stamps."""
        path = self.paths[name]
        names = ArrayName(f"{self.store.name}/{path}", path, f"{place or self.store.place}/{path}")
        variable = self.raw.variables[name]
        packing = packing_of(variable)
        array = zarr_array(self.store, path, self.metadata[name], names, packing, metadata_checks)
        growing_axis = variable.dims.index(time_dim) if time_dim in variable.dims else None
        return replace(array, growing_axis=growing_axis)

    def prefix_checksum(self, loaded: Iterable[str], others: Iterable[str]) -> PrefixChecksum:
        """Note what an append must not change: the values of `loaded`, and the metadata of `others` too."""
        checksums = {name: values_checksum(self.raw.variables[name].values) for name in loaded}
        arrays = {}
        for name in (*checksums, *others):
            path, metadata = self.paths[name], self.metadata[name]
            meaning = meaning_of(metadata, self._hierarchy.array(path).attrs)
            arrays[path] = [metadata["shape"], meaning, checksums.get(name)]
        return PrefixChecksum(arrays, group=self.path)

    def all_groups(self) -> tuple[str, ...]:
        """List the paths of the store's groups, but for its root."""
        with quiet_libraries():
            return tuple(self._hierarchy.groups_below(""))


@contextmanager
def open_recorded_group(
    store: Store, takes_stamps: bool = False, path: str = ""
) -> Iterator[tuple[ZarrGroup, StoreRecording]]:
    """Open a group, with a recording of all that is read from it until the block ends.

    The group can be used after that too. `takes_stamps` is for a recording whose checksum is to be stored.
    Raises AbsentError if there is no zarr dataset. `path` names a group below the root.
    """
    view = ZarrView(store)
    with view.recording(takes_stamps) as recording:
        yield _open_group(view, path), recording


def _open_group(view: ZarrView, path: str) -> ZarrGroup:
    store = view.store
    view.fetch_root_ahead()
    root = find_root(store)
    view.fetch(root.metadata_key)
    try:
        with quiet_libraries():
            hierarchy = Hierarchy(view, root, path)
            if not hierarchy.has_group(path):
                raise no_such_group(store.name, path, list(hierarchy.groups_below("")))
            raw, paths = with_inherited(path, hierarchy.has_group, hierarchy.dataset)
            metadata = {name: hierarchy.metadata(paths[name]) for name in paths}
    except VirtualMDPError:
        raise
    except Exception as error:
        raise DataError(
            f"{store.name} is not a zarr dataset that xarray can open ({error}).",
            "Check the path. If it is damaged or still being written, restore it or wait.",
        ) from error
    return ZarrGroup(store, root, raw, metadata, view, hierarchy, path, paths)


def open_small(path: Path) -> tuple[xr.Dataset, str]:
    """Load a local dataset into memory. Return it with a hash of its stored values."""
    with open_recorded_group(DirectoryStore(str(path), {})) as (group, _):
        names = sorted(map(str, group.raw.variables))
        group.load(names)
        dataset = decode(group.raw).load().drop_encoding()
    return dataset, digest(names, *(group.raw.variables[name].values for name in names))
