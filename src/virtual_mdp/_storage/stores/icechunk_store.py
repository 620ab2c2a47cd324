"""An Icechunk repository in a local directory, read at the snapshot that was current on opening."""

import os
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from ..._core.errors import DataError, VirtualMDPError, require
from ..._core.library_internals import run_in_zarr_loop
from ..._core.process import PerProcess
from ..._core.type_aliases import StorageOptions
from ..._integrity.stamps import Stamp
from ..blobs import Blob
from ..files import AbsentError, File, Span
from .store import Store

if TYPE_CHECKING:
    from zarr.abc.store import ByteRequest
    from zarr.abc.store import Store as ZarrStore

T = TypeVar("T")
_CREDENTIAL_NAMES = {"file": "LocalFileSystemAccess", "http": "HttpAccess", "https": "HttpAccess"}
# The process that first used Icechunk, whose threads do not survive a fork.
_started_in: set[int] = set()


def is_repository(location: str) -> bool:
    return os.path.isdir(os.path.join(location, "snapshots"))


def import_icechunk(purpose: str) -> Any:
    """Import the optional package. `purpose` begins the message if it cannot be used."""
    if _started_in - {os.getpid()}:
        raise VirtualMDPError(
            f"{purpose} cannot be done in a forked process, where Icechunk would hang.",
            remedy="Start workers with the `spawn` method, as neural-lam does.",
        )
    _started_in.add(os.getpid())
    icechunk = require("icechunk", "icechunk", purpose)
    icechunk.set_logs_filter("error")
    return icechunk


def has_explicit_local_access(icechunk: Any) -> bool:
    """Icechunk 2 has a credential for local files. Icechunk 1, the last for Python 3.11, takes None."""
    return hasattr(icechunk.credentials, "LocalFileSystemAccess")


def _credential(icechunk: Any, prefix: str, options: StorageOptions) -> object:
    """Return the permission to follow virtual references to URLs that start with `prefix`."""
    scheme = prefix.partition("://")[0]
    if scheme == "s3":
        return _s3_credential(icechunk, options)
    # None stands for the scheme's default. Icechunk 2 still takes it, but prefers these names.
    return getattr(icechunk.credentials, _CREDENTIAL_NAMES.get(scheme, ""), None)


def _s3_credential(icechunk: Any, options: StorageOptions) -> object:
    if options.get("anon"):
        return icechunk.s3_anonymous_credentials()
    if "key" in options:
        return icechunk.s3_static_credentials(
            access_key_id=options["key"],
            secret_access_key=options.get("secret"),
            session_token=options.get("token"),
        )
    return icechunk.s3_from_env_credentials()


@dataclass(frozen=True, eq=False)
class IcechunkStore(Store):
    snapshot: str = ""
    _session: PerProcess[Any] = field(default_factory=PerProcess, repr=False)

    holds_its_bytes = False

    @classmethod
    def at_head(cls, location: str, options: StorageOptions) -> "IcechunkStore":
        return cls(location, options, cls(location, options)._repository().lookup_branch("main"))

    def blob(self, key: str) -> Blob:
        return Blob(_IcechunkEntry(self, key))

    def names_in(self, group: str) -> list[str]:
        async def collect(store: "ZarrStore") -> list[str]:
            return [name async for name in store.list_dir(group)]

        return self.call(collect)

    def anchor(self, metadata_key: str) -> None:
        return None

    def call(self, operation: "Callable[[ZarrStore], Coroutine[Any, Any, T]]") -> T:
        """Run an operation on Icechunk's own zarr store, and wait for its result."""
        store = self._session.get(
            lambda: self._repository().readonly_session(snapshot_id=self.snapshot).store
        )
        try:
            return run_in_zarr_loop(operation(store))
        except Exception as error:
            # Icechunk's own message goes on with a trace of its Rust code.
            summary = str(error).strip().splitlines()[0]
            raise DataError(f"{self.name} cannot be read ({summary})") from error

    def _repository(self) -> Any:
        icechunk = import_icechunk(f"Reading {self.name}")
        storage = icechunk.local_filesystem_storage(self.location)
        try:
            config = icechunk.Repository.fetch_config(storage)
            prefixes = list((config and config.virtual_chunk_containers) or ())
            access = icechunk.containers_credentials(
                {prefix: _credential(icechunk, prefix, self.options) for prefix in prefixes}
            )
            return icechunk.Repository.open(storage, authorize_virtual_chunk_access=access)
        except icechunk.IcechunkError as error:
            raise DataError(f"{self.name} is not a whole Icechunk repository.", "Export it again.") from error


@dataclass(frozen=True)
class _IcechunkEntry(File):
    store: IcechunkStore
    key: str

    @property
    def name(self) -> str:
        return f"{self.store.name}/{self.key}"

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        from zarr.abc.store import RangeByteRequest

        return self._require_complete(spans, [self._get(RangeByteRequest(*span)) for span in spans])

    def head(self, count: int | None = None) -> bytes:
        return self._get(None) if count is None else self.read([(0, min(count, self.stamp().size))])[0]

    def stamp(self) -> Stamp:
        if not self.store.call(lambda store: store.exists(self.key)):
            raise AbsentError(f"{self.name} is missing")
        return Stamp(self.store.call(lambda store: store.getsize(self.key)), self.store.snapshot)

    def _get(self, byte_range: "ByteRequest | None") -> bytes:
        from zarr.buffer import default_buffer_prototype

        found = self.store.call(lambda store: store.get(self.key, default_buffer_prototype(), byte_range))
        if found is None:
            raise AbsentError(f"{self.name} is missing")
        return bytes(found.to_bytes())
