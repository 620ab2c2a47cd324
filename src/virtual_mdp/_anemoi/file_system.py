"""The fsspec file system `vmdp://`. Its paths are those of datastores, each followed by a key of zarr's."""

import asyncio
import io
import os
import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, NoReturn, TypeVar

from fsspec.asyn import AsyncFileSystem

from .._core.errors import ConfigError, DataError
from .._core.process import process_lock, thread_pool
from .._datastore.opening import open_datastore
from .._storage.urls import is_url
from .anemoi_group import ARRAY_PATTERN, AnemoiGroup, Content
from .anemoi_statistics import WITHOUT_TENDENCIES

T = TypeVar("T")
_METADATA = r"\.z(?:array|attrs|group|metadata)|zarr\.json"
_PATH = re.compile(rf"(.*?)(?:/({_METADATA}|(?:{ARRAY_PATTERN})(?:/(?:{_METADATA}|[\d.]+))?))?", re.DOTALL)
_THREADS = 16


class _Asked(NamedTuple):
    """Some keys of one array, and their read, which has not begun yet."""

    keys: list[str]
    reading: asyncio.Future[dict[str, Content]]


class VirtualMDPFileSystem(AsyncFileSystem):  # type: ignore[misc]
    """Each instance opens a datastore once, and takes it along into a fork or a pickle.

    The methods with an underscore are fsspec's way to write an asynchronous file system.
    """

    protocol = "vmdp"
    root_marker = "/"
    # Otherwise a config that was edited would open as it was before.
    cachable = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._groups: dict[str, AnemoiGroup] = {}
        self._asked: dict[Hashable, _Asked] = {}  # by event loop, datastore and array

    def __reduce__(self) -> tuple[object, ...]:
        return *super().__reduce__(), {"_groups": self._groups}

    def invalidate_cache(self, path: str | None = None) -> None:
        self._groups = {}

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        location = os.fspath(path).removeprefix("vmdp://").rstrip("/")
        if os.path.isabs(location) or is_url(location):
            return location
        return os.path.join(os.getcwd(), os.path.expanduser(location))

    async def _cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> Any:
        """zarr asks for the chunks of a sample all at once. One read of them decodes what they share once."""
        root, key = self._split(path)
        company = asyncio.get_running_loop(), root, key.rpartition("/")[0]

        async def read_together() -> dict[str, Content]:
            keys = self._asked.pop(company).keys
            return await _on_own_thread(lambda: self._group(root).read(keys))

        if company not in self._asked:
            # The task starts only after those that are ready now have had their turn.
            self._asked[company] = _Asked([], asyncio.ensure_future(read_together()))
        self._asked[company].keys.append(key)
        return _content(await asyncio.shield(self._asked[company].reading), key, path)[start:end]

    async def _info(self, path: str, **_: Any) -> dict[str, Any]:
        return await _on_own_thread(lambda: self._describe(path))

    async def _ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        entries = await _on_own_thread(lambda: self._list(path))
        return entries if detail else [entry["name"] for entry in entries]

    def _open(self, path: str, mode: str = "rb", **_: Any) -> io.BytesIO:
        if mode != "rb":
            _refuse_writing(path)
        root, key = self._split(path)
        return io.BytesIO(_content(self._group(root).read([key]), key, path))

    async def _pipe_file(self, path: str, *_: Any, **__: Any) -> None:
        _refuse_writing(path)

    async def _rm(self, path: str, *_: Any, **__: Any) -> None:
        _refuse_writing(path)

    _rm_file = _rm

    def _split(self, path: str) -> tuple[str, str]:
        """Return the path of a datastore, and the key within it."""
        parts = _PATH.fullmatch(self._strip_protocol(path))
        assert parts is not None
        return parts[1], parts[2] or ""

    def _group(self, root: str) -> AnemoiGroup:
        if root not in self._groups:
            with process_lock("opening for anemoi"):
                if root not in self._groups:
                    self._groups[root] = _open_group(root)
        return self._groups[root]

    def _describe(self, path: str) -> dict[str, Any]:
        root, key = self._split(path)
        group = self._group(root)
        if not key or key in group.arrays:
            return _entry(root, key, None)
        if (size := group.size(key)) is None:
            raise FileNotFoundError(path)
        return _entry(root, key, size)

    def _list(self, path: str) -> list[dict[str, Any]]:
        root, key = self._split(path)
        group = self._group(root)
        if key and key not in group.arrays:
            return [self._describe(path)]
        directories = [] if key else [_entry(root, array, None) for array in group.arrays]
        return [*(_entry(root, name, size) for name, size in group.sizes(key)), *directories]


def _open_group(root: str) -> AnemoiGroup:
    location = root.removesuffix(WITHOUT_TENDENCIES)
    try:
        # anemoi steps across no missing date.
        return AnemoiGroup(open_datastore(location).warn(of_gaps=False), has_tendencies=location == root)
    except (OSError, KeyError) as error:
        # zarr would only say that there is no group.
        raise DataError(f"{location} cannot be opened: {error!r}.", "Check that it can be read.") from error


async def _on_own_thread(work: Callable[[], T]) -> T:
    """Opening and reading may call zarr, which would wait for ever if they had taken all of its threads."""
    return await asyncio.get_running_loop().run_in_executor(thread_pool("anemoi", _THREADS), work)


def _content(found: Mapping[str, Content], key: str, path: str) -> Content:
    if key not in found:
        raise FileNotFoundError(path)
    return found[key]


def _entry(root: str, key: str, size: int | None) -> dict[str, Any]:
    name = f"{root}/{key}".rstrip("/")
    return {"name": name, "size": size or 0, "type": "directory" if size is None else "file"}


def _refuse_writing(path: str) -> NoReturn:
    raise ConfigError(f"{path} cannot be written, since vmdp:// is read-only.", "Open it with mode='r'.")
