"""Writing proposed steps as the `transform:` of a config, together with the steps that it already has."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._config.lam_entries import is_lam_config, split_address
from .._config.mdp_config import entries
from .._config.schema import as_list
from .._config.yaml_text import read_yaml
from .._config.yaml_values import YamlMapping, YamlValue, text_of
from .._config.yaml_writing import inline_yaml
from .._core.text import is_a_mapping
from .._datastore.datastore import Datastore
from .._operations.selecting.names import FullName, by_full_name
from .._plan.features import Category, Feature
from .._plan.plan import Plan
from .._plan.statistic_origins import TRAIN
from .._statistics.suitability import recompute_key
from .._views.steps import statistics_source, transforming
from .._views.steps.transform_parsing import by_feature
from .._views.virtual_config import VirtualConfig
from .proposals import Proposal

_KEY = transforming.STEP.key


class TransformEdit(NamedTuple):
    """`vmdp audit --json` prints these fields."""

    datastore: str
    in_a_view: bool  # Otherwise it goes into the datastore's own config.
    steps: dict[str, YamlValue]  # the whole value of `transform`
    also_needs: str | None  # what else that config takes, as a sentence

    @property
    def instruction(self) -> str:
        if self.in_a_view:
            return f"Put this in a view of {self.datastore}, such as `vmdp init` writes, and build that"
        return f"Put this in {self.datastore}, in place of any `{_KEY}` that it has, and build it"

    @property
    def lines(self) -> list[str]:
        return [
            f"{_KEY}:",
            *(f"  {inline_yaml(key)}: {inline_yaml(each)}" for key, each in self.steps.items()),
            *([f"# {self.also_needs}"] if self.also_needs else []),
        ]


def transform_edit(
    datastore: Datastore, proposals: Sequence[Proposal], in_a_view: bool = False
) -> TransformEdit | None:
    """Return where to put what. The steps go into a view if asked, or if there is no virtual config."""
    if not in_a_view and _is_only_inline_subsetting(datastore):
        datastore = datastore.bases[0]
    config = datastore.config if isinstance(datastore.config, VirtualConfig) and not in_a_view else None
    document, features = config.document if config else {}, by_full_name(datastore.plan)
    plan = _before_renaming(datastore.plan, entries(document, "rename"))
    old_names = dict(zip(features, by_full_name(plan), strict=True))
    steps, chosen = dict(entries(document, _KEY)), _steps_by_feature(plan, config) if config else {}
    is_changed = False
    for proposal in (proposal for proposal in proposals if proposal.step):
        name = old_names[proposal.category, proposal.feature]
        own, transform = chosen.get(name, []), features[proposal.category, proposal.feature].transform
        if proposal.goes_first and transform and len(transform.steps) > len(own):
            continue  # Only the base can put a step before its own.
        chosen[name] = [proposal.step, *own] if proposal.goes_first else [*own, proposal.step]
        _set_entry(steps, plan, name, chosen)
        is_changed = True
    if not is_changed:
        return None
    place = str(config.path) if config else datastore.name
    return TransformEdit(place, config is None, steps, _needs_for_statistics(datastore.plan, config))


def _needs_for_statistics(plan: Plan, config: VirtualConfig | None) -> str | None:
    """Say what else it takes for a newly transformed feature to get statistics, if anything."""
    recompute = f"`statistics: {recompute_key(plan)}`"
    if not plan.period(TRAIN):
        recompute = f"a train split under `splitting`, and {recompute}"
    if config and statistics_source.FROM in config.references:
        return (
            "The statistics that it borrows are of values without these steps. Borrow from a datastore or "
            f"checkpoint that has the same `{_KEY}`, or give it {recompute} in place of `statistics.from`."
        )
    if not plan.period(TRAIN) and any(category.statistics for category in plan.categories.values()):
        return f"The new values need new statistics, so give it {recompute} too."
    return None


def _is_only_inline_subsetting(datastore: Datastore) -> bool:
    """Tell whether its config is no file, but the `subsetting` in a neural-lam config."""
    config = datastore.config
    if not isinstance(config, VirtualConfig) or is_a_mapping(config.path):
        return False
    return is_lam_config(read_yaml(split_address(config.path)[0]))


def _before_renaming(plan: Plan, renames: YamlMapping) -> Plan:
    """Give the features the names by which their config's `transform` knows them."""

    def with_old_name(category: Category, feature: Feature) -> Feature:
        old_names = {text_of(new): old for old, new in entries(renames, category.feature_dim).items()}
        return replace(feature, name=old_names.get(feature.name, feature.name))

    return plan.map_with_category(with_old_name)


def _steps_by_feature(plan: Plan, config: VirtualConfig) -> dict[FullName, list[YamlValue]]:
    """Return each feature's steps as the config spells them, be it under a name or a glob."""
    spelled = {f"{_KEY}.{key}": steps for key, steps in entries(config.document, _KEY).items()}
    found = by_feature(plan, transforming.STEP.value(config.keys) or {}, _KEY)
    return {name: as_list(spelled[key] or []) for name, (key, _) in found.items()}


def _set_entry(
    steps: dict[str, YamlValue], plan: Plan, name: FullName, chosen: Mapping[FullName, YamlValue]
) -> None:
    """Put a feature's chosen steps under a key that matches it alone, and so wins over any glob."""
    namesakes = [other for other in by_full_name(plan) if other[1] == name[1]]
    if name[1].partition(".")[0] in plan.categories or ".".join(name) in steps:
        steps[".".join(name)] = chosen[name]
    elif len(namesakes) == 1:
        steps[name[1]] = chosen[name]
    else:
        steps.pop(name[1], None)
        steps.update({".".join(other): chosen[other] for other in namesakes if other in chosen})
