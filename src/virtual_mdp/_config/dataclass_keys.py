"""Refusing the keys that another package's config classes do not have.

mdp and neural-lam read their configs with dataclass-wizard. It reports an unknown key at most once in a
process, and ignores it from then on, so the keys are checked here against the classes themselves.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Union, get_args, get_origin, get_type_hints

from .._core.errors import ConfigError, suggest
from .schema import unknown_key
from .yaml_values import YamlMapping

#: neural-lam's key that chooses between the classes that a section may have.
_TAG = "__config_class__"


def check_dataclass_keys(
    value: object, annotation: object, key: str = "", more_keys: Mapping[type, Iterable[str]] | None = None
) -> None:
    """Raise ConfigError for an unknown key at any depth. Values of the wrong kind are left to the parser.

    `more_keys` are the keys that virtual-mdp adds to some classes.
    """
    if not isinstance(value, Mapping):
        return
    annotation = _for_mapping(value, annotation, key)
    if get_origin(annotation) is dict:
        for name, item in value.items():
            check_dataclass_keys(item, get_args(annotation)[1], f"{key}.{name}", more_keys)
    elif isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        _check_section(value, annotation, key, more_keys or {})


def _check_section(
    section: YamlMapping, section_class: type, key: str, more_keys: Mapping[type, Iterable[str]]
) -> None:
    from dataclass_wizard.utils.string_conv import to_snake_case

    hints = get_type_hints(section_class)
    fields = {field.name: hints[field.name] for field in dataclasses.fields(section_class)}
    added = list(more_keys.get(section_class, ()))
    for name, item in section.items():
        path = f"{key}.{name}".lstrip(".")
        # dataclass-wizard also takes `coord-ranges` and `coordRanges`.
        field = to_snake_case(name).lower()
        if field in fields:
            check_dataclass_keys(item, fields[field], path, more_keys)
        elif name not in added and (name, item) != (_TAG, section_class.__name__):
            raise unknown_key(path, name, dict.fromkeys([*fields, *added]))


def _for_mapping(value: YamlMapping, annotation: object, key: str) -> object:
    """Return the member of a union that a mapping is read as."""
    if get_origin(annotation) not in (Union, UnionType):
        return annotation
    members = get_args(annotation)
    classes = {
        member.__name__: member
        for member in members
        if isinstance(member, type) and dataclasses.is_dataclass(member)
    }
    if len(classes) < 2:
        candidates = [*classes.values(), *(member for member in members if get_origin(member) is dict)]
        return candidates[0] if candidates else None
    tag = str(value.get(_TAG, "missing"))
    if tag not in classes:
        raise ConfigError(f"{key}.{_TAG} is {tag}.", suggest(tag, classes))
    return classes[tag]
