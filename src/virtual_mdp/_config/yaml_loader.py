"""PyYAML's safe loader, changed to follow YAML 1.2's core schema and to limit a config's size and depth."""

import re
from typing import Any, NamedTuple

import yaml

from .._core import limits
from .._core.errors import ConfigError
from .yaml_values import unquoted_scalar

_TEXT, _MERGE, _UNQUOTED = "tag:yaml.org,2002:str", "tag:yaml.org,2002:merge", "unquoted"
_Pair = tuple[yaml.Node, yaml.Node]


def too_deep(line: int) -> ConfigError:
    return ConfigError(
        f"line {line} is nested deeper than the limit of {limits.CONFIG_NESTING}.", "Flatten it."
    )


class _Size(NamedTuple):
    """The size of a node with its aliases expanded, as later steps expand them."""

    values: int
    characters: int
    nesting: int


class ConfigLoader(yaml.SafeLoader):
    def __init__(self, text: bytes | str) -> None:
        super().__init__("")
        # libyaml parses many times faster. Its own composer could not be held to the limits.
        parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(text)
        vars(self).update(
            {name: getattr(parser, name) for name in ("check_event", "peek_event", "get_event")}
        )
        self._sizes: dict[str, _Size] = {}  # by anchor
        self._values = self._characters = self._depth = self._deepest = 0

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        """Choose no tag here, where PyYAML would go by YAML 1.1. `_written_out` chooses it."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        line = event.start_mark.line + 1
        if not isinstance(event, yaml.AliasEvent):
            return self._written_out(event, line)
        if event.anchor not in self._sizes:
            raise ConfigError(
                f"line {line}: *{event.anchor} refers to no earlier anchor.",
                f'If it is a pattern, quote it: "*{event.anchor}".',
            )
        self._count(self._sizes[event.anchor], line)
        return super().compose_node(parent, index)

    def _written_out(self, event: Any, line: int) -> Any:
        """Compose a node that is no alias, count its size, and give it the tag that it is constructed by."""
        if event.tag not in (None, "!") and not re.fullmatch(r"tag:yaml.org,2002:\w+", event.tag):
            raise ConfigError(
                f"line {line} has the tag {event.tag}, but a config holds only data.", "Remove it."
            )
        values, characters, deepest, self._deepest = self._values, self._characters, self._deepest, 0
        self._count(_Size(1, len(getattr(event, "value", "")), 0), line)
        # An anchor may be given again, and cannot be used within its own node.
        self.anchors.pop(event.anchor, None)
        self._sizes.pop(event.anchor, None)
        self._depth += 1
        node: Any = super().compose_node(None, 0)
        self._depth -= 1
        if event.anchor:
            self.anchors[event.anchor], nesting = node, self._deepest - self._depth
            self._sizes[event.anchor] = _Size(self._values - values, self._characters - characters, nesting)
        self._deepest = max(deepest, self._deepest)
        if isinstance(node, yaml.ScalarNode):
            node.tag = _TEXT if event.style or event.tag == _TEXT else _UNQUOTED
        elif isinstance(node, yaml.SequenceNode):
            node.tag = self.DEFAULT_SEQUENCE_TAG
        else:
            node.tag, node.value = self.DEFAULT_MAPPING_TAG, _with_text_keys(node.value)
        return node

    def _count(self, size: _Size, line: int) -> None:
        self._values += size.values
        self._characters += size.characters
        self._deepest = max(self._deepest, self._depth + size.nesting)
        if self._deepest > limits.CONFIG_NESTING:
            raise too_deep(line)
        if self._characters > limits.CONFIG_CHARACTERS:
            limit, remedy = f"{limits.CONFIG_CHARACTERS // 2**20} MiB of text", " of long values"
        elif self._values > limits.CONFIG_VALUES:
            limit, remedy = f"{limits.CONFIG_VALUES:,} values", ", and ranges in place of long lists"
        else:
            return
        raise ConfigError(
            f"line {line}: with its aliases expanded, the config has more than the limit of {limit}.",
            f"Use fewer aliases{remedy}.",
        )


ConfigLoader.add_constructor(_UNQUOTED, lambda loader, node: unquoted_scalar(node.value))


def _with_text_keys(pairs: list[_Pair]) -> list[_Pair]:
    """Make each key of a mapping text, spelled as in the file, and refuse one that comes twice."""
    stated: dict[str, yaml.Node] = {}
    to_merge: list[yaml.Node] = []
    for key, value in pairs:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise ConfigError(
                f"line {line} has a list or mapping as a key.", "Quote text that starts with { or [."
            )
        if key.value in stated:
            raise ConfigError(
                f"line {line}: the key '{key.value}' is a duplicate.", "Merge the two, or remove one."
            )
        if key.value != "<<":
            stated[key.value] = value
            continue
        # Of all the merged mappings the first wins, also if `<<` comes twice.
        to_merge += value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(each, yaml.MappingNode) for each in to_merge):
            raise ConfigError(f"line {line}: `<<` can only merge mappings.", "Give it the alias of one.")
    merged = (yaml.ScalarNode(_MERGE, "<<"), yaml.SequenceNode("", to_merge))
    return [merged, *((yaml.ScalarNode(_TEXT, key), value) for key, value in stated.items())]
