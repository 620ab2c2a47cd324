"""`WeatherDataset`'s samples, with each field read once and no xarray work per sample."""

from typing import Any

import numpy as np
import torch
from neural_lam.weather_dataset import WeatherDataset

from .._core import times
from .._core.arrays import Array
from .._core.errors import ConfigError
from .._reading.lazy_dataset import array_reader

_INITIAL_STEPS = 2


def window_length(ar_steps: int, past: int, future: int) -> int:
    return max(_INITIAL_STEPS, past) + ar_steps + future


def sample_starts(datastore: Any, state: Any, window: int) -> Array:
    """Where in a split's time steps a sample can start. A forecast gives one sample, from its first lead."""
    step = round(datastore.step_length.total_seconds() * times.SECOND)
    if datastore.is_forecast:
        leads = times.ticks(state.elapsed_forecast_duration.values)
        return np.arange(0 if len(times.gaps(leads[:window], step)) else state.sizes["analysis_time"])
    gaps, starts = (
        times.gaps(times.ticks(state.time.values), step),
        np.arange(state.sizes["time"] - window + 1),
    )
    return np.compress(np.searchsorted(gaps, starts) == np.searchsorted(gaps, starts + window - 1), starts)


class FastWeatherDataset(WeatherDataset):  # type: ignore[misc]
    """Takes `WeatherDataset`'s arguments and gives its samples, less those that would span a gap in time."""

    _starts: Array | None = None

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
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
        self._members = (
            state.sizes["ensemble_member"] if datastore.is_ensemble and not self.load_single_member else 1
        )
        valid = state.analysis_time + state.elapsed_forecast_duration if datastore.is_forecast else state.time
        self._times = valid.values.astype("datetime64[ns]").astype(np.int64)
        self._state = array_reader(state.variable)
        self._forcing = None if self.da_forcing is None else array_reader(self.da_forcing.variable)

    def __len__(self) -> int:
        # WeatherDataset's constructor asks before the gaps are known.
        return int(super().__len__()) if self._starts is None else len(self._starts) * self._members

    def __getitem__(self, idx: int) -> tuple[Any, Any, Any, Any]:
        if not -len(self) <= idx < len(self):
            raise IndexError(f"index {idx} out of range for FastWeatherDataset of length {len(self)}")
        assert self._starts is not None
        sample, member = divmod(int(idx) % len(self), self._members)
        start, datastore = int(self._starts[sample]), self.datastore
        past, future = self.num_past_forcing_steps, self.num_future_forcing_steps
        forecast = (start,) if datastore.is_forecast else ()
        first_target = (0 if forecast else start) + max(_INITIAL_STEPS, past)
        end = first_target + self.ar_steps

        own = (member,) if datastore.is_ensemble else ()
        state = self._state((*forecast, slice(first_target - _INITIAL_STEPS, end), *own), np.float32)
        if self._forcing is None:
            windows = np.empty((self.ar_steps, state.shape[1], 0), np.float32)
        else:
            own = (member,) if datastore.has_ensemble_forcing else ()
            windows = _windows(
                self._forcing((*forecast, slice(first_target - past, end + future), *own), np.float32),
                self.ar_steps,
            )
        target_times = self._times[(*forecast, slice(first_target, end))].copy()
        arrays = (state[:_INITIAL_STEPS], state[_INITIAL_STEPS:], windows, target_times)
        initial, targets, forcing, when = map(torch.from_numpy, arrays)
        return initial, targets, forcing, when


def _windows(forcing: Array, steps: int) -> Array:
    """From (time, grid, feature) to (step, grid, feature x window), with the window varying fastest."""
    width = len(forcing) - steps + 1
    flat = forcing.reshape(len(forcing), -1)
    windows = np.empty((steps, flat.shape[1], width), np.float32)
    for offset in range(width):
        windows[..., offset] = flat[offset : offset + steps]
    return windows.reshape(steps, forcing.shape[1], -1)
