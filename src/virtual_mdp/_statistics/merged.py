"""Statistics from cached moments."""

from collections.abc import Mapping, Sequence

import numpy as np

from .._core.arrays import Array, as_indexer
from .._evidence.survey import Survey
from .._plan.features import Feature
from .._plan.statistic_origins import StatisticKey
from .._reading.footprints import leading_dims
from .._reading.reader import Reader
from . import moments
from .cached_moments import summarise
from .wanted import WantedStatistic, over_all_times


def from_moments(
    reader: Reader, wanted: list[WantedStatistic], unbroken: Array, survey: Survey
) -> dict[StatisticKey, Array]:
    """`unbroken` has, for each time step, how many come before it without a gap."""

    def merge_all(feature: Feature, tables: Mapping[int, Array]) -> dict[StatisticKey, Array]:
        return {
            statistic.key: _merge(tables[statistic.order], statistic, leading_dims(feature))
            for statistic in wanted
        }

    needs = [(statistic.order, statistic.steps) for statistic in wanted]
    by_column = summarise(reader, needs, unbroken, survey, merge_all)
    return {
        statistic.key: np.stack([values[statistic.key] for values in by_column], -1) for statistic in wanted
    }


def _merge(table: Array, wanted: WantedStatistic, leading: Sequence[str | None]) -> Array:
    axes = tuple(axis for axis, dim in enumerate(leading) if dim is None or dim in wanted.reduced)
    values = moments.reduce(table[as_indexer(wanted.steps)], wanted.reduction, axes)
    return values if 0 in axes else over_all_times(values, wanted.steps, len(table))
