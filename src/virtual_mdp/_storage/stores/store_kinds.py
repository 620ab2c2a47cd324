"""Which kind of store a path or URL is."""

import os
import posixpath

from ..._core.errors import ConfigError
from ..._core.type_aliases import StorageOptions
from .. import suffixes
from ..urls import redact
from .icechunk_store import IcechunkStore, is_repository
from .kerchunk_store import ReferenceStore
from .store import DirectoryStore, Store
from .zip_store import ZipStore

_REFERENCE_OPTIONS = (
    "fo",
    "remote_protocol",
    "remote_options",
    "target_protocol",
    "target_options",
    "template_overrides",
    "simple_templates",
)


def open_store(location: str, options: StorageOptions) -> Store:
    """Choose the kind of store for `location`, which is absolute or a URL in any of fsspec's forms."""
    layer, chained, rest = location.partition("::")
    layer = layer.removesuffix("://")
    if layer == "reference" and not chained:
        if not isinstance(options.get("fo"), str):
            raise ConfigError(
                "reference:// needs the path of the references.", "Give it in `storage_options: {fo: ...}`."
            )
        return _references(options["fo"], options)
    if layer == "reference":
        return _references(rest, options)
    protocol, _, inner = layer.partition("://")
    if protocol == "zip" and chained:
        return ZipStore(rest, options, posixpath.normpath(f"/{inner.lstrip('/')}").strip("/"))
    location = location.removeprefix("file://")
    name = redact(location).rstrip("/").lower()
    if name.endswith(suffixes.KERCHUNK):
        return _references(location, options)
    if name.endswith(suffixes.ZIP) or os.path.isfile(location):
        return ZipStore(location, options)
    if is_repository(location):
        return IcechunkStore.at_head(location, options)
    return DirectoryStore(location, options)


def _references(location: str, options: StorageOptions) -> Store:
    # Options in fsspec's form say which are for the index and which for the data; others serve both.
    shared = {key: value for key, value in options.items() if key not in _REFERENCE_OPTIONS}
    return ReferenceStore(
        location,
        options.get("target_options", shared),
        options.get("remote_options", shared),
        options.get("remote_protocol") or "",
        options.get("template_overrides") or {},
    )
