"""YAML as people save it.

PyYAML only splits the text into events. Values are built here, by YAML 1.2's core schema, so that `no`
and dates stay text, a number remembers its spelling, and nothing in a file can construct an object.
"""

import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from .._core import limits
from .._core.errors import ConfigError, in_file

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_WORDS: dict[str, Any] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
    **{text: float(text.replace(".", "")) for text in (".inf", "+.inf", "-.inf", ".nan")},
}
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
_SYNTAX_REMEDIES = {
    "\xa0": "Replace the no-break space there with an ordinary one.",
    "```": "Remove the ``` lines, which belong to Markdown.",
    r"[\s\[,]\*": 'Quote a pattern that starts with *, as in "*10m".',
    "": "Check its indentation and brackets.",
}


class Integer(int):
    text: str


class Float(float):
    text: str


class Unquoted(str):
    """Text that a YAML 1.1 reader, such as mdp's, may take for a date or a switch."""


def text_of(value: Any) -> str:
    """A scalar as it was spelled: the feature `0850` is not `850`."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(getattr(value, "text", value))


def plain(value: Any, switches: bool = False) -> Any:
    """Built-in types only. With `switches`, an unquoted yes, no, on or off is a boolean."""
    if isinstance(value, Mapping):
        return {str(key): plain(item, switches) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, switches) for item in value]
    if isinstance(value, Unquoted):
        return _SWITCHES.get(value.lower(), str(value)) if switches else str(value)
    return int(value) if isinstance(value, Integer) else float(value) if isinstance(value, Float) else value


def read_yaml(path: Path) -> dict[str, Any]:
    with in_file(path):
        try:
            _refuse_special_file(path)
            with path.open("rb") as handle:
                data = handle.read(limits.CONFIG_BYTES + 1)
        except FileNotFoundError:
            raise ConfigError("there is no such file.", "Check the path.") from None
        except OSError as error:
            raise ConfigError(
                f"cannot be read ({error.strerror}).", "Give the path of a YAML file."
            ) from error
        return parse_yaml(data)


def _refuse_special_file(path: Path) -> None:
    """Opening a pipe, or reading a terminal, would wait for ever."""
    mode = path.stat().st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        kind = "a pipe" if stat.S_ISFIFO(mode) else "a socket" if stat.S_ISSOCK(mode) else "a device"
        raise ConfigError(f"is {kind}, not a regular file.", "Save the config to a file, and give its path.")


def parse_yaml(data: bytes | str) -> dict[str, Any]:
    if len(data) > limits.CONFIG_BYTES:
        raise ConfigError(
            f"is larger than {limits.CONFIG_BYTES // 2**20} MiB, the limit for a config.",
            "Check that it is the right file, and use ranges in place of long lists.",
        )
    try:
        document = _Builder(yaml.parse(data, _Loader)).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, data) from None
    except yaml.YAMLError:
        raise ConfigError("is not text in UTF-8 or UTF-16.", "Save it as UTF-8.") from None
    if not isinstance(document, dict):
        found = "is empty" if document is None else "does not hold `key: value` lines"
        raise ConfigError(f"{found}.", "`vmdp init BASE -o FILE` writes a config to start from.")
    return document


def _syntax_error(error: yaml.MarkedYAMLError, data: bytes | str) -> ConfigError:
    # The line itself is not shown: it may hold a credential.
    number = error.problem_mark.line if error.problem_mark else 0
    lines = (data.decode(errors="replace") if isinstance(data, bytes) else data).split("\n")
    nearby = "\n".join(lines[max(0, number - 1) : number + 1])
    if "\t" in "".join(lines[number : number + 1]):
        return ConfigError(
            f"line {number + 1} holds a tab, which YAML does not allow there.", "Replace it with spaces."
        )
    if "nesting" in str(error.problem):
        return _too_deep(number + 1)
    remedy = next(text for pattern, text in _SYNTAX_REMEDIES.items() if re.search(pattern, nearby))
    return ConfigError(f"line {number + 1} is not valid YAML ({error.problem}).", remedy)


def _too_deep(line: int) -> ConfigError:
    return ConfigError(
        f"line {line} is nested deeper than the limit of {limits.CONFIG_NESTING}.", "Flatten it."
    )


class _Anchor(NamedTuple):
    """A value that aliases can repeat, and what each repeat adds to the document."""

    value: Any
    values: int
    characters: int
    nesting: int


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, _Anchor] = {}
        self._count = 0
        self._characters = 0

    def document(self) -> Any:
        documents = [
            self._value(next(self._events), 0)[0]
            for event in self._events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
        documents = [document for document in documents if document is not None]
        if len(documents) > 1:
            raise ConfigError("holds several YAML documents.", "Remove the `---` line between them.")
        return documents[0] if documents else None

    def _value(self, event: Any, depth: int) -> tuple[Any, int]:
        """The value that starts at `event`, and the deepest level that it reaches."""
        line, count_before, characters_before = event.start_mark.line + 1, self._count, self._characters
        self._count += 1
        self._characters += len(getattr(event, "value", ""))
        value: Any
        deepest = depth
        if depth > limits.CONFIG_NESTING:
            value = None
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ConfigError(
                    f"line {line}: *{event.anchor} refers to no earlier anchor.",
                    f'If it is a pattern, quote it: "*{event.anchor}".',
                )
            value, count, characters, nesting = self._anchors[str(event.anchor)]
            self._count += count
            self._characters += characters
            deepest += nesting
        elif event.tag not in (None, "!") and not re.fullmatch(r"tag:yaml.org,2002:\w+", event.tag):
            raise ConfigError(
                f"line {line} has the tag {event.tag}, but a config holds only data.", "Remove it."
            )
        elif isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or (event.tag or "").endswith("str") else _scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
            value, deepest = [item for item, _ in items], max([depth, *(level for _, level in items)])
        else:
            value, deepest = self._mapping(depth)
        if deepest > limits.CONFIG_NESTING:
            raise _too_deep(line)
        self._check_size(line)
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = _Anchor(
                value, self._count - count_before, self._characters - characters_before, deepest - depth
            )
        return value, deepest

    def _check_size(self, line: int) -> None:
        if self._characters > limits.CONFIG_CHARACTERS:
            raise ConfigError(
                f"line {line}: with its aliases expanded, the config has more than the limit of "
                f"{limits.CONFIG_CHARACTERS // 2**20} MiB of text.",
                "Use fewer aliases of long values.",
            )
        if self._count > limits.CONFIG_VALUES:
            raise ConfigError(
                f"line {line}: with its aliases expanded, the config has more than the limit of "
                f"{limits.CONFIG_VALUES:,} values.",
                "Use fewer aliases, and ranges in place of long lists.",
            )

    def _mapping(self, depth: int) -> tuple[dict[str, Any], int]:
        stated: dict[str, Any] = {}
        sources: list[dict[str, Any]] = []
        deepest = depth
        for event in self._until(yaml.MappingEndEvent):
            line = event.start_mark.line + 1
            name, _ = self._value(event, depth + 1)
            if isinstance(name, dict | list):
                raise ConfigError(
                    f"line {line} has a list or mapping as a key.", "Quote text that starts with { or [."
                )
            key = event.value if isinstance(event, yaml.ScalarEvent) else text_of(name)
            value, level = self._value(next(self._events), depth + 1)
            deepest = max(deepest, level)
            if key in stated:
                raise ConfigError(
                    f"line {line}: the key '{key}' is a duplicate.", "Merge the two, or remove one."
                )
            if key != "<<":
                stated[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise ConfigError(
                        f"line {line}: `<<` can only merge mappings.", "Give it the alias of one."
                    )
                sources.append(source)
        # Of the merged mappings the first wins, and the mapping's own keys win over all.
        merged = {key: value for source in reversed(sources) for key, value in source.items()}
        return merged | stated, deepest

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if not FLOAT.fullmatch(text):
        return Unquoted(text)
    number = Integer(text) if _INTEGER.fullmatch(text) else Float(text)
    number.text = text
    return number
