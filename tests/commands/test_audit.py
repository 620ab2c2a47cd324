"""`vmdp audit`."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import mdp_like, save, view
from tests.support.faults import field, time_text, weather_like
from tests.support.grids import as_forecasts
from tests.support.tools import unwarned, vmdp, watch_reads
from virtual_mdp import build, open_dataset

WHOLE = {"time": 1000}  # One chunk is quicker to write.


def audit(config, status):
    printed = vmdp("audit", config, "--json", status=status)
    return json.loads(printed[printed.index("{") :])


def found_in(dataset, directory, status=1):
    findings = audit(save(dataset, directory / "base.zarr", chunks=WHOLE), status)["findings"]
    return {tuple(finding[key] for key in ("kind", "feature", "start", "end")) for finding in findings}


def plant(values, kind, steps, number):
    if kind == "constant":
        values[steps] = number
    elif kind == "repeated":
        values[steps] = values[steps.start - number]
    else:
        values[steps, 5] = number


FAULTS = [
    ("nan", np.nan),
    ("infinite", np.inf),
    ("infinite", -np.inf),
    ("sentinel", -9999),
    ("sentinel", -999),
    ("sentinel", 9.96921e36),
    ("sentinel", 1e20),
    ("spike", 5000),
    ("spike", -700),
    ("constant", 0),
    ("repeated", 1),
    ("repeated", 9),
]


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "step"), [(240, "3h"), (16, "6h"), (48, "1h"), (800, "12h")])
def test_what_is_normal_for_a_feature_is_no_finding(steps, step, tmp_path):
    assert found_in(weather_like(steps, step), tmp_path, status=0) == set()


@pytest.mark.slow
@settings(max_examples=12)
@given(
    seed=st.integers(0, 99),
    faults=st.lists(
        st.tuples(st.sampled_from(FAULTS), st.sampled_from(["t2m", "wind", "cloud"]), st.integers(1, 3)),
        min_size=1,
        max_size=8,
    ),
)
def test_the_findings_are_just_the_planted_faults(tmp_path_factory, seed, faults):
    dataset, expected = weather_like(seed=seed), set()
    for place, ((kind, number), name, length) in enumerate(faults):
        start = 12 + 25 * place + seed % 8
        plant(field(dataset, name), kind, slice(start, start + length), number)
        expected.add((kind, name, time_text(dataset, start), time_text(dataset, start + length - 1)))
    assert found_in(dataset, tmp_path_factory.mktemp("planted")) == expected


def test_faults_among_the_habits(tmp_path):
    dataset = weather_like()
    noon = 8 * 10 + 4
    field(dataset, "sunshine")[noon] = 0
    field(dataset, "top_of_atmosphere")[noon, 3] = 20_000
    field(dataset, "cloud")[30] = 0
    field(dataset, "rain")[50, 3] = -9999
    field(dataset, "rain")[60, 3] = 1e7
    field(dataset, "rain")[70, 3] = -50
    field(dataset, "daily_sea")[80:160] = field(dataset, "daily_sea")[79]
    dataset.static.values[3, 1] = -9999

    def at(start, end=None):
        return time_text(dataset, start), time_text(dataset, end or start)

    assert found_in(dataset, tmp_path) == {
        ("constant", "sunshine", *at(noon)),
        ("spike", "top_of_atmosphere", *at(noon)),
        ("constant", "cloud", *at(30)),
        ("sentinel", "rain", *at(50)),
        ("spike", "rain", *at(60)),
        ("spike", "rain", *at(70)),
        ("repeated", "daily_sea", *at(73, 159)),
        ("sentinel", "height", None, None),
    }


def test_faults_that_last_or_recur_do_not_pass_for_habits(tmp_path):
    dataset = weather_like()
    field(dataset, "wind")[60:] = field(dataset, "wind")[59]
    zeros = range(5, 240, 7)
    field(dataset, "t2m")[zeros] = 0
    assert found_in(dataset, tmp_path) == {
        ("repeated", "wind", time_text(dataset, 60), time_text(dataset, 239)),
        *(("constant", "t2m", *[time_text(dataset, step)] * 2) for step in zeros),
    }


def test_snow_may_melt_but_not_vanish_and_return(tmp_path):
    dataset, random = weather_like(), np.random.default_rng(0)
    depths = np.maximum(0, np.sin(np.linspace(0, 5, 240)))[:, None] * random.gamma(0.8, 1, 120)
    field(dataset, "cloud")[:] = depths
    field(dataset, "cloud")[70] = 0
    assert found_in(dataset, tmp_path) == {("constant", "cloud", *[time_text(dataset, 70)] * 2)}


def test_rare_codes_and_a_small_island_are_no_spikes(tmp_path):
    dataset, random = weather_like(), np.random.default_rng(0)
    field(dataset, "cloud")[:] = random.random((240, 120)) < 0.4
    field(dataset, "cloud")[100, 3] = 12
    dataset.static.values[:, 1] = 0
    dataset.static.values[17, 1] = 162
    assert found_in(dataset, tmp_path, status=0) == set()


def test_the_suns_height_returns_each_year(tmp_path):
    dataset = weather_like(1100, "12h")
    noons = 800 + 400 * np.sin(dataset.time.dt.dayofyear.values / 58.1)
    heights = noons * (dataset.time.dt.hour.values == 12)
    field(dataset, "top_of_atmosphere")[:] = heights[:, None] * np.linspace(0.9, 1, 120)
    assert found_in(dataset, tmp_path, status=0) == set()


def test_a_forecast_is_judged_along_its_lead_times_too(tmp_path):
    values = np.random.default_rng(0).normal(size=(12, 6, 12, 5)).astype("f4")
    values[..., 0] = np.abs(values[..., 0]).cumsum(1) - np.abs(values[:, :1, :, 0])  # a total since the start
    values[:, 3, :, 1] = 0
    values[7, 4, :, 2] = values[7, 3, :, 2]
    dataset = as_forecasts(mdp_like(12, members=6, values=values), range(6))
    findings = audit(save(dataset, tmp_path / "base.zarr", order=()), 1)["findings"]
    assert [(each["kind"], each["feature"], each["steps"]) for each in findings] == [
        ("constant", "b", 12),
        ("repeated", "c", 1),
    ]
    assert findings[1]["detail"].startswith("equals the field of the lead time before")


def test_a_field_that_has_lost_its_mask(tmp_path):
    dataset = weather_like(40)
    field(dataset, "t2m")[np.arange(40) != 9, :30] = np.nan
    (finding,) = audit(save(dataset, tmp_path / "base.zarr", chunks=WHOLE), 1)["findings"]
    assert finding["start"] == time_text(dataset, 9)
    assert finding["detail"] == "at only 0 points, where the other fields have 30"


def test_no_list_is_printed_that_would_leave_nothing(tmp_path):
    dataset = weather_like(40)
    dataset.state.values[:, 5] = -9999
    found = audit(save(dataset, tmp_path / "base.zarr", chunks=WHOLE), 1)
    assert found["view"] == {}
    assert "would leave no state feature" in found["notes"][0]


def test_a_gap_beside_a_dropped_step_keeps_its_own_ends(tmp_path):
    dataset = weather_like(40)
    base = save(dataset.drop_isel(time=[10, 11]), tmp_path / "base.zarr", chunks=WHOLE)
    config = view(tmp_path / "view.yaml", base, subsetting={"time": {"drop": [time_text(dataset, 12)]}})
    (gap,) = audit(config, 1)["findings"]
    assert (gap["start"], gap["end"]) == (time_text(dataset, 10), time_text(dataset, 11))


def test_a_mask_is_said_once_and_hides_no_other_nan(tmp_path):
    dataset = weather_like(40)
    field(dataset, "daily_sea")[:, :30] = np.nan
    printed = vmdp("audit", save(dataset, tmp_path / "masked.zarr", chunks=WHOLE))
    assert printed.partition("transform:")[0].count("daily_sea") == 1
    assert "NaN over the same 30 of 120 points throughout" in printed
    field(dataset, "daily_sea")[9, 30] = np.nan
    assert found_in(dataset, tmp_path) == {("nan", "daily_sea", *[time_text(dataset, 9)] * 2)}


def test_a_fault_in_one_member_is_named(tmp_path):
    values = np.random.default_rng(0).normal(size=(8, 3, 12, 5)).astype("f4")
    values[4, 2, 0, 1] = np.nan
    (finding,) = audit(save(mdp_like(members=3, values=values), tmp_path / "base.zarr"), 1)["findings"]
    assert (finding["feature"], finding["start"]) == ("b", "2020-01-01T12:00")
    assert "ensemble_member 2" in finding["detail"]


def test_a_gap_in_the_data_is_a_finding_and_one_that_a_view_made_is_not(tmp_path):
    dataset = weather_like(40)
    assert found_in(dataset.drop_isel(time=[10, 11, 12]), tmp_path) == {
        ("gap", None, time_text(dataset, 10), time_text(dataset, 12))
    }
    base = save(dataset, tmp_path / "whole.zarr", chunks=WHOLE)
    config = view(tmp_path / "view.yaml", base, subsetting={"time": {"drop": [time_text(dataset, 10)]}})
    assert audit(config, 0)["findings"] == []


def test_the_printed_list_leaves_out_just_the_bad_fields(tmp_path):
    dataset = weather_like(80).assign_coords(state_feature=["no", "1e3", *"abcdefgh"])
    field(dataset, "no")[20:23, 1] = np.nan
    field(dataset, "no")[50] = 0
    field(dataset, "1e3")[:] = 0
    base = save(dataset, tmp_path / "base.zarr", chunks={"time": 20})
    pasted = vmdp("audit", base, status=1).partition("a view of it:\n")[2]
    assert yaml.safe_load(pasted)["statistics"] == "recompute_like_mdp"
    config = tmp_path / "clean.yaml"
    config.write_text(f"base_dataset_path: base.zarr\n{pasted}")
    with watch_reads() as reads, unwarned():
        build(config)
        assert audit(config, 0)["findings"] == []
    assert not reads.data_chunks
    with unwarned():
        expected = dataset.state.drop_isel(time=[20, 21, 22, 50], state_feature=1)
        np.testing.assert_array_equal(open_dataset(config).state, expected)


def test_moments_come_from_a_build_or_one_pass_and_follow_the_data(writable_weather, tmp_path):
    with watch_reads() as reads:
        audit(writable_weather, 0)
    assert set(reads.decoded("/state/c/").values()) <= {1, 2}  # A task reads the two steps before it again.
    assert len(reads.files("/state/c/")) == 40
    elsewhere = view(tmp_path / "other/view.yaml", writable_weather, subsetting={"state_feature": "t*"})
    with watch_reads() as reads:
        audit(elsewhere, 0)
    assert not reads.data_chunks

    store = writable_weather.with_suffix(".zarr")
    state = xr.open_zarr(store, chunks=None).state.isel(time=[7]) * 0 - 9999
    state.drop_vars(state.coords).to_zarr(store, region={"time": slice(7, 8)})
    with watch_reads() as reads:
        assert {finding["start"] for finding in audit(elsewhere, 1)["findings"]} == {"2021-06-01T21:00"}
    assert 0 < len(reads.files("/state/c/")) <= 5


def test_many_findings_are_cut_short_in_the_table_only(tmp_path):
    dataset = weather_like(80)
    field(dataset, "t2m")[::4, 0] = np.nan
    base = save(dataset, tmp_path / "base.zarr", chunks=WHOLE)
    printed = vmdp("audit", base, status=1)
    assert "and 10 more times" in printed
    assert printed.count("      - ") == len(audit(base, 1)["findings"]) == 20


@pytest.mark.slow
def test_the_picture(tmp_path):
    dataset = weather_like(40).drop_isel(time=30)
    field(dataset, "t2m")[9, 0] = -9999
    base = save(dataset, tmp_path / "base.zarr", chunks=WHOLE)
    with watch_reads() as reads:
        assert ".png" in vmdp("audit", base, "--plot", tmp_path / "picture.txt", status=2)
    assert not reads.data_chunks
    vmdp("audit", base, "--plot", tmp_path / "picture.svg", status=1)
    drawn = (tmp_path / "picture.svg").read_text()
    assert all(f"<!-- {label} -->" in drawn for label in ("sentinel", "gap", "state t2m (K)", "static land"))
    assert "<!-- spike -->" not in drawn


def test_a_single_step_and_a_single_point(tmp_path):
    assert found_in(mdp_like(pd.date_range("2020", periods=2)).isel(time=[0]), tmp_path, status=0) == set()
    assert found_in(mdp_like(nx=1, ny=1), tmp_path, status=0) == set()


@pytest.mark.slow
def test_the_demo_is_sound(demo, tmp_path, monkeypatch):
    monkeypatch.setenv("VMDP_CACHE_DIR", str(tmp_path))
    for name in ("weather", "north_6h", "direct"):
        assert audit(demo / f"{name}.datastore.yaml", 0)["findings"] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["air", "co2", "colpex", "era5_members", "era5_pair", "hadgem360", "ifs_pl", "nam", "steps"]
)
def test_real_weather_is_sound(real_files, name):
    vmdp("build", real_files / f"{name}.yaml")
    assert audit(real_files / f"{name}.yaml", 0)["findings"] == []


@pytest.mark.parametrize("leads", [0, 2])
def test_a_category_without_a_grid(leads, tmp_path):
    shape = (12, *[leads] * bool(leads), 12, 5)
    dataset = mdp_like(12, members=leads, values=np.random.default_rng(0).normal(size=shape))
    start = time_text(dataset, 5)
    dataset = as_forecasts(dataset, range(leads)) if leads else dataset
    forcing = dataset.state.isel(grid_index=0, drop=True).copy()
    names = {name: name.replace("state", "forcing") for name in forcing.coords if "state" in name}
    dataset["forcing"] = forcing.rename(names).assign_coords(forcing_feature=list("pqrst"))
    dataset.forcing.values[5, ..., 1] = np.nan
    (finding,) = audit(save(dataset, tmp_path / "base.zarr", order=()), 1)["findings"]
    assert (finding["kind"], finding["feature"], finding["start"]) == ("nan", "q", start)


def test_sunshine_that_moves_round_the_globe_is_not_repeated(tmp_path):
    values = np.random.default_rng(0).integers(1000, 1500, (12, 16, 2)) / 4
    sun = values[..., 1]
    sun[:, :8] = 0
    sun[2], sun[11] = np.roll(sun[0], 8), sun[1]
    base = save(mdp_like(12, 4, 4, ["t", "sun"], values=values), tmp_path / "base.zarr", chunks=WHOLE)
    config = view(tmp_path / "view.yaml", base, categories={"forcing": "sun"})
    (finding,) = audit(config, 1)["findings"]
    assert finding["detail"] == "equals the field of 2020-01-01T03:00"
