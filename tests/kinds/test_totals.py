"""Amounts that add up over time, under `interpolate`, `valid_times` and windows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import mdp_like, view
from tests.support.features import derived, window
from tests.support.grids import as_forecasts, noisy
from tests.support.kinds import described, holding, kinds_of, opened
from tests.support.tools import unwarned
from virtual_mdp import VirtualMDPError, build, export, open_dataset

HOURLY, TOTAL, RUNNING = {"interpolate": {"step": "PT1H"}}, {"total": "tp"}, {"running_total": "tp"}


def rain(times=8, seed=0, **keys):
    return described(noisy(mdp_like(times, features="a", **keys), seed), tp="kg m-2")


def forecasts(leads, since_the_start):
    """Four runs, 6 hours apart. It rains 1 mm an hour."""
    dataset = as_forecasts(rain(4, step="6h", members=len(leads)), leads)
    amounts = leads if since_the_start else np.diff(leads, prepend=0)
    return holding(dataset, np.reshape(amounts, (-1, 1, 1)))


@pytest.mark.slow
@settings(max_examples=10)
@given(
    minutes=st.sampled_from([20, 60, 90]),
    seed=st.integers(0, 99),
    dropped=st.sets(st.integers(1, 8), max_size=2),
)
def test_interpolate_keeps_the_sum_of_a_total(tmp_path_factory, minutes, seed, dropped):
    dataset = rain(10, seed).isel(time=sorted({*range(10)} - dropped))
    with unwarned():
        keys = {"kinds": TOTAL, "interpolate": {"step": f"PT{minutes}M"}}
        found = opened(tmp_path_factory.mktemp("totals"), dataset, **keys).state.astype(float)
    parts = 180 // minutes
    for end, total in zip(dataset.time.values, dataset.state.values, strict=True):
        within = found.sel(time=slice(end - np.timedelta64(179, "m"), end))
        # Before the first step and after a gap, only the last part of the period is there.
        is_whole = end - np.timedelta64(3, "h") in dataset.time
        assert len(within) == (parts if is_whole else 1)
        np.testing.assert_allclose(within.sum("time"), total / (1 if is_whole else parts), rtol=1e-6)


def test_an_amount_is_asked_for_only_where_its_kind_decides_a_number(tmp_path):
    lines = r"kinds:\n  total: \[tp\] .*\n  running_total: \[tp\] .*\n  plain: \[tp\]"
    with pytest.raises(VirtualMDPError, match=rf"base\.yaml: interpolate .* tp \(kg m-2\).*\n.*\n{lines}"):
        opened(tmp_path, rain(), **HOURLY)
    keys = {"derived_features": {"more": window("sum", "PT6H", "tp")}, "coarsen": {"x": 2}}
    opened(tmp_path, rain(), subsetting={"time": {"step": "PT6H"}}, **keys)


def test_a_total_knows_its_period_through_views_and_exports(tmp_path):
    dataset = rain(12)
    opened(tmp_path, dataset, subsetting={"time": {"step": "PT6H"}}, rename={"state_feature": {"tp": "rain"}})
    export(tmp_path / "base.yaml", tmp_path / "thinned.zarr", format="copy")
    for keys in (HOURLY, {"derived_features": {"daily": window("sum", "PT12H", "rain")}}):
        with pytest.raises(VirtualMDPError, match=r"rain: each value is the amount in PT3H, but .*PT6H"):
            open_dataset(view(tmp_path / "view.yaml", "thinned.zarr", kinds={"total": "rain"}, **keys))
    # As the message says, adding up before thinning out gives totals that can be split.
    summed = {
        "tp": window("sum", "PT6H", "tp", replace=True),
        "mm": derived("rescale", inputs={"x": "state.tp"}),
    }
    opened(tmp_path, dataset, kinds=TOTAL, derived_features=summed, subsetting={"time": {"step": "PT6H"}})
    found = open_dataset(view(tmp_path / "view.yaml", "base.yaml", **HOURLY)).state
    np.testing.assert_allclose(found[1:].sum("time"), np.tile(dataset.state[3:11].sum("time"), 2), rtol=1e-6)


def test_the_mean_of_a_total_is_not_inherited_once_it_is_split(tmp_path):
    dataset = described(mdp_like(features="ab"), tp="kg m-2", t="K")
    assert "state__train__mean" not in opened(tmp_path, dataset, kinds=TOTAL, **HOURLY)
    build(tmp_path / "base.yaml")
    found = open_dataset(tmp_path / "base.yaml")
    expected = [found.state[..., 0].astype(float).mean(), dataset.state__train__mean[1]]
    np.testing.assert_allclose(found.state__train__mean, expected, rtol=1e-6)
    assert open_dataset(view(tmp_path / "above.yaml", "base.yaml")).state__train__mean.equals(
        found.state__train__mean
    )


def test_no_total_is_made_up_for_a_gap(tmp_path):
    with pytest.raises(VirtualMDPError, match="amount in PT3H, but some steps are PT6H apart"):
        opened(tmp_path, rain().drop_isel(time=3), kinds=TOTAL, interpolate={"max_gap": "PT6H"})


def test_valid_times_takes_no_total_from_before_its_run(tmp_path):
    found = opened(tmp_path, forecasts([0, 3, 6], False), kinds=TOTAL, valid_times={}, **HOURLY)
    np.testing.assert_array_equal(found.time, pd.date_range("2020-01-01T03:00", "2020-01-02", freq="h"))
    assert (found.state == 1).all()


def test_valid_times_asks_whether_the_start_of_a_run_holds_an_amount(tmp_path):
    dataset = forecasts([0, 3, 6], False)
    with pytest.raises(VirtualMDPError, match="valid_times has to know the kind of tp"):
        opened(tmp_path, dataset, valid_times={})
    assert (opened(tmp_path, dataset, valid_times={"leads": {"start": "PT3H"}}).state == 3).all()


def test_a_rate_is_not_split(tmp_path):
    attrs = {"units": "kg m-2 h-1", "long_name": "rate"}
    rate = {**derived("rescale", inputs={"x": "state.tp"}), "kwargs": {"scale": 1 / 3}, "attrs": attrs}
    found = opened(tmp_path, holding(rain(), 3), kinds=TOTAL, derived_features={"rate": rate}, **HOURLY)
    np.testing.assert_allclose(found.state, 1)


def test_a_running_total_is_a_line_within_a_run_and_none_across_runs(tmp_path):
    dataset = forecasts([0, 3, 6], True)
    assert opened(tmp_path, dataset, kinds=RUNNING, **HOURLY).state[2, :, 0, 0].values.tolist() == [*range(7)]
    opened(tmp_path, dataset, valid_times={"leads": {"start": "PT3H"}})
    with pytest.raises(VirtualMDPError, match=r"across a reset of the running total tp, .* every PT6H"):
        open_dataset(view(tmp_path / "view.yaml", "base.yaml", kinds=RUNNING, **HOURLY))
    # The resets are known, so differences need no word of them.
    amounts = {"tp": window("difference", "PT3H", "tp", replace=True)}
    config = view(tmp_path / "view.yaml", "base.yaml", kinds=RUNNING, derived_features=amounts, **HOURLY)
    assert (open_dataset(config).state == 1).all()
    assert kinds_of(config) == {"tp": "total"}
    with pytest.raises(VirtualMDPError, match=r"has to know the kind of tp"):
        open_dataset(view(tmp_path / "view.yaml", "base.yaml", derived_features=amounts))
    opened(tmp_path, dataset, kinds=RUNNING, valid_times={})
    with pytest.raises(VirtualMDPError, match=r"cannot take the running total tp apart, .* with each run"):
        open_dataset(view(tmp_path / "view.yaml", "base.yaml", derived_features=amounts))


DIFFERENCE = {"derived_features": {"new": window("difference", "PT3H", "tp")}}


@pytest.mark.parametrize(("kinds", "keys"), [(RUNNING, HOURLY), (RUNNING, DIFFERENCE), ({}, DIFFERENCE)])
def test_a_reset_that_only_the_values_show_is_an_error(tmp_path, kinds, keys):
    dataset = holding(rain(6), np.reshape([3, 6, 9, 12, 3, 6], (-1, 1, 1)))
    found = opened(tmp_path, dataset, kinds=kinds, **keys).state[..., -1]
    before = found.sel(time=slice(None, "2020-01-01T09:00"))[:, 0].values.tolist()
    assert before == ([*range(3, 13)] if keys is HOURLY else [3] * 3)
    with pytest.raises(VirtualMDPError, match="the running total tp starts again"):
        found.load()


@pytest.mark.parametrize("op", ["min", "max", "mean"])
def test_a_window_takes_all_of_its_uneven_steps(tmp_path, op):
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta([0, 3, 6, 7, 8, 9, 12, 15, 21, 24, 27], "h")
    dataset = noisy(mdp_like(times.as_unit("ns"), features="a"))
    with unwarned():
        found = opened(tmp_path, dataset, derived_features={"new": window(op, "PT6H")}).state[..., 1]
    expected = getattr(dataset.state[..., 0].to_pandas().rolling("6h"), op)().drop(times[[0, 8]])
    np.testing.assert_array_equal(found.time, expected.index)
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    with pytest.raises(VirtualMDPError, match="cannot take a sum over uneven steps"):
        opened(tmp_path, dataset, derived_features={"new": window("sum", "PT6H")})
