"""A virtual datastore behind neural-lam's datastore interface."""

import datetime
import functools
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from neural_lam.datastore import MDPDatastore
from neural_lam.datastore.base import CartesianGridShape

from .._config.loading import KIND
from .._config.mdp_config import lookup
from .._core import times
from .._core.arrays import Array
from .._core.errors import ConfigError, UnsuitableStatisticsError, listing, suggest
from .._core.text import jsonable
from .._core.warning_filters import kept_warning_filters
from .._datastore.resolve import open_datastore
from .._operations.points import unwrap_longitudes
from .._plan.features import GRID
from .._plan.grid import Grid
from .._plan.statistic_origins import StatisticKey
from .._reading.lazy_dataset import to_dataset
from .._statistics.suitability import recompute_key
from .._storage.urls import without_secrets
from ._conventions import base_convention

_DEFAULT_BOUNDARY = 30
_LEAD, _MEMBER = "elapsed_forecast_duration", "ensemble_member"


class _LoggableConfig(dict[str, Any]):
    @property
    def extra(self) -> Any:
        """Where `MDPDatastore` looks for the projection."""
        return self["extra"]


class VirtualMDPDatastore(MDPDatastore):  # type: ignore[misc]
    """Gives what `MDPDatastore` gives on a copy of the same subset, and never starts a copy.

    `config_path` is a virtual config, an mdp config, or a neural-lam config with inline subsetting.
    `n_boundary_points` overrides the config's. A subclass can override `_open_dataset`.
    """

    SHORT_NAME = KIND

    @kept_warning_filters()
    def __init__(self, config_path: str | Path, n_boundary_points: int | None = None) -> None:
        # MDPDatastore.__init__ is not called: it writes a full copy where there is none.
        opened = open_datastore(config_path)
        if refused := [one.text for one in opened.caveats() if one.serious and one not in opened.accepted]:
            raise UnsuitableStatisticsError(
                f"the inherited statistics would mislead the training: {'; '.join(refused)}.",
                f"In a virtual config, set `statistics: {recompute_key(opened.plan)}` and run `vmdp build`. "
                "To train with them all the same, spell out `statistics: inherit`.",
                where=opened.name,
            )
        opened.warn()
        self._config_path = Path(opened.name)
        self._plan = unwrap_longitudes(opened.described_plan)
        self._base_convention = base_convention(opened)
        self._ds = self._open_dataset()
        self._n_boundary_points = next(
            n for n in (n_boundary_points, opened.n_boundary_points, _DEFAULT_BOUNDARY) if n is not None
        )
        self._grid = Grid(self._ds.coords.to_dataset(), self._plan.grid_axes)
        self._time_dim = self._plan.time_dim
        self.spatial_coordinates = list(self._plan.grid_axes)

        state, forcing = (self._ds[name].dims if name in self._ds else () for name in ("state", "forcing"))
        self.is_ensemble, self.has_ensemble_forcing = _MEMBER in state, _MEMBER in forcing
        self.is_forecast = {"analysis_time", _LEAD} <= set(state or forcing)

        self._root_path = opened.home or Path.cwd()
        if opened.own_grid or self._grid.digest != opened.plan.grid.digest:
            size = "x".join(map(str, self._grid.shape)) or self._grid.size
            self._root_path /= f"vmdp-grids/{size}-{self._grid.digest[:12]}"
        described = {
            "kind": KIND,
            "config_path": opened.name,
            "fingerprint": opened.fingerprint,
            "subsetting": opened.lineage[-1].get("subsetting", {}),
            "features": {name: self.get_vars_names(name) for name in self._plan.categories},
            "splits": self._plan.splits,
            "n_boundary_points": self._n_boundary_points,
            "lineage": opened.lineage,
            "extra": self._plan.extra,
        }
        self._config = _LoggableConfig(jsonable(without_secrets(described)))

    def _open_dataset(self) -> xr.Dataset:
        """The one place that the data comes from."""
        return to_dataset(self._plan)

    def _has(self, category: str) -> bool:
        return category in self._ds and self._ds.sizes[f"{category}_feature"] > 0

    def _labels(self, category: str, suffix: str) -> list[str]:
        if category not in ("state", "forcing", "static", *self._ds.data_vars):
            raise KeyError(category)
        return self._ds[f"{category}_feature{suffix}"].values.tolist() if self._has(category) else []

    def get_vars_names(self, category: str) -> list[str]:
        return self._labels(category, "")

    def get_vars_units(self, category: str) -> list[str]:
        return self._labels(category, "_units")

    def get_vars_long_names(self, category: str) -> list[str]:
        return self._labels(category, "_long_name")

    @functools.cached_property
    def step_length(self) -> datetime.timedelta:
        """The usual step, even if the first one is a gap."""
        dim = _LEAD if self.is_forecast else str(self._time_dim)
        is_planned = dim == self._time_dim and self._ds.sizes[dim] == self._plan.size(dim)
        step = self._plan.time_step if is_planned else times.usual_step(times.ticks(self._ds[dim].values))
        if step is None:
            raise ConfigError(
                f"{self._config_path} has a single {dim} step.",
                "neural-lam needs several: widen the selection.",
            )
        return times.as_timedelta(step)

    def get_dataarray(
        self, category: str, split: str | None, standardize: bool = False
    ) -> xr.DataArray | None:
        if not self.get_vars_names(category):
            return None
        array = self._ds[category].copy(deep=False)
        for name in ("x", "y"):
            if name in array.coords:
                array[name].attrs.setdefault("units", "m")
        if len(self.spatial_coordinates) > 1:
            array = array.set_index(grid_index=self.spatial_coordinates)
        if split is not None and self._time_dim in array.dims:
            known = self._ds["split_name"].values.tolist() if "splits" in self._ds else []
            if split not in known:
                raise ConfigError(
                    f"{self._config_path} has no time step in a `{split}` split; "
                    f"it has the splits {listing(known)}.",
                    "Define it under `splitting`, or widen the selection in time.",
                )
            array = array.sel(
                {self._time_dim: slice(*self._ds["splits"].sel(split_name=split).values.tolist())}
            )
        expected = self.expected_dim_order(category=category)
        if set(array.dims) != set(expected):
            raise ConfigError(
                f"{self._config_path} has {category} over {listing(array.dims)}, "
                f"and neural-lam takes {listing(expected)}.",
                "Give the dimensions those names in the mdp config.",
            )
        array = array.transpose(*expected)
        return self._standardize_datarray(array, category=category) if standardize else array

    def get_standardization_dataarray(self, category: str) -> xr.Dataset:
        ops = ["mean", "std", *(["diff_mean", "diff_std"] if category == "state" else [])]
        if lacking := [op for op in ops if StatisticKey("train", op).variable_name(category) not in self._ds]:
            raise ConfigError(
                f"{self._config_path} has no {listing(lacking)} of {category} for the train split.",
                f"Ask for them under `splitting`, set `statistics: {recompute_key(self._plan)}`, "
                "and run `vmdp build`.",
            )
        statistics: xr.Dataset = super().get_standardization_dataarray(category)
        return statistics

    @property
    def coords_projection(self) -> Any:
        import cartopy.crs

        # The name may come from a dataset's attributes, so it can only be that of a projection.
        known = [
            name
            for name, one in vars(cartopy.crs).items()
            if isinstance(one, type) and issubclass(one, cartopy.crs.CRS)
        ]
        name = lookup(self._config.extra, "projection", "class_name")
        if name not in known:
            raise ConfigError(
                f"extra.projection.class_name is {'missing' if name is None else repr(name)}.",
                f"Give a cartopy projection and its `kwargs`. {suggest(name, known)}",
                where=self._config_path,
            )
        return super().coords_projection

    @functools.cached_property
    def _sorted_axes(self) -> list[tuple[Array, Array]]:
        """Each axis's labels, rising as `MDPDatastore` has them, and each point's position among them."""
        if len(self.spatial_coordinates) != 2:
            raise ConfigError(
                f"{self._config_path} has an unstructured grid.",
                "neural-lam needs one that is stacked from two axes.",
            )
        return [np.unique(self._ds[name].values, return_inverse=True) for name in self.spatial_coordinates]

    @functools.cached_property
    def grid_shape_state(self) -> Any:
        return CartesianGridShape(*(len(labels) for labels, _ in self._sorted_axes))

    @property
    def num_grid_points(self) -> int:
        return self._grid.size

    @functools.cached_property
    def boundary_mask(self) -> xr.DataArray:
        width = self._n_boundary_points
        is_near = [(ranks < width) | (ranks >= len(labels) - width) for labels, ranks in self._sorted_axes]
        coords = {name: one for name, one in self._ds.coords.variables.items() if one.dims == (GRID,)}
        mask = xr.DataArray((is_near[0] | is_near[1]).astype(int), coords, GRID, "boundary_mask")
        return mask.set_index(grid_index=self.spatial_coordinates)

    def get_xy(self, category: str, stacked: bool) -> Array:
        if self._grid.is_regular:
            xy = np.stack(np.meshgrid(*(labels for labels, _ in self._sorted_axes), indexing="ij"), -1)
            return xy.reshape(-1, 2) if stacked else xy
        if not stacked:
            raise ConfigError(
                f"{self._config_path} does not have a full rectangle of points.",
                "Use create_graph_with_wmg, which needs none.",
            )
        return np.stack([labels[ranks] for labels, ranks in self._sorted_axes], -1)
