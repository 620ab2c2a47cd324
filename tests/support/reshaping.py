"""An oracle for chains of views: each step draws a config's keys, and does the same with xarray."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr
from hypothesis import strategies as st

from tests.support.grids import kept_by_pyproj, nearest_by_haversine

HOUR = np.timedelta64(3600, "s")
GRID, LEAD, FEATURE = "grid_index", "elapsed_forecast_duration", "state_feature"


@dataclass(frozen=True)
class Model:
    state: xr.DataArray
    hours: int  # the step along `dim`
    is_regular: bool = True
    is_as_stored: bool = True  # It still has the whole grid of its base.
    is_series_of_the_base: bool = True  # It still has only features and times that the other datasets have.

    @property
    def dim(self):
        return LEAD if LEAD in self.state.dims else "time"

    def having(self, state, **changes):
        return replace(self, state=state.astype("f4").astype("f8"), **changes)

    def gridded(self):
        """Longitudes run from -180 to 180 here, so that the regions in the tests are in one piece."""
        state = self.state.assign_coords(longitude=(self.state.longitude + 180) % 360 - 180)
        falls = state.latitude[0] > state.latitude[-1]
        gridded = state.drop_vars(GRID).set_index({GRID: ["longitude", "latitude"]}).unstack(GRID)
        return gridded.sortby("longitude").sortby("latitude", ascending=not falls)

    def with_feature(self, values, **changes):
        name = f"new{self.state.sizes[FEATURE]}"
        added = values.drop_vars(FEATURE, errors="ignore").expand_dims({FEATURE: [name]})
        state = xr.concat([self.state, added], FEATURE, join="inner", coords="minimal", compat="override")
        return name, self.having(state, is_series_of_the_base=False, **changes)


def _feature(draw, model):
    return draw(st.sampled_from(model.state[FEATURE].values.tolist()))


def _derived(name, **keys):
    return {"derived_features": {name: {"category": "state", **keys}}}


def later_steps(draw, model, others):
    dim = "analysis_time" if model.dim == LEAD else "time"
    labels = model.state[dim].values
    if len(labels) < 4:
        return None
    first, dropped = draw(st.integers(0, 1)), draw(st.integers(2, len(labels) - 1))
    start, drop = (str(labels[position])[:16] for position in (first, dropped))
    state = model.state.drop_isel({dim: dropped}).isel({dim: slice(first, None)})
    return {"subsetting": {dim: {"start": start, "drop": drop}}}, model.having(state)


def some_points(draw, model, others):
    count = model.state.sizes[GRID]
    kept = sorted(draw(st.sets(st.integers(0, count - 1), min_size=min(count, 3))))
    keys = {"subsetting": {GRID: model.state[GRID].values[kept].tolist()}}
    return keys, model.having(model.state.isel({GRID: kept}), is_regular=False, is_as_stored=False)


def members_turned(draw, model, others):
    if "ensemble_member" not in model.state.dims:
        return None
    state = model.state.isel(ensemble_member=slice(None, None, -1))
    return {"subsetting": {"ensemble_member": state.ensemble_member.values.tolist()}}, model.having(state)


def speed(draw, model, others):
    u, v = _feature(draw, model), _feature(draw, model)
    name, result = model.with_feature(
        np.hypot(*(model.state.sel({FEATURE: name}, drop=True) for name in (u, v)))
    )
    inputs = {"u": f"state.{u}", "v": f"state.{v}"}
    return _derived(name, function="virtual_mdp.functions.wind_speed", inputs=inputs), result


def window(draw, model, others):
    dim, step, source = model.dim, model.hours * HOUR, _feature(draw, model)
    op, count = (
        draw(st.sampled_from(["sum", "mean", "min", "max", "difference", "lag"])),
        draw(st.integers(1, 3)),
    )
    values = model.state.sel({FEATURE: source})
    labels = values[dim].values
    even = np.arange(labels[0], labels[-1] + step, step)
    if len(even) <= count:
        return None
    is_there, values = xr.ones_like(values[dim], float).reindex({dim: even}), values.reindex({dim: even})
    if op in ("difference", "lag"):
        earlier, is_complete = values.shift({dim: count}), is_there + is_there.shift({dim: count})
        values = earlier if op == "lag" else values - earlier
    else:
        values, is_complete = (
            getattr(values.rolling({dim: count}), op)(),
            is_there.rolling({dim: count}).sum(),
        )
    if is_complete.count() < 2:
        return None
    name, result = model.with_feature(values.isel({dim: is_complete.notnull().values}))
    keys = _derived(
        name, inputs={"x": f"state.{source}"}, window={"op": op, "over": f"PT{count * model.hours}H"}
    )
    if model.dim == LEAD:
        result = replace(result, hours=int(np.gcd.reduce(np.diff(result.state[dim].values) // HOUR)))
    return keys, result


def interpolated(draw, model, others):
    dim, labels = model.dim, model.state[model.dim].values
    hours = draw(st.sampled_from([hours for hours in (1, 2, 3) if model.hours % hours == 0]))
    max_gap = draw(st.integers(1, 2)) * model.hours
    added = [
        time
        for start, end in itertools.pairwise(labels)
        if end - start <= max_gap * HOUR
        for time in np.arange(start, end, hours * HOUR)[1:]
    ]
    if not added:
        return None
    new = model.state.interp({dim: np.array(added)})
    state = xr.concat([model.state, new], dim, coords="minimal", compat="override").sortby(dim)
    keys = {"interpolate": {"step": f"PT{hours}H", "max_gap": f"PT{max_gap}H"}}
    return keys, model.having(state, hours=hours, is_series_of_the_base=False)


def by_valid_time(draw, model, others):
    if model.dim != LEAD:
        return None
    leads = sorted(draw(st.sets(st.sampled_from(list(model.state[LEAD].values)), min_size=2)))
    cells = {
        start + lead: (start, lead) for lead in leads[::-1] for start in model.state.analysis_time.values
    }
    times = np.array(sorted(cells))
    starts, chosen = (xr.DataArray([cells[time][part] for time in times], dims="time") for part in (0, 1))
    state = model.state.sel({"analysis_time": starts, LEAD: chosen}).drop_vars(["analysis_time", LEAD])
    hours = int(pd.Series(np.diff(times) // HOUR).mode()[0])
    # The other steps of this oracle take all times to lie on one even axis.
    if (np.diff(times) % (hours * HOUR)).any():
        return None
    keys = {"valid_times": {"leads": [f"PT{lead // HOUR}H" for lead in leads]}}
    return keys, model.having(state.assign_coords(time=times), hours=hours, is_series_of_the_base=False)


def _stacked(gridded):
    flat = gridded.stack({GRID: ["longitude", "latitude"]}).reset_index(GRID)
    return flat.assign_coords({GRID: np.arange(flat.sizes[GRID])})


def coarsened(draw, model, others):
    if not model.is_regular:
        return None
    gridded = model.gridded()
    factors = {axis: draw(st.integers(1, min(3, gridded.sizes[axis]))) for axis in ("longitude", "latitude")}
    if set(factors.values()) == {1}:
        return None
    coarse = gridded.coarsen(factors, boundary="trim").mean()
    # A block is stored where its first point was.
    stored = pd.unique((model.state.longitude.values + 180) % 360 - 180).tolist()
    firsts = gridded.longitude.values[:: factors["longitude"]][: coarse.sizes["longitude"]]
    coarse = coarse.isel(longitude=np.argsort([stored.index(longitude) for longitude in firsts]))
    is_regular = min(coarse.sizes[axis] for axis in factors) > 2
    return {"coarsen": factors}, model.having(_stacked(coarse), is_regular=is_regular, is_as_stored=False)


def regridded(draw, model, others):
    path, target = others["target"]
    # On the same grid, xarray would let a NaN spoil its neighbours.
    if not model.is_regular or target.latitude.isin(model.state.latitude).any():
        return None
    gridded, longitudes = model.gridded(), (target.longitude + 180) % 360 - 180
    linear = gridded.interp(longitude=longitudes.variable, latitude=target.latitude.variable)
    is_inside = xr.ones_like(gridded).interp(longitude=longitudes.variable, latitude=target.latitude.variable)
    if is_inside.isnull().any():
        return None
    method = draw(st.sampled_from(["linear", "nearest"]))
    state = (
        linear if method == "linear" else model.state.isel({GRID: nearest_by_haversine(model.state, target)})
    )
    state = state.assign_coords({name: target[name].variable for name in ("longitude", "latitude", GRID)})
    return {"regrid": {"to": str(path), "method": method}}, model.having(state, is_as_stored=False)


def ring(draw, model, others):
    path, interior = others["target"]
    margin, with_interior = draw(st.sampled_from([1.5, 3])), draw(st.booleans())
    if not model.is_as_stored:
        return None
    state = model.state.isel({GRID: kept_by_pyproj(model.state, interior, margin, with_interior)})
    keys = {"margin_width_degrees": margin, "include_interior_points": with_interior}
    keys = {"domain_cropping": {"interior_dataset_config_path": str(path), **keys}}
    return keys, model.having(state, is_regular=False, is_as_stored=False)


def cut_out(draw, model, others):
    if not (model.is_regular and model.is_series_of_the_base):
        return None
    path, outer = others["outer"]
    gridded, longitudes = model.gridded(), (outer.longitude + 180) % 360 - 180
    is_inside = (longitudes >= gridded.longitude.min()) & (longitudes <= gridded.longitude.max())
    is_inside &= (outer.latitude >= gridded.latitude.min()) & (outer.latitude <= gridded.latitude.max())
    around = outer.isel({GRID: ~is_inside.values}).sel(
        {dim: model.state[dim] for dim in outer.dims if dim != GRID}
    )
    state = xr.concat([model.state, around], GRID)
    state = state.assign_coords({GRID: np.arange(state.sizes[GRID])})
    return {"cutout": str(path)}, model.having(state, is_regular=False, is_as_stored=False)


STEPS = [
    window,
    interpolated,
    by_valid_time,
    coarsened,
    regridded,
    cut_out,
    ring,
    speed,
    later_steps,
    some_points,
    members_turned,
]
