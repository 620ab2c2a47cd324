"""Single requests to each kind of server, over the connection that fsspec has set up.

fsspec returns only the bytes of an answer. Web servers and S3 send the file's stamp with them, which saves
a request, so these two are asked through their own clients.
"""

import asyncio
import os
import re
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

from ..._core import settings
from ..._core.errors import DataError
from ..._core.interruption import answer_of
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
_CONTENT_RANGE = re.compile(r"(\d+)-\d+/(\d*)")
_PIECE_BYTES = 2**18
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


class _Response(NamedTuple):
    """An answer whose body is yet to be read."""

    status: int
    info: JsonObject  # with the file's version
    content_range: str | None
    length: int | None  # of the body, if that is told
    #: Gives the next piece of the body, and nothing at its end.
    read: Callable[[], Awaitable[bytes]]


async def _in_time(step: Awaitable[T]) -> T:
    """The time-out is for each step. A whole transfer may be large, and shares its link with many others."""
    async with asyncio.timeout(settings.request_timeout()):
        return await step


async def _body_within(response: _Response, start: int, span: Span | None) -> bytes:
    """Read a body that is the file from `start` on. Only `span` is kept, since all of it may be huge."""
    first, stop = span or (0, sys.maxsize)
    pieces, position = [], start
    while position <= stop and (piece := await _in_time(response.read())):
        pieces.append(piece[max(0, first - position) : stop - position])
        position += len(piece)
    return b"".join(pieces)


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
        return self._result_of(partial(coroutine_of(self.filesystem, method), *arguments, **keywords))

    def worth_asking_for(self, spans: Sequence[Span | None]) -> Sequence[Span | None]:
        """Return `spans`, or one that includes them all if each would cost the file from its start."""
        ranges = list(filter(None, spans))
        if not (self._ignores_ranges and ranges):
            return spans
        return [None if None in spans else (min(ranges)[0], max(stop for _, stop in ranges))]

    def request(self, path: str, span: Span | None) -> Request:
        """Start to fetch a range, or for None the whole file."""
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
        if span and answer.stamp and answer.start + len(answer.body) < min(span[1], answer.stamp.size):
            raise DataError("the answer was cut short")
        return answer

    async def _get(self, path: str, span: Span | None) -> Answer:
        start, stop = span or (0, sys.maxsize)
        limits = {"start": start, "end": stop} if span else {}
        body = bytes(await _in_time(coroutine_of(self.filesystem, "cat_file")(path, **limits)))
        if len(body) > stop - start:
            self._ignores_ranges, body = True, body[start:stop]
        return Answer(start, body)

    async def _receive(self, path: str, span: Span | None, response: _Response) -> Answer:
        first = span[0] if span else 0
        if stated := _CONTENT_RANGE.search(response.content_range or ""):
            start, size = int(stated[1]), int(stated[2]) if stated[2] else None
        elif span and not await self._is_whole_file(path, span, response):
            start, size = first, None
        else:
            start, size = 0, response.length
            self._ignores_ranges |= span is not None
        if start > first:
            raise DataError("the server sent other bytes than were asked for")
        body = await _body_within(response, start, span)
        if size is None and span is None:
            size = len(body)
        return Answer(first, body, None if size is None else stamp_from(response.info, size))

    async def _is_whole_file(self, path: str, span: Span, response: _Response) -> bool:
        """Tell what a server has sent for a range without saying which bytes they are."""
        if response.length is None:
            return response.status != HTTPStatus.PARTIAL_CONTENT
        if response.length > span[1] - span[0]:
            return True
        # Bytes from the start are the same either way. Others are told apart only by the file's size.
        info = await _in_time(coroutine_of(self.filesystem, "info")(path)) if span[0] else {}
        return info.get("size") == response.length

    async def _connect(self) -> None:
        """Do whatever must not be done by several requests at once."""

    def _result_of(self, call: Callable[[], Awaitable[T]]) -> T:
        return answer_of(self._start(lambda: _in_time(call())))

    def _start(self, request: Callable[[], Awaitable[T]]) -> Future[T]:
        loop = self.filesystem.loop
        free_slots = _free_slots.get(lambda: asyncio.Semaphore(MOST_REQUESTS), loop)

        async def in_its_turn() -> T:
            async with free_slots:
                await self._connect()
                return await request()

        return asyncio.run_coroutine_threadsafe(in_its_turn(), loop)


class WebClient(Client):
    sends_stamps = True

    async def _get(self, path: str, span: Span | None) -> Answer:
        filesystem = self.filesystem
        keywords = {**filesystem.kwargs, "headers": {**filesystem.kwargs["headers"], **_range_header(span)}}
        if "timeout" not in filesystem.client_kwargs:
            # aiohttp would end any transfer after five minutes.
            keywords.setdefault("timeout", None)
        session = await filesystem.set_session()
        async with await _in_time(session.get(filesystem.encode_url(path), **keywords)) as answer:
            if not answer.ok:
                # Only then can the connection be used again.
                await _in_time(answer.read())
            answer.raise_for_status()
            headers = answer.headers
            # The length of a compressed answer is not that of its bytes.
            length = (
                answer.content_length if headers.get("Content-Encoding", "") in ("", "identity") else None
            )
            response = _Response(
                answer.status, headers, headers.get("Content-Range"), length, answer.content.readany
            )
            return await self._receive(path, span, response)


class S3Client(Client):
    sends_stamps = True

    def __init__(self, filesystem: FileSystem) -> None:
        super().__init__(filesystem)
        self._connecting, self._is_connected = asyncio.Lock(), False

    async def _connect(self) -> None:
        if not self._is_connected:
            async with self._connecting:
                await _in_time(self.filesystem.set_session())
            self._is_connected = True

    async def _get(self, path: str, span: Span | None) -> Answer:
        bucket, key, version = self.filesystem.split_path(path)
        keywords = {"Key": key, **_range_header(span), **({"VersionId": version} if version else {})}
        answer = await _in_time(call_s3(self.filesystem, "get_object", bucket, keywords))
        status, read = (
            answer["ResponseMetadata"]["HTTPStatusCode"],
            partial(answer["Body"].read, _PIECE_BYTES),
        )
        try:
            response = _Response(
                status, answer, answer.get("ContentRange"), answer.get("ContentLength"), read
            )
            return await self._receive(path, span, response)
        finally:
            answer["Body"].close()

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
        page = self._result_of(partial(call_s3, self.filesystem, "list_objects_v2", bucket, keywords))
        return list(page.get("Contents", ()))


def client_for(filesystem: FileSystem) -> Client:
    kinds = {"HTTPFileSystem": WebClient, "S3FileSystem": S3Client}
    # A subclass may have its own way to read, so it is asked through fsspec's methods.
    return kinds.get(type(filesystem).__name__, Client)(filesystem)
