"""Turning the keys of a virtual config into the selectors that operations take.

This cannot happen when the file is loaded, because the Plan's dimensions decide what a key means.
"""

import math
from collections.abc import Mapping, Sequence

from .._config.schema import (
    DerivedFeatureKeys,
    InterpolateKeys,
    KindsKeys,
    SplitKeys,
    SplittingKeys,
    check_keys,
    unknown_key,
)
from .._config.yaml_values import plain, text_of
from .._core import times
from .._core.errors import ConfigError
from .._operations.names import find_feature
from .._operations.selectors import (
    Area,
    CategoryChoice,
    CoordinateName,
    DerivedFeature,
    DimensionSelector,
    FeatureName,
    FeatureSelector,
    GridAxisSelector,
    Interpolation,
    KindChoice,
    Mask,
    PairChoice,
    Renaming,
    Selector,
    Split,
    Splitting,
    TrimEdge,
    Window,
)
from .._plan.axis import as_number
from .._plan.features import GRID, LEAD
from .._plan.kinds.kind import Frame, KindName
from .._plan.plan import Plan
from .._plan.statistic_origins import StatisticsRequest
from .label_parsing import parse_label_list, parse_labels, whole_number

_SIDES = ("north", "west", "south", "east")
_KINDS_OF_ONE_FEATURE: tuple[KindName, ...] = (
    "plain",
    "direction",
    "code",
    "total",
    "running_total",
    "clock",
)
_FRAMES: tuple[Frame, ...] = ("grid", "earth")


def parse_categories(categories: Mapping[str, Sequence[str]]) -> list[CategoryChoice]:
    return [CategoryChoice(category, tuple(patterns)) for category, patterns in categories.items()]


def parse_kinds(keys: KindsKeys | None) -> list[KindChoice | PairChoice]:
    if keys is None:
        return []
    choices: list[KindChoice | PairChoice] = [
        KindChoice(name, pattern) for name in _KINDS_OF_ONE_FEATURE for pattern in getattr(keys, name)
    ]
    for frame in _FRAMES:
        for pair in getattr(keys, f"{frame}_vector"):
            if len(pair) != 2:
                raise ConfigError(
                    f"kinds.{frame}_vector has [{', '.join(pair)}], which is no pair.",
                    'Give each its two components, with x or east first: [[u10m, v10m], ["u*", "v*"]].',
                )
            choices.append(PairChoice(frame, tuple(pair)))
    return choices


def parse_subsetting(subsetting: Mapping[str, object], plan: Plan) -> dict[str, Selector]:
    """Return a selector for each key. A dimension of the data wins over `area` or `mask` of that name."""
    return {name: _selector(name, given, plan) for name, given in subsetting.items()}


def _selector(name: str, given: object, plan: Plan) -> Selector:
    key, categories = f"subsetting.{name}", _categories_by_feature_dim(plan)
    if name in categories:
        return FeatureSelector(categories[name], parse_label_list(given, key))
    if name == plan.time_dim or name in plan.dims:
        return DimensionSelector(name, parse_labels(given, plan.axis(name), key))
    if name in plan.grid_axes:
        return GridAxisSelector(name, parse_labels(given, plan.axis(name), key))
    if name == "area":
        return _area(given, key)
    if name == "mask":
        return _mask(given, plan, key)
    if name == "trim_edge":
        return TrimEdge(
            whole_number(given, key, 0, "It takes the number of points to leave out on each side.")
        )
    if name in ("x", "y", *(plan.grid.lat_lon or ())):
        raise _not_a_grid_axis(name, plan, key)
    if name in ("analysis_time", LEAD) and plan.time_dim == "time" and plan.lead_dim is None:
        raise ConfigError(
            f"{key} cannot be used: by then there is one series in `time`, and no runs or lead times.",
            "Select by `time`. To choose runs before `valid_times`, use a view of them as the base.",
        )
    raise unknown_key(key, name, [*categories, *plan.dims, *plan.grid_axes, "area", "mask", "trim_edge"])


def _categories_by_feature_dim(plan: Plan) -> dict[str, str]:
    return {category.feature_dim: name for name, category in plan.categories.items()}


def _not_a_grid_axis(name: str, plan: Plan, key: str) -> ConfigError:
    if len(plan.grid_axes) < 2:
        return ConfigError(
            f"{key} cannot be used: {plan.name} has an unstructured grid, with no {name} axis.",
            "Use `area` or `mask`.",
        )
    axes = " and ".join(plan.grid_axes)
    return ConfigError(
        f"{key} cannot be used: the grid of {plan.name} is stacked from {axes}.", "Use those, or `area`."
    )


def _area(given: object, key: str) -> Area:
    sides = given if isinstance(given, Mapping) else {}
    check_keys(sides, _SIDES, key)
    if any(sides.get(side) is None for side in _SIDES):
        raise ConfigError(
            f"{key} needs all four sides.", "Write it as in {north: 58, west: 7, south: 54, east: 13}."
        )
    return Area(**{side: text_of(plain(sides[side])) for side in _SIDES})


def _mask(given: object, plan: Plan, key: str) -> Mask:
    example = "Write it as in {feature: static.lsm, min: 0.5}."
    if not isinstance(given, Mapping):
        raise ConfigError(f"{key} is not a mapping.", example)
    check_keys(given, ("feature", "min", "max"), key)
    minimum, maximum = given.get("min"), given.get("max")
    if given.get("feature") is None or (minimum is None and maximum is None):
        raise ConfigError(f"{key} needs a feature, and a min or a max.", example)
    feature = FeatureName(text_of(given["feature"]))
    category, _ = find_feature(plan, feature, f"{key}.feature")
    if category.dims != (GRID,):
        raise ConfigError(
            f"{key}.feature is {feature.text}, which is not static.", "A mask must be the same at all times."
        )
    return Mask(
        feature,
        -math.inf if minimum is None else as_number(minimum, f"{key}.min"),
        math.inf if maximum is None else as_number(maximum, f"{key}.max"),
    )


def parse_rename(rename: Mapping[str, Mapping[str, str]], plan: Plan) -> list[Renaming]:
    categories = _categories_by_feature_dim(plan)
    check_keys(rename, categories, "rename")
    return [Renaming(categories[feature_dim], new_names) for feature_dim, new_names in rename.items()]


def parse_splitting(keys: SplittingKeys) -> Splitting:
    return Splitting(keys.dim, {name: _split(split_keys) for name, split_keys in keys.splits.items()})


def _split(keys: SplitKeys) -> Split:
    wanted = keys.compute_statistics
    request = StatisticsRequest(tuple(wanted.ops), tuple(wanted.dims)) if wanted else None
    return Split(keys.start, keys.end, request)


def parse_derived_feature(name: str, keys: DerivedFeatureKeys) -> DerivedFeature:
    return DerivedFeature(
        name=name,
        category=keys.category,
        method=_method(keys, f"derived_features.{name}"),
        inputs={argument: _input_name(text) for argument, text in keys.inputs.items()},
        kwargs=keys.kwargs,
        attrs=keys.attrs,
        replace=keys.replace,
        store=keys.store,
    )


def _method(keys: DerivedFeatureKeys, key: str) -> str | Window:
    if keys.window is None:
        if keys.function is None:
            raise ConfigError(f"{key}.function is missing.", "Add it, or a `window`.")
        return keys.function
    if keys.function is not None or keys.kwargs:
        raise ConfigError(
            f"{key} has both a window and {'kwargs' if keys.function is None else 'a function'}.",
            "Keep one. A later feature may apply a function to this one.",
        )
    window, key = keys.window, f"{key}.window"
    resets = _length(window.resets, f"{key}.resets") if window.resets else None
    if resets and window.op != "difference":
        raise ConfigError(
            f"{key}.resets is given, but only `op: difference` takes totals apart.",
            f"Make the difference a feature of its own, and take the {window.op} of that.",
        )
    if resets and times.DAY % resets:
        raise ConfigError(
            f"{key}.resets is {window.resets}, which does not divide a day.",
            "Totals start again at multiples of it from midnight. Use a period such as PT6H or P1D.",
        )
    return Window(window.op, _length(window.over, f"{key}.over"), resets)


def _length(text: str, key: str) -> int:
    if not 0 < (length := times.duration(text, key)) < 2**62:
        raise ConfigError(f"{key} is {text}.", "Give a length of time such as PT6H.")
    return length


def parse_interpolation(keys: InterpolateKeys) -> Interpolation:
    if keys.step is None and keys.max_gap is None:
        raise ConfigError("interpolate has neither a step nor a max_gap.", "Write it as in {step: PT1H}.")
    return Interpolation(
        None if keys.step is None else _length(keys.step, "interpolate.step"),
        None if keys.max_gap is None else _length(keys.max_gap, "interpolate.max_gap"),
    )


def parse_factors(coarsen: object) -> dict[str, int]:
    if not isinstance(coarsen, Mapping):
        raise ConfigError("coarsen is not a mapping.", "Give a factor for each axis, as in {x: 2, y: 2}.")
    remedy = "It takes the number of points in a block along that axis, from 1 up."
    return {axis: whole_number(factor, f"coarsen.{axis}", 1, remedy) for axis, factor in coarsen.items()}


def _input_name(text: str) -> FeatureName | CoordinateName:
    return CoordinateName(text.removeprefix("coords.")) if text.startswith("coords.") else FeatureName(text)
