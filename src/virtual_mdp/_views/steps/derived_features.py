"""`derived_features`: features that are computed from others, by a function or over a window in time."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from pydantic import Field

from ..._config.schema import Keys, Literals, Text
from ..._core import limits, times
from ..._core.errors import ConfigError, listing, suggest
from ..._core.function_lookup import code_digest
from ..._operations.combining.combine import append_features
from ..._operations.selecting.names import find_feature
from ..._operations.take import take_features
from ..._plan.features import GRID, Category, Feature, Run, feature_labels, ordered_dims
from ..._plan.kinds.kind import Kind
from ..._plan.kinds.settling import settled, step_of_the_weather
from ..._plan.plan import Plan
from ..._plan.runs.computed_run import Computed
from ..._reading.probing import describe
from ..label_parsing import parse_length
from ..step import Context, Step
from . import stated_kinds
from .derived_windows import Window, WindowOp, windowed

#: All the attributes that a feature has.
_ATTRIBUTES = frozenset({"units", "long_name"})


class WindowKeys(Keys):
    op: WindowOp
    over: Text
    resets: Text | None = None


class DerivedFeatureKeys(Keys):
    category: Text
    function: Text | None = None
    window: WindowKeys | None = None
    inputs: dict[str, Text]  # by the function's argument
    kwargs: Literals = Field(default_factory=dict)
    attrs: dict[str, Text] = Field(default_factory=dict)
    replace: bool = False  # It takes the place of the feature that has this name.
    store: bool = False  # A build stores its values.


def _apply(plan: Plan, by_name: Mapping[str, DerivedFeatureKeys], context: Context) -> Plan:
    choices = stated_kinds.parse_kinds(stated_kinds.STEP.value(context.keys))
    # An entry of `kinds` that matches no feature of the bases is meant for derived ones. Any other applies to
    # them only where their kind is undecided, so that `running_total: ["tp*"]` spares the differences of tp.
    unmatched = [choice for choice in choices if not stated_kinds.matches_any(plan, choice)]
    for name, keys in by_name.items():
        derived = _Derived(name, keys)
        if isinstance(method := _method(keys, derived.key), Window):
            plan = _with_window(plan, derived, method)
        else:
            plan = _with_computed(plan, derived, method)
        plan = stated_kinds.with_stated_kinds(plan, choices, only_undecided=True)
        plan = stated_kinds.with_stated_kinds(plan, unmatched)
    # By now all the features are there.
    for choice in unmatched:
        stated_kinds.refuse_unmatched(plan, choice)
    return plan


class _Derived(NamedTuple):
    """One entry: the name of a new feature, and what the config gives under it."""

    name: str
    given: DerivedFeatureKeys

    @property
    def key(self) -> str:
        return f"derived_features.{self.name}"


def _method(keys: DerivedFeatureKeys, key: str) -> str | Window:
    """Return how a feature is made: by the function with this dotted name, or by a window."""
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
    resets = parse_length(window.resets, f"{key}.resets") if window.resets else None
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
    return Window(window.op, parse_length(window.over, f"{key}.over"), resets)


def _with_computed(plan: Plan, derived: _Derived, function: str) -> Plan:
    """Add a feature that a function computes. Attributes in the config win over those that it sets."""
    category = _with_category(plan, derived).categories[derived.given.category]
    inputs = {
        argument: operand
        if isinstance(operand, Feature)
        else xr.Variable(operand.dims, operand.values, operand.attrs)
        for argument, operand in _checked_inputs(plan, derived, category).items()
    }
    length = plan.size(along) if (along := _along(plan, category)) else 1
    try:
        code_digest(function)
        run = Computed.of(length, function, inputs, derived.given.kwargs, category.dtype)
    except ConfigError as error:
        raise error.within(f"{derived.key}.function") from error.__cause__
    # The function is tried out only if the config leaves an attribute to it.
    function_attrs = {} if derived.given.attrs.keys() == _ATTRIBUTES else describe(run)
    incomplete = frozenset[int]().union(*(operand.incomplete for operand in run.operands.values()))
    return _with_feature(
        plan, derived, (run,), function_attrs, incomplete, Kind(period=step_of_the_weather(plan))
    )


def _with_window(plan: Plan, derived: _Derived, window: Window) -> Plan:
    """Add a feature that a window makes of its one input. By default it has the input's units."""
    plan = settled(plan)
    category = _with_category(plan, derived).categories[derived.given.category]
    source, *others = _checked_inputs(plan, derived, category).values()
    if others or not isinstance(source, Feature):
        raise ConfigError(
            f"{derived.key}.inputs must name one feature for its window.", "Write it as in {x: state.tp}."
        )
    feature = windowed(plan, source, category, window, derived.key)
    units = {"units": source.units}
    return _with_feature(plan, derived, feature.runs, units, feature.incomplete, feature.kind)


def _checked_inputs(plan: Plan, derived: _Derived, category: Category) -> dict[str, Feature | xr.Variable]:
    _check_place(derived, category)
    _check_arguments(derived)
    inputs = {
        argument: _find_input(plan, name, category, f"{derived.key}.inputs.{argument}")
        for argument, name in derived.given.inputs.items()
    }
    _check_size(derived, inputs.values())
    if unknown := derived.given.attrs.keys() - _ATTRIBUTES:
        raise ConfigError(
            f"{derived.key}.attrs has {listing(unknown)}, but a feature has only units and long_name.",
            "Remove the rest.",
        )
    return inputs


def _with_feature(
    plan: Plan,
    derived: _Derived,
    runs: tuple[Run, ...],
    default_attrs: Mapping[str, str],
    incomplete: frozenset[int],
    kind: Kind,
) -> Plan:
    """Put the feature last in its category, or in the place of the one that it replaces."""
    plan = _with_category(plan, derived)
    category = plan.categories[derived.given.category]
    attrs = {"units": "", "long_name": derived.name, **default_attrs, **derived.given.attrs}
    along = _along(plan, category)
    feature = Feature(
        derived.name,
        category.dims,
        category.dtype,
        along,
        runs,
        attrs,
        kind=kind,
        store=derived.given.store,
        incomplete=incomplete,
    )
    added = replace(category, features=(feature,), statistics={})
    labels = feature_labels([feature], category.feature_dim, "derived")
    plan = append_features(plan, added, xr.Dataset(coords=labels))
    if not derived.given.replace:
        return plan
    positions = list(range(len(category.features)))
    positions[category.names.index(derived.name)] = len(category.features)
    return take_features(plan, category.name, positions)


def _along(plan: Plan, category: Category) -> str | None:
    return plan.time_dim if plan.time_dim in category.dims else None


def _with_category(plan: Plan, derived: _Derived) -> Plan:
    """Add the feature's category if the Plan lacks it, so that a base can be given forcing or statics."""
    name = derived.given.category
    if name in plan.categories:
        return plan
    if name not in ("forcing", "static"):
        raise ConfigError(
            f"{derived.key}.category is '{name}'.", suggest(name, {*plan.categories, "forcing", "static"})
        )
    model = next(iter(plan.categories.values()))
    dims = (GRID,) if name == "static" else ordered_dims(set(model.dims) - {"ensemble_member"}, plan.time_dim)
    feature_dim = f"{name}_feature"
    statistics = {
        key: xr.Variable(feature_dim, np.empty(0, statistic.dtype))
        for key, statistic in model.statistics.items()
        if name != "static" or not key.is_of_differences
    }
    plan = replace(plan, coords=plan.coords.assign_coords({feature_dim: np.array([], str)}))
    return plan.with_category(
        Category(name, dims, feature_dim, model.dtype, (), {"variables_mapping_dim": feature_dim}, statistics)
    )


def _check_place(derived: _Derived, category: Category) -> None:
    if derived.given.replace and derived.name not in category.names:
        raise ConfigError(
            f"{derived.key} has `replace: true`, but there is no such {category.name} feature.",
            suggest(derived.name, category.names),
        )
    if derived.name in category.names and not derived.given.replace:
        raise ConfigError(
            f"{derived.key} is already a {category.name} feature.",
            "Choose another name, or set `replace: true`.",
        )
    if category.dtype.kind != "f":
        raise ConfigError(
            f"{derived.key} would be cut to {category.dtype}, the dtype of {category.name}.",
            "Use a category of floats.",
        )


def _check_arguments(derived: _Derived) -> None:
    remedy = "Name features and coordinates under inputs, and literals under kwargs."
    if not derived.given.inputs:
        raise ConfigError(f"{derived.key} has no inputs.", remedy)
    if repeated := derived.given.inputs.keys() & derived.given.kwargs.keys():
        raise ConfigError(f"{derived.key} has {listing(repeated)} under both inputs and kwargs.", remedy)


def _check_size(derived: _Derived, inputs: Iterable[Feature | xr.Variable]) -> None:
    """Refuse too long a chain of derived features. Runs may double at each level, so counting stops early."""
    runs = (run for operand in inputs if isinstance(operand, Feature) for run in operand.all_runs())
    if next(itertools.islice(runs, limits.DERIVATION_STEPS, None), None):
        raise ConfigError(
            f"{derived.key} depends on more than the limit of {limits.DERIVATION_STEPS:,} other fields.",
            "Store an intermediate feature in a datastore of its own, and derive from that.",
        )


def _find_input(plan: Plan, text: str, category: Category, key: str) -> Feature | xr.Variable:
    """Find an input, which is a coordinate such as `coords.time` or a feature such as `state.u10m`."""
    operand: Feature | xr.Variable
    if text.startswith("coords."):
        operand = _find_coordinate(plan, text, key)
    else:
        source, position = find_feature(plan, text, key)
        operand = source.features[position]
    if extra_dims := set(operand.dims) - set(category.dims):
        raise ConfigError(
            f"{key} is {text}, which varies over {listing(extra_dims)}, as {category.name} does not.",
            "Use another category.",
        )
    return operand


def _find_coordinate(plan: Plan, text: str, key: str) -> xr.Variable:
    variables, data_dims = plan.coords.variables.items(), set(plan.dims)
    usable = {f"coords.{name}": variable for name, variable in variables if set(variable.dims) <= data_dims}
    if text not in usable:
        raise ConfigError(f"{key} is '{text}', which {plan.name} lacks.", suggest(text, usable))
    return usable[text]


STEP = Step[Mapping[str, DerivedFeatureKeys]](
    "derived_features", dict[str, DerivedFeatureKeys], _apply, default={}
)
