"""Refusing mdp's copy of a dataset if the config beside it describes other data.

That happens if the config was edited after mdp ran, or has a range that mdp ignores. mdp is slow to import,
so the configs are compared as plain YAML.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from .._config.mdp_config import MdpConfig, entries, lookup
from .._config.schema import as_list
from .._config.yaml_values import YamlMapping, text_of
from .._core import times
from .._core.errors import ConfigError, listing
from .._core.text import command_text
from .._direct.range_selection import OUTPUT_RANGES, Range, narrows
from .._formats.bases.mdp_dataset import creation_config_of
from .._plan.axis import Axis
from .._plan.plan import Plan
from .._statistics.suitability import has_statistics_like_mdp
from .datastore import Datastore


def refuse_unfitting_copy(config: MdpConfig, copy: Datastore) -> None:
    """Raise ConfigError if the copy differs from its config. One that records no config passes."""
    plan, now = copy.plan, config.document
    then = creation_config_of(plan.coords)
    if copy.dataset is None or copy.dataset.notes or not entries(then, "inputs"):
        return
    faults = [f"{key} changed since mdp wrote it" for key in _edited_keys(then, now, plan)]
    faults += [f"{key} would select less than it has" for key in _unapplied_ranges(now, plan)]
    if now.get("statistics") == "recompute" and has_statistics_like_mdp(plan):
        faults.append("`statistics: recompute` asks for a diff_std of the first difference, unlike mdp's")
    if faults:
        name = copy.dataset.store.name
        raise ConfigError(
            f"its copy {name} is not what it says: {'; '.join(faults)}.",
            f"Run {command_text('vmdp', 'build', config.path)} for what the config says. For the copy as it "
            f"is, name {name} itself, as with `base_dataset_path`.",
            where=config.path,
        )


# What was edited


def _edited_keys(then: YamlMapping, now: YamlMapping, plan: Plan) -> Iterator[str]:
    """Name the keys that select other data `now` than they did `then`, when mdp wrote the copy."""
    old, new = entries(then, "output"), entries(now, "output")
    # The copy cannot show what lay outside a range that mdp applied. `_unapplied_ranges` has the others.
    for name, bounds in entries(old, "coord_ranges").items():
        if name in plan.dims and _ends(bounds) != _ends(lookup(new, "coord_ranges", name)):
            yield f"{OUTPUT_RANGES}.{name}"
    old_splits, new_splits = (entries(output, "splitting", "splits") for output in (old, new))
    for name in dict.fromkeys([*old_splits, *new_splits]):
        if _split(old_splits.get(name), plan) != _split(new_splits.get(name), plan):
            yield f"output.splitting.splits.{name}"
    if _dims_by_category(old) != _dims_by_category(new):
        yield "output.variables"
    # An input's name changes no number, and mdp's record does not keep their order.
    old_inputs, new_inputs = (
        {name: _selection(given) for name, given in entries(document, "inputs").items()}
        for document in (then, now)
    )
    edited = [name for name, selection in new_inputs.items() if selection not in old_inputs.values()]
    edited += [name for name, selection in old_inputs.items() if selection not in new_inputs.values()]
    if edited:
        yield f"the variables or ranges of {listing(f'inputs.{name}' for name in dict.fromkeys(edited))}"


def _meaning(value: object) -> object:
    """Return what is equal for all spellings of a number, a date or a duration."""
    text = text_of(value)
    with contextlib.suppress(ValueError):
        return float(text)
    with contextlib.suppress(ValueError, ConfigError):
        if times.is_duration(text):
            return times.duration(text, "")
        if text[:1].isdigit():
            return pd.Timestamp(text).value
    return text.lower()


def _ends(bounds: object) -> list[object]:
    return [_meaning(lookup(bounds, end)) for end in ("start", "end")]


def _texts(value: object) -> list[str]:
    return [] if value is None else list(map(text_of, as_list(value)))


def _split(split: object, plan: Plan) -> object:
    """Describe a split by its statistics, and by the time steps that it has in the copy."""
    if split is None:
        return None
    steps: object = _ends(split)
    if plan.time_dim:
        bounds = text_of(lookup(split, "start")), text_of(lookup(split, "end"))
        with contextlib.suppress(ConfigError):
            steps = replace(plan, splits={"": bounds}).split_steps("")
    request = entries(split, "compute_statistics")
    return steps, _texts(request.get("ops")), set(_texts(request.get("dims")))


def _dims_by_category(output: YamlMapping) -> dict[str, set[str]]:
    return {name: set(_texts(dims)) for name, dims in entries(output, "variables").items()}


def _selection(given: object) -> object:
    """Describe what an input takes from its source."""
    variables = lookup(given, "variables")
    names = sorted(variables) if isinstance(variables, Mapping) else _texts(variables)
    levels = {
        (name, dim): list(map(_meaning, _texts(lookup(selection, "values"))))
        for name, by_dim in entries(given, "variables").items()
        for dim, selection in (by_dim.items() if isinstance(by_dim, Mapping) else ())
    }
    derived = {
        name: (
            lookup(each, "function"),
            {key: _meaning(value) for key, value in entries(each, "kwargs").items()},
        )
        for name, each in entries(given, "derived_variables").items()
    }
    ranges = {name: _ends(bounds) for name, bounds in entries(given, "coord_ranges").items()}
    return names, levels, derived, ranges


# What mdp ignored


def _unapplied_ranges(document: YamlMapping, plan: Plan) -> Iterator[str]:
    """Name the `coord_ranges` that the copy has labels outside of."""
    feature_dims = {category.feature_dim for category in plan.categories.values()}
    for key, (name, bounds) in _stated_ranges(document).items():
        labels = plan.coords.variables.get(name)
        # Along the features, labels may be another input's.
        if labels is None or not feature_dims.isdisjoint(labels.dims):
            continue
        start, end, step = (lookup(bounds, part) for part in ("start", "end", "step"))
        if narrows(Axis(name, np.unique(labels.values)), Range(start, end, step)):
            yield key


def _stated_ranges(document: YamlMapping) -> dict[str, tuple[str, object]]:
    """By key, return each range that mdp may have ignored, with the name of its labels in the copy."""
    sections = {OUTPUT_RANGES: entries(document, "output", "coord_ranges")}
    renamed = {}
    for name, given in entries(document, "inputs").items():
        # Of an input's own range, mdp applies all but the step.
        own = entries(given, "coord_ranges").items()
        sections[f"inputs.{name}.coord_ranges"] = {dim: each for dim, each in own if lookup(each, "step")}
        for dim, mapping in entries(given, "dim_mapping").items():
            sections[f"inputs.{name}.dim_mapping.{dim}.coord_ranges"] = entries(mapping, "coord_ranges")
            if lookup(mapping, "method") == "rename":
                renamed[text_of(lookup(mapping, "dim"))] = dim
    return {
        f"{key}.{name}": (renamed.get(name, name), bounds)
        for key, ranges in sections.items()
        for name, bounds in ranges.items()
    }
