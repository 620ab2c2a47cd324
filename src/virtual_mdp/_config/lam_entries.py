"""The datastores that a neural-lam config names, in any of the forms that its versions have."""

from pathlib import Path
from typing import NamedTuple

from .._core.errors import ConfigError, suggest
from . import paths
from .mdp_config import entries
from .schema import check_keys, unknown_key
from .yaml_values import YamlMapping, text_of

#: What a neural-lam config gives as a datastore's `kind`.
KIND = "virtual-mdp"
SINGLE, BOUNDARY, MAPPING = "datastore", "datastore_boundary", "datastores"
#: `config.yaml#name` is one of the datastores of a config that has several.
SEPARATOR = "#"
_KEYS = ("kind", "config_path", "subsetting")
# Some versions of neural-lam have these for their own kinds.
_STOCK_KEYS = ("n_boundary_points", "overload_stats_path")


class LamEntry(NamedTuple):
    name: str  # under `datastores`, or else its key
    key: str
    kind: str
    config: Path
    subsetting: YamlMapping
    stock_keys: YamlMapping
    #: The path that opens it with its subsetting, and that `vmdp build` takes.
    address: Path

    @property
    def opened_by(self) -> Path:
        """The shortest way to name it: its own config, unless there is subsetting to apply."""
        return self.address if self.subsetting else self.config


def is_lam_config(document: YamlMapping) -> bool:
    return any(key in document for key in (SINGLE, BOUNDARY, MAPPING))


def split_address(address: Path) -> tuple[Path, str | None]:
    """Return the file, and the name of an entry if one follows it."""
    file_name, separator, name = address.name.rpartition(SEPARATOR)
    if separator and paths.is_yaml(file_name) and not address.exists():
        return address.with_name(file_name), name
    return address, None


def lam_entries(document: YamlMapping, path: Path) -> list[LamEntry]:
    if not is_lam_config(document):
        raise ConfigError(
            "has no `datastore` key, so it is not a neural-lam config.",
            f"Give the file that train_model takes, with `datastore: {{kind: {KIND}, config_path: ...}}`.",
        )
    if "subsetting" in document:
        raise ConfigError(
            "subsetting is at the top level, where neural-lam ignores it.",
            "Indent it beside a `config_path`.",
        )
    for key in (key for key in document if SINGLE in key and key not in (SINGLE, BOUNDARY, MAPPING)):
        raise unknown_key(key, key, (SINGLE, BOUNDARY, MAPPING))
    sections = _sections(document)
    return [_entry(section, name, key, path, len(sections) > 1) for name, key, section in sections]


def _sections(document: YamlMapping) -> list[tuple[str, str, YamlMapping]]:
    has_boundary = document.get(BOUNDARY) is not None
    if MAPPING not in document:
        return [(key, key, entries(document, key)) for key in (SINGLE, *[BOUNDARY] * has_boundary)]
    if SINGLE in document or has_boundary:
        raise ConfigError(
            f"has both `{MAPPING}` and `{SINGLE if SINGLE in document else BOUNDARY}`.",
            f"Give each datastore a name under `{MAPPING}`.",
        )
    named = entries(document, MAPPING)
    if not named or "kind" in named or any("/" in name or SEPARATOR in name for name in named):
        raise ConfigError(
            f"{MAPPING} does not give each datastore a plain name.",
            f"Write it as in {{main: {{kind: {KIND}, config_path: ...}}}}.",
        )
    return [(name, f"{MAPPING}.{name}", entries(named, name)) for name in named]


def _entry(section: YamlMapping, name: str, key: str, path: Path, has_others: bool) -> LamEntry:
    if (
        not section
        or all(isinstance(value, dict) and "kind" in value for value in section.values())
        or name == "subsetting"
    ):
        raise ConfigError(
            f"{key} is not one datastore, with a `kind` and a `config_path`.",
            f"Write it as in {{kind: {KIND}, config_path: ..., subsetting: ...}}. "
            f"Several go under `{MAPPING}`.",
        )
    kind, inline = str(section.get("kind", "missing")), section.get("subsetting")
    check_keys(section, _KEYS if kind == KIND else (*_KEYS, *_STOCK_KEYS), key)
    if section.get("config_path") is None:
        raise ConfigError(f"{key}.config_path is missing.", "Set it to a virtual config or an mdp config.")
    if isinstance(section["config_path"], dict | list):
        raise ConfigError(
            f"{key}.config_path is not a path.", "Only a virtual config may hold another. Save it as a file."
        )
    if inline is not None and kind != KIND:
        raise ConfigError(
            f"{key}.subsetting is given, but `kind: {kind}` would ignore it and train on everything.",
            f"Use `kind: {KIND}`, or remove the subsetting.",
        )
    if not isinstance(inline, dict | None):
        raise ConfigError(
            f"{key}.subsetting is not a mapping.", "Write it as in `state_feature: [u10m, v10m]`."
        )
    config = Path(paths.locate_from(text_of(section["config_path"]), path, f"{key}.config_path"))
    stock_keys = {name: section[name] for name in _STOCK_KEYS if name in section}
    address = path.with_name(f"{path.name}{SEPARATOR}{name}") if has_others else path
    return LamEntry(name, key, kind, config, inline or {}, stock_keys, address)


def one_entry(found: list[LamEntry], name: str | None) -> LamEntry:
    by_name = {entry.name: entry for entry in found}
    if name is None and len(found) > 1:
        choices = " or ".join(entry.address.name for entry in found)
        raise ConfigError("names several datastores.", f"Choose one, as {choices}.")
    if name is not None and name not in by_name:
        raise ConfigError(f"has no datastore named '{name}'.", suggest(name, by_name))
    return found[0] if name is None else by_name[name]
