"""Turning Python's values into those that a config file would hold in their place."""

import contextlib
import datetime
import os
from collections.abc import Iterable, Mapping, MappingView, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core import limits, times
from .._core.errors import ConfigError
from .key_paths import key_path
from .yaml_values import YamlValue, text_of

_Keys = tuple[str, ...]


def as_in_yaml(mapping: Mapping[Any, object], takes_any_iterable: bool = False) -> dict[str, YamlValue]:
    """Return a copy in text, numbers, lists and dicts. Raises ConfigError, with the key, for anything else.

    A set has no order, and a generator is empty the second time. So only `takes_any_iterable` admits those.
    """
    lists = (Iterable,) if takes_any_iterable else (Sequence, MappingView)
    return _Converter(lists).mapping(mapping, (), 0)


@dataclass(frozen=True)
class _Converter:
    lists: tuple[type, ...]  # the types that stand for a list

    def mapping(self, given: Mapping[Any, object], keys: _Keys, depth: int) -> dict[str, YamlValue]:
        copy = {}
        for key, value in given.items():
            name = self._value(key, keys, depth + 1)
            if isinstance(name, list | dict | None):
                raise ConfigError(f"{key_path(*keys) or 'it'} has the key {key!r}.", "Use text as a key.")
            if (name := text_of(name)) in copy:
                raise ConfigError(f"{key_path(*keys, name)} is a duplicate.", "Merge the two, or remove one.")
            copy[name] = self._value(value, (*keys, name), depth + 1)
        return copy

    def _value(self, value: Any, keys: _Keys, depth: int) -> YamlValue:
        if depth > limits.CONFIG_NESTING:
            raise ConfigError(
                f"{key_path(*keys[:4])} is nested deeper than the limit of {limits.CONFIG_NESTING}.",
                "Flatten it, and see that it does not hold itself.",
            )
        if hasattr(value, "__array__") and not isinstance(value, np.generic):
            value = _array(value, keys)
        if isinstance(value, slice) and "subsetting" in keys:
            start, end, step = (
                self._value(part, keys, depth) for part in (value.start, value.stop, value.step)
            )
            return {"start": start, "end": end, "stride" if isinstance(step, int) else "step": step}
        if isinstance(value, Mapping):
            return self.mapping(value, keys, depth)
        if isinstance(value, (np.ndarray, *self.lists)) and not isinstance(value, str | bytes):
            items: Any = value
            return [self._value(item, keys, depth + 1) for item in items]
        return _scalar(value, keys)


def _array(value: object, keys: _Keys) -> object:
    """Return any library's array as numpy's, or as a scalar if it has no dimensions."""
    # Converting would drop a mask, and so bring back the values behind it.
    if not (isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value)):
        with contextlib.suppress(TypeError, RuntimeError):
            return np.asarray(value)[()]
    raise _refusal(value, keys)


def _scalar(value: object, keys: _Keys) -> YamlValue:
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        return _duration_text(value, keys)
    if isinstance(value, np.datetime64) or hasattr(value, "isoformat"):
        return str(value)
    if isinstance(value, np.floating):
        # A float32 of 55.1 means 55.1, and not the 55.099998 that it widens to.
        return float(str(value))
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str):
        return str.__str__(value)  # An enum's own `str` may be its name.
    if isinstance(value, bool | None):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    raise _refusal(value, keys)


def _duration_text(value: np.timedelta64 | datetime.timedelta, keys: _Keys) -> str:
    if isinstance(value, np.timedelta64) and (
        np.isnat(value) or np.datetime_data(value.dtype)[0] in ("Y", "M", "generic")
    ):
        raise ConfigError(
            f"{key_path(*keys)} has {value!r}, which is no fixed length of time.",
            "Give it in weeks, days or a smaller unit, or list the times that you want.",
        )
    return times.duration_text(int(np.timedelta64(value, "us").astype(np.int64)))


def _refusal(value: object, keys: _Keys) -> ConfigError:
    # The value itself is not shown: it may be a credential.
    remedy = "Give text, a number, a path, a date, a duration, or a list or mapping of those."
    if isinstance(value, slice):
        remedy = "Only `subsetting` takes one. Write a mapping with `start` and `end`."
    elif callable(value):
        remedy = "Name a function by text, as in 'my_module.my_function'."
    return ConfigError(
        f"{key_path(*keys) or 'a key'} has the type {type(value).__name__}, which no config can hold.",
        remedy,
    )
