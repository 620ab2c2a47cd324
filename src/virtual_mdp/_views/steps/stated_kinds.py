"""`kinds`: what a config says its features are, which overrides their sources."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, get_args

from ..._config.schema import KindsKeys
from ..._core.errors import ConfigError
from ..._operations.selecting.names import FeaturePlace, match_features
from ..._plan.kinds.kind import AMOUNTS, CHOICES, Component, Frame, Kind, KindName
from ..._plan.kinds.settling import settled
from ..._plan.plan import Plan
from ..step import Context, Step

_KINDS_OF_ONE_FEATURE = [name for name in get_args(KindName) if name not in CHOICES]
_FRAMES: tuple[Frame, ...] = ("grid", "earth")


def _apply(plan: Plan, keys: KindsKeys, context: Context) -> Plan:
    """Set the kinds. A name that matches nothing may be of a derived feature, so that step checks it."""
    return with_stated_kinds(plan, parse_kinds(keys))


class Choice(NamedTuple):
    """An entry such as `total: [tp]`, which has a `name`, or `grid_vector: [[u*, v*]]`, which has a `frame`.

    The two globs of a vector pair the names whose starred parts are equal.
    """

    key: str
    patterns: Sequence[str]
    name: KindName | None = None
    frame: Frame | None = None


class _Claim(NamedTuple):
    """What one entry says of one feature: its kind, or which component of a vector it is."""

    key: str
    name: KindName | None
    component: Component | None


def parse_kinds(keys: KindsKeys | None) -> list[Choice]:
    if keys is None:
        return []
    choices = [
        Choice(f"kinds.{name}", [pattern], name=name)
        for name in _KINDS_OF_ONE_FEATURE
        for pattern in getattr(keys, name)
    ]
    for frame in _FRAMES:
        for pair in getattr(keys, f"{frame}_vector"):
            if len(pair) != 2:
                raise ConfigError(
                    f"kinds.{frame}_vector has [{', '.join(pair)}], which is no pair.",
                    'Give each its two components, with x or east first: [[u10m, v10m], ["u*", "v*"]].',
                )
            choices.append(Choice(f"kinds.{frame}_vector", pair, frame=frame))
    return choices


def with_all_kinds(plan: Plan, keys: KindsKeys | None) -> Plan:
    """Apply the `kinds` of an mdp config. All its features exist by then, so every entry has to match."""
    choices = parse_kinds(keys)
    for choice in choices:
        refuse_unmatched(plan, choice)
    return with_stated_kinds(plan, choices)


def with_stated_kinds(plan: Plan, choices: Sequence[Choice], only_undecided: bool = False) -> Plan:
    """Set the kinds of the features that the entries match. An entry may match nothing.

    With `only_undecided`, a kind that is already known stays.
    """
    if not choices:
        return plan
    plan = settled(plan)
    claims: dict[FeaturePlace, list[_Claim]] = {}
    for choice in choices:
        for place, claim in _claims(plan, choice):
            claims.setdefault(place, []).append(claim)
    for name, category in plan.categories.items():
        features = list(category.features)
        for column, feature in enumerate(features):
            if own := list(dict.fromkeys(claims.get(FeaturePlace(name, column), ()))):
                _check_agreement(feature.name, own)
                features[column] = replace(feature, kind=_stated(feature.kind, own, only_undecided))
        plan = plan.with_category(replace(category, features=tuple(features)))
    return plan


def matches_any(plan: Plan, choice: Choice) -> bool:
    return any(_claims(plan, choice))


def refuse_unmatched(plan: Plan, choice: Choice) -> None:
    if matches_any(plan, choice):
        return
    for pattern in choice.patterns:
        match_features(plan, pattern, choice.key)
    raise ConfigError(
        f"{choice.key} pairs nothing in {plan.name}: two names pair where their starred parts are equal.",
        'Give both as many stars, as in ["u*", "v*"].',
    )


def _claims(plan: Plan, choice: Choice) -> Iterator[tuple[FeaturePlace, _Claim]]:
    if choice.name:
        for place in _matching(plan, choice.patterns[0]):
            yield place, _Claim(choice.key, choice.name, None)
        return
    firsts, seconds = (_by_starred_parts(plan, pattern) for pattern in choice.patterns)
    for parts in firsts.keys() & seconds.keys():
        for first in firsts[parts]:
            # Where two categories have a feature of that name, each pairs within its own.
            second = min(seconds[parts], key=lambda place: place.category != first.category)
            yield first, _Claim(choice.key, None, Component("x", choice.frame, second.name_in(plan)))
            yield second, _Claim(choice.key, None, Component("y", choice.frame, first.name_in(plan)))


def _matching(plan: Plan, pattern: str) -> list[FeaturePlace]:
    with contextlib.suppress(ConfigError):
        return match_features(plan, pattern, "kinds")
    return []


def _by_starred_parts(plan: Plan, pattern: str) -> dict[tuple[str, ...], list[FeaturePlace]]:
    """Group the features that a glob matches by the text that its wildcards stand for."""
    found: dict[tuple[str, ...], list[FeaturePlace]] = {}
    for place in _matching(plan, pattern):
        own = re.escape(pattern.removeprefix(f"{place.category}."))
        starred = re.fullmatch(own.replace(r"\*", "(.*)").replace(r"\?", "(.)"), place.name_in(plan))
        if starred:
            found.setdefault(starred.groups(), []).append(place)
    return found


def _check_agreement(feature: str, claims: Sequence[_Claim]) -> None:
    """Raise if several entries name one feature, unless one makes it a total and one a vector's component."""
    names = [claim.name for claim in claims if claim.name]
    if len(claims) > 2 or (len(claims) == 2 and (len(names) != 1 or names[0] not in AMOUNTS)):
        keys = " and ".join(dict.fromkeys(claim.key for claim in claims))
        raise ConfigError(
            f"{feature} is named twice, under {keys}.",
            "Leave it in one place, and narrow any glob that matches it in the other.",
        )


def _stated(kind: Kind, claims: Sequence[_Claim], only_undecided: bool) -> Kind:
    """Apply the claims to a kind. Its period, resets and formula stay as the source gave them."""
    for claim in claims:
        if claim.component is None:
            if kind.name in CHOICES or not only_undecided or (claim.name == "plain" and kind.is_undecided):
                kind = replace(
                    kind, name=claim.name, component=kind.component if claim.name in AMOUNTS else None
                )
        elif not (only_undecided and kind.component and kind.component.frame):
            kind = replace(
                kind, name=kind.name if kind.name in AMOUNTS else "plain", component=claim.component
            )
    return kind


STEP = Step[KindsKeys](
    "kinds",
    KindsKeys,
    _apply,
    recipe=lambda keys, _: keys.model_dump(exclude_defaults=True),
    also_for=("concat",),
)
