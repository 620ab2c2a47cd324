"""An absent chunk under a fill value that is a number, as mdp wrote it with xarray up to 2025.9.0."""

import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

from tests.support.data import an_input, gridded, mdp_config, mdp_like, stacked, statistics_of, view
from tests.support.direct import DAY, direct
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError, build, open_dataset

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*first difference in time")]
BY_FEATURE = {"chunks": (1, 12, 1)}


def write(dataset, path, fill=0.0, **encodings):
    floats = {
        name: {"fill_value": fill} for name, array in dataset.variables.items() if array.dtype.kind == "f"
    }
    encoding = {name: floats.get(name, {}) | encodings.get(name, {}) for name in {*floats, *encodings}}
    dataset.to_zarr(path, zarr_format=3, encoding=encoding, write_empty_chunks=False)
    return path


def weather(ny=3):
    """It is dry at the third step."""
    random = np.random.default_rng(0)
    values = np.stack([random.normal(280, 9, (8, 12)), random.exponential(1, (8, 12))], -1).astype("f4")
    values[2, :, 1] = 0
    return mdp_like(nx=12 // ny, ny=ny, features=("t2m", "rain"), values=values)


@pytest.mark.slow
@pytest.mark.parametrize("has_statistics", [True, False])
@pytest.mark.parametrize(
    ("layout", "fill", "lost", "feature"),
    [
        (BY_FEATURE, 0.0, "5/0/0", "t2m"),
        ({"chunks": (1, 12, 2)}, 0.0, "5/0/0", "rain"),
        ({**BY_FEATURE, "shards": (1, 12, 2)}, 0.0, "5/0/0", "rain"),
        (BY_FEATURE, -9999.0, "5/0/1", "rain"),
    ],
    ids=["alone", "beside rain", "in a shard beside rain", "another fill value"],
)
def test_a_lost_chunk_is_not_an_unlikely_fill_value(tmp_path, layout, fill, lost, feature, has_statistics):
    base = weather() if has_statistics else weather().drop_vars(statistics_of(weather()))
    path = write(base, tmp_path / "base.zarr", fill, state=layout)
    np.testing.assert_array_equal(open_dataset(path).state, base.state)
    (path / "state/c" / lost).unlink()
    config = view(tmp_path / "view.yaml", path, subsetting={"state_feature": feature})
    with pytest.raises(VirtualMDPError, match=f"{feature} at 2020-01-01T15:00: .*{lost} is missing.*likely"):
        open_dataset(config).state.load()
    assert f"{lost} is missing" in vmdp("verify", config, status=1)
    assert f"{lost} is missing" in vmdp("export", path, tmp_path / "out.zarr", "--format=linked", status=2)
    filled = open_dataset(view(config, path, missing_chunks="fill"))
    np.testing.assert_array_equal(filled.state, xr.open_zarr(path).state)


def test_a_dry_step_is_no_damage_and_a_lost_one_stops_a_build(tmp_path):
    path = write(weather(), tmp_path / "base.zarr", state=BY_FEATURE)
    assert not (path / "state/c/2/0/1").exists()
    build(config := view(tmp_path / "view.yaml", path, statistics="recompute"))
    vmdp("verify", config, "--deep")
    vmdp("export", config, tmp_path / "out.zarr", "--format=linked")
    np.testing.assert_array_equal(open_dataset(tmp_path / "out.zarr").state, weather().state)
    (path / "state/c/5/0/0").unlink()
    assert "5/0/0 is missing" in vmdp("build", config, status=2)


@pytest.mark.parametrize("name", ["lat", "x", "grid_index", "splits", *statistics_of(weather())])
def test_a_lost_coordinate_or_statistic_is_not_zero(tmp_path, name):
    path = write(weather(), tmp_path / "base.zarr")
    shutil.rmtree(path / name / "c")
    with pytest.raises(VirtualMDPError, match=f"{name}/c/0.* is missing"):
        open_dataset(path)


def test_coordinates_and_statistics_that_are_zero(tmp_path):
    clock = np.tile([0, 1, 0, -1], 2)[:, None] + np.zeros(4)
    values = np.stack([clock, 0 * clock, 0 * clock + np.arange(4)], -1)[:, None].astype("f4")
    base = mdp_like(ny=1, features=("sine", "snow", "height"), members=1, values=values)
    path = write(base, tmp_path / "base.zarr", **{name: {"chunks": (1,)} for name in statistics_of(base)})
    for key in ("y/c/0", "ensemble_member/c/0", "state__train__mean/c/0", "state__train__diff_std/c/2"):
        assert not (path / key).exists()
    found = open_dataset(path)
    for name in ("y", "state", *statistics_of(base)):
        np.testing.assert_array_equal(found[name], base[name])


def test_a_zarr_source(tmp_path):
    source = gridded(levels=(1, 2), names=("t",))
    source["rain"] = np.maximum(source.t.isel(level=0, drop=True) - 280, 0).where(
        source.time != source.time[2], 0
    )
    # Only the two levels together would make zero seem likely.
    source["t"] *= xr.DataArray(np.float32([1, 10]), dims="level")
    path = write(source, tmp_path / "source.zarr", t={"chunks": (1, 2, 4, 5)}, rain={"chunks": (1, 4, 5)})
    assert not (path / "rain/c/2/0/0").exists()
    zarr.open_array(path / "t")[1] = 0
    rain = mdp_config(tmp_path / "rain.yaml", {"a": an_input(path, ["rain"])}, DAY)
    np.testing.assert_array_equal(direct(rain).state[..., 0], stacked(source.rain))
    levels = an_input(
        path, {"t": {"level": {"values": [1, 2]}}}, dims=("time", "level", "x", "y"), level="level"
    )
    assert "t/c/1/0/0/0 is missing" in vmdp(
        "build", mdp_config(tmp_path / "t.yaml", {"a": levels}, DAY), status=2
    )
    shutil.rmtree(path / "lat/c")
    assert "lat/c/0/0 is missing" in vmdp("build", rain, status=2)


@pytest.mark.parametrize(("op", "sign"), [("min", 1), ("max", -1)])
def test_an_extreme_that_excludes_the_fill_value_shows_a_loss(tmp_path, op, sign):
    humidity = sign * np.random.default_rng(0).exponential(0.003, (8, 12, 1)).astype("f4")
    base = mdp_like(features="q", values=humidity)
    base[f"state__train__{op}"] = getattr(base.state, op)(["time", "grid_index"])
    path = write(base, tmp_path / "base.zarr", state=BY_FEATURE)
    (path / "state/c/5/0/0").unlink()
    with pytest.raises(VirtualMDPError, match="state/c/5/0/0"):
        open_dataset(path).state.load()
