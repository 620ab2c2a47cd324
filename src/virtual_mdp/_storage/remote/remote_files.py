"""Files on servers, through fsspec: concurrent range requests with time-outs and bounded retries."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar
from urllib.parse import urlsplit

from ..._core import settings
from ..._core.errors import DataError, VirtualMDPError, require
from ..._core.library_internals import FileSystem, coroutine_of, path_of_cached_copy, path_within
from ..._core.process import PerProcess, process_lock
from ..._core.type_aliases import JsonObject, StorageOptions
from ..._integrity.stamps import Stamp
from ..files import AbsentError, File, LocalFile, RefusedError, Span
from ..urls import is_url, redact
from .cached_copies import CachedCopy
from .request_failures import (
    describe_failure,
    is_absence,
    is_beyond_the_end,
    is_refusal,
    parse_http_date,
    seconds_before_retry,
    underlying_failure,
)

T = TypeVar("T")
#: A byte range in which None stands for the start or the end of the file.
_OpenSpan: TypeAlias = tuple[int | None, int | None]
_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime", "updated")
_filesystems: PerProcess[FileSystem] = PerProcess()
_servers_without_ranges: set[str] = set()


def open_file(location: str, options: StorageOptions) -> File:
    location = location.removeprefix("file://")
    return RemoteFile(location, options) if is_url(location) else LocalFile(location)


@dataclass(frozen=True)
class RemoteFile(File):
    url: str = field(repr=False)
    options: StorageOptions = field(repr=False, compare=False)
    remote = True

    @property
    def name(self) -> str:
        return redact(self.url)

    @property
    def protocol(self) -> str:
        return urlsplit(self._target).scheme or "file"

    @property
    def is_cached(self) -> bool:
        return "::" in self.url

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        def attempt() -> list[bytes]:
            if self._server in _servers_without_ranges:
                whole = self._get([(None, None)])[0]
                return [whole[start:stop] for start, stop in spans]
            return [self._trim(body, span) for body, span in zip(self._get(spans), spans, strict=True)]

        return self._retrying(lambda: self._require_complete(spans, attempt()))

    def head(self, count: int | None = None) -> bytes:
        if count is None:
            return self._retrying(lambda: self._get([(None, None)])[0])
        return self._retrying(lambda: self._trim(self._get([(0, count)])[0], (0, count)))

    def stamp(self) -> Stamp:
        if self.is_cached:
            return self._stamp_behind_cache()

        def attempt() -> Stamp:
            self._filesystem.invalidate_cache(self._path)
            info = self._call("info", self._path)
            version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)
            size = info.get("size")
            return Stamp(len(self.head()) if size is None else int(size), version, 0, _modified_ns(info))

        return self._retrying(attempt)

    def _stamp_behind_cache(self) -> Stamp:
        """Take the server's stamp, and evict a local copy that was made under another one."""
        copy = self._cached_copy
        try:
            stamp = self._uncached.stamp()
        except AbsentError:
            if copy:
                copy.evict()
            raise
        if copy:
            with self._download_lock:
                copy.evict_unless_of(stamp)
        return stamp

    def exists(self) -> bool:
        return bool(self._retrying(lambda: self._call("exists", self._path)))

    def is_directory(self) -> bool:
        return bool(self._retrying(lambda: self._call("isdir", self._path)))

    def children(self) -> list[str]:
        """List the names directly below this URL."""
        self._filesystem.invalidate_cache()
        found = self._retrying(lambda: self._call("ls", self._path, detail=False))
        # A bucket may list the marker of a directory within that directory.
        below = (name.rstrip("/") for name in found if name.rstrip("/") != self._path.rstrip("/"))
        return [name.rpartition("/")[2] for name in below]

    def glob(self) -> list[str]:
        """List the URLs that match this one, taken as a pattern."""
        # fsspec would answer from an earlier listing.
        self._filesystem.invalidate_cache()
        found = self._retrying(lambda: self._filesystem.glob(self._path))
        prefix = self.url.rstrip("/").removesuffix(self._path.rstrip("/"))
        return [prefix + path.rstrip("/") for path in found]

    def _trim(self, body: bytes, span: Span) -> bytes:
        start, stop = span
        if len(body) <= stop - start:
            return body
        # More than was asked for is the whole file, from a server that ignores `Range`.
        _servers_without_ranges.add(self._server)
        return body[start:stop]

    @property
    def _uncached(self) -> File:
        """The file on the server. Its options may stand under its protocol's name, as in fsspec, or not."""
        layers = {layer.partition(":")[0] for layer in self.url.split("::")}
        unlayered = {key: value for key, value in self.options.items() if key not in layers}
        return open_file(self._target, {**unlayered, **self.options.get(self.protocol, {})})

    @property
    def _cached_copy(self) -> CachedCopy | None:
        copy = path_of_cached_copy(self._filesystem, self._path) if self.is_cached else None
        return CachedCopy(copy) if copy else None

    @property
    def _download_lock(self) -> AbstractContextManager[object]:
        """A lock for this file, since a caching layer shows it to others while one thread downloads it."""
        return process_lock(("download", hash(self._path) % 64))

    @property
    def _target(self) -> str:
        return self.url.rpartition("::")[2]

    @property
    def _server(self) -> str:
        return self.url.removesuffix(self._target) + "://".join(urlsplit(self._target)[:2])

    @property
    def _path(self) -> str:
        return path_within(self._filesystem, self._target)

    @property
    def _filesystem(self) -> FileSystem:
        key = (self._server, json.dumps(self.options, sort_keys=True, default=repr))
        return _filesystems.get(self._connect, key)

    def _connect(self) -> FileSystem:
        import fsspec

        protocol = self.protocol
        if protocol in ("s3", "s3a"):
            require("s3fs", "s3", f"Reading {self.name}")
        if self.is_cached:
            inner = getattr(self._uncached, "options", {})
            options = {key: value for key, value in self.options.items() if key not in inner}
            options[protocol] = {**_asking_for_stored_bytes(inner, protocol), "skip_instance_cache": True}
        else:
            options = _asking_for_stored_bytes(self.options, protocol)
        try:
            return fsspec.url_to_fs(self.url, skip_instance_cache=True, **options)[0]
        except (ImportError, ValueError, TypeError) as error:
            raise VirtualMDPError(
                f"{self.name} cannot be opened ({describe_failure(error, self.options)}).",
                remedy="Check the URL's protocol and `storage_options`.",
            ) from None

    @property
    def _is_async(self) -> bool:
        return not self.is_cached and bool(self._filesystem.async_impl)

    def _call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        if self._is_async:
            return self._wait_for([coroutine_of(self._filesystem, method)(*arguments, **keywords)])[0]
        return getattr(self._filesystem, method)(*arguments, **keywords)

    def _get(self, spans: Sequence[_OpenSpan]) -> list[bytes]:
        if not self._is_async:
            return self._get_through_handle(spans)
        cat_file, path = coroutine_of(self._filesystem, "cat_file"), self._path

        async def fetch(start: int | None, stop: int | None) -> bytes:
            try:
                return bytes(await cat_file(path, start=start, end=stop))
            except Exception as error:
                # As from a local file, there is nothing to be had beyond the end.
                if is_beyond_the_end(error):
                    return b""
                raise

        return self._wait_for([fetch(*span) for span in spans])

    def _get_through_handle(self, spans: Sequence[_OpenSpan]) -> list[bytes]:
        filesystem, path, copy = self._filesystem, self._path, self._cached_copy
        with self._download_lock:
            if copy and copy.is_cut_short():
                copy.evict()
            try:
                handle = filesystem.open(path, "rb")
            except BaseException:
                # A transfer that broke off leaves what it got, which would pass for the whole file.
                if copy:
                    copy.evict()
                raise
            with handle:
                if copy and copy.is_cut_short():
                    copy.evict()
                    raise DataError("the transfer broke off")
                parts = []
                for start, stop in spans:
                    handle.seek(start or 0)
                    parts.append(handle.read(-1 if stop is None else stop - (start or 0)))
                return parts

    def _wait_for(self, requests: Sequence[Awaitable[T]]) -> list[T]:
        timeout = settings.request_timeout()

        async def together() -> list[T]:
            return await asyncio.gather(*(asyncio.wait_for(request, timeout) for request in requests))

        return asyncio.run_coroutine_threadsafe(together(), self._filesystem.loop).result()

    def _retrying(self, attempt: Callable[[], T]) -> T:
        tries = 0
        while True:
            try:
                return attempt()
            except Exception as error:
                if isinstance(error, VirtualMDPError) and type(error) is not DataError:
                    raise
                failure = underlying_failure(error, self.protocol)
            # This is outside the handler, so that no error is chained to the library's. Its message holds
            # the whole URL, credentials included.
            tries += 1
            self._raise_unless_worth_retrying(failure, tries)
            time.sleep(seconds_before_retry(failure, tries))

    def _raise_unless_worth_retrying(self, failure: BaseException, tries: int) -> None:
        if is_absence(failure):
            if not self.is_cached:
                raise AbsentError(f"{self.name} is missing")
            # A caching layer calls any file missing that it cannot get. The server knows better.
            self._uncached.stamp()
        if is_refusal(failure):
            raise RefusedError(
                f"access to {self.name} was refused ({describe_failure(failure, self.options)}). "
                "Check your credentials and `storage_options`; a public bucket needs `anon: true`"
            )
        if tries > settings.request_retries():
            reason = describe_failure(failure, self.options)
            raise DataError(f"{self.name} could not be fetched in {tries} tries ({reason})")


def _asking_for_stored_bytes(options: StorageOptions, protocol: str) -> dict[str, Any]:
    """Ask a web server not to compress, since it would count byte ranges in the compressed stream."""
    if protocol not in ("http", "https"):
        return dict(options)
    return {**options, "headers": {"Accept-Encoding": "identity", **options.get("headers", {})}}


def _modified_ns(info: JsonObject) -> int:
    """Return a web server's date. It changes only once a second, as its ETag often does too."""
    return int(parse_http_date(info.get("Last-Modified")) or 0) * 10**9
