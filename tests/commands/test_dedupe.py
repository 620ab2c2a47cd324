"""dedupe, on copies that the real mdp made."""

import shutil
import zipfile

import numpy as np
import pytest
import xarray as xr
import yaml
import zarr

from tests.support.data import assert_same, edit_yaml, mdp_like, save
from tests.support.mounts import vmdp_with_bind_mount
from tests.support.server import serve
from tests.support.sharing import run_mdp_once
from tests.support.tools import snapshot, unwarned, vmdp
from virtual_mdp import open_dataset


def smaller(config):
    del config["inputs"]["levels"], config["inputs"]["static"], config["output"]["variables"]["static"]
    config["inputs"]["surface"]["variables"] = ["t2m", "u10m"]
    for mdp_input in config["inputs"].values():
        mdp_input["coord_ranges"] = {"x": {"start": 5000, "end": 20000}}
    config["output"]["coord_ranges"] = {"time": {"start": "2021-06-02T00:00", "end": "2021-06-05T21:00"}}
    config["output"]["splitting"]["splits"]["train"].update(start="2021-06-02T00:00", end="2021-06-03T00:00")


@pytest.fixture
def copy(writable_weather, tmp_path_factory):
    return run_mdp_once(
        tmp_path_factory, edit_yaml(writable_weather, smaller, writable_weather.with_name("small.yaml"))
    )


@pytest.mark.slow
def test_a_copy_is_replaced_by_a_view_with_its_own_statistics(writable_weather, copy):
    expected, before = xr.open_zarr(copy).load(), snapshot(copy.parent)
    size = sum(path.stat().st_size for path in copy.rglob("*") if path.is_file())
    output = vmdp("dedupe", copy, writable_weather.with_suffix(".zarr"), copy, "-o", copy.parent / "views")
    assert f"({size:,} bytes) can be freed" in output
    assert before.items() <= snapshot(copy.parent).items()

    shutil.rmtree(copy)
    found = open_dataset(copy.parent / "views/small.yaml").drop_dims("static_feature")
    assert_same(found, expected, ignore=["grid_index"])
    assert yaml.safe_load((copy.parent / "views/small.yaml").read_text())["subsetting"]["x"] == {
        "start": 5000,
        "end": 20000,
    }
    assert "only coordinates and statistics" in vmdp(
        "info", copy.parent / "views/small.statistics.zarr", status=2
    )


@pytest.mark.slow
def test_one_differing_value_rejects_a_copy(writable_weather, copy):
    array = zarr.open_array(copy / "state", mode="r+")
    at = tuple(
        {"time": 31, "state_feature": 1, "grid_index": 83}[dim] for dim in array.metadata.dimension_names
    )
    array[at] = np.nextafter(array[at], np.float32(np.inf))
    output = vmdp("dedupe", writable_weather, copy, "-o", copy.parent / "views", status=1)
    assert "state u10m at time 2021-06-05T21:00, grid_index 83" in output
    assert not (copy.parent / "views").exists()


@pytest.mark.slow
def test_the_copys_own_config_is_not_overwritten(writable_weather, copy):
    assert "never written to" in vmdp(
        "dedupe", writable_weather, copy, "-o", copy.parent, "--overwrite", status=2
    )


@pytest.mark.slow
def test_twins_strides_members_and_scattered_points(tmp_path):
    base = mdp_like(8, 6, 5, members=3)
    base["state"][2, 0, 0, 0] = np.nan
    copies = {
        "twin": base,
        "strided": base.isel(
            time=slice(1, None, 2), grid_index=(base.x % 2000 == 0).values, ensemble_member=[2, 0]
        ),
        "scattered": base.isel(time=[0, 1, 2, 4], grid_index=[0, 7, 8, 29]),
        "other": mdp_like(3, start="1999"),
    }
    paths = [save(dataset, tmp_path / f"{name}.zarr") for name, dataset in {"base": base, **copies}.items()]
    vmdp("dedupe", *paths, "-o", tmp_path / "views")
    assert sorted(path.stem for path in (tmp_path / "views").glob("*.yaml")) == [
        "scattered",
        "strided",
        "twin",
    ]
    for path in (tmp_path / "views").glob("*.yaml"):
        assert yaml.safe_load(path.read_text())["base_dataset_path"] == "../base.zarr"
        with unwarned():
            assert_same(open_dataset(path), copies[path.stem], ignore=["splits"])


def test_a_dataset_that_points_into_another_is_refused(weather, tmp_path):
    vmdp("export", weather, tmp_path / "out.json")
    assert "does not hold its own bytes" in vmdp(
        "dedupe", tmp_path / "out.json", weather, "-o", tmp_path / "views", status=2
    )


@pytest.fixture
def base(tmp_path):
    return save(mdp_like(), tmp_path / "base.zarr")


@pytest.fixture
def part(tmp_path):
    """A copy of the first steps of `base`."""
    return save(mdp_like().isel(time=slice(4)), tmp_path / "part.zarr")


@pytest.fixture
def views(tmp_path):
    return tmp_path / "views"


def why_kept(views, *datasets):
    output = vmdp("dedupe", *datasets, "-o", views, status=1)
    assert "(0 bytes) can be freed" in output
    assert not views.exists()
    return output


def assert_replaced(views, base, copy):
    assert "replaces it" in vmdp("dedupe", base, copy, "-o", views, "--overwrite")


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["file://", "local://", "simplecache::", "simplecache::local://"])
def test_a_local_url_is_its_path(base, part, views, prefix):
    assert "two different datasets" in vmdp("dedupe", base, f"{prefix}{base}", "-o", views, status=2)
    assert_replaced(views, f"{prefix}{base}", f"{prefix}{part}")
    (part / "README").touch()
    assert "README" in vmdp("dedupe", base, f"{prefix}{part}", "-o", views, "--overwrite", status=1)


@pytest.mark.slow
def test_a_served_dataset_is_not_its_own_copy(base, part, views, tmp_path):
    with serve(tmp_path) as server:
        url = f"{server.url}/base.zarr"
        for pair in ((url, base), (base, url), (f"simplecache::{url}", base)):
            assert "under another name" in why_kept(views, *pair)
        assert "under another name" in why_kept(views, base, part, f"{server.url}/part.zarr")
        assert "cannot be listed" in why_kept(views, base, f"{server.url}/part.zarr")
        assert_replaced(views, url, part)
        assert_replaced(views, url, save(mdp_like().assign_attrs(created_on="2025"), tmp_path / "later.zarr"))


@pytest.mark.slow
def test_a_copy_in_a_bucket_is_listed(base, part, views, monkeypatch):
    import fsspec
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = "http://{}:{}".format(*server.get_host_and_port())
        options = {"key": "testing", "secret": "testing", "endpoint_url": endpoint}
        monkeypatch.setitem(fsspec.config.conf, "s3", options)
        filesystem = s3fs.S3FileSystem(**options)
        filesystem.mkdir("copies")
        filesystem.put(str(part), "copies/part.zarr", recursive=True)
        filesystem.pipe("copies/part.zarr/runs/last.ckpt", b"precious")
        assert "runs/last.ckpt" in why_kept(views, base, "s3://copies/part.zarr")
        filesystem.rm("copies/part.zarr/runs/last.ckpt")
        assert "under another name" in why_kept(views, "s3://copies/part.zarr", part)
        assert_replaced(views, base, "s3://copies/part.zarr")
    finally:
        server.stop()


@pytest.mark.slow
def test_a_bind_mount_is_no_copy(base, views, tmp_path):
    alias = tmp_path / "alias.zarr"
    output = vmdp_with_bind_mount(base, alias, "dedupe", base, alias, "-o", views, status=2)
    assert "two different datasets" in output
    later = save(mdp_like().assign_attrs(created_on="2025"), tmp_path / "later.zarr")
    output = vmdp_with_bind_mount(
        later / "state/c", base / "state/c", "dedupe", base, later, "-o", views, status=1
    )
    assert f"{later}/state/c is also a directory of {base}" in output


@pytest.mark.parametrize("stray", ["README.md", "runs/last.ckpt", "state/c/0/0/0.bak", "state/c/4/0/0"])
def test_a_stray_file_keeps_a_copy(base, part, views, stray):
    (part / stray).parent.mkdir(parents=True, exist_ok=True)
    (part / stray).write_text("precious")
    assert f"also holds {stray}," in why_kept(views, base, part)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_groups_and_arrays_that_were_not_opened_keep_a_copy(base, views, tmp_path, zarr_format):
    copy = save(mdp_like(), tmp_path / "copy.zarr", zarr_format=zarr_format)
    assert_replaced(tmp_path / "earlier", base, copy)
    xr.Dataset({"score": ("run", [1.0])}).to_zarr(copy, group="scores", mode="a", zarr_format=zarr_format)
    zarr.create_array(copy / "weights", data=np.ones(3), zarr_format=zarr_format)
    assert "also holds scores/, weights/," in why_kept(views, base, copy)


def test_values_appended_within_a_chunk_keep_a_copy(base, views, tmp_path):
    copy = save(mdp_like().isel(time=slice(3)), tmp_path / "copy.zarr", chunks={"time": 8})
    zarr.open_array(copy / "state", mode="r+").append(np.ones((1, 5, 12), "f4"))
    assert "out of date for state" in why_kept(views, base, copy)


def test_a_copy_that_holds_the_base_is_kept(base, part, views):
    assert "also holds base.zarr/," in why_kept(views, base.rename(part / "base.zarr"), part)


@pytest.mark.parametrize(("root", "extra"), [(".", "notes.txt"), ("part.zarr", "zarr.json.txt")])
def test_another_entry_in_a_zip_archive_keeps_a_copy(base, part, views, tmp_path, root, extra):
    archive = shutil.make_archive(tmp_path / "zipped", "zip", part if root == "." else tmp_path, root)
    assert_replaced(tmp_path / "earlier", base, archive)
    with zipfile.ZipFile(archive, "a") as opened:
        opened.writestr(extra, "precious")
    assert extra in why_kept(views, base, archive)


def test_every_label_of_features_is_compared_but_the_two_standard_ones(views, tmp_path):
    def saved(name, features, **labels):
        coords = {f"state_feature_{key}": ("state_feature", list(text)) for key, text in labels.items()}
        return save(mdp_like().assign_coords(coords).isel(state_feature=features), tmp_path / f"{name}.zarr")

    base = saved("base", slice(None), custom="vwxyz")
    assert "state_feature_custom differs" in why_kept(views, base, saved("copy", [3, 1], custom="vWxyz"))
    assert "state_feature_more is not in the base" in why_kept(views, base, saved("copy", [1], more="vwxyz"))
    assert_replaced(
        views, base, saved("copy", [3, 1], custom="vwxyz", long_name="ABCDE", source_dataset="FGHIJ")
    )


def test_only_an_earlier_dedupes_files_are_overwritten(base, part, views):
    def assert_refused(name):
        before = snapshot(views)
        message = vmdp("dedupe", base, part, "-o", views, "--overwrite", status=2)
        assert f"{name} would be replaced" in message
        assert snapshot(views) == before

    for _ in range(2):
        assert_replaced(views, base, part)
    (views / "part.statistics.zarr/README").touch()
    assert_refused("part.statistics.zarr")
    shutil.rmtree(views)
    vmdp("export", part, views / "part.statistics.zarr", "--format", "copy")
    assert_refused("part.statistics.zarr")
    (views / "part.statistics.zarr").unlink()
    (views / "part.yaml").write_text("learning_rate: 0.001\n")
    assert_refused("part.yaml")


def test_the_sign_of_a_zero_keeps_a_copy_though_diff_finds_it_equal(views, tmp_path):
    def saved(name, zero):
        values = np.ones((8, 12, 5), "f4")
        values[1, 2, 3], values[[5, 7], 4, [2, 0]] = np.nan, zero
        return save(mdp_like(values=values), tmp_path / name)

    base, copy = saved("base.zarr", 0.0), saved("copy.zarr", -0.0)
    assert "c at time 2020-01-01T15:00, grid_index 4 is -0.0, against 0.0" in why_kept(views, base, copy)
    vmdp("diff", base, copy, "--values")
    assert_replaced(views, base, saved("equal.zarr", 0.0))


def test_labels_that_are_only_close_make_no_subset(base, views, tmp_path):
    part = mdp_like().isel(time=slice(4))
    later = save(part.assign_coords(time=part.time + np.timedelta64(1, "ms")), tmp_path / "later.zarr")
    beside = save(part.assign_coords(x=part.x + 1e-6), tmp_path / "beside.zarr")
    assert vmdp("dedupe", base, later, beside, "-o", views).count("is not a subset of another") == 3
