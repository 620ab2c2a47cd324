"""What did not change is not done again."""

import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

from tests.support.changes import (
    BLOSC,
    PERIOD,
    assert_serves,
    direct_config,
    noise,
    repair,
    steps_decoded,
    three_hourly,
)
from tests.support.data import (
    an_input,
    mdp_config,
    save,
    stacked,
    view,
)
from tests.support.features import SPEED
from tests.support.statistics import assert_exact
from tests.support.tools import snapshot, vmdp, watch_reads
from virtual_mdp import VirtualMDPError, build, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


def test_a_change_in_a_feature_that_is_left_out_disturbs_nothing(tmp_path):
    base = save(noise(steps=3, nx=300, ny=250), tmp_path / "base.zarr", compressors=None)
    config = view(tmp_path / "view.yaml", base, statistics="recompute", subsetting={"state_feature": "b"})
    build(config)
    zarr.open_array(base / "state")[1, 2] = 0
    assert_exact(open_dataset(config))
    with watch_reads() as reads:
        assert "up to date" in vmdp("build", config)
    assert not reads.decoded("/state/c/")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "decoded"),
    [
        ({"chunks": (1, 4, 5)}, [8, 9, 10, 11, 12, 13]),
        ({"chunks": (4, 4, 5)}, [1, 2, 3]),
        ({"chunks": (4, 4, 5), "compressors": BLOSC}, [1, 2, 3]),
        ({"chunks": (1, 4, 5), "shards": (4, 4, 5)}, [2, 3]),
    ],
)
def test_appending_disturbs_nothing_and_only_new_steps_are_measured(tmp_path, layout, decoded):
    source, config = three_hourly(14), direct_config(tmp_path)
    source.isel(time=slice(10)).to_zarr(tmp_path / "source.zarr", encoding={"t": layout})
    keys = {"subsetting": {"time": {"end": "2020-01-02T03:00"}}, "statistics": "recompute"}
    build(config)
    build(early := view(tmp_path / "early.yaml", config, **keys))
    readers = [open_dataset(config), open_dataset(config), open_dataset(early)]
    readers[0].compute()
    source.isel(time=slice(10, None)).to_zarr(tmp_path / "source.zarr", append_dim="time")
    assert_serves(config, source.isel(time=slice(10)))
    assert "unchanged" in vmdp("verify", config)
    with watch_reads() as reads:
        build(config)
    assert steps_decoded(reads, "/t") == decoded
    assert_serves(config, source)
    for reader in (*readers, open_dataset(early)):
        np.testing.assert_array_equal(reader.state[..., 0], stacked(source.t)[:10])
    assert "up to date" in vmdp("build", early)


def test_appending_to_a_base_leaves_an_earlier_view_built(tmp_path):
    whole = noise(steps=12)
    base = save(whole.isel(time=slice(8)), tmp_path / "base.zarr")
    keys = {"subsetting": {"time": {"end": "2020-01-01T15:00"}}, "statistics": "recompute"}
    build(config := view(tmp_path / "view.yaml", base, **keys))
    reader = open_dataset(config)
    rest = whole[["state"]].isel(time=slice(8, None)).transpose("time", "state_feature", ...)
    rest.drop_vars(set(rest.coords) - {"time"}).to_zarr(base, append_dim="time")
    for dataset in (reader, open_dataset(config)):
        np.testing.assert_array_equal(dataset.state, whole.state[:6])
    assert "up to date" in vmdp("build", config)


@pytest.mark.slow
@pytest.mark.parametrize("keeps_the_cache", [True, False])
def test_a_tree_copied_without_mtimes_reads_at_once_and_builds_without_decoding(tmp_path, keeps_the_cache):
    tree, source = tmp_path / "tree", three_hourly(8, names=["t", "q"])
    source[["t"]].to_zarr(tree / "source.zarr", encoding={"t": {"chunks": (1, 4, 5)}})
    source[["q"]].isel(time=slice(4)).to_netcdf(tree / "1.nc", encoding={"q": {"zlib": True}})
    source[["q"]].isel(time=slice(4, 8)).to_netcdf(tree / "2.nc", format="NETCDF3_CLASSIC")
    inputs = {"zarr": an_input("source.zarr", ["t"]), "files": an_input("*.nc", ["q"], virtual=False)}
    build(mdp_config(tree / "direct.yaml", inputs, PERIOD))
    build(view(tree / "view.yaml", "direct.yaml", subsetting={"x": {"end": 20}}, statistics="recompute"))
    expected = open_dataset(tree / "view.yaml").load()
    copy = shutil.copytree(tree, tmp_path / "copy", copy_function=shutil.copyfile)
    shutil.rmtree(tree)
    if not keeps_the_cache:
        shutil.rmtree(copy / ".vmdp-cache")
    assert open_dataset(copy / "view.yaml").equals(expected)
    with watch_reads() as reads:
        build(copy / "view.yaml")
    assert not (reads.decoded("/t/c/") or reads.decoded(".nc") or reads.decoded("/state/c/"))
    with watch_reads() as reads:
        build(copy / "view.yaml")
    assert not reads.files("/t/c/", ".nc", "/state/c/")


def test_a_copied_base_costs_no_new_pass(tmp_path):
    build(view(tmp_path / "view.yaml", save(noise(), tmp_path / "base.zarr"), statistics="recompute"))
    shutil.copytree(tmp_path / "base.zarr", tmp_path / "copy.zarr", copy_function=shutil.copyfile)
    with watch_reads() as reads:
        build(config := view(tmp_path / "other.yaml", "copy.zarr", statistics="recompute"))
    assert not reads.decoded("/state/c/")
    assert_exact(open_dataset(config))


@pytest.mark.slow
@pytest.mark.usefixtures("as_if_large")
def test_only_the_changed_steps_of_a_stored_feature_are_written_again(tmp_path):
    base = save(noise(steps=20), tmp_path / "base.zarr")
    config = view(tmp_path / "view.yaml", base, derived_features={"ws": {**SPEED, "store": True}})
    build(config)
    (before,) = tmp_path.glob("view.vmdp/stored-*")
    repair(base, "state", 9, 3)
    with pytest.raises(VirtualMDPError, match=r"(?s)stored values of ws are out of date.*vmdp build"):
        open_dataset(config).state.sel(state_feature="ws")[9].load()
    with watch_reads() as reads:
        build(config)
    # Every build tries the function on the first steps.
    assert steps_decoded(reads, "base.zarr/state") == [0, 1, 2, 9]
    (after,) = set(tmp_path.glob("view.vmdp/stored-*")) - {before}
    chunks = [f"state/c/{step}/0/0" for step in range(20)]
    assert [chunk for chunk in chunks if not (before / chunk).samefile(after / chunk)] == [chunks[9]]
    state = xr.open_zarr(base).state.values
    np.testing.assert_allclose(open_dataset(config).state[..., 3], np.hypot(state[:, 0], state[:, 1]), 1e-6)


@pytest.mark.slow
def test_a_job_outlives_any_number_of_later_builds(tmp_path):
    source, config = three_hourly(8), direct_config(tmp_path, "*.nc")
    source.isel(time=slice(4)).to_netcdf(tmp_path / "0.nc")
    build(config)
    unread = open_dataset(config)
    for step in range(4, 8):
        source.isel(time=[step]).to_netcdf(tmp_path / f"{step}.nc")
        build(config)
    np.testing.assert_array_equal(unread.state[..., 0], stacked(source.t)[:4])
    assert len(list(tmp_path.glob("direct.vmdp/build-*"))) == 2


@pytest.mark.slow
def test_a_build_with_nothing_to_do_reads_no_chunk_and_writes_nothing(writable_weather):
    config = view(writable_weather.with_name("view.yaml"), writable_weather, statistics="recompute")
    build(config)
    before = snapshot(writable_weather.parent)
    with watch_reads() as reads:
        assert "up to date" in vmdp("build", config)
    assert not reads.data_chunks
    assert snapshot(writable_weather.parent) == before
