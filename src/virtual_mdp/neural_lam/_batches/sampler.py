"""`WeatherDataset`'s samples, with each field read once and no xarray work per sample."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import xarray as xr
from neural_lam.weather_dataset import WeatherDataset

from ..._core import settings
from ..._core.arrays import Array
from ..._core.errors import ConfigError, warn
from ..._loading.pieces import Pieces, cut_into_pieces
from ..._loading.steps import Step, Track, fill_of
from ..._reading.lazy_dataset import Filler, fill_all, filler_of
from ...torch._batch_source import BatchSource
from .._lam_datastore import VirtualMDPDatastore
from .assembly import BatchShape
from .sample_windows import INITIAL_STEPS, Sample, sample_starts, window_length

_PARTS = 4  # initial states, targets, forcing and times


class FastWeatherDataset(WeatherDataset):  # type: ignore[misc]
    """Takes `WeatherDataset`'s arguments and gives its samples, less those that would span a gap in time."""

    _starts: Array | None = None
    _known_pieces: dict[str, Pieces] | None = None

    def __init__(self, *arguments: object, **keywords: object) -> None:
        super().__init__(*arguments, **keywords)
        state, datastore = self.da_state, self.datastore
        self._member_count = (
            state.sizes["ensemble_member"] if datastore.is_ensemble and not self.load_single_member else 1
        )
        future = 0 if datastore.is_forecast and self.da_forcing is None else self.num_future_forcing_steps
        window = window_length(self.ar_steps, self.num_past_forcing_steps, future)
        starts = sample_starts(datastore, state, window)
        starts = starts[starts < super().__len__() // self._member_count]
        if not len(starts):
            raise ConfigError(
                f"The {self.split} split has no {window} time steps in a row without a gap, "
                "which a sample needs.",
                "Widen the split, or lower ar_steps.",
            )
        self._knows_the_sample = self._count_stock_parts() == _PARTS
        if not self._knows_the_sample:
            warn(
                "This neural-lam's samples have parts that FastWeatherDataset does not know, such as a "
                "boundary. So the stock sampler reads them, which is slower."
            )
        self._starts = starts
        valid_times = (
            state.analysis_time + state.elapsed_forecast_duration if datastore.is_forecast else state.time
        )
        self._times = valid_times.values.astype("datetime64[ns]").astype(np.int64)
        self._fillers = self._make_fillers()

    def _make_fillers(self) -> dict[str, Filler]:
        arrays = {"state": self.da_state, "forcing": self.da_forcing}
        return {
            category: filler_of(array.variable) for category, array in arrays.items() if array is not None
        }

    def _count_stock_parts(self) -> int:
        """Count the parts of the installed neural-lam's samples, on one point of zeros and with no read."""

        def stand_in(array: xr.DataArray | None) -> xr.DataArray | None:
            point = None if array is None else array.isel(grid_index=slice(1))
            return None if point is None else point.copy(data=np.broadcast_to(np.float32(0), point.shape))

        return len(_as_stock(self, da_state=stand_in(self.da_state), da_forcing=stand_in(self.da_forcing))[0])

    def __len__(self) -> int:
        # WeatherDataset's constructor asks for the length before the gaps are known.
        return int(super().__len__()) if self._starts is None else len(self._starts) * self._member_count

    def _start_and_member(self, index: int) -> tuple[int, int]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} out of range for FastWeatherDataset of length {len(self)}")
        assert self._starts is not None
        sample, member = divmod(int(index) % len(self), self._member_count)
        return int(self._starts[sample]), member

    def _sample(self, index: int) -> Sample:
        (start, member), datastore = self._start_and_member(index), self.datastore
        past, future = self.num_past_forcing_steps, self.num_future_forcing_steps
        # A forecast counts steps from its analysis.
        analysis = start if datastore.is_forecast else None
        first_target = (0 if datastore.is_forecast else start) + max(INITIAL_STEPS, past)
        end = first_target + self.ar_steps
        state_member, forcing_member = (
            member if has_members else None
            for has_members in (datastore.is_ensemble, datastore.has_ensemble_forcing)
        )
        forcing_steps = range(0) if self.da_forcing is None else range(first_target - past, end + future)
        return Sample(
            [
                Step("state", analysis, state_member, step)
                for step in range(first_target - INITIAL_STEPS, end)
            ],
            [Step("forcing", analysis, forcing_member, step) for step in forcing_steps],
            (self._times if analysis is None else self._times[analysis])[first_target:end].copy(),
        )

    def _tracks(self) -> dict[str, Track]:
        datastore, past = self.datastore, self.num_past_forcing_steps
        first_target = max(INITIAL_STEPS, past)
        end = first_target + self.ar_steps

        def track(array: xr.DataArray, steps: range) -> Track:
            members = self._member_count if "ensemble_member" in array.dims else None
            reach, leads = (range(1), steps) if datastore.is_forecast else (steps, None)
            return Track(array.variable, reach, leads, members)

        tracks = {"state": track(self.da_state, range(first_target - INITIAL_STEPS, end))}
        if self.da_forcing is not None:
            steps = range(first_target - past, end + self.num_future_forcing_steps)
            tracks["forcing"] = track(self.da_forcing, steps)
        return tracks

    def _pieces(self) -> dict[str, Pieces]:
        # This looks at every source file of the split, so it waits until an order needs it.
        self._known_pieces = self._known_pieces or cut_into_pieces(self._tracks())
        return self._known_pieces

    def _places(self) -> Array:
        assert self._starts is not None
        starts, members = np.divmod(np.arange(len(self)), self._member_count)
        return np.stack([self._starts[starts], members], axis=1)

    def _batch_source(self) -> BatchSource | None:
        if not self._knows_the_sample:
            return None
        forcing_features = 0 if self.da_forcing is None else self.da_forcing.shape[-1]
        window = self.num_past_forcing_steps + 1 + self.num_future_forcing_steps
        points, state_features = self.da_state.shape[-2:]
        shape = BatchShape(self.ar_steps, points, state_features, forcing_features, window)
        return BatchSource(
            sample=self._sample,
            assemble=shape.assemble,
            sample_floats=shape.size(1),
            tracks=self._tracks(),
            fillers=self._fillers,
            pieces=self._pieces,
            places=self._places,
            samples_a_position=self._member_count,
        )

    def __getitem__(self, idx: int) -> tuple[torch.Tensor, ...]:
        if not self._knows_the_sample:
            start, member = self._start_and_member(idx)
            return tuple(_as_stock(self)[start * self._member_count + member])
        sample = self._sample(idx)
        state, *forcing = self._read(sample)
        if forcing:
            windows = _forcing_windows(forcing[0], self.ar_steps)
        else:
            windows = np.empty((self.ar_steps, state.shape[1], 0), np.float32)
        parts = (state[:INITIAL_STEPS], state[INITIAL_STEPS:], windows, sample.target_times)
        return tuple(map(torch.from_numpy, parts))

    def _read(self, sample: Sample) -> list[Array]:
        """Return the sample's steps of the state and of any forcing, each over (step, point, feature)."""
        values, work = [], []
        for steps, array in ((sample.states, self.da_state), (sample.forcings, self.da_forcing)):
            if array is not None:
                values.append(np.empty((len(steps), *array.shape[-2:]), np.float32))
                work.append((self._fillers[steps[0].track], [fill_of(steps, values[-1].swapaxes(1, 2))]))
        fill_all(work, settings.read_threads(), threading.Event())
        return values

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the arrays if the datastore can make them again, as they copy the coordinates."""
        is_remade = isinstance(self.datastore, VirtualMDPDatastore) and self._knows_the_sample
        left_out = ("_fillers", "_known_pieces", *(("da_state", "da_forcing") if is_remade else ()))
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self.__dict__.update(state)
        if "da_state" not in state:
            self.da_state, self.da_forcing = (
                self.datastore.get_dataarray(category, self.split) for category in ("state", "forcing")
            )
        self._fillers = self._make_fillers()


def _as_stock(dataset: FastWeatherDataset, **changes: object) -> Any:
    """Return a `WeatherDataset` with the same attributes, whose length counts the samples across gaps too."""
    stock = object.__new__(WeatherDataset)
    vars(stock).update(vars(dataset), **changes)
    return stock


def _forcing_windows(forcing: Array, steps: int) -> Array:
    """Turn (time, grid, feature) into (step, grid, feature x window), with the window varying fastest."""
    width = len(forcing) - steps + 1
    flat = forcing.reshape(len(forcing), -1)
    windows = np.empty((steps, flat.shape[1], width), np.float32)
    for offset in range(width):
        windows[..., offset] = flat[offset : offset + steps]
    return windows.reshape(steps, forcing.shape[1], -1)
