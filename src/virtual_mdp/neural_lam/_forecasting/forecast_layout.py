"""The variables and coordinates of a file of forecasts, and how a predicted state goes into them."""

from collections.abc import Iterator, Sequence

import dask.array
import numpy as np
import xarray as xr

from ..._core import times
from ..._core.arrays import Array
from ..._exports.forecast_files import START, STEP, VALID_TIME
from ..._gridding.grid_mappings import CRS, places_in
from ..._gridding.gridded import to_gridded
from ..._plan.features import GRID
from ..._plan.geography import ATTRIBUTES, DIRECTIONS, find_lat_lon
from ..._storage.disk.checkpoint_record import Record, masks_of
from .._lam_datastore import VirtualMDPDatastore, internals_of
from .._training.checkpoints import recorded_transforms
from .model_inputs import MEMBER, ModelInputs

_POINT, _IS_BOUNDARY = "vmdp_point", "is_boundary"


class ForecastLayout:
    def __init__(
        self, datastore: VirtualMDPDatastore, inputs: ModelInputs, starts: Sequence[int], record: Record
    ) -> None:
        gridded = _empty_forecasts(datastore, inputs, starts)
        self._points = gridded[_POINT].fillna(-1).values.astype(int)
        #: Has the file's coordinates, and its variables with no values.
        self.template = _with_cf_coordinates(gridded)
        # New files may not show where the NaN of training were, so this is the checkpoint's record.
        transforms = recorded_transforms(record, "state")
        self._transforms = [transforms.get(name) for name in datastore.get_vars_names("state")]
        self._masks = masks_of(record, datastore.num_grid_points)

    def fields(self, state: Array) -> Iterator[Array]:
        """Yield the physical values of each variable, from a state over (point, feature)."""
        for values, transform in zip(state.T, self._transforms, strict=True):
            physical = transform.undo(values, self._masks) if transform else values
            yield np.where(self._points < 0, np.nan, physical[self._points])


def _empty_forecasts(
    datastore: VirtualMDPDatastore, inputs: ModelInputs, starts: Sequence[int]
) -> xr.Dataset:
    dataset, leads = internals_of(datastore).dataset, inputs.step * np.arange(1, inputs.steps + 1)

    def dates(ticks: Array) -> Array:
        return times.like(ticks, inputs.time.values)

    coords = {
        START: xr.Variable(START, dates(np.array(starts)), {"standard_name": START}),
        STEP: xr.Variable(
            STEP, leads.astype("m8[us]").astype("m8[ns]"), {"standard_name": "forecast_period"}
        ),
    }
    if datastore.is_ensemble:
        coords[MEMBER] = xr.Variable(MEMBER, dataset[MEMBER].values, {"standard_name": "realization"})
    sizes = {dim: len(labels) for dim, labels in coords.items()}
    sizes |= {dim: dataset.sizes[dim] for dim in (GRID, "state_feature")}
    valid_times = dates(np.add.outer(starts, leads))
    coords[VALID_TIME] = xr.Variable((START, STEP), valid_times, {"standard_name": "time"})
    state = xr.DataArray(
        dask.array.zeros(tuple(sizes.values()), dtype=np.float32, chunks=-1), coords, list(sizes)
    )
    meaning = {"long_name": "1 where the values are the datastore's, and not the model's"}
    along = {
        _POINT: (GRID, np.arange(dataset.sizes[GRID], dtype=np.float64)),
        _IS_BOUNDARY: (GRID, datastore.boundary_mask.values.astype(np.int8), meaning),
    }
    return to_gridded(dataset.assign_coords(along), state, physical=True)


def _with_cf_coordinates(gridded: xr.Dataset) -> xr.Dataset:
    """Keep the coordinates that say when and where, and give every cell a latitude and a longitude."""
    dims = gridded[_POINT].dims
    names = find_lat_lon(
        {name: one for name, one in gridded.coords.variables.items() if set(one.dims) & set(dims)}
    )
    if CRS in gridded.coords and (names is None or gridded[names[0]].isnull().any()):
        names = names or ("cell_latitude", "cell_longitude")
        places = places_in(gridded[CRS].attrs, *(gridded.variables[dim] for dim in dims))
        gridded = gridded.assign_coords({name: (dims, one) for name, one in zip(names, places, strict=True)})
    for name, direction in zip(names or (), DIRECTIONS, strict=False):
        gridded[name].attrs.update(ATTRIBUTES[direction])
    kept = {*gridded.dims, *(names or ()), VALID_TIME, CRS}
    if (gridded[_IS_BOUNDARY] == 1).any():
        kept.add(_IS_BOUNDARY)
    return gridded.drop_vars(set(gridded.coords) - kept)
