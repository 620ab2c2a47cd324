"""Statistics that moments cannot give, by a plain pass with dask."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from .._core.arrays import Array, as_indexer
from .._core.tasks import Runner
from .._core.warning_filters import quiet_libraries
from .._plan.features import Category
from .._reading.batches import batchings
from .._reading.lazy_dataset import lazy_variable
from .._reading.reader import Reader
from .._storage.disk.atomic import unique_name
from .wanted import WantedStatistic, over_all_times


def by_plain_pass(reader: Reader, category: Category, wanted: WantedStatistic, runner: Runner) -> Array:
    along = reader.features[0].along
    variable = lazy_variable(reader, category)
    chunks: dict[Hashable, int | tuple[int, ...]] = dict.fromkeys(variable.dims, -1)
    if along:
        batches = batchings(reader, together=True)[0].batches(np.arange(reader.sizes[along]))
        chunks[along] = tuple(map(len, batches))
    array = xr.DataArray(variable).chunk(chunks, token=unique_name()).astype(np.float64)
    if along:
        array = array.diff(along, wanted.order) if wanted.order else array
        array = array.isel({along: as_indexer(wanted.steps - wanted.order)})
    reduced = [dim for dim in wanted.reduced if dim in array.dims]
    with quiet_libraries():
        values: Array = runner.compute(getattr(array, wanted.reduction)(dim=reduced)).values
    return (
        values
        if along is None or along in reduced
        else over_all_times(values, wanted.steps, reader.sizes[along])
    )
