"""An Icechunk repository of virtual references, each with a checksum of its file."""

import datetime
import itertools
import json
import time
from typing import Any
from urllib.parse import quote, unquote

from zarr.buffer.cpu import Buffer

from ..._core.library_internals import run_in_zarr_loop
from ..._core.type_aliases import StorageOptions
from ..._storage.blobs import Blob
from ..._storage.files import LocalFile
from ..._storage.remote.remote_files import RemoteFile
from ..._storage.stores.icechunk_store import has_explicit_local_access, import_icechunk
from ..._storage.urls import is_url, redact
from ..arranging.chunk_layout import Needs
from ..arranging.chunk_references import references
from .writer import Format, Staged, Written

_REFERENCES_AT_ONCE = 10_000


def _objection(blob: Blob) -> str | None:
    is_reachable = isinstance(blob.file, LocalFile) or (
        isinstance(blob.file, RemoteFile) and blob.file.protocol == "s3"
    )
    return None if is_reachable else "the chunks are neither local files nor on S3"


def _checksum(version: int | str | None) -> dict[str, object]:
    """Turn a file's mtime or ETag into the keyword by which Icechunk notices a change."""
    if isinstance(version, int):
        # Icechunk keeps whole seconds, and refuses a file that is newer.
        return {
            "last_updated_at_checksum": datetime.datetime.fromtimestamp(version // 10**9 + 1, datetime.UTC)
        }
    return {"etag_checksum": str(version).strip('"')}


class _ReferencedFiles:
    """What a repository has to know of all the files that it refers to."""

    def __init__(self) -> None:
        # For each bucket or top-level directory, the deepest directory that holds all its files.
        self._roots: dict[str, str] = {}
        self._newest_mtime_ns = 0

    def add(self, url: str, version: int | str | None) -> None:
        top = "/".join(url.split("/", 4)[: 4 if url.startswith("file:") else 3])
        root = self._roots.get(top, url)
        while not (root.endswith("/") and url.startswith(root)):
            root = root[: root.rfind("/", 0, -1) + 1]
        self._roots[top] = root
        if isinstance(version, int):
            self._newest_mtime_ns = max(self._newest_mtime_ns, version)

    def prefixes(self) -> list[str]:
        """Return a prefix for each of Icechunk's containers, as narrow as the files allow."""
        return [_plain_prefix(root) for root in self._roots.values()]

    def wait_out_last_second(self) -> None:
        """Sleep until a rewritten file would get a later mtime, in Icechunk's whole seconds."""
        time.sleep(min(1, max(0, self._newest_mtime_ns // 10**9 + 1.05 - time.time())))


def _write(staged: Staged) -> Written:
    icechunk, output = import_icechunk("An Icechunk export"), staged.directory.with_name("repository")
    storage = icechunk.local_filesystem_storage(str(output))
    session = icechunk.Repository.create(storage).writable_session("main")
    run_in_zarr_loop(_add_staged_files(session.store, staged))
    referenced = _ReferencedFiles()
    for name in staged.arrangements:
        _add_references(icechunk, session.store, staged, name, referenced)
    session.commit("Exported by virtual-mdp")

    config, prefixes = icechunk.RepositoryConfig.default(), referenced.prefixes()
    for prefix in prefixes:
        object_store = _object_store(icechunk, prefix, staged.remote.get("s3", {}))
        config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(prefix, object_store))
    icechunk.Repository.open(storage, config=config).save_config()
    referenced.wait_out_last_second()
    return Written(output, _opening_code(icechunk, staged, prefixes))


async def _add_staged_files(store: Any, staged: Staged) -> None:
    """Copy the staged files in, in the order that Icechunk needs: the group, arrays, and then chunks."""
    paths = {key: path for key, path, _ in staged.files()}
    for key in sorted(paths, key=lambda key: (paths[key].name != "zarr.json", key.count("/"))):
        data = paths[key].read_bytes()
        if key == "zarr.json":
            # Icechunk lists its arrays itself.
            root_metadata = json.loads(data)
            root_metadata.pop("consolidated_metadata", None)
            data = json.dumps(root_metadata).encode()
        await store.set(key, Buffer.from_bytes(data))


def _add_references(
    icechunk: Any, store: Any, staged: Staged, name: str, referenced: _ReferencedFiles
) -> None:
    arrangement = staged.arrangements[name]
    remaining = references(name, arrangement)
    while batch := list(itertools.islice(remaining, _REFERENCES_AT_ONCE)):
        specs = []
        for chunk, location, offset, length, version, _ in batch:
            if isinstance(location, bytes):
                key = arrangement.layout.key_pattern(name) % chunk
                run_in_zarr_loop(store.set(key, Buffer.from_bytes(location)))
                continue
            url = location if is_url(location) else f"file://{quote(location)}"
            referenced.add(url, version)
            specs.append(icechunk.VirtualChunkSpec(list(chunk), url, offset, length, **_checksum(version)))
        store.set_virtual_refs(name, specs, validate_containers=False)


def _plain_prefix(root: str) -> str:
    """Cut a prefix off before any escaped character, which Icechunk would not match."""
    plain = root[: root.partition("%")[0].rfind("/") + 1]
    return unquote(root) if plain == "file:///" else plain


def _object_store(icechunk: Any, prefix: str, options: StorageOptions) -> object:
    if prefix.startswith("file:"):
        return icechunk.local_filesystem_store(unquote(prefix.removeprefix("file://")))
    client = {**options.get("client_kwargs", {}), **options}
    endpoint = client.get("endpoint_url")
    return icechunk.s3_store(
        region=client.get("region_name", "us-east-1" if endpoint else None),
        endpoint_url=endpoint and redact(endpoint),
        allow_http=bool(endpoint),
        force_path_style=bool(endpoint),
    )


def _opening_code(icechunk: Any, staged: Staged, prefixes: list[str]) -> str:
    """Write the Python that opens the export with the Icechunk that is installed."""
    on_s3 = (
        "icechunk.s3_anonymous_credentials()"
        if staged.remote.get("s3", {}).get("anon")
        else "icechunk.s3_from_env_credentials()"
    )
    on_disk = "icechunk.credentials.LocalFileSystemAccess" if has_explicit_local_access(icechunk) else "None"
    access = ", ".join(
        f"{prefix!r}: {on_disk if prefix.startswith('file:') else on_s3}" for prefix in prefixes
    )
    return (
        "import icechunk\nimport xarray as xr\n"
        "repository = icechunk.Repository.open(\n"
        f"    icechunk.local_filesystem_storage({str(staged.target)!r}),\n"
        f"    authorize_virtual_chunk_access=icechunk.containers_credentials({{{access}}}),\n)\n"
        'ds = xr.open_zarr(repository.readonly_session("main").store, consolidated=False)'
    )


ICECHUNK = Format(
    Needs(3, False, _objection),
    _write,
    "It refers to the base by absolute path. Reading a chunk that was changed or touched since is an error, "
    "but plain xarray does not notice older files that are moved or copied into the base's place.",
)
