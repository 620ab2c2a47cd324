"""Every call into a private or unsettled part of zarr, xarray and fsspec.

If a new release of one of them breaks virtual-mdp, the repair should be in this module. Each function imports
its library itself, so that commands which need none of them start quickly.
"""

import inspect
import json
from collections.abc import Callable, Coroutine, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from .type_aliases import Json, JsonObject, StorageOptions

if TYPE_CHECKING:
    import numpy as np
    import xarray as xr
    import zarr
    from xarray.backends import BackendArray

T = TypeVar("T")
#: An `fsspec.AbstractFileSystem`. fsspec ships no types.
FileSystem: TypeAlias = Any


# zarr


def run_in_zarr_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """Wait for a call to a zarr store. Unlike `asyncio.run`, this also works within a notebook's loop."""
    from zarr.core.sync import sync

    return sync(coroutine)


def array_metadata(array: "zarr.Array[Any]") -> dict[str, Json]:
    """Return the array's `zarr.json` or `.zarray` as zarr would write it, without the attributes."""
    from zarr.buffer import default_buffer_prototype

    documents = array.metadata.to_buffer_dict(default_buffer_prototype())
    key = "zarr.json" if "zarr.json" in documents else ".zarray"
    document: dict[str, Json] = json.loads(documents[key].to_bytes())
    document.pop("attributes", None)
    return document


def dtype_and_fill_value(metadata: JsonObject) -> "tuple[np.dtype[Any], object]":
    """Let zarr interpret these two fields of a `zarr.json` or `.zarray`. The fill value may be None."""
    import numpy as np
    from zarr.core.metadata import ArrayV2Metadata, ArrayV3Metadata

    metadata_class = ArrayV2Metadata if metadata["zarr_format"] == 2 else ArrayV3Metadata
    # zarr gets a copy in JSON's own types, which it is free to change.
    parsed = metadata_class.from_dict(json.loads(json.dumps(metadata)))
    return np.dtype(parsed.dtype.to_native_dtype()), parsed.fill_value


# xarray


def lazily_indexed(array: "BackendArray") -> Any:
    """Wrap `array` as the data of a variable, so that selecting from the variable reads nothing."""
    from xarray.core import indexing

    return indexing.LazilyIndexedArray(array)


def index_by_axis(key: Any, shape: tuple[int, ...], read: Callable[[tuple[Any, ...]], Any]) -> Any:
    """Answer any of xarray's indexers with `read`, which takes an integer, a slice or an array per axis."""
    from xarray.core import indexing

    return indexing.explicit_indexing_adapter(key, shape, indexing.IndexingSupport.OUTER, read)


def with_leading_axis(key: Any) -> Any:
    """Return the indexer for an array with one more axis in front, all of which is wanted."""
    return type(key)((slice(None), *key.tuple))


def loaded_along_with(key: Any) -> "Iterator[tuple[xr.Variable, object]]":
    """Within `Dataset.load`, yield that Dataset's lazy variables which select `key`, each with its array.

    xarray tells an array nothing of the other variables, so the call is looked for on the stack. Should
    xarray come to load in another way, none is found, and reads are only slower.
    """
    import numpy as np
    import xarray as xr

    frame, load = inspect.currentframe(), xr.Dataset.load.__code__
    while frame and frame.f_code is not load:
        frame = frame.f_back
    for variable in frame.f_locals["self"].variables.values() if frame else ():
        if (found := unwrap_lazily_indexed(variable)) and type(variable._data.key) is type(key):
            selection: Any = found[1]
            if len(selection) == len(key.tuple) and all(map(np.array_equal, selection, key.tuple)):
                yield variable, found[0]


def unwrap_lazily_indexed(variable: "xr.Variable") -> tuple[object, tuple[object, ...]] | None:
    """Return the array that `lazily_indexed` wrapped, and what is selected from each of its axes.

    The result is None if the variable holds any other kind of data.
    """
    from xarray.core import indexing

    data = variable._data
    return (data.array, data.key.tuple) if isinstance(data, indexing.LazilyIndexedArray) else None


# fsspec


def path_within(filesystem: FileSystem, url: str) -> str:
    """Return the path by which `filesystem` knows `url`."""
    return str(filesystem._strip_protocol(url))


def path_without_protocol(url: str) -> str:
    from fsspec.core import strip_protocol

    return str(strip_protocol(url))


def coroutine_of(filesystem: FileSystem, method: str) -> Callable[..., Coroutine[Any, Any, Any]]:
    """Return the asynchronous form of a method such as `cat_file`. It has to run in `filesystem.loop`."""
    coroutine: Callable[..., Coroutine[Any, Any, Any]] = getattr(filesystem, f"_{method}")
    return coroutine


async def call_s3(filesystem: FileSystem, operation: str, bucket: str, keywords: JsonObject) -> Any:
    """Return botocore's whole answer to an operation such as `get_object`, with s3fs's errors and retries."""
    return await filesystem._call_s3(operation, Bucket=bucket, **filesystem.req_kw, **keywords)


def path_of_cached_copy(filesystem: FileSystem, path: str) -> Path | None:
    """Return where a layer such as `simplecache::` keeps its copy of `path`; None if it keeps no copies."""
    if not hasattr(filesystem, "hash_name"):
        return None
    return Path(filesystem.storage[-1], filesystem.hash_name(path))


def open_parquet_references(location: str, options: StorageOptions) -> JsonObject:
    """Return a mapping that loads kerchunk references on demand. It is not thread-safe."""
    import fsspec
    from fsspec.implementations.reference import LazyReferenceMapper

    filesystem, root = fsspec.url_to_fs(location, skip_instance_cache=True, **options)
    references: JsonObject = LazyReferenceMapper(root, fs=filesystem)
    return references


def parquet_metadata_keys(references: Any) -> list[str]:
    """List the metadata in the result of `open_parquet_references`, without loading any chunk's reference."""
    return list(references.zmetadata)


def write_parquet_references(path: Path, entries: Iterable[tuple[str, object]], record_size: int) -> None:
    """Write kerchunk references as Parquet. An array's metadata has to come before its chunks."""
    from fsspec.implementations.local import LocalFileSystem
    from fsspec.implementations.reference import LazyReferenceMapper

    mapper = LazyReferenceMapper.create(str(path), fs=LocalFileSystem(), record_size=record_size)
    for key, entry in entries:
        # The mapper writes a `.zmetadata` of its own.
        if key != ".zmetadata":
            mapper[key] = entry
    mapper.flush()
