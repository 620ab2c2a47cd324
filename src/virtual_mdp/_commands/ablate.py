"""`vmdp ablate`: a ready-to-train config for each feature, or group of features, that is left out."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._config.loading import KIND, datastore_selection
from .._config.mdp_config import entries
from .._config.yaml_text import plain, read_yaml
from .._config.yaml_writing import dump_yaml
from .._core.errors import ConfigError, in_file, listing
from .._core.text import size_text, table_text
from .._datastore.resolve import open_datastore
from .._datastore.write_protection import refuse_overlaps
from .._operations.labels import match_names
from .._operations.selectors import Keep
from .._plan.plan import Plan
from .._storage.atomic import refuse_existing, write_new_text
from .._storage.urls import path_for_config
from . import costs

LeftOut = Mapping[str, list[str]]  # feature names by category


def ablate(
    config: Path, directory: Path, features: Sequence[str], groups: Sequence[str], overwrite: bool
) -> str:
    document = read_yaml(config)
    with in_file(config):
        if "datastore" not in document:
            raise ConfigError(
                "has no `datastore` key, so it is not a neural-lam config.",
                "Give the file that train_model takes.",
            )
        target, inline = datastore_selection(document, config)
        base = config if inline else target
        datastore = open_datastore(base).warn()
        variants = _variants(datastore.plan, features, groups)
    plan, rows = datastore.plan, []
    files: dict[Path, str] = {}
    sizes, total = costs.feature_bytes(plan), 0.0
    for stem, left_out in variants.items():
        view = {
            "base_datastore_config_path": path_for_config(str(base), directory / "datastores"),
            "subsetting": {
                plan.categories[name].feature_dim: {"drop": names} for name, names in left_out.items()
            },
        }
        texts = {
            directory / "datastores" / f"{stem}.datastore.yaml": dump_yaml(view),
            directory / f"{stem}.yaml": dump_yaml(
                _trimmed(document, f"datastores/{stem}.datastore.yaml", left_out.get("state", ()))
            ),
        }
        files |= texts
        kept = (
            sizes[name][column] if sizes else math.prod(plan.shape(one)[:-1]) * one.dtype.itemsize
            for name, one in plan.categories.items()
            for column, feature in enumerate(one.names)
            if feature not in left_out.get(name, ())
        )
        total += (size := sum(kept))
        names = listing((name for names in left_out.values() for name in names), most=6)
        rows.append((f"{stem}.yaml", names, size_text(len("".join(texts.values()))), size_text(size)))
    refuse_overlaps(list(files), datastore, "An output")
    for path in files:
        refuse_existing(path, overwrite and path.resolve() != config.resolve())
    for path, text in files.items():
        write_new_text(path, text, overwrite)
    last = (f"all {len(variants)}", "", size_text(len("".join(files.values()))), size_text(total))
    return f"Wrote to {directory}:\n" + table_text(
        [("config", "leaves out", "stored", "as a copy"), *rows, last], indent=2
    )


def _variants(plan: Plan, features: Sequence[str], groups: Sequence[str]) -> dict[str, LeftOut]:
    """By file name. Without any choice, every feature is left out in turn."""
    every = [(category.name, feature.name) for category, feature in plan.features()]

    def matching(patterns: Sequence[str], key: str) -> list[tuple[str, str]]:
        found: dict[tuple[str, str], None] = {}
        for pattern in patterns:
            is_qualified = pattern.partition(".")[0] in plan.categories and "." in pattern
            names = [f"{category}.{name}" if is_qualified else name for category, name in every]
            hits = {names[at] for at in match_names(Keep((pattern,)), names, key, plan.name)}
            found.update({pair: None for pair, name in zip(every, names, strict=True) if name in hits})
        return list(found)

    state = set(plan.categories["state"].names) if "state" in plan.categories else set()
    alone = matching(features, "--feature") if features else [] if groups else every
    chosen = [(pair[1], [pair]) for pair in alone if features or pair[0] != "state" or len(state) > 1]
    for group in groups:
        name, _, patterns = group.partition("=")
        if not name or not patterns:
            raise ConfigError(f"--group is '{group}'.", "Write it as in --group 'wind=u*,v*'.")
        chosen.append(
            (name, matching([pattern.strip() for pattern in patterns.split(",")], f"--group {name}"))
        )
    variants: dict[str, LeftOut] = {}
    for label, pairs in chosen:
        left_out = {category: [name for own, name in pairs if own == category] for category, _ in pairs}
        if state and state <= set(left_out.get("state", ())):
            raise ConfigError(f"leaving out {label} leaves no state feature to train on.", "Leave out less.")
        # A name becomes one plain file name, distinct also where case is ignored.
        stem = first = "without_" + re.sub(r"[^\w.+-]", "_", label)[:100]
        while stem.lower() in map(str.lower, variants):
            stem = f"{first}_{len(variants)}" if stem == first else f"{stem}_"
        variants[stem] = left_out
    return variants


def _trimmed(document: Mapping[str, Any], datastore: str, dropped: Sequence[str]) -> dict[str, Any]:
    result = {**plain(document), "datastore": {"kind": KIND, "config_path": datastore}}
    for path in (
        ("state_feature_weighting", "weights"),
        ("output_clamping", "lower"),
        ("output_clamping", "upper"),
    ):
        by_feature = entries(result, "training", *path)
        for name in dropped:
            if isinstance(by_feature, dict):
                by_feature.pop(name, None)
    return result
