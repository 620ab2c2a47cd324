"""The datastores of a study: with features left out, or with another value for a key."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..._config.lam_entries import LamEntry
from ..._config.schema import BaseKeys, as_list
from ..._config.yaml_text import parse_yaml
from ..._config.yaml_values import YamlMapping, YamlValue, text_of
from ..._config.yaml_writing import dump_yaml, inline_yaml
from ..._core.errors import ConfigError, VirtualMDPError, listing, warn
from ..._datastore.datastore import Datastore
from ..._datastore.trial_opening import open_unbuilt
from ..._operations.selecting.names import FeaturePlace, match_features
from ..._operations.take import take_features
from ..._plan.grid import IS_OUTER
from ..._plan.plan import Plan
from ..._statistics.suitability import caveats, recompute_key
from ..._storage.urls import path_for_config
from ..._views.inline_configs import spelling
from ..._views.relocation import relocated
from ..._views.virtual_config import VirtualConfig, virtual_config

_POSITION = re.compile(r"\[\d+\]")


class Variant(NamedTuple):
    label: str  # which its files are named after
    change: str  # in words
    document: YamlMapping  # its virtual config
    plan: Plan


def leaving_out(
    plan: Plan, interior: LamEntry, features: Sequence[str], groups: Sequence[str], directory: Path
) -> list[Variant]:
    """Make views of `interior`, to be written to `directory`."""
    choices = [(place.name_in(plan), [place]) for place in _left_out_alone(plan, features, groups)]
    choices += [_parse_group(plan, group) for group in groups]
    base = path_for_config(str(interior.opened_by), directory)
    return [_without(plan, label, places, base) for label, places in choices]


def _without(plan: Plan, label: str, places: Sequence[FeaturePlace], base: str) -> Variant:
    subsetting, left = {}, plan
    for name in dict.fromkeys(place.category for place in places):
        category = plan.categories[name]
        dropped = [place.name_in(plan) for place in places if place.category == name]
        kept = [column for column, feature in enumerate(category.names) if feature not in dropped]
        if name == "state" and not kept:
            raise ConfigError(f"leaving out {label} leaves no state feature to train on.", "Leave out less.")
        subsetting[category.feature_dim] = {"drop": dropped}
        left = take_features(left, name, kept)
    change = f"leaves out {listing((place.name_in(plan) for place in places), most=6)}"
    document = {"base_datastore_config_path": base, "subsetting": subsetting}
    return Variant(f"without_{label}", change, document, left)


def _left_out_alone(plan: Plan, features: Sequence[str], groups: Sequence[str]) -> list[FeaturePlace]:
    """List the features that each get a variant without them.

    By default those are all, but for a state that has only one.
    """
    if features or groups:
        return _matching(plan, features, "--feature")
    return [
        FeaturePlace(name, column)
        for name, category in plan.categories.items()
        for column in range(len(category.features))
        if name != "state" or len(category.features) > 1
    ]


def _parse_group(plan: Plan, group: str) -> tuple[str, list[FeaturePlace]]:
    name, _, patterns = group.partition("=")
    if not name or not patterns:
        raise ConfigError(f"--group is '{group}'.", "Write it as in --group 'wind=u*,v*'.")
    return name, _matching(plan, [pattern.strip() for pattern in patterns.split(",")], f"--group {name}")


def _matching(plan: Plan, patterns: Sequence[str], key: str) -> list[FeaturePlace]:
    return list(dict.fromkeys(place for pattern in patterns for place in match_features(plan, pattern, key)))


def varying(datastore: Datastore, interior: LamEntry, option: str, directory: Path) -> list[Variant]:
    """Make copies of the datastore's config, each with one value replaced. An mdp config gets views."""
    keys, values = _parse_variation(option)
    config = datastore.config
    if isinstance(config, VirtualConfig):
        document, path = config.document, config.path
    else:
        document, path = {"base_datastore_config_path": interior.config.name}, interior.config
    if keys == ["n_boundary_points"]:
        _check_boundary_variation(datastore.plan)
    # Under the config's own name, a view of it would seem to be its own base.
    trial, variants = directory / "variant.yaml", []
    for value in {dump_yaml(value): value for value in values}.values():
        assignment = f"{'.'.join(keys)}: {_value_text(value)}"
        try:
            varied = _varied(document, keys, value)
            relocated(varied, path, directory)  # What it refuses, no trial could explain.
            plan = open_unbuilt(virtual_config(varied, path, entry=trial)).plan
        except VirtualMDPError as error:
            cause = error.cause.replace(str(trial), "the variant")
            raise ConfigError(cause, error.remedy, where=f"--vary, with {assignment}") from error
        if spelling(varied) == spelling(document):
            # Any other value would have shown a misspelt key.
            if values == [None]:
                raise ConfigError(
                    f"--vary: {path} has no {'.'.join(keys)} to remove.",
                    "Name a key of that file. Those of the files that it names cannot be varied.",
                )
            warn(f"--vary, with {assignment}, is what the baseline has.")
        elif keys[0] == "subsetting" and _has_the_same_labels(plan, datastore.plan):
            warn(f"--vary, with {assignment}, selects just what the baseline does.")
        is_unstated = keys[0] != "statistics" and varied.get("statistics") is None
        if is_unstated and _needs_own_statistics(plan, datastore.plan):
            varied["statistics"] = recompute_key(datastore.plan)
        label = f"{'.'.join(keys).removeprefix('subsetting.')}_{_value_text(value).strip('[]{}')}"
        variants.append(
            Variant(label.replace(", ", "+"), assignment, relocated(varied, path, directory), plan)
        )
    return variants


def _check_boundary_variation(baseline: Plan) -> None:
    margin = "cutout.domain_cropping.margin_width_degrees"
    if IS_OUTER in baseline.coords:
        raise ConfigError(
            "--vary n_boundary_points would change nothing: the boundary of a cutout is its outer points.",
            f"Vary the extent of the outer datastore, as with {margin} if that stands inline.",
        )
    warn(
        "With another n_boundary_points a run is scored on other points, so `vmdp lam results` will give no "
        f"change in per cent. The runs of a cutout keep their interior if you vary {margin}."
    )


def _has_the_same_labels(plan: Plan, baseline: Plan) -> bool:
    def labels(each: Plan) -> list[object]:
        names = [category.names for category in each.categories.values()]
        return [*names, *(each.label_digest(dim) for dim in each.dims)]

    return labels(plan) == labels(baseline)


def _needs_own_statistics(plan: Plan, baseline: Plan) -> bool:
    """Tell whether the inherited statistics have caveats here that they do not have in the baseline.

    If not, they are left alone, since new ones would be a second change.
    """
    return "train" in plan.splits and not set(caveats(plan)) <= set(caveats(baseline))


def _value_text(value: YamlValue) -> str:
    if isinstance(value, dict | list):
        return inline_yaml(value)
    return "null" if value is None else text_of(value)


def _parse_variation(option: str) -> tuple[list[str], list[YamlValue]]:
    key, _, text = option.partition("=")
    keys = key.strip().split(".")
    try:
        values = parse_yaml(f"values: [{text}]")["values"]
    except ConfigError:
        values = []
    if not (values and all(keys) and isinstance(values, list)):
        raise ConfigError(
            f"--vary is '{option}'.",
            "Write it as in --vary subsetting.time.start=2010,2015. Each value is YAML, so a list goes in "
            "brackets, and a glob in quotes.",
        )
    return keys, values


def _varied(document: YamlMapping, keys: Sequence[str], value: YamlValue) -> dict[str, YamlValue]:
    """Copy a document with one value replaced. An inline config changes wherever an alias names it."""
    changed: dict[int, YamlValue] = {}

    def with_aliases(part: YamlValue) -> YamlValue:
        part = changed.get(id(part), part)
        if isinstance(part, dict):
            return {key: with_aliases(item) for key, item in part.items()}
        return list(map(with_aliases, part)) if isinstance(part, list) else part

    varied: dict[str, YamlValue] = with_aliases(_with_value(document, keys, value, changed, "") or {})
    return varied


def _with_value(
    section: YamlValue, keys: Sequence[str], value: YamlValue, changed: dict[int, YamlValue], path: str
) -> YamlValue:
    """Copy what stands under `path`, with the value under `keys` replaced. A null removes that.

    `changed` gets the copy of each config on the way, by the id of its original.
    """
    if not keys:
        return value
    if isinstance(section, list) or _POSITION.fullmatch(keys[0]):
        items = [] if section is None else as_list(section)
        position = _position_in(items, keys[0], path)
        item = _with_value(items[position], keys[1:], value, changed, f"{path}[{position}]")
        return [*items[:position], *([] if item is None else [item]), *items[position + 1 :]] or None
    if not isinstance(section, dict | None):
        raise ConfigError(
            f"{path} is {_value_text(section)}, which has no key {keys[0]}.",
            f"Vary {path} as a whole. If it names a datastore, write it as a mapping with a `base_*` key.",
        )
    copy = dict(section or {})
    key, *deeper = _first_key(copy, keys)
    copy[key] = _with_value(copy.get(key), deeper, value, changed, f"{path}.{key}".lstrip("."))
    if copy[key] is None:
        del copy[key]
    if section and not section.keys().isdisjoint(BaseKeys.model_fields):
        changed[id(section)] = copy
    return copy or None


def _first_key(section: YamlMapping, keys: Sequence[str]) -> list[str]:
    """Return the same path, starting with a whole key: `join[0].rename` as `join`, `[0]` and `rename`."""
    # A key that the section has may hold dots itself, as the feature `t_1.5` does.
    for count in range(len(keys), 0, -1):
        whole = ".".join(keys[:count])
        name, *positions = [whole] if whole in section else re.split(r"(?<=.)(?=(?:\[\d+\])+$)", whole)
        if name in section or count == 1:
            break
    return [name, *positions, *keys[count:]]


def _position_in(items: Sequence[YamlValue], key: str, path: str) -> int:
    choices = [str(position) for position in range(len(items))]
    if (number := key.strip("[]")) not in choices:
        raise ConfigError(
            f"{path} is a list of {len(items)}, which has no entry {number}.",
            f"Count its entries from 0, as in {path}[0], or vary it as a whole.",
        )
    return int(number)
