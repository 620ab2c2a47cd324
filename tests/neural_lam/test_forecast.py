"""`vmdp lam forecast`, against what the real neural-lam predicts while it evaluates."""

import shutil
from unittest import mock

import netCDF4
import numpy as np
import pyproj
import pytest
import torch
import xarray as xr
from matplotlib.figure import Figure
from neural_lam.models import ForecasterModule

from tests.support.data import save, statistics_of, view, write_yaml
from tests.support.grids import LAMBERT, LAMBERT_TEXT, as_forecasts, on_lat_lon, on_points, projected
from tests.support.lam import check, lam_config, train
from tests.support.tools import snapshot, vmdp
from virtual_mdp import open_dataset, to_gridded
from virtual_mdp.neural_lam._forecasting.raw_values import RawValues
from virtual_mdp.neural_lam._lam_datastore import VirtualMDPDatastore, internals_of
from virtual_mdp.neural_lam._training.checkpoints import record_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::virtual_mdp.VirtualMDPWarning")]

FEATURES, STEPS = ["tp", "sst", "t2m"], 3
TRANSFORM = {"tp": [{"scale": {"by": 2}}, {"log": {"offset": 0.1}}], "sst": [{"fill": "mean"}]}
X, Y = 3e5 + 2500.0 * np.arange(10), -4e5 + 2500.0 * np.arange(9)
IS_LAND = np.arange(90) % 7 == 0
IS_INTERIOR = np.pad(np.ones((6, 5), bool), 2).ravel()
# None of these is neural-lam's default, and a forecast is told none.
FLAGS = ["--num_past_forcing_steps", "3", "--num_future_forcing_steps", "2", "--hidden_layers", "2"]
START = "2020-01-01T06:00"


def weather(make, *grid, times=10, members=0):
    """A dataset with a state and a forcing, each with its statistics."""
    parts = []
    for names in (FEATURES, ["sun", "wind"]):
        keys = {"times": times, "features": names, "members": members}
        values = np.random.default_rng(len(names)).uniform(1, 3, make(*grid, **keys).state.shape)
        parts.append(make(*grid, **keys, values=values.astype("f4")))
    names = {name: name.replace("state", "forcing") for name in parts[1].variables if "state" in name}
    return parts[0].merge(parts[1].rename(names), compat="override")


def raw():
    dataset = weather(projected, LAMBERT_TEXT, X, Y)
    dataset.state[:, IS_LAND, 1] = np.nan
    return dataset


def trained(directory, datastore, *flags):
    """Train and evaluate. Returns the standardised predictions of the evaluation, for all of its samples."""
    config = lam_config(
        directory / "lam.yaml", datastore, training={"output_clamping": {"lower": {"t2m": 0}}}
    )
    vmdp("build", config)
    vmdp("lam", "create_graph_with_wmg", "--config_path", config, "--name", "g")
    flags = [*flags, "--ar_steps_eval", STEPS, "--n_example_pred", "0", "--num_sanity_val_steps", "0"]
    train(config, "run", *flags, "--val_interval", "2")
    shutil.move(directory / "runs/run/checkpoints/last.ckpt", directory)
    predictions, stock = [], ForecasterModule.common_step

    def watched(model, batch):
        result = stock(model, batch)
        predictions.append(result[0].numpy())
        return result

    # The end of an evaluation only draws figures.
    with mock.patch.multiple(ForecasterModule, common_step=watched, on_test_epoch_end=mock.DEFAULT):
        train(config, "test", *flags, "--eval", "test", "--load", directory / "last.ckpt")
    statistics = open_dataset(config)
    return (
        np.concatenate(predictions) * statistics.state__train__std.values
        + statistics.state__train__mean.values
    )


def forecast(model, config, output, *more, start=START, steps=STEPS, status=0):
    """Returns the forecasts, or the message of a refusal."""
    arguments = ["--config_path", config, "--load", model / "last.ckpt", "--start", start, "--steps", steps]
    message = vmdp("lam", "forecast", *arguments, "-o", output, *more, status=status)
    return message if status else xr.load_dataset(output, decode_coords="all", decode_timedelta=True)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    keys = {"transform": TRANSFORM, "extra": {"projection": LAMBERT}, "n_boundary_points": 2}
    datastore = view(directory / "view.yaml", save(raw(), directory / "base/base.zarr"), **keys)
    np.save(directory / "predictions.npy", trained(directory, datastore, *FLAGS))
    return directory


def new_files(directory, dataset, transform=TRANSFORM, **keys):
    """A config of data elsewhere, with no splits, statistics, build, graph or boundary."""
    bare = dataset.drop_vars([*statistics_of(dataset), "splits", "split_name", "split_part"])
    base = save(bare, directory / "new/new.zarr")
    return view(directory / "new.yaml", base, transform=transform, extra={"projection": LAMBERT}, **keys)


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
def test_a_forecast_is_what_the_evaluation_predicts(model, tmp_path, name):
    before = snapshot(model)
    found = forecast(model, model / "lam.yaml", tmp_path / name, "--end", "2020-01-01T12")
    assert snapshot(model) == before
    assert [path.name for path in tmp_path.iterdir()] == [name]

    expected = np.load(model / "predictions.npy")
    expected[..., 0] = (np.exp(expected[..., 0]) - 0.1) / 2
    expected[..., IS_LAND, 1] = np.nan
    assert list(found.tp.sizes.items()) == [("forecast_reference_time", 3), ("step", 3), ("y", 9), ("x", 10)]
    for column, feature in enumerate(FEATURES):
        by_point = found[feature].transpose(..., "x", "y").values.reshape(3, 3, 90)
        np.testing.assert_allclose(by_point, expected[..., column], rtol=1e-5)
        assert found[feature].units == "K"

    # The boundary is given, so it shows that the times are right.
    truth = to_gridded(raw()).tp.sel(time=found.valid_time).values
    is_boundary = found.is_boundary.values == 1
    np.testing.assert_array_equal(~is_boundary.T.ravel(), IS_INTERIOR)
    np.testing.assert_allclose(found.tp.values[..., is_boundary], truth[..., is_boundary], rtol=1e-5)
    assert found.forecast_reference_time[0] == np.datetime64(START)
    assert (found.valid_time == found.forecast_reference_time + found.step).all()
    crs = pyproj.CRS.from_cf(found[found.tp.encoding["grid_mapping"]].attrs)
    np.testing.assert_allclose(pyproj.Proj(crs)(found.lon, found.lat), np.meshgrid(found.x, found.y))
    with mock.patch.object(Figure, "savefig", autospec=True) as savefig:
        vmdp(
            "plot",
            tmp_path / name,
            "--feature",
            "state.t2m",
            "--time",
            "2020-01-01T09",
            "-o",
            tmp_path / "map.png",
        )
    maps = [axes.collections[0].get_array() for axes in savefig.call_args.args[0].axes[:-1]]
    np.testing.assert_array_equal(maps, found.t2m[1])
    if name.endswith(".nc"):
        with netCDF4.Dataset(tmp_path / name) as file:
            np.testing.assert_array_equal(file["sst"][:].filled(np.nan), found.sst)


def test_new_files_need_nothing_of_the_interiors_future(model, tmp_path):
    expected = forecast(model, model / "view.yaml", tmp_path / "expected.nc")
    for future in (np.nan, -5):
        dataset = raw().isel(time=slice(8))
        dataset.state[3:, IS_INTERIOR] = future
        found = forecast(model, new_files(tmp_path, dataset), tmp_path / "found.nc", "--overwrite")
        xr.testing.assert_equal(found, expected)


def test_a_refusal_gives_the_dates_that_work(model, tmp_path):
    def refusal(dataset, *more, **keys):
        return forecast(model, new_files(tmp_path, dataset), tmp_path / "out.nc", *more, status=2, **keys)

    message = refusal(raw(), start="2020-01-01T03")
    assert "needs the forcing at 2019-12-31T21:00, but the datastore has no such time step" in message
    assert (
        "starts at 2020-01-01T06:00 to 2020-01-01T12:00. The nearest that works is --start 2020-01-01T06"
        in message
    )
    assert "No start has all its time steps" in refusal(raw().drop_isel(time=5))
    assert "Of these starts, 2020-01-01T06:00 to 2020-01-01T12:00 would" in refusal(raw(), "--end", "9999")
    dataset = raw()
    dataset.state[4:, IS_INTERIOR] = np.nan
    message = refusal(dataset, start="2020-01-01T12")
    assert "the state at 2020-01-01T12:00, which has NaN or huge values in tp, t2m" in message
    assert "--start 2020-01-01T09:00" in message
    dataset.state[5, 0, 2] = 9.97e36
    assert "the boundary at 2020-01-01T15:00, which has NaN or huge values in t2m" in refusal(dataset)
    assert not (tmp_path / "out.nc").exists()


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        ({}, {"subsetting": {"state_feature": ["sst", "tp", "t2m"]}}, "the state features tp, sst, t2m"),
        (
            {},
            {"transform": {**TRANSFORM, "tp": ["sqrt"]}},
            "state.tp has [{scale: {by: 2}}",
        ),
        ({}, {"transform": {**TRANSFORM, "sun": ["sqrt"]}}, "forcing.sun has no transform"),
        (
            {"state_feature_units": ("state_feature", ["K", "K", "degC"])},
            {},
            "t2m is in 'K' there, and in 'degC'",
        ),
        ({}, {"subsetting": {"time": {"step": "6h"}}}, "a time step of 3 h"),
        ({}, {"subsetting": {"x": {"start": 302500}}}, "it had 90 points"),
        ({"lat": lambda dataset: dataset.lat + 0.01}, {}, "other latitudes"),
        ({"x": lambda dataset: dataset.x / 1000}, {}, "other values of x and y"),
    ],
)
def test_other_data_than_the_checkpoints_is_refused(model, tmp_path, change, keys, message):
    config = new_files(tmp_path, raw().assign_coords(change), **keys)
    found = forecast(model, config, tmp_path / "out.nc", status=2)
    assert message in found
    assert "--new_statistics" not in found


def test_a_mirrored_grid_without_latitudes_is_refused(model, tmp_path):
    dataset = raw().drop_vars(["lat", "lon"]).assign_coords(y=("grid_index", np.tile(Y[::-1], len(X))))
    assert "ran the other way" in forecast(model, new_files(tmp_path, dataset), tmp_path / "o.nc", status=2)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ((2, slice(None), 1), np.nan, "state at 2020-01-01T06:00, which has NaN in sst before its `fill`"),
        ((4, 1, 1), np.nan, "boundary at 2020-01-01T12:00, which has NaN in sst before its `fill`, at 1 "),
        ((1, IS_LAND, 1), 0, "points that were NaN in training"),
        ((2, 40, 0), 9.97e36, "huge values in tp before its transform"),
    ],
)
def test_a_transform_hides_no_bad_field(model, tmp_path, place, value, message):
    dataset = raw()
    dataset.state[place] = value
    assert message in forecast(model, new_files(tmp_path, dataset), tmp_path / "out.nc", status=2)


def test_a_fill_without_a_fixed_mask_hides_no_missing_field(model, tmp_path):
    checkpoint = torch.load(model / "last.ckpt", weights_only=False)
    del checkpoint["virtual_mdp"]["transforms"]["state"]["sst"]["steps"][0]["mask"]
    torch.save(checkpoint, tmp_path / "last.ckpt")
    for steps, points, message in [
        (2, IS_INTERIOR, "state at 2020-01-01T06:00, which has only NaN in sst"),
        (4, ~IS_INTERIOR, "boundary at 2020-01-01T12:00, which has only NaN in sst"),
        (slice(None), ~IS_INTERIOR, None),
    ]:
        dataset = raw()
        dataset.state[steps, points, 1] = np.nan
        found = forecast(
            tmp_path, new_files(tmp_path, dataset), tmp_path / "o.nc", status=2 if message else 0
        )
        assert message in found if message else found.sst.notnull().all()


def test_the_mask_of_a_coarsened_fill_fits_the_data_of_the_training(model, tmp_path):
    config = view(tmp_path / "coarse.yaml", model / "view.yaml", coarsen={"x": 2}, statistics="recompute")
    vmdp("build", config)
    datastore = VirtualMDPDatastore(config)
    record = record_of(datastore)
    assert record["masks"]
    assert not RawValues(internals_of(datastore).plan, "state", record).fault({"time": 0}, np.arange(45))


def test_an_export_gives_the_same_forecast(model, tmp_path):
    vmdp("export", model / "view.yaml", tmp_path / "copy.zarr", "--format", "copy")
    found = forecast(model, tmp_path / "copy.zarr", tmp_path / "a.nc")
    xr.testing.assert_equal(found, forecast(model, model / "view.yaml", tmp_path / "b.nc"))


def test_training_refuses_other_transforms_too(model, tmp_path):
    config = lam_config(tmp_path / "lam.yaml", view(tmp_path / "plain.yaml", model / "base/base.zarr"))
    for more in ([], ["--new_statistics"]):
        assert "now has no transform" in train(config, "run", "--load", model / "last.ckpt", *more, status=2)
    other = raw().assign(state=raw().state + 1)
    keys = {"transform": TRANSFORM, "n_boundary_points": 2}
    vmdp("build", view(tmp_path / "plain.yaml", save(other, tmp_path / "other.zarr"), **keys))
    load = ["--load", model / "last.ckpt"]
    assert "state.sst: [{fill: mean}]" in vmdp("info", load[1])
    assert "To fill with its means" in check(config, *load, status=2)
    check(config, *load, "--new_statistics", status=0)
    vmdp("build", view(tmp_path / "plain.yaml", "other.zarr", statistics={"from": str(load[1])}, **keys))
    check(config, *load, status=0)


def test_only_the_graph_of_the_training_is_used(model, tmp_path):
    config, expected = new_files(tmp_path, raw()), forecast(model, model / "view.yaml", tmp_path / "a.nc")
    other = lam_config(tmp_path / "other.yaml", tmp_path / "new/new.zarr")
    vmdp("lam", "create_graph", "--config_path", other, "--name", "g", "--levels", "1")
    xr.testing.assert_equal(forecast(model, config, tmp_path / "b.nc"), expected)
    checkpoint = torch.load(model / "last.ckpt", weights_only=False)
    checkpoint["virtual_mdp"]["grid"]["graph_root"] = str(tmp_path / "gone")
    torch.save(checkpoint, tmp_path / "last.ckpt")
    assert "new/graph/g (another one)" in forecast(tmp_path, config, tmp_path / "c.nc", status=2)


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_nothing_but_earlier_forecasts_is_replaced(model, tmp_path, suffix):
    config, output = model / "view.yaml", tmp_path / f"out{suffix}"
    forecast(model, config, output, steps=1)
    before = snapshot(tmp_path)
    assert "already exists" in forecast(model, config, output, status=2)
    checkpoint = torch.load(model / "last.ckpt", weights_only=False)
    checkpoint["state_dict"]["forecaster.predictor.output_map.0.bias"][:] = np.nan
    torch.save(checkpoint, broken := tmp_path / "last.ckpt")
    assert "the model gives NaN" in forecast(tmp_path, config, output, "--overwrite", status=1)
    broken.unlink()
    assert snapshot(tmp_path) == before
    assert forecast(model, config, output, "--overwrite", steps=2).sizes["step"] == 2
    others = xr.Dataset({"mine": ("x", [1.0])})
    (others.to_zarr if suffix == ".zarr" else others.to_netcdf)(output, mode="w")
    assert "even with --overwrite" in forecast(model, config, output, "--overwrite", status=2)
    assert "never written to" in forecast(model, config, model / f"base/base.zarr/out{suffix}", status=2)


def test_a_cutout_of_ensembles_gives_each_members_interior(tmp_path):
    inner = weather(projected, LAMBERT_TEXT, X, Y, times=6, members=2)
    outer = weather(on_lat_lon, np.arange(20, 20.9, 0.1), np.arange(59.4, 60, 0.05), times=6, members=2)

    def with_the_sun(dataset, name, lat, lon):
        inputs = {"lat": f"coords.{lat}", "lon": f"coords.{lon}", "time": "coords.time"}
        sun = {"category": "forcing", "function": "virtual_mdp.functions.toa_radiation", "inputs": inputs}
        keys = {"derived_features": {"toa": sun}, "subsetting": {"forcing_feature": ["toa"]}}
        base = {"base_dataset_path": str(save(dataset, tmp_path / name)), "statistics": "recompute"}
        return {**base, "transform": {"sst": [{"fill": 2}]}, **keys}

    keys = {
        "cutout": with_the_sun(outer, "outer.zarr", "latitude", "longitude"),
        "extra": {"projection": LAMBERT},
    }

    def nested(dataset, name):
        base = write_yaml(tmp_path / f"{name}.yaml", **with_the_sun(dataset, f"{name}.zarr", "lat", "lon"))
        return view(tmp_path / "view.yaml", base, statistics="recompute", **keys)

    config = nested(inner, "inner")
    expected = trained(tmp_path, config)
    found = forecast(tmp_path, config, tmp_path / "out.zarr", start="2020-01-01T03")
    assert found.t2m.dims == ("forecast_reference_time", "step", "ensemble_member", "y", "x")
    by_point = found.t2m[0].transpose("ensemble_member", "step", "x", "y").values.reshape(2, STEPS, 90)
    np.testing.assert_allclose(by_point, expected[:, :, :90, 2], rtol=1e-5)
    np.testing.assert_array_equal(found.x, X)
    assert "crs" in found.coords

    # In a real forecast, the limited area's data ends at the start.
    nested(inner.isel(time=[0, 1]), "now")
    xr.testing.assert_equal(forecast(tmp_path, config, tmp_path / "real.nc", start="2020-01-01T03"), found)
    message = forecast(tmp_path, config, tmp_path / "late.nc", steps=1, status=2)
    assert "has state.tp only until 2020-01-01T03:00" in message
    assert "--start 2020-01-01T03:00" in message
    inner.state[1, ..., 1] = np.nan
    nested(inner.isel(time=[0, 1]), "gap")
    assert "only NaN in sst" in forecast(tmp_path, config, tmp_path / "o.nc", start="2020-01-01T03", status=2)


def test_runs_of_another_model_on_an_unstructured_grid(tmp_path):
    places = np.random.default_rng(0).uniform([[5], [50]], [[9], [53]], (2, 150))
    runs = as_forecasts(weather(on_points, *places, times=2, members=6), range(6))
    config = view(tmp_path / "view.yaml", save(runs, tmp_path / "runs.zarr", order=()), n_boundary_points=1)
    expected = trained(tmp_path, config)
    found = forecast(tmp_path, config, tmp_path / "out.nc", "--end", "2020-01-01T04", start="2020-01-01T01")
    assert found.t2m.dims == ("forecast_reference_time", "step", "grid_index")
    np.testing.assert_allclose(found.t2m, expected[..., 2], rtol=1e-5)
    np.testing.assert_array_equal([found.longitude, found.latitude], places)
