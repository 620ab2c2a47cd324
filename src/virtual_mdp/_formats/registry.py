"""Source files by format: telling which it is, scanning one, and reading its arrays later."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._codecs.choice import codec_for
from .._codecs.packing import Packing
from .._core.arrays import Array
from .._core.errors import ChangedError, DataError, VirtualMDPError
from .._core.type_aliases import StorageOptions
from .._plan.stored_arrays import ArrayName, ChunkedArray, Locator
from .._storage.blobs import Blob
from .._storage.files import AbsentError, File, RefusedError
from .._storage.icechunk_store import IcechunkStore
from .._storage.pins import Pin
from .._storage.remote import open_file
from .._storage.stamps import Stamp, settle
from .._storage.store_kinds import open_store
from .._storage.stores import Store
from .._storage.urls import is_url, redact
from .._storage.witnesses import Transcript
from .grib import GribCodec, Message, scan_grib
from .netcdf3 import scan_netcdf3
from .netcdf4 import scan_netcdf4
from .scan import Scan, ScanRequest, scan_dataset
from .testimony import Testimony, decoder_state
from .zarr_array import zarr_array
from .zarr_group import ROOT_KEYS, find_root, open_group

_STORE_SUFFIXES = (".zarr", ".zip", ".json", ".parquet", ".parq")
_FILE_SUFFIXES = (".nc", ".nc4", ".cdf", ".h5", ".grib", ".grib1", ".grib2", ".grb", ".grb2")


def identify(location: str, options: StorageOptions) -> tuple[str | None, Stamp]:
    """A zarr store's root metadata key, else None; and the stamp that shows a change. Opens no file."""
    name = redact(location).rstrip("/").lower()
    is_store = (
        name.endswith(_STORE_SUFFIXES) or name.startswith(("reference:", "zip:")) or os.path.isdir(location)
    )
    if is_store or (is_url(location) and not name.endswith(_FILE_SUFFIXES)):
        store = open_store(location, options)
        if isinstance(store, IcechunkStore):
            return ROOT_KEYS[0], Stamp(0, store.snapshot)
        try:
            key, anchor = find_root(store)
        except (AbsentError, RefusedError):
            if is_store:
                raise
        else:
            assert anchor is not None
            return key, anchor[1]
    return None, open_file(location, options).stamp()


def anchor_of(store: Store, key: str) -> File:
    return store.anchor(key) or store.blob(key).file


def open_source(location: str, is_store: bool, options: StorageOptions) -> Store | File:
    return open_store(location, options) if is_store else open_file(location, options)


def scan_source(location: str, is_store: bool, options: StorageOptions, wanted: ScanRequest) -> Scan:
    try:
        source = open_source(location, is_store, options)
        scan, testimony = (
            _scan_zarr(source, wanted) if isinstance(source, Store) else _scan_file(source, wanted)
        )
        if testimony.renewed(source) is None:
            raise ChangedError(
                f"{source.name} changed while it was scanned.", "Build again once it is fully written."
            )
        return replace(scan, testimony=testimony.to_json())
    except Exception as error:
        # The parsers raise all sorts of things on a damaged file.
        if isinstance(error, VirtualMDPError) and (not isinstance(error, DataError) or error.remedy):
            raise
        cause = (
            error
            if isinstance(error, DataError)
            else f"it is damaged or cut short ({type(error).__name__}: {error})"
        )
        raise DataError(
            f"{redact(location)} cannot be used as a source: {redact(str(cause))}.",
            "Repair or replace it, or leave it out of the input's `path`.",
        ) from None


def _scan_file(source: File, wanted: ScanRequest) -> tuple[Scan, Testimony]:
    file = Transcript(source)
    settle([file.stamp()])
    start = file.head(4096)
    if start[:3] == b"CDF":
        file_format, scan = "netcdf", scan_netcdf3(file, wanted)
    elif start[:4] == b"\x89HDF":
        file_format, scan = "netcdf", scan_netcdf4(file, wanted)
    elif b"GRIB" in start:
        file_format, scan = "grib", scan_grib(file, wanted)
    else:
        raise DataError("it is not NetCDF, GRIB or zarr" if start else "it is empty")
    return scan, Testimony(file_format, decoder_state(file_format), file.witness())


def _scan_zarr(store: Store, wanted: ScanRequest) -> tuple[Scan, Testimony]:
    group = open_group(store, takes_stamps=True)
    decoded = group.decoded()

    def locate(name: str) -> tuple[dict[str, Any], None]:
        # An array that could not be read is refused now.
        group.array(name, decoded, (), None)
        return {"format": "zarr", "array": name, "metadata": group.metadata[name]}, None

    scan = scan_dataset(group.raw, decoded, wanted, locate)
    coordinates = dict.fromkeys(name for variable in scan.variables.values() for name in variable.coords)
    beginning = group.beginning(coordinates, (name for name in scan.variables if name in group.metadata))
    return scan, Testimony("zarr", decoder_state("zarr"), group.end_opening(), beginning)


@dataclass(frozen=True, eq=False)
class _ChunkTable(Locator):
    file: File
    rows: Array  # shaped as the grid of chunks, then 3

    def locate(self, chunk: tuple[int, ...]) -> Blob:
        offset, length, field = self.rows[chunk].tolist()
        if offset < 0:
            raise AbsentError(f"{self.file.name} has no data for it")
        return Message(self.file, offset, length, True, field)


@dataclass(frozen=True)
class _Stamped(Locator):
    """Builds of format 1 have no checksums, and know a file that references point into by its stamp."""

    inner: Locator
    stamps: Mapping[str, Any]

    def locate(self, chunk: tuple[int, ...]) -> Blob:
        blob = self.inner.locate(chunk)
        if blob.name in self.stamps:
            remedy = "Write the references to it again, then run `vmdp build`."
            Pin(blob.file, Stamp(*self.stamps[blob.name]), blob.name, remedy).check()
        return blob


def source_array(
    source: Store | File,
    name: ArrayName,
    layout: Mapping[str, Any],
    shape: tuple[int, ...],
    table: Array,
    pins: tuple[Pin, ...],
) -> ChunkedArray:
    """The array that a scan described."""
    packing = Packing.from_json(layout["packing"]) if layout.get("packing") else None
    if isinstance(source, Store):
        array = zarr_array(source, layout["array"], layout["metadata"], name, packing, pins)
        return (
            replace(array, locator=_Stamped(array.locator, layout["targets"]))
            if layout.get("targets")
            else array
        )
    chunks = tuple(layout["chunks"])
    counts = [-(-size // extent) for size, extent in zip(shape, chunks, strict=True)]
    locator, order = (
        _ChunkTable(source, table[: math.prod(counts)].reshape(*counts, 3)),
        tuple(range(len(shape))),
    )
    if layout["format"] == "grib":
        dtype, codec, fill = np.dtype(np.float32), GribCodec(layout["row_length"]), np.nan
        return ChunkedArray(name, shape, chunks, dtype, order, codec, locator, fill, None, pins)
    dtype, fill = np.dtype(layout["dtype"]), layout["fill"]
    return ChunkedArray(
        name, shape, chunks, dtype, order, codec_for(layout["codecs"]), locator, fill, packing, pins
    )
