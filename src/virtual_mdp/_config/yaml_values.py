"""The values that a parsed config holds. Numbers remember their spelling, because they may be names."""

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

#: Whatever a config may hold at some place, before it is checked: a scalar, a list or a mapping.
YamlValue: TypeAlias = Any
YamlMapping: TypeAlias = Mapping[str, YamlValue]

FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_WORDS: dict[str, bool | float | None] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
    **{text: float(text.replace(".", "")) for text in (".inf", "+.inf", "-.inf", ".nan")},
}
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


class Integer(int):
    """A whole number, with the text that it was written as."""

    text: str


class Float(float):
    """A number, with the text that it was written as."""

    text: str


class Unquoted(str):
    """Text that a YAML 1.1 reader, such as mdp's, may take for a date or a switch."""


def unquoted_scalar(text: str) -> str | float | None:
    """Return what unquoted text means under YAML 1.2's core schema."""
    if text in _WORDS:
        return _WORDS[text]
    if not FLOAT.fullmatch(text):
        return Unquoted(text)
    number = Integer(text) if _INTEGER.fullmatch(text) else Float(text)
    number.text = text
    return number


def text_of(value: object) -> str:
    """Return a scalar as it was spelled, since the feature `0850` is not `850`."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(getattr(value, "text", value))


def plain(value: object, switches: bool = False) -> YamlValue:
    """Return a copy in built-in types only. With `switches`, an unquoted yes, no, on or off is a boolean."""
    if isinstance(value, Mapping):
        return {str(key): plain(item, switches) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, switches) for item in value]
    if isinstance(value, Unquoted):
        return _SWITCHES.get(value.lower(), str(value)) if switches else str(value)
    if isinstance(value, Integer):
        return int(value)
    if isinstance(value, Float):
        return float(value)
    return value
