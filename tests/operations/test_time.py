"""Windows, `valid_times`, `interpolate` and `align`, beyond what the random chains try."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.support.data import mdp_like, save, view
from tests.support.features import derived, window
from tests.support.grids import as_forecasts, noisy
from tests.support.tools import unwarned, vmdp, watch_reads
from virtual_mdp import VirtualMDPError, VirtualMDPWarning, build, open_dataset

LEAD = "elapsed_forecast_duration"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    dataset = noisy(mdp_like(12, features="ab"))
    return save(dataset, tmp_path_factory.mktemp("time") / "base.zarr"), dataset.state


def opened(directory, base, **keys):
    with unwarned():
        return open_dataset(view(directory / "view.yaml", base, **keys))


def rain_at(times):
    """What fell in the hour before each time: whole numbers, so that sums are exact."""
    return (times.astype("M8[h]").astype(int) * 7 % 11).astype("f4")


def totals_at(times, hours_per_reset, since):
    """Add up the rain as a model does, hour by hour."""
    totals, total, time = {since: 0}, 0, since
    while time < times.max():
        total = 0 if time.astype("M8[h]").astype(int) % hours_per_reset == 0 else total
        time += np.timedelta64(1, "h")
        totals[time] = total = total + rain_at(time)
    return np.array([totals[time] for time in times], "f4")


def on_a_grid(values):
    return np.broadcast_to(values[..., None, None], (*values.shape, 12, 1))


@pytest.mark.parametrize(("hours", "resets", "first"), [(1, 24, 0), (5, 24, 4), (14, 6, 13)])
def test_totals_that_start_again_give_the_rain(tmp_path, hours, resets, first):
    times = pd.date_range("2020-01-01T01:00", periods=50, freq="h", unit="ns")
    totals = totals_at(times.values, resets, np.datetime64("2020-01-01T00", "ns"))
    path = save(
        noisy(mdp_like(times, features="a")).copy(
            data={"state": on_a_grid(totals), "splits": mdp_like(times).splits}
        ),
        tmp_path / "base.zarr",
        chunks={"time": 25},
    )
    rain = window("difference", f"PT{hours}H", resets=f"PT{resets}H")
    found = opened(tmp_path, path, derived_features={"rain": rain}).state.sel(state_feature="rain")[:, 0]
    np.testing.assert_array_equal(found.time, times[first:])
    np.testing.assert_array_equal(found, np.convolve(rain_at(times.values), np.ones(hours), "valid"))
    assert found.state_feature_units == "K"


@pytest.mark.parametrize("resets", [None, 24])
def test_forecasts_give_hourly_rain_from_the_shortest_complete_lead(tmp_path, resets):
    runs = pd.date_range("2020-01-01", periods=6, freq="6h", unit="ns")
    leads = np.arange(10).astype("m8[h]")
    totals = np.stack([totals_at(run + leads, resets or 10**9, run) for run in runs.values])
    dataset = noisy(mdp_like(runs, features="a", members=10))
    dataset = as_forecasts(dataset.assign(state=dataset.state.copy(data=on_a_grid(totals))), range(10))
    path = save(dataset, tmp_path / "base.zarr", ("analysis_time",))
    keys = {
        "derived_features": {"rain": window("difference", "PT1H", resets=resets and "P1D")},
        "valid_times": {},
    }
    found = opened(tmp_path, path, **keys, subsetting={"state_feature": "rain"})
    np.testing.assert_array_equal(found.time, pd.date_range("2020-01-01T01:00", "2020-01-02T15:00", freq="h"))
    np.testing.assert_array_equal(found.state[:, 0, 0], rain_at(found.time.values))
    with watch_reads() as reads:
        found.state.sel(time=["2020-01-01T06:00", "2020-01-02T01:00"]).load()
    assert reads.data_chunks == {f"{path}/state/c/{run}/0/0/0" for run in (0, 4)}
    # Without the window, the analyses are of use again.
    assert not opened(tmp_path, path, **keys, subsetting={"state_feature": "a"}).state[:36:6].values.any()


def test_earlier_steps_are_history_and_only_kept_windows_cost_steps(base, tmp_path):
    path, state = base
    features = {
        "total": window("sum", "PT9H"),
        "twice": derived("rescale", inputs={"x": "state.total"}, kwargs={"scale": 2}),
        "before": window("lag", "PT3H", "twice", category="forcing"),
    }

    def hours(**subsetting):
        times = opened(tmp_path, path, derived_features=features, subsetting=subsetting).time.values
        return ((times - state.time.values[0]) // np.timedelta64(1, "h")).tolist()

    assert hours(state_feature="a", forcing_feature=[])[0] == 0
    assert hours(state_feature="twice", forcing_feature=[])[0] == 6
    assert hours(time={"start": "2020-01-01T12:00"})[0] == 12
    assert hours(time={"step": "PT6H"}) == [12, 18, 24, 30]
    left_out = "2 time steps at which the window of total, twice, before is incomplete: 2020-01-01T00:00, "
    assert left_out in vmdp("info", tmp_path / "view.yaml")
    assert left_out in json.loads(vmdp("info", tmp_path / "view.yaml", "--json"))["time"]["left_out"][0]
    expected = 2 * state[..., 0].astype("f8").rolling(time=3).sum().shift(time=1)[4::2]
    np.testing.assert_allclose(open_dataset(tmp_path / "view.yaml").forcing[..., 0], expected, rtol=1e-6)


def test_interpolation_keeps_bits_and_reads_only_the_neighbours(tmp_path):
    times = xr.date_range("2095-02-29", periods=7, freq="12h", calendar="360_day", use_cftime=True).delete(
        [2, 4, 5]
    )
    dataset = noisy(mdp_like(times, features="a"))
    dataset.state[0, :3, 0], dataset.state[1, 2:4, 0] = [-0.0, np.inf, 1], np.nan
    path = save(dataset, tmp_path / "base.zarr")
    found = opened(tmp_path, path, interpolate={"step": "PT6H", "max_gap": "P1D"}).state
    assert [time.strftime("%d %H") for time in found.time.values[3:]] == [
        "29 18",
        "30 00",
        "30 06",
        "30 12",
        "02 00",
    ]
    assert found.sel(time=times).values.tobytes() == dataset.state.values.tobytes()
    for steps, chunks in (([2], [1]), ([3, 4, 5], [1, 2])):
        with watch_reads() as reads:
            found[steps].load()
        assert sorted(name for name, _ in reads.decodes) == [
            f"{path}/state/c/{chunk}/0/0" for chunk in chunks
        ]


def test_joining_on_common_times(base, tmp_path):
    path, state = base
    other = noisy(mdp_like(30, features="c", step="2h", start="2020-01-01T08:00"))
    keys = {"join": str(save(other, tmp_path / "other.zarr", chunks={"time": 30}))}
    with pytest.raises(VirtualMDPError, match="Set `align: intersect`"):
        opened(tmp_path, path, **keys)
    found = open_dataset(view(tmp_path / "view.yaml", path, **keys, align="intersect"))
    xr.testing.assert_equal(found.state, xr.concat([state, other.state], "state_feature", join="inner"))
    assert found.splits.sel(split_name="train").values.tolist() == ["2020-01-01T12:00", "2020-01-02T06:00"]


@pytest.mark.parametrize(
    ("keys", "doubt"),
    [
        ({"interpolate": {"step": "PT1H"}}, "for a time step of 3 h"),
        ({"coarsen": {"x": 2}}, "before `coarsen`"),
        ({"regrid": {"to": "small.zarr"}}, "before `regrid`"),
        ({"base_dataset_path": "forecasts.zarr", "valid_times": {"leads": "PT1H"}}, "before `valid_times`"),
    ],
)
def test_info_says_how_inherited_statistics_differ(tmp_path, keys, doubt):
    save(mdp_like(), tmp_path / "base.zarr")
    save(mdp_like(nx=2), tmp_path / "small.zarr")
    save(as_forecasts(mdp_like(members=2), [0, 1]), tmp_path / "forecasts.zarr", ("analysis_time",))
    config = view(tmp_path / "view.yaml", keys.pop("base_dataset_path", "base.zarr"), **keys)
    assert doubt in vmdp("info", config)


def test_statistics_by_lead_time_are_computed_anew_for_valid_times(tmp_path):
    dataset = mdp_like(members=3)
    dataset = noisy(dataset).assign(state__train__mean=dataset.state.mean(["time", "grid_index"]))
    path = save(as_forecasts(dataset, [0, 1, 2]), tmp_path / "base.zarr", ("analysis_time",))
    config = view(tmp_path / "view.yaml", path, valid_times={})
    with pytest.raises(VirtualMDPError, match="needs a build, for the statistics of a, b"):
        open_dataset(config)
    build(config)
    found = open_dataset(config)
    in_train = found.state.sel(time=slice(None, "2020-01-01T21:00")).astype("f8")
    np.testing.assert_allclose(found.state__train__mean, in_train.mean(["time", "grid_index"]), rtol=1e-6)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (window("sum", "PT4H"), r"new.window.over is PT4H, but .* step of PT3H.\nUse a multiple of PT3H"),
        (window("sum", "P9D"), "new.window.over is P9D, but .* cover only P1DT12H"),
        (window("lag", "PT36H"), "the window of new is incomplete at every time step"),
        (window("sum", "PT0H"), "new.window.over is PT0H"),
        (window("median", "PT6H"), "new.window.op .*\nIt takes 'sum'"),
        (window("sum", "PT6H", resets="P1D"), "only `op: difference`"),
        (window("difference", "PT6H", resets="PT9H"), "resets is PT9H, which does not divide a day"),
        (window("difference", "PT6H", resets="PT4H"), "new.window.resets is PT4H, but"),
        (window("sum", "PT6H", function="f"), "both a window and a function"),
        (window("sum", "PT6H", inputs={"x": "coords.time"}), "must name one feature"),
        (window("sum", "PT6H", category="static"), "varies over time, as static does not"),
        (
            {"category": "state", "inputs": {"x": "state.a"}},
            "new.function is missing.\nAdd it, or a `window`",
        ),
        ({"interpolate": {"step": "PT2H"}}, "interpolate.step is PT2H, which does not divide .* PT3H"),
        ({"interpolate": {"step": "PT6H"}}, "give a `step` under `subsetting`"),
        ({"interpolate": {}}, "neither a step nor a max_gap"),
        ({"valid_times": {}}, "valid_times cannot be used: .* no runs and lead times"),
    ],
)
def test_mistakes_are_named(base, tmp_path, keys, message):
    with pytest.raises(VirtualMDPError, match=rf"view\.yaml: (?s:.*){message}"):
        opened(tmp_path, base[0], **({"derived_features": {"new": keys}} if "category" in keys else keys))


def test_uneven_lead_times_count_as_gaps(tmp_path):
    path = save(
        as_forecasts(noisy(mdp_like(members=4)), [0, 1, 2, 6]), tmp_path / "base.zarr", ("analysis_time",)
    )
    with pytest.warns(VirtualMDPWarning, match="up to PT4H apart.*add `max_gap: PT4H`"):
        open_dataset(view(tmp_path / "view.yaml", path, interpolate={"step": "PT1H"}))
    filled = open_dataset(view(tmp_path / "view.yaml", path, interpolate={"step": "PT1H", "max_gap": "PT4H"}))
    assert filled.sizes[LEAD] == 7
