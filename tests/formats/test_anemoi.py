"""An anemoi dataset as a base. The oracle is plain zarr."""

import pickle
import shutil
import tarfile

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.anemoi import DESCRIBED, dates_of, edit_json, random_values, stored, write_anemoi
from tests.support.data import view
from tests.support.server import serve
from tests.support.tools import snapshot, unwarned, vmdp, watch_reads
from virtual_mdp import VirtualMDPError, build, export, open_dataset
from virtual_mdp._datastore.opening import open_datastore

pytestmark = pytest.mark.slow

STATE = ["t2m", "u10", "v10"]
LSM = list(DESCRIBED).index("lsm")


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    return write_anemoi(tmp_path_factory.mktemp("anemoi") / "base.zarr")


@pytest.fixture
def base(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "base.zarr")


def assert_values(dataset, path):
    for category in ("state", "forcing", "static"):
        expected = stored(path, dataset[f"{category}_feature"].values.tolist())
        if category == "static":
            expected = expected[0, 0]
        elif expected.shape[1] == 1:
            expected = expected[:, 0]
        assert_array_equal(dataset[category].values, expected, strict=True)


def test_it_is_laid_out_as_an_mdp_dataset(base):
    with watch_reads() as reads:
        dataset = open_dataset(base)
    # Only the constants are looked at, from the end of the statistics period on.
    assert reads.files("/data/0", "/data/6", "/data/7") == {f"{base}/data/7.0.0.0"}

    assert dataset.state.dims == ("time", "grid_index", "state_feature")
    assert dataset.state_feature.values.tolist() == STATE
    assert dataset.state_feature_units.values.tolist() == ["K", "m s-1", ""]
    assert dataset.forcing_feature.values.tolist() == ["insolation"]
    assert dataset.static_feature.values.tolist() == ["cos_latitude", "lsm"]
    assert dataset.time.dtype == "M8[ns]"
    assert_array_equal(dataset.time, dates_of(16))
    assert dataset.splits.sel(split_name="train").values.tolist() == ["2020-01-01T00:00", "2020-01-02T18:00"]
    assert_values(pickle.loads(pickle.dumps(dataset)), base)
    train = stored(base, STATE)[:8].astype("f8")
    for op in ("mean", "std", "min", "max"):
        assert_allclose(dataset[f"state__train__{op}"], getattr(train, op)(axis=(0, 1, 2)))
    assert_allclose(dataset.state__train__diff_std, np.diff(train, axis=0).std(axis=(0, 1, 2)))
    assert_allclose(dataset.static__train__mean, dataset.static.mean("grid_index"), rtol=1e-6)


def test_what_the_real_anemoi_wrote(real_data, tmp_path):
    with tarfile.open(real_data / "anemoi_air.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    path = tmp_path / "air.zarr"
    dataset = open_dataset(path)
    assert "2014-10-03T06:00 to 2014-10-03T18:00" in vmdp("info", path)

    assert dict(dataset.state.sizes) == {"time": 39, "grid_index": 231, "state_feature": 1}
    assert dataset.forcing_feature.values.tolist() == ["insolation", "sin_julian_day"]
    assert_values(dataset, path)
    assert open_datastore(path).plan.grid.text == "231 points, 11 x 21 (latitude, longitude)"
    train = dataset.state.sel(time=slice(*dataset.splits.sel(split_name="train").values)).astype("f8")
    assert_allclose(dataset.state__train__std, [train.std()], rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"values": random_values(members=3)},
        {"values": random_values(members=2).astype("f8"), "chunks": (3, 4, 2, 5)},
        {"zarr_format": 3},
    ],
    ids=["members", "other chunks", "format 3"],
)
def test_other_forms(options, tmp_path):
    path = write_anemoi(tmp_path / "base.zarr", **options)
    assert_values(open_dataset(path), path)


def test_an_older_dataset_says_less(base, tmp_path):
    positions = {name: list(DESCRIBED).index(name) for name in sorted(DESCRIBED)}
    unsaid = ("variables", "variables_metadata", "constant_fields", "field_shape", "statistics_end_date")
    path = write_anemoi(tmp_path / "old.zarr", name_to_index=positions, **dict.fromkeys(unsaid))
    dataset = open_dataset(path)

    assert dataset.state_feature.values.tolist() == list(DESCRIBED)
    assert_array_equal(dataset.state, stored(base, DESCRIBED)[:, 0])
    assert dataset.splits.values.tolist() == [["2020-01-01T00:00", "2020-01-04T18:00"]]
    assert open_datastore(path).plan.grid_axes == ()


def test_missing_dates_are_gaps_that_no_difference_spans(tmp_path):
    path = write_anemoi(tmp_path / "base.zarr", missing=[0, 3, 5, 9, 11, 13, 15], tendencies=False)
    config = view(tmp_path / "view.yaml", path, statistics="recompute")
    build(config)
    dataset = open_dataset(config)

    assert_array_equal(dataset.time, dates_of(16)[[1, 2, 4, 6, 7, 8, 10, 12, 14]])
    assert_values(dataset, path)
    values = stored(path, STATE).astype("f8")
    assert_allclose(dataset.state__train__diff_std, (values[[1, 4]] - values[[0, 3]]).std((0, 1, 2)), 1e-6)
    assert_allclose(dataset.state__train__mean, zarr.open_array(path / "mean")[[0, 2, 5]], 1e-6)


@pytest.mark.parametrize(
    ("skew", "subsetting"),
    [
        (0, {"latitude": {"start": 59.5, "end": 59.75}, "longitude": {"stride": 2}}),
        (0.01, {"y": {"start": 1}, "x": [0, 2]}),
    ],
)
def test_field_shape_gives_the_axes(skew, subsetting, tmp_path):
    path = write_anemoi(tmp_path / "base.zarr", skew=skew)
    dataset = open_dataset(view(tmp_path / "view.yaml", path, subsetting=subsetting))

    assert_array_equal(dataset.state, stored(path, STATE)[:, 0, [4, 6, 8, 10]])
    assert_array_equal(dataset.latitude, zarr.open_array(path / "latitudes")[[4, 6, 8, 10]])
    assert ("projection" in open_datastore(path).plan.extra) == (not skew)


def test_a_stated_constant_is_not_believed_against_the_data(tmp_path):
    constants = ["lsm", "u10"]
    with_tendencies = write_anemoi(tmp_path / "with.zarr", constant_fields=constants)
    assert open_dataset(with_tendencies).state_feature.values.tolist() == STATE

    path = write_anemoi(tmp_path / "without.zarr", constant_fields=constants, tendencies=False)
    assert "u10" in open_dataset(path).forcing_feature
    build(view(tmp_path / "sound.yaml", path, categories={"static": "lsm"}))
    with pytest.raises(VirtualMDPError, match="u10, which is not constant"):
        build(view(tmp_path / "checked.yaml", path, categories={"static": "u10"}))
    moved = open_dataset(view(tmp_path / "moved.yaml", path, categories={"forcing": "u10"}))
    assert_array_equal(moved.forcing, stored(path, ["insolation", "u10"])[:, 0])


@pytest.mark.parametrize(
    ("where", "options"),
    [
        (np.s_[12:, LSM], {}),
        (np.s_[10, LSM, 1, 5], {"chunks": (3, 4, 1, 5)}),
        (np.s_[3, LSM], {"tendencies": False, "train_dates": 16}),
    ],
    ids=["for good", "at one point of one member", "within the period"],
)
def test_a_constant_that_changes_is_a_forcing(where, options, tmp_path):
    values = random_values(members=2)
    values[where] += 1
    dataset = open_dataset(path := write_anemoi(tmp_path / "base.zarr", values, **options))
    assert dataset.forcing_feature.values.tolist() == ["insolation", "lsm"]
    assert_values(dataset, path)


@pytest.mark.parametrize(
    ("where", "missing", "when"),
    [(np.s_[9, LSM, 0, 5], [], "03T06"), (np.s_[4:, LSM], [3], "02T00")],
    ids=["between the dates that opening tries", "across a missing date"],
)
def test_a_change_that_opening_misses_is_refused(where, missing, when, tmp_path):
    values = random_values(dates=48)
    values[where] += 1
    path = write_anemoi(tmp_path / "base.zarr", values, missing=missing, chunks=(1, 1, 1, 12))
    config, message = view(tmp_path / "view.yaml", path), f"has lsm as a constant, but at 2020-01-{when}"
    with unwarned():
        static = open_dataset(config).static
        assert_array_equal(static[:, 0], values[0, 1, 0])
        with pytest.raises(VirtualMDPError, match=message):
            static.load()
        assert message in vmdp("verify", config, status=1)
        assert message in vmdp("build", config, status=2)
        assert message in vmdp("export", config, tmp_path / "out.json", status=2)
        assert_values(open_dataset(view(config, path, categories={"forcing": "lsm"})), path)


@pytest.mark.parametrize("absence", [404, 403])
def test_from_a_server_that_lists_nothing(absence, tmp_path):
    path = write_anemoi(tmp_path / "base.zarr", tendencies=False)
    with serve(tmp_path) as server:
        server.fault = lambda key: None if (tmp_path / key.lstrip("/")).is_file() else absence
        url = f"{server.url}/base.zarr"
        assert_values(open_dataset(url), path)
        assert open_datastore(url).fingerprint == open_datastore(path).fingerprint


def test_from_an_archive(base):
    assert_values(open_dataset(shutil.make_archive(base, "zip", base)), base)


def test_the_fingerprint_never_changes(tmp_path):
    values = np.arange(16 * 6 * 12, dtype="f4").reshape(16, 6, 1, 12) % 2
    path = write_anemoi(tmp_path / "base.zarr", values)
    assert open_datastore(path).fingerprint == "v1-e96e51c77a935d3b"
    edit_json(path / ".zattrs", uuid="another")
    assert open_datastore(path).fingerprint != "v1-e96e51c77a935d3b"


@pytest.mark.parametrize(
    ("key", "changes", "message"),
    [
        (".zattrs", {"layout": "tabular"}, 'does not know: its `layout` is "tabular"'),
        (".zattrs", {"flatten_grid": False}, "does not know: its `flatten_grid` is false"),
        (".zattrs", {"dimensions": ["dates", "ensembles", "variables", "values"]}, "its `dimensions` is"),
        ("data/.zarray", {"shape": [16, 6, 1, 3, 4], "chunks": [1, 6, 1, 3, 4]}, "`data` has 5 dimensions"),
        ("data/.zarray", {"dtype": "<i4", "fill_value": 0}, "`data` holds int32 values"),
        (
            "data/.zarray",
            {"shape": [17, 6, 1, 12]},
            r"`dates` has the shape \(16,\), but `data` has 17 dates",
        ),
        ("data/.zarray", {"compressor": {"id": "unheard"}}, "zarr cannot open .*unheard"),
        ("dates/.zarray", {"dtype": "<i8", "fill_value": 0}, "`dates` holds int64 values"),
        ("mean/.zarray", {"filters": [{"id": "pickle"}]}, "pickle codec"),
        (".zattrs", {"variables": ["a", "b"]}, "`variables` has 2 names, but `data` has 6"),
        (".zattrs", {"variables": list("abcdea")}, "`variables` repeats a"),
        (".zattrs", {"variables": None}, "neither `variables` nor `name_to_index`"),
        (".zattrs", {"variables_metadata": ["t2m"]}, "its `variables_metadata`"),
        (".zattrs", {"field_shape": [5, 4]}, r"`field_shape` is \[5, 4\], but `data` has 12 points"),
        (".zattrs", {"field_shape": [2, 2, 3]}, r"its `field_shape` is \[2, 2, 3\]"),
        (".zattrs", {"missing_dates": ["soon"]}, "its `missing_dates` does not hold dates"),
        (".zattrs", {"missing_dates": list(map(str, dates_of(16)))}, "lists all of its dates"),
        (".zattrs", {"statistics_start_date": "2030-01-01"}, "no date from `statistics_start_date`"),
    ],
)
def test_what_is_not_known_is_refused_by_name(base, key, changes, message):
    edit_json(base / key, **changes)
    with pytest.raises(VirtualMDPError, match=message) as raised:
        open_dataset(base)
    assert str(base) in raised.value.cause and raised.value.remedy
    assert "damaged" not in raised.value.cause


@pytest.mark.parametrize("key", ["stdev/0", "latitudes/0", "dates/0", "longitudes/.zarray"])
def test_a_lost_small_array_does_not_read_as_zeros(base, key):
    (base / key).unlink()
    with pytest.raises(VirtualMDPError, match=key.partition("/")[0]):
        open_dataset(base)


def test_a_lost_chunk_does_not_read_as_zeros(tmp_path):
    path = write_anemoi(tmp_path / "base.zarr", fill_value=0.0)
    (path / "data/2.0.0.0").unlink()

    with pytest.raises(VirtualMDPError, match=r"at 2020-01-01T12:00: .*data/2.0.0.0 is missing"):
        open_dataset(path).state.load()
    assert "2020-01-01T12:00" in vmdp("verify", path, status=1)
    assert open_dataset(view(tmp_path / "view.yaml", path, missing_chunks="fill")).state[2].isnull().all()


@pytest.mark.parametrize(
    ("key", "changes"),
    [
        (".zattrs", {"variables": list(DESCRIBED)[::-1]}),
        (".zattrs", {"missing_dates": ["2020-01-01T06:00:00"]}),
        (".zattrs", {"uuid": "another"}),
        (".zattrs", {"layout": "tabular"}),
        ("data/.zarray", {"order": "F"}),
    ],
)
def test_a_read_notices_rewritten_metadata(base, key, changes):
    dataset = open_dataset(base)
    edit_json(base / key, **changes)
    with pytest.raises(VirtualMDPError, match="has changed"):
        dataset.state[0].load()


def test_a_read_passes_after_a_note_or_an_append(base):
    dataset, expected = open_dataset(base), stored(base, STATE)[:, 0]
    edit_json(base / ".zattrs", latest_write_timestamp="2026-01-01T00:00:00")
    zarr.open_array(base / "data").append(random_values(dates=2))
    zarr.open_array(base / "dates").append(dates_of(18)[16:])
    assert_array_equal(dataset.state, expected)


def test_concat_join_and_a_derived_feature(base, tmp_path):
    later = write_anemoi(tmp_path / "later.zarr", start="2020-01-05")
    renamed = view(
        tmp_path / "renamed.yaml",
        base,
        concat=[str(later)],
        subsetting={"state_feature": "t2m", "forcing_feature": [], "static_feature": []},
        rename={"state_feature": {"t2m": "again"}},
    )
    speed = {"function": "virtual_mdp.functions.wind_speed", "inputs": {"u": "forcing.u10", "v": "state.v10"}}
    config = view(
        tmp_path / "view.yaml",
        base,
        categories={"forcing": "u10"},
        concat=[str(later)],
        join=[str(renamed)],
        derived_features={"speed": {"category": "state", **speed}},
    )
    build(config)
    dataset = open_dataset(config)

    t2m, u10, v10 = np.concatenate([stored(path, STATE)[:, 0] for path in (base, later)]).transpose(2, 0, 1)
    assert_allclose(dataset.state, np.stack([t2m, v10, t2m, np.hypot(u10, v10)], -1), 1e-6)
    assert_allclose(dataset.state__train__diff_std[3], np.diff(np.hypot(u10, v10)[:8], axis=0).std(), 1e-5)


def test_the_commands_leave_it_as_it_is(base, pristine, tmp_path):
    before, config = snapshot(base), tmp_path / "view.yaml"
    vmdp("init", base, "-o", config)
    assert "12 points, 3 x 4 (latitude, longitude)" in vmdp("info", config)
    assert "decode" in vmdp("verify", config, "--deep")
    vmdp("plot", config, "-o", tmp_path / "view.png")
    assert "is not in mdp's layout" in vmdp("dedupe", base, pristine, "-o", tmp_path / "views", status=2)
    assert snapshot(base) == before


@pytest.mark.parametrize("name", ["copy.zarr", "references.json"])
def test_exports(name, tmp_path):
    # With a chunk for each field, references need no copy.
    path = write_anemoi(tmp_path / "base.zarr", missing=[3], chunks=(1, 1, 1, 12))
    with unwarned():
        export(path, tmp_path / name, "copy" if name == "copy.zarr" else None)
        dataset = open_dataset(tmp_path / name)
    assert_values(dataset, path)
    assert_array_equal(dataset.state__train__std, zarr.open_array(path / "stdev")[[0, 2, 5]])
