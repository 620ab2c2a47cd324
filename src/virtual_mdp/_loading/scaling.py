"""The mean and the std by which each feature is standardised."""

from typing import NamedTuple

import numpy as np

from .._core.arrays import Array
from .._core.errors import ConfigError, listing
from .._core.text import build_text
from .._plan.features import Category
from .._plan.plan import Plan
from .._plan.statistic_origins import TRAIN, StatisticKey
from .._statistics.suitability import recompute_key

_KEYS = (StatisticKey(TRAIN, "mean"), StatisticKey(TRAIN, "std"))
_OR_LEAVE_IT = "Or give standardize=False."


class Scaling(NamedTuple):
    """Both are float32, over the features."""

    mean: Array
    std: Array

    def apply(self, values: Array) -> None:
        """Standardise in place. `values` are over (step, feature, point)."""
        for fields in values:
            # A step at a time is still in the processor's cache for the second pass.
            fields -= self.mean[:, None]
            fields /= self.std[:, None]


def lacks_scaling(category: Category) -> bool:
    return any(key not in category.statistics or category.lacking(key) for key in _KEYS)


def scaling_of(plan: Plan, category: Category) -> Scaling:
    """Take the train split's statistics. Those that are by member, lead time or point are pooled."""
    if lacks_scaling(category):
        raise ConfigError(
            f"{plan.name} has no mean and std of {category.name} for the train split, to standardise with.",
            "Ask for them under `splitting.splits.train.compute_statistics`, set "
            f"`statistics: {recompute_key(plan)}`, and run {build_text(plan.name)}. {_OR_LEAVE_IT}",
        )
    means, stds = (category.statistics[key].astype(float) for key in _KEYS)
    if category.feature_dim not in means.dims:
        raise ConfigError(
            f"{plan.name} has one mean for all the features of {category.name}.",
            f"Leave {category.feature_dim} out of `compute_statistics.dims`. {_OR_LEAVE_IT}",
        )
    others = [dim for dim in means.dims if dim != category.feature_dim]
    mean = means.mean(others)
    variance = (stds**2 + (means - mean) ** 2).mean(others)
    scaling = Scaling(mean.values.astype(np.float32), np.sqrt(variance.values).astype(np.float32))
    # Rounding can leave a constant with a std in the last bit of its mean.
    varies = np.isfinite(scaling.std) & (scaling.std > np.finfo(np.float32).eps * np.abs(scaling.mean))
    if not varies.all():
        found = (f"{category.names[at]} ({scaling.std[at]:g})" for at in np.flatnonzero(~varies))
        raise ConfigError(
            f"{plan.name} cannot be standardised, since the std is zero or not finite for {category.name} "
            f"{listing(found)}.",
            f"Leave those features out under `subsetting.{category.feature_dim}`. {_OR_LEAVE_IT}",
        )
    return scaling
