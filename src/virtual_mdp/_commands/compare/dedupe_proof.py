"""Proving that a copy equals the view that would replace it: in its units, its labels and every value."""

from collections.abc import Iterator

from ..._core.tasks import Runner
from ..._core.units import same_units
from ..._plan.features import GRID
from ..._plan.plan import Plan
from ..._plan.transforms.transform import same_transform, transform_text
from .value_differences import Comparison


def differences(copy: Plan, view: Plan) -> Iterator[str]:
    """Compare all that labels the values, and then every value, bit for bit. Describe what differs.

    Take only the first, since each comparison relies on those before it.
    """
    for name, category in copy.categories.items():
        if category.dtype != view.categories[name].dtype:
            yield f"{name} is {category.dtype}, against {view.categories[name].dtype}"
        for feature, counterpart in zip(category.features, view.categories[name].features, strict=True):
            copy_units, view_units = feature.attrs.get("units"), counterpart.attrs.get("units")
            if not same_transform(feature.transform, counterpart.transform):
                texts = [transform_text(one.transform) for one in (feature, counterpart)]
                yield f"{name} {feature.name} has {texts[0]}, against {texts[1]}"
            if not same_units(copy_units, view_units):
                yield f"{name} {feature.name} has the units '{copy_units}', against '{view_units}'"
    ignored = _labels_that_may_differ(copy)
    for label, variable in copy.coords.variables.items():
        if label in ignored:
            continue
        if label not in view.coords.variables:
            yield f"its variable {label} is not in the base"
        elif not variable.equals(view.coords.variables[label]):
            yield f"its variable {label} differs"
    for name, category in copy.categories.items():
        if category.features:
            comparison = Comparison.bit_for_bit(copy, view, name)
            if found := comparison.differences(Runner(), stop_at_first=True):
                in_copy, in_view = found.first.texts
                yield f"{name} {comparison.place_text(copy, found.first)} is {in_copy}, against {in_view}"


def _labels_that_may_differ(copy: Plan) -> set[str]:
    """Name the labels that mdp makes anew for each dataset: `grid_index`, long names and source names."""
    feature_dims = [category.feature_dim for category in copy.categories.values()]
    return {GRID, *(f"{dim}_{label}" for dim in feature_dims for label in ("long_name", "source_dataset"))}
