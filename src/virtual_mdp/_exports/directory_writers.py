"""Plain zarr directories: `linked`, whose chunks are hard links, and `copy`."""

import errno
import os
from pathlib import Path

from .._core.errors import VirtualMDPError
from .._storage.blobs import Blob
from .._storage.files import LocalFile
from .._storage.urls import is_url
from .chunk_layout import Needs
from .chunk_references import ChunkReference, references
from .writer import Format, Staged, Written


def _objection_to_linking(blob: Blob) -> str | None:
    is_file = isinstance(blob.file, LocalFile) and blob.length is None
    return None if is_file else "a hard link needs each chunk to be a local file of its own"


def _link_chunks(staged: Staged) -> Written:
    """Add a hard link for each chunk that is referred to. A `copy` has none, and is complete as staged."""
    for name, arrangement in staged.arrangements.items():
        made_directories, key_pattern = set(), arrangement.layout.key_pattern(name)
        for reference in references(name, arrangement):
            link = os.path.join(staged.directory, key_pattern % reference.chunk)
            if (parent := os.path.dirname(link)) not in made_directories:
                os.makedirs(parent, exist_ok=True)
                made_directories.add(parent)
            _link(reference, link, staged.target)
    return Written(staged.directory, f"import xarray as xr\nds = xr.open_zarr({str(staged.target)!r})")


def _link(reference: ChunkReference, link: str, target: Path) -> None:
    has_path = isinstance(reference.location, str)
    source = str(reference.location) if has_path else "a chunk"
    try:
        if not reference.is_whole_file or not has_path or is_url(source):
            raise OSError(errno.EPERM, "it is not a local file of its own")
        # A symlink in the base is resolved first, or it would be linked as a symlink.
        os.link(os.path.realpath(source) if os.path.islink(source) else source, link)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOTSUP):
            raise
        raise VirtualMDPError(
            f"{target} cannot hold a hard link to {source} ({error.strerror}).",
            remedy="Export to the base's file system as its owner, or use the "
            "kerchunk, icechunk or copy format.",
        ) from error


LINKED = Format(
    Needs(zarr_format=3, whole_files=True, objection=_objection_to_linking),
    _link_chunks,
    "It shares its bytes with the base, through hard links. Never write to it: "
    "that would change the base too.",
)
COPY = Format(None, _link_chunks, "It is a physical copy, and does not need the base.")
