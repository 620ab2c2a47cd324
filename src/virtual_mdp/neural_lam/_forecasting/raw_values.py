"""Looking at transformed features as the files have them.

A `fill` hides a missing field from the check of a model's inputs, and a `log` or a `clip` hides a fill value.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from ..._core.arrays import Array
from ..._core.errors import listing
from ..._operations.values.physical import before_transforms, is_weighted_after_transform
from ..._plan.features import GRID, Feature
from ..._plan.plan import Plan
from ..._plan.transforms.in_datasets import masks_in
from ..._plan.transforms.transform import Transform
from ..._reading.reader import Reader
from ..._storage.disk.checkpoint_record import Record, masks_of
from .._training.checkpoints import recorded_transforms

# The fill values of files lie above this.
_LARGEST = 1e18


def bad_values(values: Array, names: Sequence[str]) -> str | None:
    """Name the features that would spoil a forecast, among values over (point, feature)."""
    is_bad = ~(np.abs(values) < _LARGEST).all(axis=0)
    return f"NaN or huge values in {listing(np.array(names)[is_bad], most=5)}" if is_bad.any() else None


class RawValues:
    """The transformed features of one category. A field is chosen by its position along each dimension."""

    def __init__(self, plan: Plan, category: str, record: Record) -> None:
        self._plan, self._category = plan, category
        self._features = [feature for feature in plan.categories[category].features if feature.transform]
        masks = masks_of(record, plan.grid.size)
        #: By feature, the points that were NaN throughout the training, if it had no others.
        self._usual_nan = {
            name: _fixed_nan(transform, masks)
            for name, transform in recorded_transforms(record, category).items()
        }

    def fault(
        self, field: Mapping[str, int], points: Array, earlier: Mapping[str, int] | None = None
    ) -> str | None:
        """Say what a transform hides at these points of a field.

        A feature without a fixed mask may have NaN anywhere, but not everywhere, unless `earlier` has too.
        """
        for feature in self._features if len(points) else ():
            name, values = feature.name, self._read(feature, field, points)
            is_nan, usual = np.isnan(values), self._usual_nan.get(name)
            if bad := bad_values(values[~is_nan, None], [name]):
                return f"{bad} before its transform"
            # A mask that was moved to a new grid also has points that are only partly filled, and in a
            # cutout it says nothing of a part whose NaN vary.
            is_moved = is_weighted_after_transform(feature)
            if usual is None or (is_moved and not usual[points].any()):
                if is_nan.all() and not (earlier and np.isnan(self._read(feature, earlier, points)).all()):
                    return f"only NaN in {name} before its `fill`"
            elif more := np.count_nonzero(is_nan & ~usual[points]):
                return f"NaN in {name} before its `fill`, at {more:,} points that had values in training"
            elif not is_moved and (fewer := np.count_nonzero(~is_nan & usual[points])):
                return f"values in {name} at {fewer:,} points that were NaN in training, before its `fill`"
        return None

    def _read(self, feature: Feature, field: Mapping[str, int], points: Array) -> Array:
        raw = before_transforms(feature)
        selection = {dim: range(position, position + 1) for dim, position in field.items()}
        values = Reader.of(self._plan, self._category, [raw or feature]).read({**selection, GRID: points})
        if raw is not None or feature.transform is None:
            return values.ravel()
        # A copy has only the results, and the mask of what was filled if that is fixed.
        masks = {name: mask.values[points] for name, mask in masks_in(self._plan.coords).items()}
        return feature.transform.undo(values.ravel(), masks)


def _fixed_nan(transform: Transform, masks: Mapping[str, Array]) -> Array | None:
    return next((masks[name] for name in transform.masks if name in masks), None)
