"""The fsspec file system `vmdp://`. Its paths are those of datastores, each followed by a key of zarr's."""

import asyncio
import io
import os
import re
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from fsspec.asyn import AsyncFileSystem

from .._core.errors import ConfigError, DataError
from .._core.process import process_lock, thread_pool
from .._datastore.opening import open_datastore
from .._storage.urls import is_url
from .anemoi_group import ARRAY_PATTERN, WITHOUT_TENDENCIES, AnemoiGroup

T = TypeVar("T")
_METADATA = r"\.z(?:array|attrs|group|metadata)|zarr\.json"
_PATH = re.compile(rf"(.*?)(?:/({_METADATA}|(?:{ARRAY_PATTERN})(?:/(?:{_METADATA}|[\d.]+))?))?", re.DOTALL)
# zarr asks for up to 10 chunks at once.
_THREADS = 10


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

    def __reduce__(self) -> tuple[object, ...]:
        return *super().__reduce__(), {"_groups": self._groups}

    def invalidate_cache(self, path: str | None = None) -> None:
        self._groups = {}

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        location = os.fspath(path).removeprefix("vmdp://").rstrip("/")
        return location if is_url(location) else os.path.join(os.getcwd(), os.path.expanduser(location))

    async def _cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> Any:
        return (await _on_own_thread(self._read, path))[start:end]

    async def _info(self, path: str, **_: Any) -> dict[str, Any]:
        return await _on_own_thread(self._describe, path)

    async def _ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        entries = await _on_own_thread(self._list, path)
        return entries if detail else [entry["name"] for entry in entries]

    def _open(self, path: str, mode: str = "rb", **_: Any) -> io.BytesIO:
        return io.BytesIO(self._read(path)) if mode == "rb" else _refuse_writing(path)

    async def _pipe_file(self, path: str, *_: Any, **__: Any) -> None:
        _refuse_writing(path)

    async def _rm(self, path: str, *_: Any, **__: Any) -> None:
        _refuse_writing(path)

    _rm_file = _rm

    def _locate(self, path: str) -> tuple[str, AnemoiGroup, str]:
        """Return the path of a datastore, its group, and the key within that."""
        parts = _PATH.fullmatch(self._strip_protocol(path))
        assert parts is not None
        root = parts[1]
        if root not in self._groups:
            with process_lock("opening for anemoi"):
                if root not in self._groups:
                    self._groups[root] = _open_group(root)
        return root, self._groups[root], parts[2] or ""

    def _read(self, path: str) -> bytes | memoryview:
        _, group, key = self._locate(path)
        if group.size(key) is None:
            raise FileNotFoundError(path)
        return group.read(key)

    def _describe(self, path: str) -> dict[str, Any]:
        root, group, key = self._locate(path)
        if not key or key in group.arrays:
            return _entry(root, key, None)
        if (size := group.size(key)) is None:
            raise FileNotFoundError(path)
        return _entry(root, key, size)

    def _list(self, path: str) -> list[dict[str, Any]]:
        root, group, key = self._locate(path)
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


async def _on_own_thread(work: Callable[[str], T], path: str) -> T:
    """Opening and reading may call zarr, which would wait for ever if they had taken all of its threads."""
    return await asyncio.get_running_loop().run_in_executor(thread_pool("anemoi", _THREADS), work, path)


def _entry(root: str, key: str, size: int | None) -> dict[str, Any]:
    name = f"{root}/{key}".rstrip("/")
    return {"name": name, "size": size or 0, "type": "directory" if size is None else "file"}


def _refuse_writing(path: str) -> NoReturn:
    raise ConfigError(f"{path} cannot be written, since vmdp:// is read-only.", "Open it with mode='r'.")
