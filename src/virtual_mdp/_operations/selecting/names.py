"""Finding features, and other labels that are names, by name or by glob."""

import fnmatch
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ..._core.errors import ConfigError, suggest
from ..._plan.features import Category, Feature
from ..._plan.plan import Plan
from .selectors import Drop, Keep, LabelFile, LabelList, LabelRange

#: The names of a feature's category and of the feature.
FullName: TypeAlias = tuple[str, str]


class FeaturePlace(NamedTuple):
    category: str
    column: int

    def name_in(self, plan: Plan) -> str:
        return plan.categories[self.category].features[self.column].name


def by_full_name(plan: Plan) -> dict[FullName, Feature]:
    return {(category.name, feature.name): feature for category, feature in plan.features()}


def match_features(plan: Plan, pattern: str, key: str) -> list[FeaturePlace]:
    """Find the features that a name or a glob matches, in all categories or, as in `state.u*`, in one."""
    has_category = "." in pattern and pattern.partition(".")[0] in plan.categories
    names = {
        FeaturePlace(category.name, column): f"{category.name}.{name}" if has_category else name
        for category in plan.categories.values()
        for column, name in enumerate(category.names)
    }
    distinct = list(dict.fromkeys(names.values()))
    hits = {distinct[position] for position in match_names(Keep((pattern,)), distinct, key, plan.name)}
    return [place for place, name in names.items() if name in hits]


def find_feature(plan: Plan, text: str, key: str) -> tuple[Category, int]:
    """Find a feature that is named with its category, as in `state.u10m`. Return that, and its position."""
    category_name, _, name = text.partition(".")
    category = plan.categories.get(category_name)
    if category is None or name not in category.names:
        choices = [f"{category.name}.{feature.name}" for category, feature in plan.features()]
        raise ConfigError(
            f"{key} is '{text}', which is not a feature of {plan.name}.", suggest(text, choices)
        )
    return category, category.names.index(name)


def match_names(selector: LabelList, names: Sequence[str], key: str, owner: str) -> list[int]:
    """Return the positions in `names` that a list keeps, each once and in the list's order.

    An entry that is itself one of the names is not taken for a glob.
    """
    positions = {name: position for position, name in enumerate(names)}
    matched: dict[int, None] = {}
    for pattern, place in _patterns(selector, key):
        if pattern in positions:
            hits = [pattern]
        else:
            hits = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
        if not hits:
            advice = "Put a list in brackets: [a, b]. " if "," in pattern else ""
            raise ConfigError(
                f"'{pattern}' matches nothing in {owner}.", f"{advice}{suggest(pattern, names)}", where=place
            )
        matched.update(dict.fromkeys(positions[name] for name in hits))
    if isinstance(selector, Drop):
        return [position for position in range(len(names)) if position not in matched]
    return list(matched)


def _patterns(selector: LabelList, key: str) -> Iterator[tuple[str, str]]:
    """Yield each name or glob, with the place where it stands."""
    for entry in selector.labels:
        if isinstance(entry, LabelRange):
            raise ConfigError(f"{key} has a range, but its labels are names.", "List them, or use a glob.")
        if isinstance(entry, LabelFile):
            yield from ((str(label), f"{key}: {entry.name}") for label in entry.labels)
        else:
            yield entry, key


def categories_by_feature_dim(plan: Plan) -> dict[str, str]:
    return {category.feature_dim: name for name, category in plan.categories.items()}
