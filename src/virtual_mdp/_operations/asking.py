"""Errors for a feature whose kind a step must know. They show the lines of `kinds:` that would state it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._core.errors import ConfigError, listing
from .._core.text import yaml_name
from .._plan.features import Feature
from .._plan.kinds.kind import CHOICES, KindName

MEANINGS = {
    "total": "the amount in the time step that ends at its time",
    "running_total": "the amount since a start",
    "direction": "an angle on a circle",
    "grid_vector": "along the grid's axes",
    "earth_vector": "towards the east and the north",
    "plain": "none of these",
}


class Question(NamedTuple):
    """The features to ask about, spelled as in a list under `kinds:`, and the kinds that they may have."""

    entries: str
    choices: Sequence[str]


def questions_of_names(features: Iterable[Feature]) -> list[Question]:
    """Ask about the features whose kind is undecided, with one question for each set of possible kinds."""
    names_by_choices: dict[Sequence[str], list[str]] = {}
    for feature in features:
        if choices := CHOICES.get(feature.kind.name):
            names_by_choices.setdefault(choices, []).append(yaml_name(feature.name))
    return [Question(", ".join(dict.fromkeys(names)), choices) for choices, names in names_by_choices.items()]


def questions_of_frames(features: Iterable[Feature]) -> list[Question]:
    """Ask whether vectors follow the grid's axes or the compass.

    A component whose partner is missing is left out, since no line could name the pair.
    """
    pairs = []
    for feature in features:
        half = feature.kind.component
        if half and half.frame is None and half.partner:
            names = (feature.name, half.partner) if half.axis == "x" else (half.partner, feature.name)
            pairs.append(f"[{', '.join(map(yaml_name, names))}]")
    return [Question(", ".join(dict.fromkeys(pairs)), ("grid_vector", "earth_vector"))] if pairs else []


def refuse_undecided(features: Iterable[Feature], name: KindName | None, key: str) -> None:
    """Raise if any of the features is of the undecided kind `name`."""
    undecided = [feature for feature in features if feature.kind.name == name]
    if undecided:
        described = listing(f"{one.name} ({one.units or 'no units'})" for one in undecided)
        raise asking(
            f"{key} has to know the kind of {described}, which its source does not say.",
            questions_of_names(undecided),
        )


def refuse_distorted(feature: Feature, key: str, role: str) -> None:
    """Raise if a transform has made a feature unfit for its `role`, such as "a total"."""
    if feature.is_distorted:
        steps = f"the transform {feature.transform.text}" if feature.transform else "a transform of its input"
        raise ConfigError(
            f"{key} cannot treat {feature.name} as {role}, since {steps} has made it none.",
            "Move `transform` from the base into this config, where it comes last. To treat the values as "
            "mere numbers, list the feature under `kinds.plain`.",
        )


def asking(cause: str, questions: Iterable[Question]) -> ConfigError:
    """Return an error whose remedy is a `kinds:` block with a line for each possible answer."""
    lines = [
        f"  {choice}: [{question.entries}]   # {MEANINGS[choice]}"
        for question in questions
        for choice in question.choices
    ]
    return ConfigError(cause, "\n".join(["Keep each name in one of these lines:", "kinds:", *lines]))
