"""A virtual datastore behind neural-lam's datastore interface."""

import datetime
import functools
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import cartopy.crs
import numpy as np
import xarray as xr
import zstandard
from neural_lam.datastore import MDPDatastore
from neural_lam.datastore.base import CartesianGridShape

from .._api import ConfigLike
from .._auditing.measuring import cache_directories
from .._config.lam_entries import KIND
from .._core import times
from .._core.arrays import Array
from .._core.errors import ConfigError, in_file, listing, warn
from .._core.text import build_text, jsonable
from .._core.warning_filters import kept_warning_filters
from .._datastore.datastore import Datastore
from .._datastore.graph_roots import as_trained_on, graph_root
from .._datastore.opening import open_datastore
from .._gridding.projections import cartopy_projection
from .._operations.time_axis import with_leads_as_durations
from .._plan.features import GRID, LEAD
from .._plan.grid import IS_OUTER, Grid
from .._plan.plan import Plan
from .._plan.statistic_origins import TRAIN, Caveat, StatisticKey
from .._reading.lazy_dataset import to_dataset
from .._statistics.suitability import recompute_key
from .._storage.urls import without_secrets
from ._conventions import DifferenceConvention, base_convention
from ._nodes import Nodes, default_projection

_DEFAULT_BOUNDARY_POINTS = 30
_WITHOUT_A_RECTANGLE = "Use `vmdp lam create_graph_with_wmg`, which needs none."
_MEMBER_DIM = "ensemble_member"
_needs_statistics = ContextVar("needs_statistics", default=True)


@contextmanager
def statistics_unneeded() -> Iterator[None]:
    """Let datastores open without fitting statistics, for a graph or for a checkpoint that has its own."""
    token = _needs_statistics.set(False)
    try:
        yield
    finally:
        _needs_statistics.reset(token)


def scaling_statistics(category: str) -> dict[str, str]:
    """Return by op the names of the variables with which neural-lam scales a category."""
    ops = ("mean", "std", "diff_mean", "diff_std") if category == "state" else ("mean", "std")
    return {op: StatisticKey(TRAIN, op).variable_name(category) for op in ops}


class _LoggableConfig(dict[str, Any]):
    """A description of the datastore in plain JSON types, which neural-lam can log with a run."""

    @property
    def extra(self) -> Any:
        """`MDPDatastore` looks for the projection under this attribute."""
        return self["extra"]


class VirtualMDPDatastore(MDPDatastore):  # type: ignore[misc]
    """Gives what `MDPDatastore` gives on a copy of the same subset, and never starts a copy.

    `config_path` is a virtual config, an mdp config, or a neural-lam config with inline subsetting. The
    first two may be mappings.
    `n_boundary_points` overrides the config's. A subclass can override `_open_dataset`.
    """

    SHORT_NAME = KIND
    _dataset_of_the_plan: xr.Dataset | None = None

    @kept_warning_filters()
    def __init__(self, config_path: ConfigLike, n_boundary_points: int | None = None) -> None:
        # MDPDatastore.__init__ is not called, because it writes a full copy where there is none.
        self._set_up(open_datastore(config_path), n_boundary_points)

    def _set_up(self, opened: Datastore, n_boundary_points: int | None) -> None:
        if _needs_statistics.get():
            opened.require_statistics()
        opened.refuse_misleading_statistics()
        opened.warn()
        _warn_of_unused_width(opened)
        self._config_path = Path(opened.name)
        self._plan = as_trained_on(with_leads_as_durations(opened.described_plan))
        self._base_convention = base_convention(opened)
        self._caches, self._doubts, self._lender = cache_directories(opened), opened.doubts(), opened.lender
        self._caveats = opened.caveats()
        self._has_built_statistics = any(each.build for each in (opened, *opened.statistics_sources()))
        self._use(self._open_dataset())
        self._n_boundary_points = next(
            width
            for width in (n_boundary_points, opened.n_boundary_points, _DEFAULT_BOUNDARY_POINTS)
            if width is not None
        )
        self._time_dim = self._plan.time_dim
        self.spatial_coordinates = list(self._plan.grid_axes)

        state_dims, forcing_dims = (
            self._ds[name].dims if name in self._ds else () for name in ("state", "forcing")
        )
        self.is_ensemble, self.has_ensemble_forcing = _MEMBER_DIM in state_dims, _MEMBER_DIM in forcing_dims
        self.is_forecast = {"analysis_time", LEAD} <= set(state_dims or forcing_dims)

        self._root_path = graph_root(opened, self._grid)
        self._config = self._loggable_config(opened)

    def _use(self, dataset: xr.Dataset) -> None:
        self._ds, self._grid = dataset, Grid(dataset.coords.to_dataset(), self._plan.grid_axes)
        self._nodes = Nodes(self._grid, str(self._config_path))

    def _loggable_config(self, opened: Datastore) -> _LoggableConfig:
        description = {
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
        return _LoggableConfig(jsonable(without_secrets(description)))

    def _open_dataset(self) -> xr.Dataset:
        """Return the dataset that every other method takes its data from."""
        self._dataset_of_the_plan = to_dataset(self._plan)
        return self._dataset_of_the_plan

    def _has_features(self, category: str) -> bool:
        return category in self._ds and self._ds.sizes[f"{category}_feature"] > 0

    def _feature_labels(self, category: str, suffix: str) -> list[str]:
        if category not in ("state", "forcing", "static", *self._ds.data_vars):
            raise KeyError(category)
        return self._ds[f"{category}_feature{suffix}"].values.tolist() if self._has_features(category) else []

    def get_vars_names(self, category: str) -> list[str]:
        return self._feature_labels(category, "")

    def get_vars_units(self, category: str) -> list[str]:
        return self._feature_labels(category, "_units")

    def get_vars_long_names(self, category: str) -> list[str]:
        return self._feature_labels(category, "_long_name")

    @functools.cached_property
    def step_length(self) -> datetime.timedelta:
        """The most common time step, which may not be the first one if there are gaps."""
        dim = LEAD if self.is_forecast else str(self._time_dim)
        is_axis_of_plan = dim == self._time_dim and self._ds.sizes[dim] == self._plan.size(dim)
        step = (
            self._plan.time_step if is_axis_of_plan else times.usual_step(times.ticks(self._ds[dim].values))
        )
        if step is None:
            raise ConfigError(
                f"{self._config_path} has a single {dim} step.",
                "neural-lam needs several: widen the selection.",
            )
        return datetime.timedelta(microseconds=step)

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
            array = array.sel({self._time_dim: self._period_of(split)})
        expected_dims = self.expected_dim_order(category=category)
        if set(array.dims) != set(expected_dims):
            raise ConfigError(
                f"{self._config_path} has {category} over {listing(array.dims)}, "
                f"and neural-lam takes {listing(expected_dims)}.",
                "Give the dimensions those names in the mdp config.",
            )
        array = array.transpose(*expected_dims)
        return self._standardize_datarray(array, category=category) if standardize else array

    def _period_of(self, split: str) -> slice:
        split_names = self._ds["split_name"].values.tolist() if "splits" in self._ds else []
        if split not in split_names:
            raise ConfigError(
                f"{self._config_path} has no time step in a `{split}` split; "
                f"it has the splits {listing(split_names)}.",
                "Define it under `splitting`, or widen the selection in time.",
            )
        return slice(*self._ds["splits"].sel(split_name=split).values.tolist())

    def get_standardization_dataarray(self, category: str) -> xr.Dataset:
        if lacking := [op for op, name in scaling_statistics(category).items() if name not in self._ds]:
            raise ConfigError(
                f"{self._config_path} has no {listing(lacking)} of {category} for the train split.",
                f"Ask for them under `splitting`, set `statistics: {recompute_key(self._plan)}`, "
                f"and run {build_text(self._config_path)}.",
            )
        statistics: xr.Dataset = super().get_standardization_dataarray(category)
        return statistics

    @property
    def coords_projection(self) -> cartopy.crs.Projection:
        if "projection" not in self._config.extra and self._grid.lat_lon and not self._nodes.has_axes:
            return default_projection(self._nodes.known_places(lambda: self.coords_projection))
        with in_file(self._config_path):
            return cartopy_projection(self._config.extra.get("projection"))

    def _require_axes(self) -> None:
        if not self._nodes.has_axes:
            raise ConfigError(
                f"{self._config_path} has an unstructured grid, with no rows.", _WITHOUT_A_RECTANGLE
            )

    @functools.cached_property
    def grid_shape_state(self) -> CartesianGridShape:
        self._require_axes()
        return CartesianGridShape(*self._grid.shape)

    @property
    def num_grid_points(self) -> int:
        return self._grid.size

    @functools.cached_property
    def boundary_mask(self) -> xr.DataArray:
        is_boundary = self._nodes.is_boundary(self._n_boundary_points, lambda: self.coords_projection)
        coords = {
            name: variable for name, variable in self._ds.coords.variables.items() if variable.dims == (GRID,)
        }
        mask = xr.DataArray(is_boundary.astype(int), coords, GRID, "boundary_mask")
        return mask.set_index(grid_index=self.spatial_coordinates) if self._nodes.has_axes else mask

    def get_lat_lon(self, category: str) -> Array:
        """Return each point's longitude and latitude, in that order despite the name."""
        places = self._nodes.places(lambda: self.coords_projection)
        return np.stack([places.longitudes, places.latitudes], 1)

    def get_xy(self, category: str, stacked: bool) -> Array:
        if not stacked and not self._grid.is_regular:
            raise ConfigError(
                f"{self._config_path} does not have a full rectangle of points.", _WITHOUT_A_RECTANGLE
            )
        if not self._nodes.has_axes:
            return self._nodes.projected(
                self._nodes.places(lambda: self.coords_projection), self.coords_projection
            )
        xy = self._nodes.xy_on_axes()
        return xy if stacked else xy.reshape(*self._grid.shape, 2)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out all that is as large as the grid, since it follows from the compressed Plan."""
        left_out = ["_plan", "_grid", "_nodes", "_dataset_of_the_plan", "boundary_mask"]
        if self._ds is self._dataset_of_the_plan:
            left_out.append("_ds")
        state = {name: value for name, value in vars(self).items() if name not in left_out}
        # A new Plan has none of the old one's cached properties.
        return {**state, "_plan": zstandard.compress(pickle.dumps(replace(self._plan)), 1)}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self.__dict__.update(state, _plan=pickle.loads(zstandard.decompress(state["_plan"])))
        self._use(state["_ds"] if "_ds" in state else VirtualMDPDatastore._open_dataset(self))


class DatastoreInternals(NamedTuple):
    """What the checks need to know of a datastore, beyond neural-lam's interface."""

    plan: Plan
    dataset: xr.Dataset
    grid: Grid
    nodes: Nodes
    n_boundary_points: int
    base_convention: DifferenceConvention | None
    caveats: list[Caveat]  # about its statistics
    doubts: list[Caveat]  # those of them that deserve a warning
    lender: str | None  # of its statistics
    has_built_statistics: bool
    caches: list[Path]
    reads_the_plan: bool


def internals_of(datastore: VirtualMDPDatastore) -> DatastoreInternals:
    # This is not a method, so that the public class gains no name.
    return DatastoreInternals(
        plan=datastore._plan,
        dataset=datastore._ds,
        grid=datastore._grid,
        nodes=datastore._nodes,
        n_boundary_points=datastore._n_boundary_points,
        base_convention=datastore._base_convention,
        caveats=datastore._caveats,
        doubts=datastore._doubts,
        lender=datastore._lender,
        has_built_statistics=datastore._has_built_statistics,
        caches=datastore._caches,
        reads_the_plan=datastore._ds is datastore._dataset_of_the_plan,
    )


def _warn_of_unused_width(opened: Datastore) -> None:
    is_stated = opened.config and opened.config.document.get("n_boundary_points") is not None
    if is_stated and IS_OUTER in opened.plan.coords:
        warn(
            f"{opened.name}: `n_boundary_points` has no effect, since the boundary of a cutout is its outer "
            "points. Remove it. For another width, change the margin of the outer datastore."
        )


def lam_datastore_of(opened: Datastore, n_boundary_points: int | None) -> VirtualMDPDatastore:
    datastore = object.__new__(VirtualMDPDatastore)
    datastore._set_up(opened, n_boundary_points)
    return datastore


def take_graphs_from(datastore: VirtualMDPDatastore, root: Path) -> None:
    datastore._root_path = root


def with_plan(datastore: VirtualMDPDatastore, plan: Plan) -> VirtualMDPDatastore:
    """Return a copy that reads other features, at the same times and points."""
    changed = object.__new__(VirtualMDPDatastore)
    changed.__dict__ = {**vars(datastore), "_plan": plan}
    changed._use(changed._open_dataset())
    return changed
