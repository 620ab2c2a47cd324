"""Latitudes and longitudes by their units and standard names, and from another file."""

import numpy as np
import pytest
import xarray as xr

from tests.support.data import an_input, gridded, mdp_config, mdp_like, save, stacked, view
from tests.support.direct import DAY, direct
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError, open_dataset

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*(first difference in time|other grid points)"),
]
AREA = {"area": {"north": 51.5, "south": 50.5, "west": 5.5, "east": 7.5}}


def in_radians(source, names=("clat", "clon")):
    changed = {
        name: np.radians(source[old]).assign_attrs(standard_name=standard, units="radian").variable
        for name, old, standard in zip(names, ("lat", "lon"), ("latitude", "longitude"), strict=True)
    }
    return source.drop_vars(["lat", "lon"]).assign_coords(changed)


def as_wrf(source):
    changed = {
        name: source[old].broadcast_like(source.t).transpose(*source.t.dims).assign_attrs(units=units)
        for name, old, units in (("XLAT", "lat", "degree_north"), ("XLONG", "lon", "degree_east"))
    }
    return source.assign_coords(changed).drop_vars(["lat", "lon"])


@pytest.mark.parametrize("write", [in_radians, as_wrf])
def test_an_area_is_in_degrees(tmp_path, write):
    write(gridded()).to_netcdf(tmp_path / "source.nc")
    config = mdp_config(tmp_path / "config.yaml", {"one": an_input("source.nc", ["t"])})
    direct(config)
    found = open_dataset(view(tmp_path / "view.yaml", config, subsetting=AREA))
    np.testing.assert_array_equal(found.state[..., 0], stacked(gridded().t[:, 1:2, 1:3]))


def test_a_copy_that_repeats_its_latitudes_over_time(tmp_path):
    base = mdp_like()
    repeated = {
        name: base[old].expand_dims(time=base.time).copy().assign_attrs(units=units).variable
        for name, old, units in (("XLAT", "lat", "degree_north"), ("XLONG", "lon", "degree_east"))
    }
    base = base.drop_vars(["lat", "lon"]).assign_coords(repeated)
    area = {"area": {"north": 50.05, "south": 50, "west": 10, "east": 10.15}}
    config = view(tmp_path / "view.yaml", save(base, tmp_path / "base.zarr"), subsetting=area)
    assert open_dataset(config).grid_index.values.tolist() == [0, 3]
    base.XLAT.values[-1] += 1
    save(base, tmp_path / "base.zarr")
    with pytest.raises(VirtualMDPError, match="XLAT changes over time"):
        open_dataset(config)


def test_radiation_is_computed_from_degrees(tmp_path):
    from mllam_data_prep.ops.derive_variable.physical_field import calculate_toa_radiation

    source = gridded()
    in_radians(source).to_netcdf(tmp_path / "source.nc")
    radiation = {"function": f"{calculate_toa_radiation.__module__}.calculate_toa_radiation"}
    radiation["kwargs"] = {"time": "ds_input.time", "lat": "ds_input.clat", "lon": "ds_input.clon"}
    one = an_input("source.nc", None, derived_variables={"toa": radiation})
    expected = calculate_toa_radiation(source.lat, source.lon, source.time)
    np.testing.assert_allclose(
        direct(mdp_config(tmp_path / "config.yaml", {"one": one})).state[..., 0], stacked(expected)
    )


@pytest.mark.slow
@pytest.mark.parametrize("is_list", [False, True])
def test_coords_from_on_an_input_and_in_a_view(tmp_path, is_list):
    source = gridded()
    if is_list:
        source = source.stack(cell=["y", "x"]).reset_index("cell", drop=True)
    stack = ["cell"] if is_list else ["x", "y"]
    source.drop_vars(["lat", "lon"]).to_netcdf(tmp_path / "source.nc")
    grid = in_radians(source).drop_dims("time").reset_coords()
    (grid.rename(cell="ncells") if is_list else grid).to_netcdf(tmp_path / "grid.nc")

    def config(name, **keys):
        one = an_input("source.nc", ["t"], dims=["time", *stack], stack=stack, **keys)
        return mdp_config(tmp_path / name, {"one": one}, DAY)

    direct(config("plain.yaml"))
    adopting = view(tmp_path / "view.yaml", "plain.yaml", coords_from="grid.nc")
    for found in (direct(config("adopting.yaml", coords_from="grid.nc")), open_dataset(adopting)):
        np.testing.assert_allclose(found.latitude, stacked(source.lat, stack))
        np.testing.assert_allclose(found.longitude, stacked(source.lon, stack))
    assert "warning" not in vmdp("plot", adopting, "-o", tmp_path / "map.png").lower()
    cropped = view(
        tmp_path / "area.yaml", "plain.yaml", coords_from="grid.nc", subsetting=AREA, statistics="recompute"
    )
    np.testing.assert_array_equal(direct(cropped).state[..., 0], stacked(gridded().t[:, 1:2, 1:3]))

    moved = xr.load_dataset(tmp_path / "grid.nc")
    moved.clat.values += np.radians(1)
    moved.to_netcdf(tmp_path / "grid.nc")
    with pytest.raises(VirtualMDPError, match="stale"):
        open_dataset(cropped)
    np.testing.assert_allclose(direct(tmp_path / "adopting.yaml").latitude, stacked(source.lat, stack) + 1)


def test_coords_from_takes_the_cells_of_an_icon_grid_by_their_labels(tmp_path):
    xr.Dataset({"t": (("time", "cell"), np.zeros((1, 3)))}, {"time": [0], "cell": [0, 1, 2]}).to_netcdf(
        tmp_path / "source.nc"
    )
    places = {
        f"{dim[0]}{direction[:3]}": (
            dim,
            np.radians(degrees),
            {"standard_name": f"grid_{direction}", "units": "radian"},
        )
        for dim, degrees in (("edge", [1, 2, 3, 4]), ("cell", [52, 51, 50]))
        for direction in ("latitude", "longitude")
    }
    xr.Dataset(places, {"cell": [2, 1, 0]}).to_netcdf(tmp_path / "grid.nc")
    one = an_input("source.nc", ["t"], dims=["time", "cell"], stack=["cell"], coords_from="grid.nc")
    np.testing.assert_allclose(
        direct(mdp_config(tmp_path / "config.yaml", {"one": one})).latitude, [50, 51, 52]
    )


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        (gridded(nx=4), "other points along x"),
        (gridded(nx=6).rename(x="i", y="j"), "cannot be matched"),
        (gridded().drop_vars("lat"), "no latitudes and longitudes"),
    ],
)
def test_coords_from_another_grid(tmp_path, grid, cause):
    gridded().to_netcdf(tmp_path / "source.nc")
    grid.to_netcdf(tmp_path / "grid.nc")
    config = mdp_config(
        tmp_path / "config.yaml", {"one": an_input("source.nc", ["t"], coords_from="grid.nc")}
    )
    refusal = vmdp("build", config, status=2)
    assert all(part in refusal for part in ("inputs.one", "coords_from", "grid.nc", cause))
