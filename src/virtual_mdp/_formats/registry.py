"""The list of source formats, and the functions that hand data to the right format or kind of base.

`source_format.py` says how to add a format, and `bases/base_kind.py` how to add a kind of base.
"""

import os
from typing import NamedTuple

from .._core.errors import ChangedError, DataError, VirtualMDPError
from .._core.type_aliases import JsonObject, StorageOptions
from .._integrity.metadata.metadata_checksums import FileChecksum
from .._integrity.metadata.scan_checksums import ScanChecksum
from .._integrity.stamps import Stamp, settle
from .._plan.chunking.stored_arrays import ArrayName, ChunkedArray
from .._storage import suffixes
from .._storage.containers import TAR, container_of
from .._storage.files import AbsentError, File, RefusedError
from .._storage.recording_file import RecordingFile
from .._storage.remote.known_answers import asking_once
from .._storage.remote.remote_files import open_file
from .._storage.stores.icechunk_store import IcechunkStore
from .._storage.stores.store import Store
from .._storage.stores.store_kinds import open_store
from .._storage.urls import is_url, redact
from .bases.anemoi_dataset import open_anemoi_dataset
from .bases.base_kind import OpenedBase
from .bases.mdp_dataset import open_mdp_dataset
from .cf.groups import no_such_group
from .file_formats.grib.grib_source import GribFormat
from .file_formats.netcdf.netcdf_source import NetCdfFormat
from .scan import Scan, ScanRequest
from .source_format import FileFormat, ScannedArray
from .zarr.zarr_source import ZarrFormat
from .zarr.zarr_view import find_root

# The first that recognises a file gets it. GRIB may begin anywhere in a file's first bytes, so it stays last.
_FILE_FORMATS: tuple[FileFormat, ...] = (
    NetCdfFormat(),
    GribFormat(),
)
# Every source that is a store is read as zarr.
_STORE_FORMAT = ZarrFormat()

SOURCE_FILE_SUFFIXES = tuple(suffix for file_format in _FILE_FORMATS for suffix in file_format.suffixes)
#: A name that ends in one of these is never that of a directory.
SINGLE_FILE_SUFFIXES = (*SOURCE_FILE_SUFFIXES, suffixes.KERCHUNK_JSON, suffixes.ZIP)
_BYTES_TO_RECOGNISE = 4096
_MOST_BYTES_TO_RECOGNISE = 2**20 + _BYTES_TO_RECOGNISE


def open_base(
    location: str,
    options: StorageOptions,
    config_document: JsonObject | None = None,
    fill_missing: bool = False,
) -> OpenedBase:
    """Open the dataset at a path or URL, whatever its kind. Raises AbsentError if there is none.

    `config_document` is the config that made it, for what an older dataset does not say itself.
    """
    if location.lower().endswith(SOURCE_FILE_SUFFIXES) and os.path.isfile(location):
        raise DataError(
            f"{location} is a source file, and no dataset.",
            "Draft a config for it with `vmdp init`, build that, and name it as "
            "`base_datastore_config_path`.",
        )
    store = open_store(location, options)
    with asking_once():
        # mdp's kind takes any store that no other claims, because its errors say best what is wrong with one.
        return open_anemoi_dataset(store, fill_missing) or open_mdp_dataset(
            store, config_document, fill_missing
        )


class SourceIdentity(NamedTuple):
    metadata_key: str | None  # of a store's root metadata; None for a single file
    stamp: Stamp  # changes when the source is written


def identify(location: str, options: StorageOptions) -> SourceIdentity:
    """Tell whether a source is a zarr store or a single file, and take its stamp. A file is not opened."""
    name = redact(location).rstrip("/").lower()
    must_be_store = (
        name.endswith(_STORE_FORMAT.suffixes)
        or name.startswith(("reference:", "zip:"))
        or os.path.isdir(location)
    )
    may_be_store = is_url(location) and not name.endswith(SOURCE_FILE_SUFFIXES)
    if must_be_store or may_be_store:
        store = open_store(location, options)
        try:
            return _identify_store(store)
        except (AbsentError, RefusedError):
            if must_be_store:
                raise
    return SourceIdentity(None, open_file(location, options).stamp())


def _identify_store(store: Store) -> SourceIdentity:
    if isinstance(store, IcechunkStore):
        return SourceIdentity("zarr.json", Stamp(0, store.snapshot))
    key, anchor = find_root(store)
    assert anchor is not None
    return SourceIdentity(key, anchor.stamp)


def open_source(location: str, is_store: bool, options: StorageOptions) -> Store | File:
    return open_store(location, options) if is_store else open_file(location, options)


def scan_source(
    location: str, is_store: bool, options: StorageOptions, request: ScanRequest
) -> tuple[Scan, ScanChecksum]:
    """Scan a source of any format. Whatever is wrong with it, the error names it and has a remedy."""
    try:
        source = open_source(location, is_store, options)
        if isinstance(source, Store):
            scan, scan_checksum = _STORE_FORMAT.scan(source, request)
        else:
            scan, scan_checksum = _scan_file(source, request)
        if scan_checksum.renewed(source) is None:
            raise ChangedError(
                f"{source.name} changed while it was scanned.", "Build again once it is fully written."
            )
        return scan, scan_checksum
    except DataError as error:
        if error.remedy:
            raise
        raise _unusable(location, str(error)) from None
    except VirtualMDPError:
        raise
    except Exception as error:
        # The parsers raise all sorts of things on a damaged file.
        raise _unusable(location, f"it is damaged or cut short ({type(error).__name__}: {error})") from None


def _unusable(location: str, reason: str) -> DataError:
    return DataError(
        f"{redact(location)} cannot be used as a source: {redact(reason)}.",
        "Repair or replace it, or leave it out of the input's `path`.",
    )


def _scan_file(file: File, request: ScanRequest) -> tuple[Scan, ScanChecksum]:
    recording = RecordingFile(file)
    settle([recording.stamp()])
    file_format, start = _format_of(recording)
    if request.group and not file_format.may_have_groups(start):
        raise no_such_group(file.name, request.group, ())
    scan = file_format.scan(recording, start, request)
    return scan, ScanChecksum(file_format.name, file_format.decoder_state, FileChecksum.of(recording))


def _format_of(file: File) -> tuple[FileFormat, bytes]:
    """Return a file's format, and the first bytes by which it was told."""
    start = file.head(_BYTES_TO_RECOGNISE)
    container = container_of(start)
    for file_format in _FILE_FORMATS:
        # GRIB messages are found wherever they lie, so an archive of them is read unless it is compressed.
        if file_format.recognises(start) and (container is None or container.is_plain):
            return file_format, start
        # The first file in a tar archive lies where it would after a user block.
        if container is not TAR and file_format.begins_later(file, start):
            return file_format, start
    if container:
        raise DataError(
            f"{file.name} is {container.title}, and cannot be read in place.",
            f"Unpack it, for instance by `{container.command}`, and name the result in the input's `path`.",
        )
    if len(start) == _BYTES_TO_RECOGNISE:
        start = file.head(_MOST_BYTES_TO_RECOGNISE)
        for file_format in _FILE_FORMATS:
            if file_format.recognises(start):
                return file_format, start
    titles = ", ".join(file_format.title for file_format in _FILE_FORMATS)
    raise DataError(f"it is not {titles} or {_STORE_FORMAT.title}" if start else "it is empty")


def renew_scan_checksum(scan_checksum: ScanChecksum, source: Store | File) -> ScanChecksum | None:
    """Return the checksum with the source's present stamp, or None if a new scan might find something else.

    That is so if the bytes that the scan read have changed, or the software that made sense of them.
    """
    renewed = scan_checksum.renewed(source)
    if renewed is None:
        return None
    source_format = _STORE_FORMAT if isinstance(source, Store) else _named(scan_checksum.file_format)
    return renewed if scan_checksum.decoder == source_format.decoder_state else None


def source_array(source: Store | File, scanned: ScannedArray) -> ChunkedArray:
    """Return the array that a scan described, without reading anything."""
    if group := scanned.layout.get("group"):
        # Checksums are kept under these names, and another group may have a variable of the same name.
        shown, label, place = scanned.name
        scanned = scanned._replace(name=ArrayName(shown, f"{label} in {group}", f"{place} in {group}"))
    if isinstance(source, Store):
        return _STORE_FORMAT.array(source, scanned)
    return _named(scanned.layout["format"]).array(source, scanned)


def _named(name: str) -> FileFormat:
    return {file_format.name: file_format for file_format in _FILE_FORMATS}[name]
