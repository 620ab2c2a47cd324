"""Fetching the metadata of a remote HDF5 file before it is scanned.

h5py holds one lock for all files, also while it waits for bytes, so scans would make their requests one
after another. A scout walks through the metadata with only the pages at hand. Those that it lacked are then
fetched together, outside the lock, and it walks again. Nothing that it finds is used.
"""

import contextlib
from typing import Any

from ...._storage.blobs import open_stream
from ...._storage.files import File
from ...._storage.paged_file import PAGE_BYTES, PagedFile
from ...scan import ScanRequest

# The scan itself fetches whatever lies deeper.
_MOST_WALKS = 8


def scouted(h5py: Any, file: File, start: int, request: ScanRequest) -> PagedFile:
    """Return the file with the pages at hand that a scan is likely to read."""
    paged, lacking = PagedFile(file), {start // PAGE_BYTES}
    for _ in range(_MOST_WALKS):
        paged.fetch(sorted(lacking))
        paged.lacking = lacking = set()
        # HDF5 reports a failed read in many ways. Any true damage stops the scan too, which names it.
        with contextlib.suppress(Exception), h5py.File(open_stream(paged, start), "r") as hdf:
            group = hdf[f"/{request.group}"]
            for name in group:
                with contextlib.suppress(Exception):
                    _look_at(
                        group[name], request.all_variables or name in (*request.variables, *request.operands)
                    )
            dict(group.attrs)
        if not lacking:
            break
    paged.lacking = None
    return paged


def _look_at(dataset: Any, is_wanted: bool) -> None:
    with contextlib.suppress(Exception):
        if dataset.ndim <= 1 and dataset.nbytes <= PAGE_BYTES:
            # Values that lie in other files are none of a scout's business.
            if not (dataset.external or dataset.is_virtual):
                dataset[()]
        elif is_wanted and dataset.chunks:
            dataset.id.get_num_chunks()
    dict(dataset.attrs)
