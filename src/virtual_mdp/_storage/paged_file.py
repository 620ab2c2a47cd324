"""A remote file for a parser that jumps about in it, and comes back to the same places."""

from collections.abc import Sequence

from .._integrity.stamps import Stamp
from .files import File, Span

PAGE_BYTES = 2**16
_MOST_PAGES = 256


class NotFetchedError(Exception):
    """A read needs a page that is not at hand, at a time when it must not wait."""


class PagedFile(File):
    """Reads whole pages of a file, and keeps the latest."""

    def __init__(self, file: File) -> None:
        self._file, self._stamp = file, file.stamp()
        self._pages: dict[int, bytes] = {}
        #: Unless this is None, a read fetches nothing. It adds the pages that it lacks here, and fails.
        self.lacking: set[int] | None = None

    @property
    def name(self) -> str:
        return self._file.name

    def stamp(self) -> Stamp:
        return self._stamp

    def head(self, count: int | None = None) -> bytes:
        return self._file.head(count)

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        return self._require_complete(spans, [self._read(start, stop) for start, stop in spans])

    def _read(self, start: int, stop: int) -> bytes:
        numbers = range(start // PAGE_BYTES, -(-min(stop, self._stamp.size) // PAGE_BYTES))
        lacking = [number for number in numbers if number not in self._pages]
        if lacking and self.lacking is not None:
            self.lacking.update(lacking[:_MOST_PAGES])
            raise NotFetchedError
        # Pages spare no request for a long read, such as that of a grid's latitudes.
        if len(lacking) > 2:
            return self._file.read([(start, stop)])[0]
        pages = {number: self._pages[number] for number in numbers if number in self._pages} | self.fetch(
            lacking
        )
        return b"".join(pages[number] for number in numbers)[start % PAGE_BYTES :][: stop - start]

    def fetch(self, numbers: Sequence[int]) -> dict[int, bytes]:
        """Fetch some pages, all at once."""
        numbers, size = numbers[:_MOST_PAGES], self._stamp.size
        spans = [(number * PAGE_BYTES, min((number + 1) * PAGE_BYTES, size)) for number in numbers]
        fetched = dict(zip(numbers, self._file.read(spans) if spans else [], strict=True))
        self._pages |= fetched
        while len(self._pages) > _MOST_PAGES:
            del self._pages[next(iter(self._pages))]
        return fetched
