"""The formats that are plain zarr directories: `copy`, and the two `linked` ones, which share bytes."""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator

from ..._core.errors import VirtualMDPError
from ..._core.text import size_text
from ..._storage.blobs import Blob
from ..._storage.files import LocalFile
from ..._storage.urls import is_url
from ..arranging.chunk_layout import Needs
from ..arranging.chunk_references import references
from .writer import Format, Staged, Written

_FICLONE = 0x40049409
# So little is not worth the risk of hard links.
_MOST_BYTES_COPIED = 2**30


def _objection_to_linking(blob: Blob) -> str | None:
    is_file = isinstance(blob.file, LocalFile) and blob.length is None
    return None if is_file else "a link needs each chunk to be a local file of its own"


def _files_to_share(staged: Staged) -> Iterator[tuple[str, str, int]]:
    """Yield the file of each chunk that is referred to, its place in the export, and its size."""
    for name, arrangement in staged.arrangements.items():
        made_directories, key_pattern = set(), arrangement.layout.key_pattern(name)
        for chunk, source, _, size, _, is_whole_file in references(name, arrangement):
            if not is_whole_file or not isinstance(source, str) or is_url(source):
                raise VirtualMDPError(
                    f"{staged.target} cannot link to a chunk of {name} that is not a local file of its own.",
                    remedy="Use the kerchunk, icechunk or copy format.",
                )
            link = os.path.join(staged.directory, key_pattern % chunk)
            if (parent := os.path.dirname(link)) not in made_directories:
                os.makedirs(parent, exist_ok=True)
                made_directories.add(parent)
            yield source, link, size


def _as_staged(staged: Staged) -> Written:
    return Written(staged.directory, f"import xarray as xr\nds = xr.open_zarr({str(staged.target)!r})")


def _with_clones(staged: Staged) -> Written:
    """Add the chunks as copy-on-write clones, or as copies if cloning fails and they are small."""
    cloned_bytes = copied_bytes = 0
    for source, link, size in _files_to_share(staged):
        if _cloned(source, link):
            cloned_bytes += size
            continue
        copied_bytes += size
        if copied_bytes > _MOST_BYTES_COPIED:
            raise VirtualMDPError(
                f"{staged.target} cannot hold a copy-on-write clone of {source}, which takes one file system "
                f"such as XFS or Btrfs for both, and the chunks are over {size_text(_MOST_BYTES_COPIED)}.",
                remedy="Use `--format copy`, or `--format linked-unsafe` for hard links, through which a "
                "write to the export can change the base.",
            )
        shutil.copyfile(source, link)
    return _as_staged(staged)._replace(cloned_bytes=cloned_bytes)


def _cloned(source: str, link: str) -> bool:
    with open(source, "rb") as original, open(link, "wb") as clone:
        try:
            fcntl.ioctl(clone, _FICLONE, original.fileno())
        except OSError:
            return False
    return True


def _with_hard_links(staged: Staged) -> Written:
    for source, link, _ in _files_to_share(staged):
        try:
            # A symlink in the base is resolved first, or it would be linked as a symlink.
            os.link(os.path.realpath(source) if os.path.islink(source) else source, link)
        except OSError as error:
            if error.errno not in (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOTSUP):
                raise
            raise VirtualMDPError(
                f"{staged.target} cannot hold a hard link to {source} ({error.strerror}).",
                remedy="Export to the base's file system as its owner, or use the "
                "kerchunk, icechunk or copy format.",
            ) from error
    return _as_staged(staged)


_WHOLE_LOCAL_FILES = Needs(zarr_format=3, whole_files=True, objection=_objection_to_linking)
LINKED = Format(
    _WHOLE_LOCAL_FILES,
    _with_clones,
    "It shares its bytes with the base where the file system can clone files. A write changes only itself.",
    is_plain_zarr=True,
)
LINKED_UNSAFE = Format(
    _WHOLE_LOCAL_FILES,
    _with_hard_links,
    "It shares its bytes with the base, through hard links. Never write to it: that can change the base too.",
    is_plain_zarr=True,
)
COPY = Format(None, _as_staged, "It is a physical copy, and does not need the base.", is_plain_zarr=True)
