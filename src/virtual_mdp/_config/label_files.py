"""The files that a selector names with `{file: ...}`: a label on each line, or a numpy array."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from .._core import limits, times
from .._core.arrays import Array
from .._core.digests import digest
from .._core.errors import ConfigError
from .._storage.urls import is_url, redact
from . import paths
from .yaml_text import read_regular_file
from .yaml_values import YamlValue, plain, text_of

FILE = "file"


@dataclass(frozen=True, eq=False)
class ListedLabels:
    """The labels that one file lists."""

    path: Path
    labels: tuple[str, ...] | Array  # an array holds numbers

    @cached_property
    def digest(self) -> str:
        """A hash of the labels, which does not change with the file's comments and line ends."""
        return digest("\n".join(self.labels).encode() if isinstance(self.labels, tuple) else self.labels)


def with_files(given: YamlValue, key: str, change: Callable[[YamlValue, str], object]) -> YamlValue:
    """Copy some selectors, with `change` applied to the value of each `file` and its key."""
    if isinstance(given, dict):
        return {
            name: change(value, f"{key}.{name}")
            if name == FILE and value is not None
            else with_files(value, f"{key}.{name}", change)
            for name, value in given.items()
        }
    return [with_files(entry, key, change) for entry in given] if isinstance(given, list) else given


def with_absolute_files(subsetting: YamlValue, named_in: Path) -> YamlValue:
    return with_files(subsetting, "subsetting", lambda text, key: _locate(text, key, named_in))


def with_files_read(given: YamlValue, key: str, named_in: Path) -> YamlValue:
    """Put `ListedLabels` in the place of each file's path."""
    return with_files(given, key, lambda text, key: _read(Path(_locate(text, key, named_in)), key))


def files_in(given: YamlValue) -> list[YamlValue]:
    """List the value of each `file`: its path or, after `with_files_read`, its `ListedLabels`."""
    found: list[YamlValue] = []
    with_files(given, "", lambda listed, _: found.append(listed))
    return found


def with_digests(given: YamlValue) -> YamlValue:
    """Return selectors as a recipe holds them, with a digest of each file's labels."""
    return plain(with_files(given, "", lambda listed, _: listed.digest))


def _locate(text: YamlValue, key: str, named_in: Path) -> str:
    if isinstance(text, dict | list):
        raise ConfigError(f"{key} is not a path.", "For several files, write [{file: a.txt}, {file: b.txt}].")
    location = paths.locate_from(text_of(text), named_in, key)
    if is_url(location):
        raise ConfigError(f"{key} is {redact(location)}, which is not a local file.", "Download it.")
    return location


def _read(path: Path, key: str) -> ListedLabels:
    try:
        data = read_regular_file(path, limits.LABEL_FILE_BYTES + 1, "a text or .npy file of labels")
        if len(data) > limits.LABEL_FILE_BYTES:
            raise ConfigError(
                f"is larger than the limit of {limits.LABEL_FILE_BYTES // 2**20} MiB.", "Use ranges."
            )
        return ListedLabels(path, _of_array(data) if path.suffix.lower() == ".npy" else _of_text(data))
    except ConfigError as error:
        raise error.within(f"{key}: {path}") from None


def _of_text(data: bytes) -> tuple[str, ...]:
    try:
        lines = data.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ConfigError(
            "is not text in UTF-8.", "Save it as UTF-8 with a label on each line, or as a .npy file."
        ) from None
    return tuple([label for label in map(str.strip, lines) if label and label[0] != "#"])


def _of_array(data: bytes) -> tuple[str, ...] | Array:
    remedy = "Write it with numpy.save, from one dimension of numbers, dates or text."
    try:
        array: Array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise ConfigError(f"is not a plain .npy file ({error}).", remedy) from None
    if array.dtype.kind == "b":
        raise ConfigError("holds a mask, and no labels.", "Save the labels themselves, as labels[mask].")
    if array.size != max(array.shape, default=1) or array.dtype.kind not in "iufMmUS":
        raise ConfigError(f"holds {array.dtype} of the shape {array.shape}.", remedy)
    array = array.ravel()
    if array.dtype.kind == "m":
        return tuple(map(times.duration_text, times.ticks(array).tolist()))
    return array if array.dtype.kind in "iuf" else tuple(array.astype(str).tolist())
