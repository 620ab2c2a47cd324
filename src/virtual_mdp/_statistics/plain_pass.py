"""Statistics that moments cannot give, by a plain pass with dask."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from .._core.arrays import Array, as_indexer
from .._core.tasks import Runner
from .._core.warning_filters import quiet_libraries
from .._plan.features import Category
from .._plan.statistic_origins import StatisticKey
from .._reading.batches import Batching, batchings
from .._reading.lazy_dataset import lazy_variable
from .._reading.reader import Reader
from .._storage.disk.atomic import unique_name
from .wanted import WantedStatistic, over_all_times

# Beside each stretch, dask keeps it in float64, and its differences.
_FLOAT64_COPIES = 4


def by_plain_pass(
    reader: Reader, category: Category, wanted: Sequence[WantedStatistic], runner: Runner
) -> dict[StatisticKey, Array]:
    """Compute several statistics at once, so that they share their reads."""
    mixes_features = any(category.feature_dim in statistic.reduced for statistic in wanted)
    groups = batchings([reader], (lambda *_: None) if mixes_features else None)
    by_group = [_of_group(group, category, wanted, runner) for group in groups]
    if mixes_features:
        return by_group[0]
    order = np.argsort([column for group in groups for column in group.columns[0]])
    return {key: np.concatenate([found[key] for found in by_group], -1)[..., order] for key in by_group[0]}


def _of_group(
    group: Batching, category: Category, wanted: Sequence[WantedStatistic], runner: Runner
) -> dict[StatisticKey, Array]:
    reader = group.readers[0]
    along, variable = reader.features[0].along, lazy_variable(reader, category)
    chunks: dict[Hashable, int | tuple[int, ...]] = dict.fromkeys(variable.dims, -1)
    if along:
        chunks[along] = tuple(map(len, group.batches(np.arange(reader.sizes[along]))))
    array = xr.DataArray(variable).chunk(chunks, token=unique_name()).astype(np.float64)
    lazy = [_lazy_statistic(array, statistic, along) for statistic in wanted]
    # Each gets dimensions of its own, since their time steps differ.
    together = xr.Dataset(
        {number: ([f"{dim} {number}" for dim in each.dims], each.data) for number, each in enumerate(lazy)}
    )
    with quiet_libraries():
        computed = runner.for_tasks_of(_FLOAT64_COPIES * group.stretch_bytes).compute(together)
    return {
        statistic.key: found.values
        if along is None or along in statistic.reduced
        else over_all_times(found.values, statistic.steps, reader.sizes[along])
        for statistic, found in zip(wanted, computed.values(), strict=True)
    }


def _lazy_statistic(array: xr.DataArray, wanted: WantedStatistic, along: str | None) -> xr.DataArray:
    if along:
        array = array.diff(along, wanted.order) if wanted.order else array
        array = array.isel({along: as_indexer(wanted.steps - wanted.order)})
    with quiet_libraries():
        statistic: xr.DataArray = getattr(array, wanted.reduction)(
            [dim for dim in wanted.reduced if dim in array.dims]
        )
    return statistic
