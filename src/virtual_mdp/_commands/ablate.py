"""`vmdp ablate` writes a ready-to-train config for each feature, or group of features, that is left out."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._config.lam_entries import KIND, MAPPING, LamEntry, lam_entries
from .._config.mdp_config import entries
from .._config.yaml_text import read_yaml
from .._config.yaml_values import YamlMapping, YamlValue, plain
from .._config.yaml_writing import dump_yaml
from .._core.errors import ConfigError, in_file, listing
from .._core.text import size_text, table_text
from .._datastore.resolve import open_interior
from .._datastore.write_protection import refuse_overlaps
from .._operations.names import match_features
from .._plan.plan import Plan
from .._storage.atomic import refuse_existing, write_new_text
from .._storage.urls import path_for_config
from . import costs

#: Feature names by category.
LeftOut = Mapping[str, list[str]]
#: The places under `training` where a neural-lam config has a value for each state feature.
_SETTINGS_BY_FEATURE = (
    ("state_feature_weighting", "weights"),
    ("output_clamping", "lower"),
    ("output_clamping", "upper"),
)


class _Candidate(NamedTuple):
    """A feature that may be left out."""

    category: str
    name: str


def ablate(
    config: Path, directory: Path, features: Sequence[str], groups: Sequence[str], overwrite: bool
) -> str:
    """Write two files for each variant of the neural-lam `config`, and return a report of them."""
    document = read_yaml(config)
    with in_file(config):
        found = lam_entries(document, config)
        interior, datastore = open_interior(found)
        datastore.warn()
        variants = _variants(datastore.plan, features, groups)
    relocated = _with_entries_from(document, found, directory)
    files_by_variant = {
        stem: _files(stem, left_out, relocated, interior, datastore.plan, directory)
        for stem, left_out in variants.items()
    }
    table = _size_table(datastore.plan, variants, files_by_variant)
    files = {path: text for of_variant in files_by_variant.values() for path, text in of_variant.items()}
    # All the checks come first, so that a refusal leaves nothing behind.
    refuse_overlaps(list(files), datastore, "An output")
    for path in files:
        refuse_existing(path, overwrite and path.resolve() != config.resolve())
    for path, text in files.items():
        write_new_text(path, text, overwrite)
    return f"Wrote to {directory}:\n{table}"


def _variants(plan: Plan, features: Sequence[str], groups: Sequence[str]) -> dict[str, LeftOut]:
    """Return what each variant leaves out, by the stem of its files."""
    state = set(plan.categories["state"].names) if "state" in plan.categories else set()
    choices = [(candidate.name, [candidate]) for candidate in _left_out_alone(plan, features, groups)]
    choices += [_parse_group(plan, group) for group in groups]
    variants: dict[str, LeftOut] = {}
    for label, candidates in choices:
        left_out: dict[str, list[str]] = {}
        for candidate in candidates:
            left_out.setdefault(candidate.category, []).append(candidate.name)
        if state and state <= set(left_out.get("state", ())):
            raise ConfigError(f"leaving out {label} leaves no state feature to train on.", "Leave out less.")
        variants[_free_stem(label, list(variants))] = left_out
    return variants


def _left_out_alone(plan: Plan, features: Sequence[str], groups: Sequence[str]) -> list[_Candidate]:
    """Without any choice, every feature is left out in turn, unless it is the only one of the state."""
    if features or groups:
        return _matching(plan, features, "--feature")
    return [
        _Candidate(category.name, feature.name)
        for category, feature in plan.features()
        if category.name != "state" or len(category.features) > 1
    ]


def _parse_group(plan: Plan, group: str) -> tuple[str, list[_Candidate]]:
    name, _, patterns = group.partition("=")
    if not name or not patterns:
        raise ConfigError(f"--group is '{group}'.", "Write it as in --group 'wind=u*,v*'.")
    return name, _matching(plan, [pattern.strip() for pattern in patterns.split(",")], f"--group {name}")


def _matching(plan: Plan, patterns: Sequence[str], key: str) -> list[_Candidate]:
    places = (place for pattern in patterns for place in match_features(plan, pattern, key))
    return [_Candidate(place.category, place.name_in(plan)) for place in dict.fromkeys(places)]


def _free_stem(label: str, taken: Sequence[str]) -> str:
    """Make a plain file name of a label, which differs from those `taken` even where case is ignored."""
    taken_in_lower_case = {stem.lower() for stem in taken}
    stem = "without_" + re.sub(r"[^\w.+-]", "_", label)[:100]
    if stem.lower() in taken_in_lower_case:
        stem += f"_{len(taken)}"
    while stem.lower() in taken_in_lower_case:
        stem += "_"
    return stem


def _files(
    stem: str, left_out: LeftOut, document: YamlMapping, interior: LamEntry, plan: Plan, directory: Path
) -> dict[Path, str]:
    """Return the texts of a variant's view and of its neural-lam config."""
    view_path = f"datastores/{stem}.datastore.yaml"
    view = {
        "base_datastore_config_path": path_for_config(str(interior.opened_by), directory / "datastores"),
        "subsetting": {
            plan.categories[category].feature_dim: {"drop": names} for category, names in left_out.items()
        },
    }
    return {
        directory / view_path: dump_yaml(view),
        directory / f"{stem}.yaml": dump_yaml(
            _lam_config(document, interior, view_path, left_out.get("state", ()))
        ),
    }


def _with_entries_from(document: YamlMapping, found: Sequence[LamEntry], directory: Path) -> YamlMapping:
    """Return a copy whose datastores are the same when it lies in `directory`."""
    copy = plain(document)
    for entry in found:
        section = {"kind": entry.kind, "config_path": path_for_config(str(entry.opened_by), directory)}
        copy.get(MAPPING, copy)[entry.name] = {**section, **plain(entry.stock_keys)}
    relocated: YamlMapping = copy
    return relocated


def _lam_config(
    document: YamlMapping, interior: LamEntry, view_path: str, dropped: Sequence[str]
) -> YamlMapping:
    """Return a copy that trains on the view. neural-lam would refuse settings for a dropped feature."""
    copy: dict[str, YamlValue] = plain(document)
    copy.get(MAPPING, copy)[interior.name] = {"kind": KIND, "config_path": view_path}
    for keys in _SETTINGS_BY_FEATURE:
        by_feature = entries(copy, "training", *keys)
        if isinstance(by_feature, dict):
            for name in dropped:
                by_feature.pop(name, None)
    return copy


def _size_table(
    plan: Plan, variants: Mapping[str, LeftOut], files_by_variant: Mapping[str, Mapping[Path, str]]
) -> str:
    """Set the size of each variant's files beside that of a copy of its data."""
    feature_bytes = _feature_bytes(plan)
    rows = [("config", "leaves out", "stored", "as a copy")]
    total_stored, total_copied = 0, 0.0
    for stem, left_out in variants.items():
        stored = sum(len(text) for text in files_by_variant[stem].values())
        copied = sum(
            size
            for candidate, size in feature_bytes.items()
            if candidate.name not in left_out.get(candidate.category, ())
        )
        names = listing((name for names in left_out.values() for name in names), most=6)
        rows.append((f"{stem}.yaml", names, size_text(stored), size_text(copied)))
        total_stored += stored
        total_copied += copied
    rows.append((f"all {len(variants)}", "", size_text(total_stored), size_text(total_copied)))
    return table_text(rows, indent=2)


def _feature_bytes(plan: Plan) -> dict[_Candidate, float]:
    """Return each feature's size as it is stored or, where that is not known, without compression."""
    stored = costs.feature_bytes(plan)
    sizes = {}
    for category in plan.categories.values():
        uncompressed = math.prod(plan.shape(category)[:-1]) * category.dtype.itemsize
        for column, name in enumerate(category.names):
            sizes[_Candidate(category.name, name)] = stored[category.name][column] if stored else uncompressed
    return sizes
