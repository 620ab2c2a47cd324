"""Building a document from PyYAML's events, within limits on its size and depth."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import yaml

from .._core import limits
from .._core.errors import ConfigError
from .yaml_values import YamlValue, text_of, unquoted_scalar

#: One of PyYAML's events. Which attributes it has depends on its class.
YamlEvent: TypeAlias = Any


def too_deep(line: int) -> ConfigError:
    return ConfigError(
        f"line {line} is nested deeper than the limit of {limits.CONFIG_NESTING}.", "Flatten it."
    )


class _Node(NamedTuple):
    value: YamlValue
    deepest: int  # the level of its most deeply nested part, counted from the top of the document


class _Anchor(NamedTuple):
    """A value that aliases can repeat, and what each repeat adds to the document."""

    value: YamlValue
    value_count: int
    character_count: int
    nesting: int


class DocumentBuilder:
    """Builds one document. It counts the size as if aliases were expanded, since later steps expand them."""

    def __init__(self, events: Iterator[YamlEvent]) -> None:
        self._events = events
        self._anchors: dict[str, _Anchor] = {}
        self._value_count = 0
        self._character_count = 0

    def document(self) -> YamlValue:
        """Return the only document that is not empty, or None."""
        documents = [
            self._node(next(self._events), 0).value
            for event in self._events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
        documents = [document for document in documents if document is not None]
        if len(documents) > 1:
            raise ConfigError("holds several YAML documents.", "Remove the `---` line between them.")
        return documents[0] if documents else None

    def _node(self, event: YamlEvent, depth: int) -> _Node:
        """Build the value that starts at `event`, and hold the document to its limits."""
        line = _line_of(event)
        if depth > limits.CONFIG_NESTING:
            raise too_deep(line)
        values_before, characters_before = self._value_count, self._character_count
        self._value_count += 1
        self._character_count += len(getattr(event, "value", ""))
        is_alias = isinstance(event, yaml.AliasEvent)
        node = self._alias(event, depth) if is_alias else self._written_out(event, depth)
        if node.deepest > limits.CONFIG_NESTING:
            raise too_deep(line)
        self._check_size(line)
        if event.anchor and not is_alias:
            self._anchors[event.anchor] = _Anchor(
                node.value,
                self._value_count - values_before,
                self._character_count - characters_before,
                node.deepest - depth,
            )
        return node

    def _alias(self, event: YamlEvent, depth: int) -> _Node:
        if event.anchor not in self._anchors:
            raise ConfigError(
                f"line {_line_of(event)}: *{event.anchor} refers to no earlier anchor.",
                f'If it is a pattern, quote it: "*{event.anchor}".',
            )
        anchor = self._anchors[event.anchor]
        self._value_count += anchor.value_count
        self._character_count += anchor.character_count
        return _Node(anchor.value, depth + anchor.nesting)

    def _written_out(self, event: YamlEvent, depth: int) -> _Node:
        if event.tag not in (None, "!") and not re.fullmatch(r"tag:yaml.org,2002:\w+", event.tag):
            raise ConfigError(
                f"line {_line_of(event)} has the tag {event.tag}, but a config holds only data.", "Remove it."
            )
        if isinstance(event, yaml.ScalarEvent):
            is_text = event.style or (event.tag or "").endswith("str")
            return _Node(event.value if is_text else unquoted_scalar(event.value), depth)
        if isinstance(event, yaml.SequenceStartEvent):
            items = [self._node(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
            return _Node([item.value for item in items], max((item.deepest for item in items), default=depth))
        return self._mapping(depth)

    def _mapping(self, depth: int) -> _Node:
        stated: dict[str, YamlValue] = {}
        to_merge: list[dict[str, YamlValue]] = []
        deepest = depth
        for event in self._until(yaml.MappingEndEvent):
            key = self._key(event, depth + 1)
            node = self._node(next(self._events), depth + 1)
            deepest = max(deepest, node.deepest)
            if key in stated:
                raise ConfigError(
                    f"line {_line_of(event)}: the key '{key}' is a duplicate.",
                    "Merge the two, or remove one.",
                )
            if key == "<<":
                to_merge += _mappings_to_merge(node.value, _line_of(event))
            else:
                stated[key] = node.value
        # Of the merged mappings the first wins, and the mapping's own keys win over all.
        merged = {key: value for mapping in reversed(to_merge) for key, value in mapping.items()}
        return _Node(merged | stated, deepest)

    def _key(self, event: YamlEvent, depth: int) -> str:
        """A key is always text, spelled as in the file."""
        value = self._node(event, depth).value
        if isinstance(value, dict | list):
            raise ConfigError(
                f"line {_line_of(event)} has a list or mapping as a key.",
                "Quote text that starts with { or [.",
            )
        return event.value if isinstance(event, yaml.ScalarEvent) else text_of(value)

    def _until(self, end: type) -> Iterator[YamlEvent]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _check_size(self, line: int) -> None:
        if self._character_count > limits.CONFIG_CHARACTERS:
            raise ConfigError(
                f"line {line}: with its aliases expanded, the config has more than the limit of "
                f"{limits.CONFIG_CHARACTERS // 2**20} MiB of text.",
                "Use fewer aliases of long values.",
            )
        if self._value_count > limits.CONFIG_VALUES:
            raise ConfigError(
                f"line {line}: with its aliases expanded, the config has more than the limit of "
                f"{limits.CONFIG_VALUES:,} values.",
                "Use fewer aliases, and ranges in place of long lists.",
            )


def _line_of(event: YamlEvent) -> int:
    line: int = event.start_mark.line + 1
    return line


def _mappings_to_merge(value: YamlValue, line: int) -> list[dict[str, YamlValue]]:
    mappings = value if isinstance(value, list) else [value]
    if not all(isinstance(mapping, dict) for mapping in mappings):
        raise ConfigError(f"line {line}: `<<` can only merge mappings.", "Give it the alias of one.")
    return mappings
