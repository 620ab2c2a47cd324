"""Recognising archives and compressed files by their first bytes, so that a message can name them."""

import re
from typing import NamedTuple


class Container(NamedTuple):
    title: str
    signature: bytes  # a regular expression
    command: str  # that unpacks it
    #: Whether the files in it lie there as they are.
    is_plain: bool = False


TAR = Container("a tar archive", rb".{257}ustar(\x0000|  \x00)", "tar xf", is_plain=True)
_CONTAINERS = (
    TAR,
    Container("a zip archive", rb"PK\x03\x04.{4}\x00\x00", "unzip", is_plain=True),
    Container("a zip archive", rb"PK(\x03\x04|\x05\x06)", "unzip"),
    Container("compressed with gzip", rb"\x1f\x8b\x08", "gunzip"),
    Container("compressed with bzip2", rb"BZh[1-9]", "bunzip2"),
    Container("compressed with xz", rb"\xfd7zXZ\x00", "unxz"),
    Container("compressed with zstd", rb"\x28\xb5\x2f\xfd", "unzstd"),
    Container("compressed with compress", rb"\x1f\x9d", "uncompress"),
    Container("a 7z archive", rb"7z\xbc\xaf\x27\x1c", "7z x"),
)


def container_of(start: bytes) -> Container | None:
    return next((kind for kind in _CONTAINERS if re.match(kind.signature, start, re.DOTALL)), None)
