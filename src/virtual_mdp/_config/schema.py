"""Checking the keys of a config with pydantic: the common types and sections, and the messages."""

from collections.abc import Collection, Iterable
from typing import Annotated, Literal, TypeVar, get_args

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from .._core.errors import ConfigError, listing, suggest
from .yaml_values import YamlValue, plain, text_of

SCHEMA_VERSION = 1


def _scalar_as_text(value: object) -> object:
    return value if value is None or isinstance(value, dict | list) else text_of(value)


def as_list(value: object) -> list[YamlValue]:
    """Put a single value into a list. A config may give one wherever it may give a list."""
    return list(value) if isinstance(value, list | tuple) else [value]


def label_texts(given: object, key: str) -> tuple[str, ...]:
    """Return a label, or a list of labels, as they were spelled."""
    labels = as_list(given)
    if any(label is None or isinstance(label, list | dict) for label in labels):
        raise ConfigError(
            f"{key} is empty or nested.", "Give a name, a list of names, or `drop: [...]`; or remove the key."
        )
    return tuple(map(text_of, labels))


def _as_pairs(value: object) -> object:
    """Put a single pair into a list, as `[[u, v]]` for `[u, v]`."""
    is_one_pair = isinstance(value, list) and value and not any(isinstance(item, list) for item in value)
    return [value] if is_one_pair else value


Text = Annotated[str, BeforeValidator(_scalar_as_text)]
Texts = Annotated[list[Text], BeforeValidator(as_list)]
Pairs = Annotated[list[list[Text]], BeforeValidator(_as_pairs)]
Literals = Annotated[dict[str, YamlValue], AfterValidator(plain)]


class Keys(pydantic.BaseModel):
    """A section of a config. An unknown key is an error, and an empty one counts as absent."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, value: object) -> object:
        # Commenting out all the lines under a key leaves it empty.
        if isinstance(value, dict):
            known = {field.alias or name for name, field in cls.model_fields.items()}
            return {key: item for key, item in value.items() if item is not None or key not in known}
        return value


class BaseKeys(Keys):
    """The keys that name another datastore."""

    #: A path, or a mapping that is a whole config.
    base_datastore_config_path: Annotated[YamlValue, BeforeValidator(_scalar_as_text)] = Field(
        None, repr=False
    )
    base_dataset_path: Text | None = None
    base_fingerprint: Text | None = None
    storage_options: dict[str, YamlValue] = Field(default_factory=dict, repr=False)


class EntryKeys(BaseKeys):
    """Another datastore, as in `concat`. It may also be a bare path, or a whole config."""

    path: Text | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _in_the_long_form(cls, value: object) -> object:
        if cls.is_a_whole_config(value):
            return {"base_datastore_config_path": value}
        return value if isinstance(value, dict) else {"path": value}

    @classmethod
    def is_a_whole_config(cls, entry: object) -> bool:
        """Tell whether an entry does more than name a datastore."""
        return isinstance(entry, dict) and not entry.keys() <= cls.model_fields.keys()


Entries = Annotated[list[EntryKeys], BeforeValidator(as_list)]


class KindsKeys(Keys):
    plain: Texts = Field(default_factory=list)
    direction: Texts = Field(default_factory=list)
    code: Texts = Field(default_factory=list)
    total: Texts = Field(default_factory=list)
    running_total: Texts = Field(default_factory=list)
    clock: Texts = Field(default_factory=list)
    grid_vector: Pairs = Field(default_factory=list)
    earth_vector: Pairs = Field(default_factory=list)


class CommonKeys(BaseKeys):
    """The keys of a virtual config that are no steps."""

    schema_version: int = SCHEMA_VERSION
    n_boundary_points: Annotated[int, Field(ge=0)] | None = None
    build_path: Text | None = None
    graph_path: Text | None = None


class DirectKeys(Keys):
    """What an mdp config may add at its top level."""

    statistics: Literal["recompute", "recompute_like_mdp"] = "recompute"
    kinds: KindsKeys | None = None
    missing_chunks: Literal["error", "fill"] = "error"
    build_path: Text | None = None
    graph_path: Text | None = None


class DirectInputKeys(Keys):
    """What an mdp config may add to an input, or write differently."""

    path: Annotated[Texts, Field(min_length=1)]
    virtual: bool = True
    filter_by_keys: Literals = Field(default_factory=dict)
    group: Text | None = None
    coords_from: Text | None = None
    duplicate_times: Literal["error", "first", "last"] = "error"
    storage_options: dict[str, YamlValue] = Field(default_factory=dict, repr=False)


Model = TypeVar("Model", bound=Keys)
_EXPECTED = {
    "dict_type": "a mapping of `key: value`",
    "list_type": "a list",
    "string_type": "a single name or path",
    "too_short": "at least one entry",
}


def validate(model: type[Model], document: object, prefix: str = "") -> Model:
    """Raise ConfigError for the first mistake. `prefix` is the key under which `document` stands."""
    try:
        return model.model_validate(document)
    except pydantic.ValidationError as failure:
        # A mistyped key also shows as a missing one; the typo is the cause.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    path = error["loc"]
    steps = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    key = f"{prefix}{steps}".lstrip(".")
    if error["type"] == "extra_forbidden":
        raise unknown_key(key, str(path[-1]), _keys_at(model, path[:-1]))
    if error["type"] == "missing":
        raise ConfigError(f"{key} is missing.", "Add it.")
    if error["type"] == "model_type":
        keys = listing(_keys_at(model, path))
        raise ConfigError(
            f"{key} has a value of the wrong kind.", f"It takes a mapping, with the keys {keys}."
        )
    if error["type"] in ("greater_than_equal", "less_than_equal"):
        raise ConfigError(
            f"{key} is {error['input']}.", f"It has to be {error['msg'].removeprefix('Input should be ')}."
        )
    # A bare path stands for a mapping with the key `path`, which the user never wrote.
    key = key.removesuffix(".path") if issubclass(model, BaseKeys) else key
    expected = (
        _EXPECTED.get(error["type"]) or error["msg"].removeprefix("Input should be ").split(", unable")[0]
    )
    raise ConfigError(f"{key} has a value of the wrong kind.", f"It takes {expected}.")


def unknown_key(key: str, name: str, choices: Iterable[str]) -> ConfigError:
    return ConfigError(f"{key} is an unknown key.", suggest(name, choices))


def check_keys(given: Iterable[str], allowed: Collection[str], key: str) -> None:
    for name in given:
        if name not in allowed:
            raise unknown_key(f"{key}.{name}".lstrip("."), name, allowed)


def _keys_at(model: type[Keys], path: tuple[int | str, ...]) -> list[str]:
    """Return the keys that the section at `path` may have."""
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    if not path:
        return list(fields)
    annotation, rest = fields[str(path[0])].annotation, path[1:]
    while not (isinstance(annotation, type) and issubclass(annotation, Keys)):
        if getattr(annotation, "__name__", "") in ("dict", "list"):
            # The path has a step for the item's name or number.
            annotation, rest = get_args(annotation)[-1], rest[1:]
        else:
            # This unwraps `Annotated[Section, ...]` and `Section | None`.
            annotation = get_args(annotation)[0]
    return _keys_at(annotation, rest)
