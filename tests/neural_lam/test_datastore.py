"""VirtualMDPDatastore and FastWeatherDataset against neural-lam's own, on mdp's copy."""

import itertools
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from neural_lam import config as lam_configs
from neural_lam.datastore import DATASTORES, MDPDatastore
from neural_lam.weather_dataset import WeatherDataset

from tests.support.archives import FORECAST
from tests.support.data import (
    an_input,
    gridded,
    mdp_config,
    mdp_like,
    run_mdp,
    save,
    stacked,
    view,
    zarr_of,
)
from tests.support.forked import spawning_with
from tests.support.lam import FEATURES, lam_config
from tests.support.server import serve
from tests.support.tools import run, unwarned, vmdp, watch_reads
from virtual_mdp import VirtualMDPError, VirtualMDPWarning, build, export
from virtual_mdp._core import settings
from virtual_mdp.neural_lam import FastWeatherDataset, VirtualMDPDatastore

CATEGORIES = ["state", "forcing", "static"]


@pytest.mark.slow
def test_every_method_gives_what_mdpdatastore_gives_on_the_copy(study):
    with watch_reads() as reads:
        ours, theirs = VirtualMDPDatastore(study.view), MDPDatastore(study.copy)
        geometry = ours.boundary_mask, ours.get_xy("state", True), ours.grid_shape_state
    assert not reads.files("/state/c", "/forcing/c", "/static/c")
    assert isinstance(ours, MDPDatastore)
    assert DATASTORES["virtual-mdp"] is VirtualMDPDatastore
    xr.testing.assert_equal(
        geometry[0],
        theirs.boundary_mask.drop_vars(
            [name for name, coordinate in theirs.boundary_mask.coords.items() if not coordinate.ndim]
        ),
    )
    assert geometry[0].dtype == theirs.boundary_mask.dtype
    for name in (
        "step_length",
        "grid_shape_state",
        "num_grid_points",
        "coords_projection",
        "spatial_coordinates",
        "is_ensemble",
        "is_forecast",
        "has_ensemble_forcing",
    ):
        assert getattr(ours, name) == getattr(theirs, name), name
    for category in CATEGORIES:
        for name in (
            "get_vars_names",
            "get_vars_units",
            "get_vars_long_names",
            "get_num_data_vars",
            "expected_dim_order",
            "get_xy_extent",
            "get_lat_lon",
        ):
            np.testing.assert_array_equal(
                getattr(ours, name)(category), getattr(theirs, name)(category), strict=True
            )
        for is_stacked in (False, True):
            np.testing.assert_array_equal(
                ours.get_xy(category, is_stacked), theirs.get_xy(category, is_stacked), strict=True
            )
        xr.testing.assert_equal(
            ours.get_standardization_dataarray(category), theirs.get_standardization_dataarray(category)
        )
        for split, standardize in itertools.product(["train", "val", "test"], [False, True]):
            mine, expected = (
                datastore.get_dataarray(category, split, standardize) for datastore in (ours, theirs)
            )
            xr.testing.assert_equal(mine, expected)
            assert mine.dtype == expected.dtype
        xr.testing.assert_equal(ours.unstack_grid_coords(mine), theirs.unstack_grid_coords(expected))
        xr.testing.assert_equal(
            ours.stack_grid_coords(ours.unstack_grid_coords(mine)),
            theirs.stack_grid_coords(theirs.unstack_grid_coords(expected)),
        )


def assert_same_samples(ours, theirs, **arguments):
    expected = WeatherDataset(theirs, **arguments)
    for dataset in (
        FastWeatherDataset(ours, **arguments),
        WeatherDataset(ours, **arguments),
        FastWeatherDataset(theirs, **arguments),
    ):
        assert len(dataset) == len(expected)
        for index in {0, 1 % len(expected), -1}:
            for mine, other in zip(dataset[index], expected[index], strict=True):
                assert mine.dtype == other.dtype
                assert torch.equal(mine, other)
        with pytest.raises(IndexError):
            dataset[len(dataset)]


@pytest.mark.slow
@pytest.mark.parametrize(("ar_steps", "past", "future"), [(1, 1, 1), (3, 1, 1), (2, 0, 0), (2, 4, 2)])
def test_samples_equal_those_of_the_copy(study, ar_steps, past, future):
    split = "val" if ar_steps == 1 else "train"
    arguments = {
        "split": split,
        "ar_steps": ar_steps,
        "num_past_forcing_steps": past,
        "num_future_forcing_steps": future,
    }
    assert_same_samples(VirtualMDPDatastore(study.view), MDPDatastore(study.copy), **arguments)


@pytest.mark.slow
def test_each_field_is_read_once_and_without_xarray(study, monkeypatch):
    dataset = FastWeatherDataset(VirtualMDPDatastore(study.view), ar_steps=3)
    monkeypatch.setattr(xr.Variable, "__init__", None)
    with watch_reads() as reads:
        dataset[2]
    assert list(reads.decoded("/state/").values()) == list(reads.decoded("/forcing/").values()) == [1] * 5


@pytest.mark.slow
@pytest.mark.parametrize("forcing", [None, "shared", "per member"])
def test_ensembles_with_and_without_forcing(tmp_path, forcing):
    source = xr.concat(
        [gridded(9, seed=seed, names=["t", "q"]) for seed in range(3)], pd.Index([0, 1, 2], name="number")
    )
    source.assign(first=source.q.isel(number=0, drop=True)).to_zarr(tmp_path / "source.zarr")
    members = {
        "dims": ["time", "number", "x", "y"],
        "mapping": {"ensemble_member": {"method": "rename", "dim": "number"}},
    }
    inputs = {
        "state": an_input("source.zarr", ["t", "q"], **members),
        **{
            "shared": {"forcing": an_input("source.zarr", ["first"], "forcing")},
            "per member": {"forcing": an_input("source.zarr", ["q"], "forcing", **members)},
        }.get(forcing, {}),
        "static": an_input("static.zarr", ["t"], "static", ["x", "y"]),
    }
    gridded().isel(time=0, drop=True).to_zarr(tmp_path / "static.zarr")
    config = mdp_config(tmp_path / "base.yaml", inputs, ("2020-01-01", "2020-01-03"))
    run_mdp(config)
    ours, theirs = VirtualMDPDatastore(config), MDPDatastore(config)
    assert (ours.is_ensemble, ours.has_ensemble_forcing) == (True, forcing == "per member")
    for single in (False, True):
        assert_same_samples(ours, theirs, ar_steps=2, load_single_member=single)


def test_forecasts(tmp_path):
    base = mdp_like(3, members=7).rename(time="analysis_time", ensemble_member="elapsed_forecast_duration")
    base = base.assign_coords(elapsed_forecast_duration=pd.to_timedelta(np.arange(7), "h"))
    base["forcing"] = (
        -base.state.isel(state_feature=[0, 1]).reset_coords(drop=True).rename(state_feature="forcing_feature")
    )
    base.to_zarr(tmp_path / "base.zarr")
    datastore = VirtualMDPDatastore(tmp_path / "base.zarr")
    assert (datastore.is_forecast, datastore.step_length.seconds) == (True, 3600)
    assert_same_samples(datastore, datastore, ar_steps=2, num_past_forcing_steps=3)
    np.testing.assert_array_equal(FastWeatherDataset(datastore, ar_steps=2)[1][1], base.state[1, 2:4])


def test_no_sample_spans_a_gap(tmp_path):
    base = mdp_like(pd.date_range("2020-01-01", periods=40, freq="3h").delete(range(1, 9)).delete(20))
    with pytest.warns(VirtualMDPWarning, match="2020-01-01T00:00 to 2020-01-02T03:00"):
        datastore = VirtualMDPDatastore(save(base, tmp_path / "base.zarr"))
    dataset = FastWeatherDataset(datastore, ar_steps=3)
    assert datastore.step_length == pd.Timedelta("3h")
    assert [int(initial[0, 0, 0]) // 60 for initial, *_ in dataset] == [*range(1, 15), *range(20, 26)]
    assert {int(step) for *_, times in dataset for step in times.diff()} == {3 * 3600 * 10**9}


@pytest.fixture
def globe(tmp_path):
    source = gridded(8, nx=36, ny=9).drop_vars(["lat", "lon"]).rename(x="longitude", y="latitude")
    source.assign_coords(latitude=80 - source.latitude).to_zarr(tmp_path / "source.zarr")
    axes = ["longitude", "latitude"]
    inputs = {
        "state": an_input("source.zarr", ["t"], dims=["time", *axes], stack=axes),
        "static": an_input("static.zarr", ["t"], "static", axes, axes),
    }
    xr.open_zarr(tmp_path / "source.zarr").isel(time=0, drop=True).to_zarr(tmp_path / "static.zarr")
    config = mdp_config(tmp_path / "base.yaml", inputs, ("2020-01-01", "2020-01-02"))
    run_mdp(config)
    return config


def test_a_grid_of_longitudes_and_latitudes(globe):
    ours, theirs = VirtualMDPDatastore(globe, n_boundary_points=2), MDPDatastore(globe)
    np.testing.assert_array_equal(ours.get_xy("state", False), theirs.get_xy("state", False))
    assert ours.grid_shape_state == theirs.grid_shape_state
    np.testing.assert_array_equal(
        ours.boundary_mask.values.reshape(36, 9), np.pad(np.zeros((32, 5)), 2, constant_values=1)
    )
    np.testing.assert_array_equal(
        FastWeatherDataset(ours)[0][0], zarr_of(globe).state.transpose("time", "grid_index", ...)[:2]
    )


def test_an_area_across_the_seam_is_one_piece(globe):
    with unwarned():
        datastore = VirtualMDPDatastore(
            view(
                globe.with_name("view.yaml"),
                globe,
                subsetting={"longitude": {"start": -20, "end": 20}},
                n_boundary_points=1,
            )
        )
    assert datastore.get_xy("state", False)[:, 0, 0].tolist() == [-20, -10, 0, 10, 20]
    assert datastore.boundary_mask.values.reshape(5, 9)[:, 4].tolist() == [1, 0, 0, 0, 1]
    expected = xr.open_zarr(globe.with_name("source.zarr")).t.sel(longitude=[340, 350, 0, 10, 20])[0].values.T
    np.testing.assert_array_equal(FastWeatherDataset(datastore)[0][0][0].reshape(5, 9), expected)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_dataloader_workers_after_a_read_in_the_main_process(study, lam_programs, tmp_path, method):
    with serve(study.base.parent) as server, spawning_with(lam_programs):
        remote = view(tmp_path / "view.yaml", f"{server.url}/weather.datastore.zarr")
        dataset = torch.utils.data.ConcatDataset(
            FastWeatherDataset(VirtualMDPDatastore(config), ar_steps=1, split="val")
            for config in (study.view, remote)
        )
        expected = list(dataset)
        loader = torch.utils.data.DataLoader(
            dataset, batch_size=None, num_workers=2, multiprocessing_context=method, timeout=300
        )
        assert all(
            torch.equal(*pair)
            for pairs in zip(loader, expected, strict=True)
            for pair in zip(*pairs, strict=True)
        )


class Threads(torch.utils.data.Dataset):
    def __getitem__(self, index):
        return settings.read_threads()


def test_workers_decode_on_one_thread(monkeypatch):
    monkeypatch.setenv("VMDP_THREADS", "3")
    assert [Threads()[0], *torch.utils.data.DataLoader(Threads(), None, sampler=[0], num_workers=1)] == [3, 1]


def test_a_subclass_changes_the_data_in_one_place(study):
    class Doubled(VirtualMDPDatastore):
        def _open_dataset(self):
            dataset = super()._open_dataset()
            return dataset.assign(state=2 * dataset.state)

    assert torch.equal(
        FastWeatherDataset(Doubled(study.view))[0][0],
        2 * FastWeatherDataset(VirtualMDPDatastore(study.view))[0][0],
    )


def test_inline_subsetting(study, tmp_path):
    def features(datastore, kind="virtual-mdp", **inline):
        loaded = lam_configs.load_config_and_datastore(
            lam_config(tmp_path / "config.yaml", datastore, kind, **inline)
        )[1]
        return [loaded.get_vars_names(category) for category in CATEGORIES[:2]]

    narrow_view = view(
        tmp_path / "own.yaml", study.base, subsetting={"state_feature": "t2m", "forcing_feature": "swrad"}
    )
    assert features(narrow_view, state_feature=["sp", "skt"]) == [["sp", "skt"], ["swrad"]]
    assert features(study.base, state_feature="u*", forcing_feature=[]) == [["u1000", "u10m"], []]
    assert features(study.copy, "mdp")[0] == FEATURES
    with pytest.raises(VirtualMDPError, match="`kind: mdp` would ignore it"):
        features(study.copy, "mdp", state_feature="t2m")
    (tmp_path / "config.yaml").write_text(
        f"datastore: {{kind: virtual-mdp, config_path: {narrow_view}, subseting: {{}}}}"
    )
    with pytest.raises(VirtualMDPError, match="Did you mean 'subsetting'"):
        lam_configs.load_config_and_datastore(tmp_path / "config.yaml")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*first difference in time")
def test_inline_subsetting_of_a_built_config(study, tmp_path):
    built_view = view(tmp_path / "own.yaml", study.base, statistics="recompute")
    build(built_view)
    assert VirtualMDPDatastore(
        lam_config(tmp_path / "features.yaml", built_view, state_feature="sp")
    ).get_vars_names("state") == ["sp"]
    config = lam_config(tmp_path / "area.yaml", built_view, x={"end": 9000})
    with pytest.raises(VirtualMDPError, match=r"vmdp build .*area\.yaml"):
        VirtualMDPDatastore(config)
    build(config)
    assert (VirtualMDPDatastore(config).num_grid_points, VirtualMDPDatastore(built_view).num_grid_points) == (
        4 * 64,
        66 * 64,
    )


def test_config_is_loggable_and_has_no_secrets(study, tmp_path):
    with serve(study.base.parent) as server:
        keys = {
            "storage_options": {"headers": {"X-Key": "hunter2"}},
            "subsetting": {"state_feature": ["t2m"]},
        }
        config = VirtualMDPDatastore(
            view(tmp_path / "view.yaml", f"{server.url}/weather.datastore.zarr?sig=hunter2", **keys)
        ).config
    assert "hunter2" not in json.dumps(config)
    assert config["subsetting"] == {"state_feature": ["t2m"]}


def test_it_never_starts_a_copy(study, tmp_path):
    with pytest.raises(VirtualMDPError, match="has no data yet"):
        VirtualMDPDatastore(shutil.copy(study.base, tmp_path))
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"subsetting": {"time": {"step": "6h"}}},
        {
            "splitting": {
                "splits": {
                    "train": {"start": "2021-06-02", "end": 2021},
                    "val": {"start": 2021, "end": "2021-06-01"},
                }
            }
        },
    ],
)
def test_misleading_statistics_are_refused_unless_spelled_out(study, tmp_path, keys):
    with pytest.raises(VirtualMDPError, match="spell out `statistics: inherit`"):
        VirtualMDPDatastore(view(tmp_path / "view.yaml", study.base, **keys))
    accepted = view(tmp_path / "view.yaml", study.base, statistics="inherit", **keys)
    for config in (accepted, view(tmp_path / "child.yaml", accepted, subsetting={"state_feature": "sp"})):
        VirtualMDPDatastore(config)
        assert "Its statistics are inherited" in vmdp("info", config)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*inherited statistics")
def test_each_grid_has_its_own_graphs(study, tmp_path):
    def root(name, base, **subsetting):
        return VirtualMDPDatastore(view(tmp_path / name, base, subsetting=subsetting)).root_path

    assert (
        VirtualMDPDatastore(study.view).root_path
        == root("whole.yaml", study.view, x={"start": 0})
        == study.base.parent
    )
    west, east = (
        root("west.yaml", study.base, x={"end": 10000}),
        root("east.yaml", study.base, x={"start": 2500, "end": 12500}),
    )
    assert len({west, east, study.base.parent, tmp_path}) == 4
    assert root("else/where.yaml", tmp_path / "west.yaml", state_feature="sp") == west
    export(tmp_path / "west.yaml", tmp_path / "export.zarr", "copy")
    assert root("exported.yaml", tmp_path / "export.zarr") == west


@pytest.mark.slow
@pytest.mark.parametrize("format", ["linked", "copy"])
def test_stock_neural_lam_loads_exports(study, lam_programs, tmp_path, format):
    config = view(tmp_path / "view.yaml", study.view, subsetting={"static_feature": []})
    export(config, tmp_path / "out.datastore.zarr", format, copy_cut_chunks=True)
    lam = lam_config(tmp_path / "config.yaml", "out.datastore.yaml", "mdp")
    run(
        lam_programs.bare_python,
        "-c",
        "import sys, torch; sys.modules['virtual_mdp'] = None\n"
        "from neural_lam import WeatherDataset; from neural_lam.config import load_config_and_datastore\n"
        f"datastore = load_config_and_datastore({str(lam)!r})[1]; datastore.coords_projection, "
        "datastore.boundary_mask\n"
        f"torch.save(WeatherDataset(datastore)[3], {str(tmp_path / 'sample.pt')!r})",
    )
    assert all(
        torch.equal(*pair)
        for pair in zip(
            torch.load(tmp_path / "sample.pt"), WeatherDataset(MDPDatastore(study.copy))[3], strict=True
        )
    )


@pytest.mark.slow
def test_neural_lam_is_judged_by_what_it_has_and_a_misfit_keeps_kind_mdp(study, lam_programs, tmp_path):
    stock, ours = (
        lam_config(tmp_path / "stock.yaml", study.copy, "mdp"),
        lam_config(tmp_path / "ours.yaml", study.view),
    )
    load = "import virtual_mdp.neural_lam; from neural_lam.config import load_config_and_datastore as load;"
    both = f"{load} print('opened', type(load({str(stock)!r})[1]).__name__); load({str(ours)!r})"
    run(lam_programs.bare_python, "-c", f"import neural_lam; del neural_lam.__version__; {both}")
    without = "import neural_lam; del neural_lam.datastore.base.BaseDatastore.has_ensemble_forcing;"
    output = run(lam_programs.bare_python, "-c", f"{without} {both}", status=1)
    assert "opened MDPDatastore" in output
    assert "does not fit the installed neural-lam, which has no neural_lam.datastore.base." in output


def test_places_are_in_degrees_and_leads_are_durations(tmp_path):
    forecasts = xr.concat(
        [gridded(seed=seed) for seed in range(2)], "step", coords="minimal", compat="override"
    )
    radians = {
        name: (
            forecasts[old].dims,
            np.radians(forecasts[old].values),
            {"standard_name": name, "units": "radian"},
        )
        for name, old in (("latitude", "lat"), ("longitude", "lon"))
    }
    source = forecasts.drop_vars(["lat", "lon"]).assign_coords(
        step=("step", [0, 3], {"units": "hours"}), **radians
    )
    source.to_netcdf(tmp_path / "source.nc")
    one = an_input("source.nc", ["t"], dims=["time", "step", "x", "y"], mapping=FORECAST)
    del one["dim_mapping"]["time"]
    build(mdp_config(tmp_path / "config.yaml", {"one": one}, output={"chunking": {}}))
    datastore = VirtualMDPDatastore(tmp_path / "config.yaml")
    expected = np.stack([stacked(forecasts.lon), stacked(forecasts.lat)], 1)
    np.testing.assert_allclose(datastore.get_lat_lon("state"), expected)
    assert datastore.step_length == pd.Timedelta(hours=3)


@pytest.mark.slow
def test_a_mapping_stands_for_its_config(weather, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = {"subsetting": {"state_feature": ["t2m"]}, "n_boundary_points": 2}
    in_a_file = VirtualMDPDatastore(view(tmp_path / "view.yaml", weather, **keys))
    found = pickle.loads(pickle.dumps(VirtualMDPDatastore({"base_datastore_config_path": weather, **keys})))
    xr.testing.assert_equal(found.get_dataarray("state", "val"), in_a_file.get_dataarray("state", "val"))
    assert found.root_path == in_a_file.root_path
    assert found.config["fingerprint"] == in_a_file.config["fingerprint"]
