"""`WeatherDataset`'s samples, with each field read once and no xarray work per sample."""

import numpy as np
import torch
import xarray as xr
from neural_lam.datastore.base import BaseDatastore
from neural_lam.weather_dataset import WeatherDataset

from .._core import times
from .._core.arrays import Array
from .._core.errors import ConfigError
from .._reading.lazy_dataset import array_reader

# A model is given this many states before the first one that it predicts.
_INITIAL_STEPS = 2


def window_length(ar_steps: int, past: int, future: int) -> int:
    """Count the time steps of one sample, with `past` and `future` steps of forcing around its targets."""
    return max(_INITIAL_STEPS, past) + ar_steps + future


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
    starts = np.arange(state.sizes["time"] - window + 1)
    # A window holds no gap if as many gaps lie before its last step as before its first.
    is_unbroken = np.searchsorted(gaps, starts) == np.searchsorted(gaps, starts + window - 1)
    return np.compress(is_unbroken, starts)


class FastWeatherDataset(WeatherDataset):  # type: ignore[misc]
    """Takes `WeatherDataset`'s arguments and gives its samples, less those that would span a gap in time."""

    _starts: Array | None = None

    def __init__(self, *arguments: object, **keywords: object) -> None:
        super().__init__(*arguments, **keywords)
        state, datastore = self.da_state, self.datastore
        future = 0 if datastore.is_forecast and self.da_forcing is None else self.num_future_forcing_steps
        window = window_length(self.ar_steps, self.num_past_forcing_steps, future)
        self._starts = sample_starts(datastore, state, window)
        if not len(self._starts):
            raise ConfigError(
                f"The {self.split} split has no {window} time steps in a row without a gap, "
                "which a sample needs.",
                "Widen the split, or lower ar_steps.",
            )
        self._member_count = (
            state.sizes["ensemble_member"] if datastore.is_ensemble and not self.load_single_member else 1
        )
        valid_times = (
            state.analysis_time + state.elapsed_forecast_duration if datastore.is_forecast else state.time
        )
        self._times = valid_times.values.astype("datetime64[ns]").astype(np.int64)
        self._read_state = array_reader(state.variable)
        self._read_forcing = None if self.da_forcing is None else array_reader(self.da_forcing.variable)

    def __len__(self) -> int:
        # WeatherDataset's constructor asks for the length before the gaps are known.
        return int(super().__len__()) if self._starts is None else len(self._starts) * self._member_count

    def __getitem__(self, idx: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
        if not -len(self) <= idx < len(self):
            raise IndexError(f"index {idx} out of range for FastWeatherDataset of length {len(self)}")
        assert self._starts is not None
        sample, member = divmod(int(idx) % len(self), self._member_count)
        start, datastore = int(self._starts[sample]), self.datastore
        past, future = self.num_past_forcing_steps, self.num_future_forcing_steps
        # Arrays are indexed by ([analysis time,] step, [member]). A forecast counts steps from its analysis.
        analysis = (start,) if datastore.is_forecast else ()
        first_target = (0 if datastore.is_forecast else start) + max(_INITIAL_STEPS, past)
        end = first_target + self.ar_steps

        state_steps = slice(first_target - _INITIAL_STEPS, end)
        state_member = (member,) if datastore.is_ensemble else ()
        state = self._read_state((*analysis, state_steps, *state_member), np.float32)
        if self._read_forcing is None:
            windows = np.empty((self.ar_steps, state.shape[1], 0), np.float32)
        else:
            forcing_steps = slice(first_target - past, end + future)
            forcing_member = (member,) if datastore.has_ensemble_forcing else ()
            forcing = self._read_forcing((*analysis, forcing_steps, *forcing_member), np.float32)
            windows = _forcing_windows(forcing, self.ar_steps)
        target_times = self._times[(*analysis, slice(first_target, end))].copy()
        return (
            torch.from_numpy(state[:_INITIAL_STEPS]),
            torch.from_numpy(state[_INITIAL_STEPS:]),
            torch.from_numpy(windows),
            torch.from_numpy(target_times),
        )


def _forcing_windows(forcing: Array, steps: int) -> Array:
    """Turn (time, grid, feature) into (step, grid, feature x window), with the window varying fastest."""
    width = len(forcing) - steps + 1
    flat = forcing.reshape(len(forcing), -1)
    windows = np.empty((steps, flat.shape[1], width), np.float32)
    for offset in range(width):
        windows[..., offset] = flat[offset : offset + steps]
    return windows.reshape(steps, forcing.shape[1], -1)
