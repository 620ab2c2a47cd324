"""What a build finds out about a config's transforms: what `fill` needs, and that every value fits them.

All of it follows from moments, so it is cached, and after an append only the new steps are read.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from .._core.arrays import Array, as_indexer
from .._core.errors import ConfigError
from .._integrity.chunks.working_ledger import WorkingLedger
from .._operations.selecting.names import FullName
from .._operations.values.fills import Filling, before_the_mean, before_the_steps, has_fill
from .._plan.features import GRID, Feature
from .._plan.plan import Plan
from .._plan.runs.cutting import cut_features
from .._plan.statistic_origins import TRAIN
from .._reading.reader import Reader
from . import moments
from .cached_moments import Question, summarise

_Summary: TypeAlias = Callable[[Array], float]


def newly_transformed(plan: Plan) -> dict[FullName, Feature]:
    """Return the features to which the last config gave steps."""
    features = (
        (name, plan.categories[name].features[column]) for name, column in sorted(plan.newly_transformed)
    )
    return {(name, feature.name): feature for name, feature in features}


def check_every_value(plan: Plan, ledger: WorkingLedger) -> None:
    """Raise if a step has no result for some value. A field that has moments has been through its steps."""
    by_category: dict[str, list[Feature]] = {}
    for (category, _), feature in newly_transformed(plan).items():
        by_category.setdefault(category, []).append(feature)
    readers = [Reader.of(plan, category, features) for category, features in by_category.items()]
    summarise(plan, [_of_every_field(reader, len) for reader in readers], ledger)


def measured_fillings(plan: Plan, ledger: WorkingLedger) -> dict[FullName, Filling]:
    """Take the means that are not lent, and find the masks of NaN that are the same in every field."""
    filled = {name: feature for name, feature in newly_transformed(plan).items() if has_fill(feature)}
    masks = {
        name: mask for name, one in filled.items() if (mask := _first_mask(plan, name[0], one)) is not None
    }
    questions: dict[tuple[FullName, str], Question[float]] = {}
    for name, feature in filled.items():
        if unfilled := before_the_mean(feature):
            questions[name, "mean"] = _mean_of_train(plan, name[0], unfilled)
        if name in masks:
            # No field has fewer values than the first, and none has any where the first has NaN.
            whole = Reader.of(plan, name[0], [before_the_steps(feature)])
            points = np.flatnonzero(masks[name])
            masked = replace(
                whole,
                features=cut_features(whole.features, GRID, points),
                sizes={**whole.sizes, GRID: len(points)},
            )
            questions[name, "fewest"] = _of_every_field(whole, lambda table: table[..., moments.COUNT].min())
            questions[name, "masked"] = _of_every_field(masked, lambda table: table[..., moments.COUNT].max())
    answers = summarise(plan, list(questions.values()), ledger)
    found = {asked: answer for asked, (answer,) in zip(questions, answers, strict=True)}

    def filling(name: FullName) -> Filling:
        mean, mask = found.get((name, "mean")), masks.get(name)
        if mean is not None and not np.isfinite(mean):
            raise ConfigError(
                f"transform: `fill: mean` of {name[1]} is {mean}, as its train split has no value, or an "
                "infinite one.",
                "Fill it with a number, or from another feature.",
            )
        is_fixed = mask is not None and (found[name, "fewest"], found[name, "masked"]) == ((~mask).sum(), 0)
        return Filling(mean, mask if is_fixed else None)

    return {name: filling(name) for name in filled}


def _first_mask(plan: Plan, category: str, feature: Feature) -> Array | None:
    """Read where the first field is NaN before the feature's last steps. Return None if that is nowhere."""
    reader = Reader.of(plan, category, [before_the_steps(feature)])
    if GRID not in reader.sizes:
        return None
    mask = np.isnan(reader.read({dim: range(1) for dim in reader.sizes if dim != GRID})).ravel()
    return mask if mask.any() else None


def _mean_of_train(plan: Plan, category: str, feature: Feature) -> Question[float]:
    if feature.along and not plan.period(TRAIN):
        raise ConfigError(
            f"transform: `fill: mean` of {feature.name} needs a train split, and none has a time step here.",
            "Define one under `splitting`, borrow the mean by `statistics: {from: ...}`, or give a number.",
        )
    steps = np.array(plan.split_steps(TRAIN) if feature.along else range(1))

    def mean(table: Array) -> float:
        return float(moments.reduce(table[as_indexer(steps)], "mean", tuple(range(table.ndim - 1))))

    return _of_every_field(Reader.of(plan, category, [feature]), mean)


def _of_every_field(reader: Reader, summary: _Summary) -> Question[float]:
    def summary_of(feature: Feature, tables: Mapping[int, Array]) -> float:
        return summary(tables[0])

    return Question(reader, [(0, np.arange(reader.features[0].length))], summary_of)
