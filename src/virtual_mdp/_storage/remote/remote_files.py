"""Files on servers, through fsspec: concurrent range requests with time-outs and bounded retries."""

import contextlib
import json
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

from ..._core import settings
from ..._core.errors import DataError, VirtualMDPError, require
from ..._core.interruption import answer_of
from ..._core.library_internals import FileSystem, path_of_cached_copy, path_within
from ..._core.process import PerProcess, process_lock
from ..._core.type_aliases import StorageOptions
from ..._core.waiting import MOST_REQUESTS
from ..._integrity.stamps import Stamp, settle
from ..files import AbsentError, File, LocalFile, RefusedError, ReplacedError, Span
from ..urls import is_url, redact
from .cached_copies import CachedCopy
from .known_answers import answer_to, ask_ahead, known
from .protocols import Answer, Client, Request, client_for, stamp_from
from .request_failures import (
    describe_failure,
    is_absence,
    is_refusal,
    seconds_before_retry,
    underlying_failure,
)

T = TypeVar("T")
_clients: PerProcess[Client] = PerProcess()


def open_file(location: str, options: StorageOptions) -> File:
    location = location.removeprefix("file://")
    return RemoteFile(location, options) if is_url(location) else LocalFile(location)


@dataclass(frozen=True)
class RemoteFile(File):
    url: str = field(repr=False)
    options: StorageOptions = field(repr=False, compare=False)
    #: `holding` sets these two: the requests that it made, and the stamps that have come with any bytes.
    _held: list[Request] = field(default_factory=list, repr=False, compare=False)
    _stamps_seen: set[Stamp | None] | None = field(default=None, repr=False, compare=False)
    _pinned: Stamp | None = field(default=None, repr=False)
    remote = True

    @property
    def name(self) -> str:
        return redact(self.url)

    @property
    def identity(self) -> Hashable:
        return self._connection, self.url, self._pinned

    @property
    def protocol(self) -> str:
        return urlsplit(self._target).scheme or "file"

    @property
    def is_cached(self) -> bool:
        return "::" in self.url

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        return self._retrying(lambda: self._require_complete(spans, self._read_up_to_end(spans)))

    def head(self, count: int | None = None) -> bytes:
        if count is not None:
            return self._retrying(lambda: self._read_up_to_end([(0, count)])[0])
        if self._stamps_seen is None and (fetched_ahead := known(self._question("content"))):
            return bytes(fetched_ahead.result().body)
        return self._whole().body

    def holding(self, spans: Sequence[Span | None]) -> "RemoteFile":
        stamps_seen = set() if self._stamps_seen is None else self._stamps_seen
        return replace(self, _held=self._requests_for(spans), _stamps_seen=stamps_seen)

    def in_case_of_waiting(self, callback: Callable[[], None]) -> None:
        """Have `callback` called, on any thread, if the held bytes or their stamp will take more requests."""

        def when_answered(answer: Future[Answer]) -> None:
            if answer.cancelled() or answer.exception() or answer.result().stamp is None:
                callback()

        if not self._held:
            callback()
        for request in self._held:
            request.answer.add_done_callback(when_answered)

    def pinned_to(self, stamp: Stamp) -> "RemoteFile":
        # A caching layer keeps the copy that it has made under that stamp.
        return self if self.is_cached else replace(self, _pinned=stamp)

    def fetch_ahead(self, settled: bool = False) -> None:
        """Within `asking_once`, start to fetch all of a small file, for `head` and `stamp` to answer from.

        With `settled`, any write that the content does not show is sure to change the stamp.
        """
        ask_ahead(self._question("content"), partial(self._whole_with_stamp, settled))

    def stamp(self) -> Stamp:
        if (fetched_ahead := known(self._question("content"))) and not known(self._question("stamp")):
            stamp: Stamp = fetched_ahead.result().stamp
            return stamp
        return self._first_stamp()

    def stamp_after_reading(self) -> Stamp:
        stamps = list(self._stamps_seen or ())
        return stamps[0] if len(stamps) == 1 and stamps[0] else self._present_stamp()

    def stamps_of_reads(self) -> frozenset[Stamp]:
        return frozenset(filter(None, list(self._stamps_seen or ())))

    def _question(self, about: str) -> Hashable:
        return about, self._connection, self.url

    def _read_up_to_end(self, spans: Sequence[Span]) -> list[bytes]:
        return [answer.part(span) for answer, span in zip(self._get(spans), spans, strict=True)]

    def _whole(self) -> Answer:
        return self._retrying(lambda: self._get([None])[0])

    def _whole_with_stamp(self, settled: bool) -> Answer:
        if self._client.sends_stamps and not settled and (answer := self._whole()).stamp:
            return answer
        # The stamp comes first, so that a write in between shows later.
        stamp = self._first_stamp()
        settle([stamp] if settled else [])
        return self._whole()._replace(stamp=stamp)

    def _first_stamp(self) -> Stamp:
        return answer_to(self._question("stamp"), self._present_stamp).result()

    def _present_stamp(self) -> Stamp:
        if self.is_cached:
            return self._stamp_behind_cache()

        def attempt() -> Stamp:
            self._filesystem.invalidate_cache(self._path)
            info = self._call("info", self._path)
            size = info.get("size")
            return stamp_from(info, len(self._whole().body) if size is None else int(size))

        return self._retrying(attempt)

    def _stamp_behind_cache(self) -> Stamp:
        """Take the server's stamp, and evict a local copy that was made under another one."""
        copy = self._cached_copy
        try:
            stamp = self._uncached.stamp_after_reading()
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
        return answer_to(self._question("children"), self._children).result()

    def list_ahead(self) -> None:
        """Within `asking_once`, start to list the `children`."""
        ask_ahead(self._question("children"), self._children)

    def _children(self) -> list[str]:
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

    @cached_property
    def _connection(self) -> tuple[str, str]:
        """Files that agree in this share a client."""
        return self._server, json.dumps(self.options, sort_keys=True, default=repr)

    @property
    def _path(self) -> str:
        return path_within(self._filesystem, self._target)

    @property
    def _client(self) -> Client:
        return _clients.get(lambda: client_for(self._connect()), self._connection)

    @property
    def _filesystem(self) -> FileSystem:
        return self._client.filesystem

    def _connect(self) -> FileSystem:
        import fsspec

        protocol = self.protocol
        if protocol in ("s3", "s3a"):
            require("s3fs", "s3", f"Reading {self.name}")
        if self.is_cached:
            inner = getattr(self._uncached, "options", {})
            options = {key: value for key, value in self.options.items() if key not in inner}
            options[protocol] = {**_with_our_defaults(inner, protocol), "skip_instance_cache": True}
        else:
            options = _with_our_defaults(self.options, protocol)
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
            return self._client.call(method, *arguments, **keywords)
        return getattr(self._filesystem, method)(*arguments, **keywords)

    def _requests_for(self, spans: Sequence[Span | None]) -> list[Request]:
        """Return the held requests, and new ones for those spans that they do not include."""
        requests = list(self._held)
        lacking = [span for span in spans if not any(request.includes(span) for request in requests)]
        for span in self._client.worth_asking_for(lacking) if lacking and self._is_async else ():
            if not any(request.includes(span) for request in requests):
                requests.append(self._client.request(self._path, span))
        return requests

    def _get(self, spans: Sequence[Span | None]) -> list[Answer]:
        if self._is_async:
            requests = self._requests_for(spans)
            answers = [
                answer_of(next(each for each in requests if each.includes(span)).answer) for span in spans
            ]
        else:
            answers = self._get_through_handle(spans)
        is_in_doubt = self._pinned and any(answer.stamp != self._pinned for answer in answers)
        if is_in_doubt and self._present_stamp() != self._pinned:
            raise ReplacedError(f"{self.name} was replaced while it was read")
        if self._stamps_seen is not None:
            self._stamps_seen.update(answer.stamp for answer in answers if answer.body)
        return answers

    def _get_through_handle(self, spans: Sequence[Span | None]) -> list[Answer]:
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
                answers = []
                for span in spans:
                    handle.seek(start := span[0] if span else 0)
                    answers.append(Answer(start, handle.read(span[1] - start if span else -1)))
                return answers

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
            self._held.clear()
            if self._stamps_seen is not None:
                # The file may have gone since it gave its last stamp.
                self._stamps_seen.add(None)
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


def _with_our_defaults(options: StorageOptions, protocol: str) -> dict[str, Any]:
    if protocol in ("http", "https"):
        # A server that compresses would count byte ranges in the compressed stream.
        return {**options, "headers": {"Accept-Encoding": "identity", **options.get("headers", {})}}
    if protocol in ("s3", "s3a"):
        # botocore allows only ten connections.
        stated = options.get("config_kwargs") or {}
        return {**options, "config_kwargs": {"max_pool_connections": MOST_REQUESTS, **stated}}
    return dict(options)


def list_stamps(files: Iterable[File]) -> None:
    """Within `asking_once`, learn the stamps of many files from listings, where their server has those.

    A file that is not listed is still asked for by itself, so a listing never makes it absent.
    """
    by_client: dict[Client, dict[str, RemoteFile]] = defaultdict(dict)
    for file in files:
        if isinstance(file, RemoteFile) and not known(file._question("stamp")):
            by_client[file._client][file._path] = file
    for client, by_path in by_client.items():
        # Listing may be forbidden. Whatever else is wrong shows when the files are asked for.
        with contextlib.suppress(Exception):
            stamps = {by_path[path]: stamp for path, stamp in client.listed_stamps(by_path).items()}
            # Some stores list another ETag than they give with the file, or none.
            if all(file._present_stamp() == stamps[file] for file in list(stamps)[:1]):
                for file, stamp in stamps.items():
                    answer_to(file._question("stamp"), partial(Stamp, *stamp))
