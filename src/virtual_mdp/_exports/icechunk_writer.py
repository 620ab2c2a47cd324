"""An Icechunk repository of virtual references, each with a checksum of its file."""

import datetime
import itertools
import json
import time
from typing import Any
from urllib.parse import quote, unquote

from .._core.library_internals import run_in_zarr_loop
from .._core.type_aliases import StorageOptions
from .._storage.blobs import Blob
from .._storage.files import LocalFile
from .._storage.icechunk_store import has_explicit_local_access, import_icechunk
from .._storage.remote import RemoteFile
from .._storage.urls import is_url, redact
from .chunk_layout import Needs
from .chunk_references import references
from .writer import Format, Staged, Written


def _objection(blob: Blob) -> str | None:
    is_reachable = isinstance(blob.file, LocalFile) or (
        isinstance(blob.file, RemoteFile) and blob.file.protocol == "s3"
    )
    return None if is_reachable else "the chunks are neither local files nor on S3"


def _checksum(version: int | str | None) -> dict[str, Any]:
    if isinstance(version, int):
        # Icechunk keeps whole seconds, and refuses a file that is newer.
        return {
            "last_updated_at_checksum": datetime.datetime.fromtimestamp(version // 10**9 + 1, datetime.UTC)
        }
    return {"etag_checksum": str(version).strip('"')}


def _write(staged: Staged) -> Written:
    from zarr.buffer.cpu import Buffer

    icechunk, output = import_icechunk("An Icechunk export"), staged.directory.with_name("repository")
    storage = icechunk.local_filesystem_storage(str(output))
    repository = icechunk.Repository.create(storage)
    session = repository.writable_session("main")

    async def add_files() -> None:
        for key, path, _ in sorted(
            staged.files(), key=lambda file: (file[1].name != "zarr.json", file[0].count("/"))
        ):
            data = path.read_bytes()
            if key == "zarr.json":
                # Icechunk lists its arrays itself.
                data = json.dumps(
                    {name: item for name, item in json.loads(data).items() if name != "consolidated_metadata"}
                ).encode()
            await session.store.set(key, Buffer.from_bytes(data))

    run_in_zarr_loop(add_files())
    roots: dict[str, str] = {}
    newest = 0
    for name, arrangement in staged.arrangements.items():
        remaining = references(name, arrangement)
        while batch := list(itertools.islice(remaining, 10_000)):
            specs = []
            for chunk, place, offset, length, version, _ in batch:
                if isinstance(place, bytes):
                    key = arrangement.layout.key_pattern(name) % chunk
                    run_in_zarr_loop(session.store.set(key, Buffer.from_bytes(place)))
                    continue
                location = place if is_url(place) else f"file://{quote(place)}"
                # One container per bucket or top-level directory, as narrow as its chunks allow.
                top = "/".join(location.split("/", 4)[: 4 if location.startswith("file:") else 3])
                root = roots.get(top, location)
                while not (root.endswith("/") and location.startswith(root)):
                    root = root[: root.rfind("/", 0, -1) + 1]
                roots[top], newest = root, max(newest, version if isinstance(version, int) else 0)
                specs.append(
                    icechunk.VirtualChunkSpec(list(chunk), location, offset, length, **_checksum(version))
                )
            session.store.set_virtual_refs(name, specs, validate_containers=False)
    session.commit("Exported by virtual-mdp")

    config, prefixes = icechunk.RepositoryConfig.default(), [_plain_prefix(root) for root in roots.values()]
    for prefix in prefixes:
        config.set_virtual_chunk_container(
            icechunk.VirtualChunkContainer(prefix, _store(icechunk, prefix, staged.remote.get("s3", {})))
        )
    icechunk.Repository.open(storage, config=config).save_config()
    # A file rewritten within its checksum's last second would pass for the old one.
    time.sleep(min(1, max(0, newest // 10**9 + 1.05 - time.time())))
    return Written(output, _code(icechunk, staged, prefixes))


def _plain_prefix(root: str) -> str:
    """Icechunk does not match a prefix that has escaped characters, so it stops before them."""
    plain = root[: root.partition("%")[0].rfind("/") + 1]
    return unquote(root) if plain == "file:///" else plain


def _store(icechunk: Any, prefix: str, options: StorageOptions) -> Any:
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


def _code(icechunk: Any, staged: Staged, prefixes: list[str]) -> str:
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
