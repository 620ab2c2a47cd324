"""Views that make new values in space and time, with builds, changes, exports and memory."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr

from tests.support.changes import backdate, noise, repair, steps_decoded
from tests.support.data import assert_same, mdp_like, save, view
from tests.support.features import window
from tests.support.grids import as_forecasts, noisy
from tests.support.statistics import assert_exact, splitting
from tests.support.tools import vmdp, watch_reads
from virtual_mdp import VirtualMDPError, build, export, open_dataset
from virtual_mdp._reading import halving

pytestmark = pytest.mark.filterwarnings("ignore:.*(first difference in time|no longer describe)")


def reshaped(directory, store=False, **keys):
    return view(
        directory / "view.yaml",
        "base.zarr",
        derived_features={"total": window("sum", "PT6H", store=store)},
        interpolate={"step": "PT1H"},
        coarsen={"x": 2},
        statistics="recompute",
        **keys,
    )


def assert_follows(config, base):
    source = xr.open_zarr(base).state.sel(state_feature="a").astype("f8").rolling(time=2).sum()[1:]
    found = open_dataset(config)
    expected = source.interp(time=found.time).values.reshape(-1, 2, 2, 3).mean(2).reshape(-1, 6)
    np.testing.assert_allclose(found.state.sel(state_feature="total"), expected, rtol=1e-6)
    assert_exact(found, hours=1)


@pytest.mark.slow
@pytest.mark.parametrize("store", [False, True])
def test_a_repair_is_noticed_and_only_its_windows_are_measured_again(tmp_path, store):
    base = save(noise(steps=16), tmp_path / "base.zarr")
    backdate(base)
    build(config := reshaped(tmp_path, store))
    assert_follows(config, base)
    repair(base, "state", 8, 1000)
    report = vmdp("verify", config, status=1)
    assert "a, b, c at 2020-01-01T22:00 to 2020-01-02T02:00" in report
    assert "total at 2020-01-01T22:00 to 2020-01-02T05:00" in report
    with pytest.raises(VirtualMDPError, match="has changed since"):
        open_dataset(config).state.sel(state_feature="total", time="2020-01-02T04:00").load()
    with watch_reads() as reads:
        build(config)
    # The first two steps are those on which computed features are tried. A stored block is written whole.
    assert store or set(steps_decoded(reads, "base.zarr/state")) - {0, 1, 2} <= set(range(5, 12))
    assert_follows(config, base)


def test_appending_leaves_an_earlier_view_fresh_and_a_later_one_reads_nothing(tmp_path):
    whole = noise(steps=12)
    base = save(whole.isel(time=slice(8)), tmp_path / "base.zarr")
    backdate(base)
    build(config := reshaped(tmp_path, subsetting={"time": {"end": "2020-01-01T20:00"}}))
    whole[["state"]].isel(time=slice(8, None)).reset_coords(drop=True).transpose(
        "time", "state_feature", ...
    ).to_zarr(base, append_dim="time")
    assert "is up to date" in vmdp("build", config)
    later = view(
        tmp_path / "later.yaml",
        config,
        statistics="recompute",
        splitting=splitting("2020-01-01T07", "2020-01-01T13"),
    )
    with watch_reads() as reads:
        build(later)
    assert not reads.decoded("base.zarr/state/c/")
    assert_exact(open_dataset(later), hours=1)


@pytest.mark.slow
def test_the_targets_grid_is_part_of_a_build_and_its_values_are_not(tmp_path):
    save(noise(), tmp_path / "base.zarr")
    target = mdp_like(nx=2, ny=2)
    save(target, tmp_path / "target.zarr")
    config = view(
        tmp_path / "view.yaml",
        "base.zarr",
        regrid={"to": "target.zarr", "method": "linear"},
        statistics="recompute",
    )
    build(config)
    save(noisy(target), tmp_path / "target.zarr")
    assert_exact(open_dataset(config))
    save(target.assign_coords(lon=target.lon + 0.05), tmp_path / "target.zarr")
    with pytest.raises(VirtualMDPError, match=r"stale: the grid of regrid\.to changed"):
        open_dataset(config)
    build(config)
    assert_exact(open_dataset(config))


@pytest.mark.slow
def test_exports_copy_new_values_and_refer_to_the_rest(tmp_path):
    save(noise(), tmp_path / "base.zarr", chunks={"state_feature": 1})
    outer = mdp_like(nx=6, ny=5, features="abc")
    save(outer, tmp_path / "outer.zarr")
    config = view(tmp_path / "view.yaml", "base.zarr", cutout="outer.zarr", subsetting={"state_feature": "b"})
    with pytest.raises(VirtualMDPError, match=r"(?s)b is computed.*--copy-cut-chunks"):
        export(config, tmp_path / "cutout.zarr", "linked")
    export(config, tmp_path / "cutout.zarr", "linked", copy_cut_chunks=True)
    assert_same(xr.open_zarr(tmp_path / "cutout.zarr"), open_dataset(config))
    assert_same(open_dataset(tmp_path / "cutout.yaml"), open_dataset(config))

    forecasts = as_forecasts(noisy(mdp_like(members=4)), range(4))
    save(forecasts, tmp_path / "forecasts.zarr", ("analysis_time",), {"elapsed_forecast_duration": 1})
    config = view(tmp_path / "view.yaml", "forecasts.zarr", valid_times={})
    export(config, tmp_path / "series.zarr", "linked")
    assert_same(xr.open_zarr(tmp_path / "series.zarr"), open_dataset(config))


def test_a_coarse_view_never_holds_all_of_its_fine_inputs(tmp_path, monkeypatch):
    base = noisy(mdp_like(32, 200, 200, "a"))
    config = view(tmp_path / "view.yaml", save(base, tmp_path / "base.zarr"), coarsen={"x": 20, "y": 20})
    monkeypatch.setenv("VMDP_THREADS", "1")
    state = open_dataset(config).state
    monkeypatch.setattr(halving, "MOST_OPERAND_BYTES", 2**18)
    tracemalloc.start()
    found = state.values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < base.state.nbytes / 2
    np.testing.assert_allclose(
        found[..., 0],
        base.state.values.reshape(32, 10, 20, 10, 20).mean((2, 4), "f8").reshape(32, 100),
        rtol=1e-6,
    )


@pytest.mark.parametrize("chunks", [{"time": 32, "state_feature": 1}, {"time": 2}])
def test_a_large_coarse_read_is_cut_where_no_chunk_is_decoded_twice(tmp_path, monkeypatch, chunks):
    base = noisy(mdp_like(32, 20, 20, "abcd"))
    config = view(
        tmp_path / "v.yaml", save(base, tmp_path / "b.zarr", chunks=chunks), coarsen={"x": 2, "y": 2}
    )
    monkeypatch.setattr(halving, "MOST_OPERAND_BYTES", base.state.nbytes // 4)
    with watch_reads() as reads:
        found = open_dataset(config).state.values
    assert set(reads.decoded("/state/c/").values()) == {1}
    expected = base.state.values.reshape(32, 10, 2, 10, 2, 4).mean((2, 4), "f8").reshape(32, 100, 4)
    np.testing.assert_allclose(found, expected, rtol=1e-6)
