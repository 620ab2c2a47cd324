"""Proving that a copy equals the view that would replace it: in its units, its labels and every value."""

from ..._core.tasks import Runner
from ..._core.units import same_units
from ..._plan.features import GRID
from ..._plan.plan import Plan
from .value_differences import Comparison


def first_difference(copy: Plan, view: Plan, runner: Runner) -> str | None:
    """Compare every value, bit for bit, and all that labels them. Describe the first difference, if any."""
    if difference := _difference_in_features(copy, view) or _difference_in_coords(copy, view):
        return difference
    for name, category in copy.categories.items():
        if not category.features:
            continue
        comparison = Comparison.bit_for_bit(copy, view, name)
        if found := comparison.differences(runner, stop_at_first=True):
            in_copy, in_view = found.first.texts
            return f"{name} {comparison.place_text(copy, found.first)} is {in_copy}, against {in_view}"
    return None


def _difference_in_features(copy: Plan, view: Plan) -> str | None:
    for name, category in copy.categories.items():
        if category.dtype != view.categories[name].dtype:
            return f"{name} is {category.dtype}, against {view.categories[name].dtype}"
        for feature, counterpart in zip(category.features, view.categories[name].features, strict=True):
            copy_units, view_units = feature.attrs.get("units"), counterpart.attrs.get("units")
            if not same_units(copy_units, view_units):
                return f"{name} {feature.name} has the units '{copy_units}', against '{view_units}'"
    return None


def _difference_in_coords(copy: Plan, view: Plan) -> str | None:
    ignored = _labels_that_may_differ(copy)
    for name, variable in copy.coords.variables.items():
        if name in ignored:
            continue
        if name not in view.coords.variables:
            return f"its variable {name} is not in the base"
        if not variable.equals(view.coords.variables[name]):
            return f"its variable {name} differs"
    return None


def _labels_that_may_differ(copy: Plan) -> set[str]:
    """Name the labels that mdp makes anew for each dataset: `grid_index`, long names and source names."""
    feature_dims = [category.feature_dim for category in copy.categories.values()]
    return {GRID, *(f"{dim}_{label}" for dim in feature_dims for label in ("long_name", "source_dataset"))}
