"""Which time steps a sample has."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from neural_lam.datastore.base import BaseDatastore

from ..._core import times
from ..._core.arrays import Array
from ..._loading.steps import Step

# A model is given this many states before the first one that it predicts.
INITIAL_STEPS = 2


def window_length(ar_steps: int, past: int, future: int) -> int:
    """Count the time steps of one sample, with `past` and `future` steps of forcing around its targets."""
    return max(INITIAL_STEPS, past) + ar_steps + future


def sample_starts(datastore: BaseDatastore, state: xr.DataArray, window: int) -> Array:
    """Return the positions in a split at which `window` steps follow without a gap.

    A forecast gives one sample, from its first lead time, so its positions are those of analysis times.
    """
    step = round(datastore.step_length.total_seconds() * times.SECOND)
    if datastore.is_forecast:
        leads = times.ticks(state.elapsed_forecast_duration.values)
        has_gap = len(times.gaps(leads[:window], step)) > 0
        return np.arange(0 if has_gap else state.sizes["analysis_time"])
    gaps = times.gaps(times.ticks(state.time.values), step)
    return times.unbroken_starts(gaps, state.sizes["time"], window)


class Sample(NamedTuple):
    states: list[Step]  # the initial ones, then the targets
    forcings: list[Step]  # from the first window's start to the last one's end
    target_times: Array

    @property
    def steps(self) -> list[Step]:
        return [*self.states, *self.forcings]
