"""Exports, opened in a process where virtual_mdp cannot be imported."""

import functools
import json
import multiprocessing
import pickle

import numcodecs
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import (
    an_input,
    assert_same,
    gridded,
    mdp_config,
    mdp_like,
    sample_base,
    save,
    view,
    zarr_of,
)
from tests.support.features import WIND
from tests.support.forked import python_without_the_package
from tests.support.layouts import FEATURES, layouts, ranges
from tests.support.sharing import made_once
from tests.support.tools import snapshot, vmdp, watch_reads
from virtual_mdp import VirtualMDPError, build, export, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*(inherited statistics|first difference in time)")
TARGETS = {
    "out.json": None,
    "out.parquet": None,
    "out.icechunk": None,
    "linked.zarr": "linked",
    "copy.zarr": "copy",
}


def open_elsewhere(codes, directory):
    """Run each export's own code without the package, from another directory."""
    script = "import pickle; loaded = []\n"
    script += "".join(
        f"{code}\nloaded.append(ds.load().copy(deep=True)); loaded[-1].set_close(None)\n" for code in codes
    )
    python_without_the_package(
        script + f"open({str(directory / 'loaded')!r}, 'wb').write(pickle.dumps(loaded))", cwd="/"
    )
    return pickle.loads((directory / "loaded").read_bytes())


def assert_all_formats(config, directory, targets=TARGETS, same_order=True, **options):
    expected = open_dataset(config).load()
    codes = [export(config, directory / name, TARGETS[name], **options) for name in targets]
    for name, found in zip(targets, open_elsewhere(codes, directory), strict=True):
        assert_same(found, expected)
        assert found.state.dims == expected.state.dims or (not same_order and name in list(TARGETS)[:2]), name
        assert json.loads(found.attrs["virtual_mdp_lineage"]) == json.loads(
            expected.attrs["virtual_mdp_lineage"]
        )
        as_base = view(
            directory / "again.yaml",
            directory / name,
            subsetting={"state_feature": expected.state_feature.values[::-1].tolist()},
        )
        assert_same(open_dataset(as_base), expected.isel(state_feature=slice(None, None, -1)))
        assert "chunks decode" in vmdp("verify", as_base, "--deep")


@pytest.fixture(scope="module")
def by_feature(tmp_path_factory):
    make = functools.partial(sample_base, steps=24, chunking={"state_feature": 1})
    return made_once(tmp_path_factory, "by feature é", make) / "weather.datastore.yaml"


@pytest.mark.slow
def test_features_in_any_order_and_some_times(by_feature, tmp_path):
    config = view(
        tmp_path / "view.yaml",
        by_feature,
        subsetting={"state_feature": ["v10m", "t1000", "sp"], "time": {"start": "2021-06-02", "step": "6h"}},
    )
    assert "vmdp build" in vmdp("export", config, tmp_path / "out.json", status=2)
    build(config)
    with watch_reads() as reads:
        for name in list(TARGETS)[:4]:
            export(config, tmp_path / "unread" / name, TARGETS[name])
    assert not reads.data_chunks
    assert_all_formats(config, tmp_path)
    export(config, tmp_path / "hard.zarr", "linked-unsafe")
    assert_same(xr.open_zarr(tmp_path / "hard.zarr"), open_dataset(config))
    chunks = [path for path in (tmp_path / "hard.zarr/state/c").rglob("*") if not path.is_dir()]
    assert len(chunks) == 24
    assert all(path.stat().st_nlink > 1 and not path.is_symlink() for path in chunks)
    assert not [path for path in tmp_path.iterdir() if "partial" in path.name or "chunks-" in path.name]


@pytest.mark.slow
def test_a_derived_datastore_copies_only_what_is_computed(by_feature, tmp_path):
    keys = {
        "derived_features": {"ws": WIND, "kept": {**WIND, "store": True}},
        "subsetting": {"state_feature": ["t2m", "ws", "kept"]},
        "statistics": "recompute",
    }
    config = view(tmp_path / "view.yaml", by_feature, **keys)
    build(config)
    message = vmdp("export", config, tmp_path / "out.json", status=2)
    assert all(
        part in message for part in ("state: ws is computed", f"{24 * 168 * 4:,} bytes", "--copy-cut-chunks")
    )
    assert "forcing" not in message
    assert not (tmp_path / "out.json").exists()
    assert_all_formats(config, tmp_path, copy_cut_chunks=True)
    (copied,) = tmp_path.glob("out.json.chunks-*")
    assert len([path for path in copied.rglob("*") if path.is_file()]) == 24


@pytest.mark.slow
@pytest.mark.parametrize("stack", [["y", "x"], ["x", "y"]])
def test_a_direct_datastore(tmp_path, stack):
    for day in (1, 2):
        gridded(start=f"2020-01-0{day}", seed=day, names=["t", "q"]).to_netcdf(
            tmp_path / f"{day}.nc", encoding={name: {"zlib": True, "chunksizes": (2, 2, 5)} for name in "tq"}
        )
    config = mdp_config(
        tmp_path / "config.yaml",
        {"one": an_input("*.nc", ["q", "t"], stack=stack)},
        ("2020-01-01", "2020-01-02"),
    )
    build(config)
    is_cut = stack == ["x", "y"]
    assert (
        "along grid_index" in vmdp("export", config, tmp_path / "first.json", status=2 * is_cut)
    ) == is_cut
    assert "a local file of its own" in vmdp(
        "export", config, tmp_path / "first.zarr", "--format", "linked", status=2
    )
    assert_all_formats(config, tmp_path, copy_cut_chunks=True)


@pytest.mark.slow
@settings(max_examples=20)
@given(
    layout=layouts(),
    names=st.lists(st.sampled_from(FEATURES), min_size=1, unique=True) | st.just(FEATURES),
    times=ranges(6) | st.just((0, 4, 1)),
    target=st.sampled_from(list(TARGETS)),
)
def test_any_layout_and_selection(tmp_path_factory, layout, names, times, target):
    directory, base = tmp_path_factory.mktemp("export"), mdp_like(6, 5, 4, members=3)
    path = save(base, directory / "base.zarr", **layout)
    steps = [str(time) for time in base.time.values[times[0] : times[1] + 1 : times[2]]]
    scope = {}
    exec(
        export(
            view(
                directory / "view.yaml",
                path,
                subsetting={"state_feature": names, "time": steps},
                statistics="inherit",
            ),
            directory / target,
            TARGETS[target],
            True,
        ),
        scope,
    )
    expected = xr.open_zarr(path, chunks=None).load().sel(state_feature=names, time=steps)
    assert_same(scope["ds"], expected, ignore=["splits"])
    assert_same(open_dataset(directory / target), expected, ignore=["splits"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout",
    [
        {"zarr_format": 2, "compressors": numcodecs.Blosc("lz4"), "chunks": {"state_feature": 1}},
        {"chunks": {"state_feature": 1}, "shards": {"state_feature": 5, "time": 2}},
    ],
)
def test_format_2_and_sharded_bases_need_no_copy(tmp_path, layout):
    config = view(
        tmp_path / "view.yaml",
        save(mdp_like(), tmp_path / "base.zarr", **layout),
        subsetting={"state_feature": ["d", "a"]},
    )
    assert_all_formats(config, tmp_path, list(TARGETS)[: 3 if "shards" in layout else 4])


@pytest.mark.slow
def test_a_copy_can_be_linked_whole_and_referred_to_in_part(weather, tmp_path):
    assert "a stored chunk holds 13 along state_feature" in vmdp(
        "export",
        view(tmp_path / "view.yaml", weather, subsetting={"state_feature": "sp"}),
        tmp_path / "out.json",
        status=2,
    )
    export(weather, tmp_path / "base.zarr", "copy")
    assert_all_formats(
        view(
            tmp_path / "view.yaml",
            tmp_path / "base.yaml",
            subsetting={"state_feature": "sp", "forcing_feature": "hour_sin"},
        ),
        tmp_path,
        list(TARGETS)[:3],
    )
    assert_all_formats(tmp_path / "base.zarr", tmp_path, ["linked.zarr"])


@pytest.mark.slow
def test_zeros_and_omitted_chunks_survive(tmp_path):
    base = mdp_like()
    base["state"][:2] = 0
    base["state"][5, :, 1] = np.nan
    for name, zarr_format, encoding in (("zero", 3, {"fill_value": 0.0, "_FillValue": None}), ("nan", 2, {})):
        path = save(
            base,
            tmp_path / name / "base.zarr",
            chunks={"state_feature": 1},
            zarr_format=zarr_format,
            write_empty_chunks=False,
            **encoding,
        )
        if name == "nan":
            assert "state/5.1.0 is missing" in vmdp("export", path, tmp_path / "refused.json", status=2)
        assert_all_formats(view(tmp_path / name / "view.yaml", path, missing_chunks="fill"), tmp_path / name)
        xr.testing.assert_equal(open_dataset(tmp_path / name / "out.json").state, base.state)


@pytest.mark.slow
def test_a_changed_base_is_an_error(tmp_path):
    config = sample_base(tmp_path / "base", steps=10)
    expected = zarr_of(config).load()
    codes = {name: export(config, tmp_path / name, TARGETS[name]) for name in TARGETS}
    sample_base(tmp_path / "base", steps=10, seed=1)
    assert "checksum" in python_without_the_package(f"{codes['out.icechunk']}\nds.state.load()", status=1)
    for name in ("out.json", "out.parquet", "out.icechunk"):
        with pytest.raises(VirtualMDPError, match=r"weather\.datastore\.zarr has changed"):
            open_dataset(tmp_path / name)
    for name in ("linked.zarr", "copy.zarr"):
        assert_same(open_dataset(tmp_path / name), expected)


def test_an_export_remembers_that_its_statistics_do_not_fit(weather, tmp_path):
    config = view(tmp_path / "view.yaml", weather, subsetting={"time": {"step": "6h"}}, statistics="inherit")
    export(config, tmp_path / "out.json")
    assert "state__train__diff_std" in open_dataset(tmp_path / "out.json")
    assert "time step of 3 h" in vmdp("info", tmp_path / "out.json")


@pytest.mark.slow
def test_nothing_is_overwritten_unasked_and_a_base_never(writable_weather):
    directory = writable_weather.parent
    config = view(directory / "view.yaml", writable_weather, subsetting={"state_feature": "sp"})
    assert "shares its bytes" in vmdp(
        "export", writable_weather, directory / "out.zarr", "--format", "linked"
    )
    before = snapshot(directory)
    for target, flags, cause in (
        ("out.zarr", ["--format", "copy"], "--overwrite"),
        ("new.zarr", [], "--format linked"),
        ("new.json", ["--format", "copy"], "End it in .zarr"),
        ("new.json", ["--codec", "zstd"], "keeps the base's chunks"),
        ("weather.datastore.zarr", ["--format", "copy", "--overwrite"], "never written to"),
        ("weather.datastore.zarr/state/new.json", ["--copy-cut-chunks"], "never written to"),
        ("view.zarr", ["--format", "copy", "--overwrite"], "never written to"),
        ("levels.zarr", ["--format", "copy", "--overwrite"], "never written to"),
    ):
        assert cause in vmdp("export", config, directory / target, *flags, status=2), target
    assert snapshot(directory) == before

    vmdp("export", config, directory / "out.zarr", "--format", "copy", "--overwrite")
    for _ in range(2):
        vmdp("export", config, directory / "out.json", "--copy-cut-chunks", "--overwrite")
    assert len(list(directory.glob("out.json.chunks-*"))) == 1
    for name in ("out.zarr", "out.json"):
        assert_same(open_dataset(directory / name), zarr_of(writable_weather).sel(state_feature=["sp"]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ifs_pl", "hadgem360"])
def test_real_datasets_with_scalar_coordinates_lead_times_or_another_calendar(real_files, copy_real, name):
    copy_real(real_files / f"{name}.yaml")
    # Format 2 cannot present chunks of (lead time, feature, grid) in our order.
    assert_all_formats(real_files / f"{name}.yaml", real_files, same_order=name != "ifs_pl")


def test_icechunk_refuses_a_forked_process_in_place_of_hanging(weather, tmp_path):
    export(weather, tmp_path / "out.icechunk")
    state = open_dataset(tmp_path / "out.icechunk").state.variable
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(VirtualMDPError, match="`spawn`"):
        pool.apply_async(np.asarray, [state]).get(120)


@pytest.mark.slow
def test_a_datastore_without_forcing_or_static(weather, tmp_path):
    subsetting = {"forcing_feature": [], "static_feature": {"drop": "*"}}
    build(config := view(tmp_path / "view.yaml", weather, subsetting=subsetting, statistics="recompute"))
    assert open_dataset(config).forcing__train__std.shape == (0,)
    assert_all_formats(config, tmp_path)
