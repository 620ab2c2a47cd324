"""Single requests to each kind of server, over the connection that fsspec has set up.

fsspec returns only the bytes of an answer. Web servers and S3 send the file's stamp with them, which saves
a request, so these two are asked through their own clients.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ..._core import settings
from ..._core.errors import DataError
from ..._core.library_internals import FileSystem, call_s3, coroutine_of
from ..._core.process import PerProcess
from ..._core.type_aliases import JsonObject
from ..._core.waiting import MOST_REQUESTS
from ..._integrity.stamps import Stamp
from ..files import Span
from .request_failures import is_beyond_the_end, parse_http_date

T = TypeVar("T")
_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime", "updated")
# A page of a listing costs about as much, in time and in fees, as asking for this many stamps.
_STAMPS_PER_LISTING = 16
_free_slots: PerProcess[asyncio.Semaphore] = PerProcess()


class Answer(NamedTuple):
    """Some bytes of a file."""

    start: int
    body: bytes
    #: The file's stamp when it gave these bytes; None if the answer does not tell.
    stamp: Stamp | None = None

    def part(self, span: Span) -> bytes:
        return self.body[span[0] - self.start : span[1] - self.start]


class Request(NamedTuple):
    span: Span | None  # None stands for the whole file
    answer: Future[Answer]

    def includes(self, span: Span | None) -> bool:
        return self.span is None or (span is not None and self.span[0] <= span[0] and span[1] <= self.span[1])


def stamp_from(info: JsonObject, size: int) -> Stamp:
    """Make a stamp of what fsspec, a listing or the headers of an answer say about a file."""
    version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)
    # A web server's date changes only once a second, as its ETag often does too.
    return Stamp(size, version, 0, int(parse_http_date(info.get("Last-Modified")) or 0) * 10**9)


def _stamp_of_answer(info: JsonObject, content_range: str | None, body: bytes) -> Stamp | None:
    size = content_range.rpartition("/")[2] if content_range else str(len(body))
    return stamp_from(info, int(size)) if size.isdecimal() else None


def _range_header(span: Span | None) -> dict[str, str]:
    return {"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}


class Client:
    """Asks any of fsspec's asynchronous file systems."""

    sends_stamps = False

    def __init__(self, filesystem: FileSystem) -> None:
        self.filesystem = filesystem
        #: Whether the server was seen to answer a request for a range with the whole file.
        self._ignores_ranges = False

    def call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        """Call one of fsspec's methods."""
        return self._start(partial(coroutine_of(self.filesystem, method), *arguments, **keywords)).result()

    def request(self, path: str, span: Span | None) -> Request:
        """Start to fetch a range, or for None the whole file."""
        span = None if self._ignores_ranges else span
        return Request(span, self._start(partial(self._get_up_to_end, path, span)))

    def listed_stamps(self, paths: Iterable[str]) -> dict[str, Stamp]:
        """Return the stamps of as many of these files as it pays to take from listings."""
        return {}

    async def _get_up_to_end(self, path: str, span: Span | None) -> Answer:
        if span and span[0] >= span[1]:
            return Answer(span[0], b"")
        try:
            answer = await self._get(path, span)
        except Exception as error:
            # As from a local file, there is nothing to be had beyond the end.
            if span and is_beyond_the_end(error):
                return Answer(span[0], b"")
            raise
        if span and len(answer.body) > span[1] - span[0]:
            self._ignores_ranges = True
            return answer._replace(start=0)
        if span and answer.stamp and answer.start + len(answer.body) < min(span[1], answer.stamp.size):
            raise DataError("the answer was cut short")
        return answer

    async def _get(self, path: str, span: Span | None) -> Answer:
        start, stop = span or (None, None)
        body = await coroutine_of(self.filesystem, "cat_file")(path, start=start, end=stop)
        return Answer(start or 0, bytes(body))

    async def _connect(self) -> None:
        """Do whatever must not be done by several requests at once."""

    def _start(self, request: Callable[[], Awaitable[T]]) -> Future[T]:
        loop, timeout = self.filesystem.loop, settings.request_timeout()
        free_slots = _free_slots.get(lambda: asyncio.Semaphore(MOST_REQUESTS), loop)

        async def in_its_turn() -> T:
            async with free_slots, asyncio.timeout(timeout):
                await self._connect()
                return await request()

        return asyncio.run_coroutine_threadsafe(in_its_turn(), loop)


class WebClient(Client):
    sends_stamps = True

    async def _get(self, path: str, span: Span | None) -> Answer:
        filesystem = self.filesystem
        keywords = {**filesystem.kwargs, "headers": {**filesystem.kwargs["headers"], **_range_header(span)}}
        session = await filesystem.set_session()
        async with session.get(filesystem.encode_url(path), **keywords) as response:
            body = await response.read()
            response.raise_for_status()
        headers, content_range = response.headers, response.headers.get("Content-Range")
        is_part = response.status == 206 or content_range or (span and len(body) == span[1] - span[0])
        # The length of a compressed answer, or of a part that does not say of what, is not the file's.
        tells_size = headers.get("Content-Encoding", "") in ("", "identity") and (
            content_range or not is_part
        )
        stamp = _stamp_of_answer(headers, content_range, body) if tells_size else None
        return Answer(span[0] if span and is_part else 0, body, stamp)


class S3Client(Client):
    sends_stamps = True

    def __init__(self, filesystem: FileSystem) -> None:
        super().__init__(filesystem)
        self._connecting, self._is_connected = asyncio.Lock(), False

    async def _connect(self) -> None:
        if not self._is_connected:
            async with self._connecting:
                await self.filesystem.set_session()
            self._is_connected = True

    async def _get(self, path: str, span: Span | None) -> Answer:
        bucket, key, version = self.filesystem.split_path(path)
        keywords = {"Key": key, **_range_header(span), **({"VersionId": version} if version else {})}
        response = await call_s3(self.filesystem, "get_object", bucket, keywords)
        try:
            body = await response["Body"].read()
        finally:
            response["Body"].close()
        content_range = response.get("ContentRange")
        stamp = _stamp_of_answer(response, content_range, body) if content_range or not span else None
        return Answer(span[0] if span else 0, body, stamp)

    def listed_stamps(self, paths: Iterable[str]) -> dict[str, Stamp]:
        """All `paths` are in one bucket. Each page begins at the first key that no page has reached yet."""
        paths_by_key = {self.filesystem.split_path(path)[1]: path for path in paths if "?" not in path}
        # S3 sorts by UTF-8, which has the order of code points. The first key is last here.
        waiting, stamps = sorted(paths_by_key, reverse=True), dict[str, Stamp]()
        prefix = os.path.commonprefix(waiting)  # noqa: RUF071 (Keys are text, and no paths.)
        last_listed, pages = "", 0
        while len(waiting) >= _STAMPS_PER_LISTING and len(stamps) >= (pages - 1) * _STAMPS_PER_LISTING:
            bucket = self.filesystem.split_path(paths_by_key[waiting[-1]])[0]
            entries = self._page(bucket, prefix, after=max(last_listed, waiting[-1][:-1]))
            if not entries:
                break
            for entry in entries:
                if entry["Key"] in paths_by_key:
                    stamps[paths_by_key[entry["Key"]]] = stamp_from(entry, entry["Size"])
            last_listed, pages = entries[-1]["Key"], pages + 1
            while waiting and waiting[-1] <= last_listed:
                waiting.pop()
        return stamps

    def _page(self, bucket: str, prefix: str, after: str) -> list[JsonObject]:
        keywords = {"Prefix": prefix, "StartAfter": after}
        page = self._start(partial(call_s3, self.filesystem, "list_objects_v2", bucket, keywords)).result()
        return list(page.get("Contents", ()))


def client_for(filesystem: FileSystem) -> Client:
    kinds = {"HTTPFileSystem": WebClient, "S3FileSystem": S3Client}
    # A subclass may have its own way to read, so it is asked through fsspec's methods.
    return kinds.get(type(filesystem).__name__, Client)(filesystem)
