"""Reading the values of `transform` and `units`, and finding the features that their keys name."""

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

from ..._config.schema import Keys, as_list, check_keys
from ..._config.yaml_values import YamlValue, text_of
from ..._core.errors import ConfigError, suggest
from ..._operations.selecting.names import FullName, match_features
from ..._operations.values.conversions import WantedUnits
from ..._plan.plan import Plan
from ..._plan.transforms.arithmetic import Clip, Fill, Log, Logit, Power, Scale, TransformStep

#: A step as a config has it. How to convert units is known only once its feature is.
WantedStep: TypeAlias = TransformStep | WantedUnits
Value = TypeVar("Value")

_EXAMPLES = {
    "units": "{units: mm}",
    "scale": "{scale: {by: 0.01, offset: -1}}",
    "clip": "{clip: {min: 0, max: 1}}",
    "log": "{log: {offset: 0.1}}",
    "sqrt": "sqrt",
    "power": "{power: 0.25}",
    "logit": "logit",
    "fill": "{fill: mean}, {fill: 0} or {fill: state.skt}",
}


def parse_units(given: YamlValue, key: str) -> WantedUnits:
    texts = given if isinstance(given, dict) else {"to": given}
    check_keys(texts, ("from", "to"), key)
    is_text = (not isinstance(text, dict | list | None) and text_of(text).strip() for text in texts.values())
    if not texts or not all(is_text):
        raise ConfigError(
            f"{key} gives no units.",
            "Write them as in `K`, or as in `{from: degC, to: K}` to overrule a source.",
        )
    source = text_of(texts["from"]) if "from" in texts else None
    return WantedUnits(text_of(texts.get("to", source)), source)


def parse_steps(given: YamlValue, key: str) -> tuple[WantedStep, ...]:
    entries = [] if given is None else as_list(given)
    steps = tuple(_step(entry, f"{key}[{number}]") for number, entry in enumerate(entries))
    for fill in [step for step in steps if isinstance(step, Fill)][:-1]:
        if not fill.is_by_feature:
            raise ConfigError(
                f"{key} has another `fill` after `{fill.text}`, which leaves no NaN.", "Remove one of them."
            )
    return steps


def _step(entry: YamlValue, key: str) -> WantedStep:
    if isinstance(entry, dict) and len(entry) != 1:
        raise ConfigError(
            f"{key} has {len(entry)} steps in one mapping.",
            "List them in their order, as in [{clip: {min: 0}}, {log: {offset: 0.1}}].",
        )
    name, given = next(iter(entry.items())) if isinstance(entry, dict) else (text_of(entry), None)
    if name not in _EXAMPLES:
        raise ConfigError(f"{key} is '{name}', which is no step of a transform.", suggest(name, _EXAMPLES))
    key = f"{key}.{name}"

    def wrong(cause: str) -> ConfigError:
        return ConfigError(f"{key} {cause}.", f"Write it as in {_EXAMPLES[name]}.")

    def numbers(*known: str) -> dict[str, float]:
        if not isinstance(given, dict | None) or (given and not known):
            raise wrong("has a value of the wrong kind")
        check_keys(given or {}, known, key)
        return {part: _number(value, wrong) for part, value in (given or {}).items()}

    match name:
        case "units":
            return parse_units(given, key)
        case "scale":
            scale = Scale(**numbers("by", "offset"))  # type: ignore[arg-type]
            if not given or not scale.by:
                raise wrong("needs an `offset`, or a `by` other than 0")
            return scale
        case "clip":
            bounds = numbers("min", "max")
            if not bounds or bounds.get("min", -math.inf) >= bounds.get("max", math.inf):
                raise wrong("needs a `min`, a `max`, or a `min` below a `max`")
            return Clip(bounds.get("min"), bounds.get("max"))
        case "log":
            return Log(numbers("offset").get("offset", 0.0))
        case "power":
            if not (exponent := _number(given, wrong)):
                raise wrong("is 0, which would make every value 1")
            return Power(exponent)
        case "fill":
            return Fill(str(given) if isinstance(given, str) else _number(given, wrong))
    numbers()
    return Power(0.5) if name == "sqrt" else Logit()


def _number(given: YamlValue, wrong: Callable[[str], ConfigError]) -> float:
    if isinstance(given, bool) or not isinstance(given, int | float) or not math.isfinite(given):
        raise wrong("needs a finite number")
    return float(given)


def filler_names(keys: Keys) -> set[str]:
    """Return the features that a config's `transform` fills from, such as `state.skt`."""
    steps = (step for steps in getattr(keys, "transform", {}).values() for step in steps)
    return {str(step.source) for step in steps if isinstance(step, Fill) and step.is_by_feature}


def by_feature(plan: Plan, by_pattern: Mapping[str, Value], key: str) -> dict[FullName, tuple[str, Value]]:
    """Find the entry that holds for each feature, with its key. A name wins over a glob.

    Raises ConfigError for an entry that matches nothing, and where two of equal rank disagree.
    """
    matching: dict[FullName, list[str]] = {}
    for pattern in by_pattern:
        for place in match_features(plan, pattern, key):
            matching.setdefault((place.category, place.name_in(plan)), []).append(pattern)
    chosen = {}
    for name, patterns in matching.items():
        first, *others = [pattern for pattern in patterns if pattern in (name[1], ".".join(name))] or patterns
        for other in (other for other in others if by_pattern[other] != by_pattern[first]):
            raise ConfigError(
                f"{key}.{first} and {key}.{other} both match {name[1]}, and differ.",
                "Narrow one, or give the feature a single entry under its name, which wins over any glob.",
            )
        chosen[name] = f"{key}.{first}", by_pattern[first]
    return chosen
