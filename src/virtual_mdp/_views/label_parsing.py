"""Parsing what a config selects along one dimension: labels, ranges, files and filters."""

from collections.abc import Mapping

from .._config.label_files import FILE, ListedLabels
from .._config.schema import as_list, check_keys, label_texts
from .._config.yaml_values import text_of
from .._core import times
from .._core.errors import ConfigError, listing
from .._operations.selecting.selectors import (
    Drop,
    Filtered,
    Keep,
    LabelFile,
    LabelList,
    LabelRange,
    LabelSelector,
    ListEntry,
)
from .._plan.axis import Axis

_RANGE_KEYS = ("start", "end", "step", "stride")
_CALENDAR_FILTERS = {"months": range(1, 13), "hours": range(24)}
_MOST_DIGITS = 9


def parse_labels(given: object, axis: Axis, key: str) -> LabelSelector:
    """Only an ordered axis can have a range, and only dates can have `months` and `hours`."""
    if not (axis.is_ordered and isinstance(given, Mapping)):
        return parse_label_list(given, key)
    calendar_keys = _CALENDAR_FILTERS if times.is_dates(axis.values) else ()
    check_keys(given, (*_RANGE_KEYS, FILE, "drop", *calendar_keys), key)
    filters = {name: _calendar_filter(given[name], name, key) for name in calendar_keys if name in given}
    dropped = _entries(given["drop"], f"{key}.drop") if "drop" in given else ()
    entry = _entry({name: given[name] for name in (*_RANGE_KEYS, FILE) if name in given}, key)
    if entry == LabelRange() and not filters:
        return Drop(dropped)
    among = entry if isinstance(entry, LabelRange) else Keep((entry,))
    return Filtered(among, dropped, **filters) if dropped or filters else among


def parse_label_list(given: object, key: str) -> LabelList:
    if not isinstance(given, Mapping):
        return Keep(_entries(given, key))
    check_keys(given, ("drop",) if "drop" in given else ("drop", FILE), key)
    return Keep(_entries(given, key)) if FILE in given else Drop(_entries(given.get("drop", []), key))


def _entries(given: object, key: str) -> tuple[ListEntry, ...]:
    entries = as_list(given)
    texts = iter(label_texts([entry for entry in entries if not isinstance(entry, dict) or not entry], key))
    return tuple(_entry(entry, key) if isinstance(entry, dict) else next(texts) for entry in entries)


def _entry(given: Mapping[str, object], key: str) -> LabelRange | LabelFile:
    check_keys(given, (*_RANGE_KEYS, FILE), key)
    if FILE not in given:
        return _label_range(given, key)
    listed = given[FILE]
    if not isinstance(listed, ListedLabels):
        raise ConfigError(f"{key}.file is empty.", "Give the path of a text or .npy file of labels.")
    if others := [name for name in given if name != FILE]:
        raise ConfigError(f"{key} has both a file and {listing(others)}.", "Keep one of them.")
    return LabelFile(str(listed.path), listed.labels)


def _label_range(given: Mapping[str, object], key: str) -> LabelRange:
    start, end, step, stride = (
        None if given.get(name) is None else text_of(given[name]) for name in _RANGE_KEYS
    )
    if stride is None:
        return LabelRange(start, end, step)
    if step is not None:
        raise ConfigError(f"{key} has both a step and a stride.", "Keep one of them.")
    remedy = "It takes a whole number from 1 up: 2 keeps every second label."
    return LabelRange(start, end, stride=whole_number(stride, f"{key}.stride", 1, remedy))


def _calendar_filter(given: object, name: str, key: str) -> tuple[int, ...]:
    allowed, numbers = _CALENDAR_FILTERS[name], list[int]()
    remedy = f"It takes a list of whole numbers from {allowed[0]} to {allowed[-1]}."

    def number(text: object) -> int:
        found = whole_number(text, f"{key}.{name}", allowed[0], remedy)
        if found not in allowed:
            raise ConfigError(f"{key}.{name} has {found}.", remedy)
        return found

    for entry in as_list(given):
        if isinstance(entry, Mapping):
            check_keys(entry, ("start", "end"), f"{key}.{name}")
            first, last = number(entry.get("start", allowed[0])), number(entry.get("end", allowed[-1]))
            # A range may run through the turn of the year, or through midnight.
            count = (last - first) % len(allowed) + 1
            numbers += [allowed[(allowed.index(first) + step) % len(allowed)] for step in range(count)]
        else:
            numbers.append(number(entry))
    if not numbers:
        raise ConfigError(f"{key}.{name} is empty, and so selects nothing.", remedy)
    return tuple(numbers)


def whole_number(given: object, key: str, lowest: int, remedy: str) -> int:
    text = text_of(given)
    if not text.isdecimal() or len(text) > _MOST_DIGITS or int(text) < lowest:
        raise ConfigError(f"{key} is {'empty' if given is None else text}.", remedy)
    return int(text)


def parse_length(text: str, key: str) -> int:
    """Return a length of time above zero, in ticks."""
    if not 0 < (length := times.duration(text, key)) < 2**62:
        raise ConfigError(f"{key} is {text}.", "Give a length of time such as PT6H.")
    return length
