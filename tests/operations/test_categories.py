"""`categories`, against xarray on the base."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.data import an_input, gridded, mdp_config, mdp_like, numbered, save, stacked, view, zarr_of
from tests.support.features import window
from tests.support.lam import lam_config
from tests.support.tools import unwarned, vmdp
from virtual_mdp import VirtualMDPError, build, export, open_dataset
from virtual_mdp._datastore.opening import open_datastore
from virtual_mdp._reading import batches

pytestmark = pytest.mark.slow


def feature(dataset, category, name, variable=None):
    return dataset[variable or category].sel({f"{category}_feature": name}).reset_coords(drop=True)


def with_constant(path, members=0, start="2020-01-01", change=None, **options):
    """A base whose `b` is constant, and NaN at one point. `change` indexes values of it that differ."""
    values = numbered(8, *([members] if members else []), 12, 3)
    values[..., 1] = [np.nan, *range(11)]
    if change:
        values[..., 1][change] += 1
    return save(mdp_like(features="abc", members=members, start=start, values=values), path, **options)


def test_features_move_with_their_labels_and_statistics(weather, tmp_path):
    choices = {"forcing": ["v10m", "*2m", "lsm"], "state": ["swrad", "u10m"]}
    dataset, base = open_dataset(view(tmp_path / "view.yaml", weather, categories=choices)), zarr_of(weather)

    def staying(category, *moved):
        return [name for name in base[f"{category}_feature"].values.tolist() if name not in moved]

    assert dataset.state_feature.values.tolist() == [*staying("state", "v10m", "t2m", "r2m"), "swrad"]
    assert dataset.forcing_feature.values.tolist() == [
        *staying("forcing", "swrad"),
        "v10m",
        "t2m",
        "r2m",
        "lsm",
    ]
    assert dataset.static_feature.values.tolist() == staying("static", "lsm")
    for name, old, new in (
        ("t2m", "state", "forcing"),
        ("swrad", "forcing", "state"),
        ("lsm", "static", "forcing"),
    ):
        found = feature(dataset, new, name)
        assert_array_equal(found, feature(base, old, name).broadcast_like(found).transpose(*found.dims))
        for suffix in ("_feature_units", "_feature_long_name", "__train__mean", "__train__std"):
            assert feature(dataset, new, name, new + suffix) == feature(base, old, name, old + suffix)
    assert feature(dataset, "forcing", "lsm", "forcing__train__diff_std") == 0
    assert feature(dataset, "state", "swrad", "state__train__diff_std") == feature(
        base, "forcing", "swrad", "forcing__train__diff_std"
    )


def test_a_repeated_feature_can_be_cut_measured_and_exported(weather, tmp_path):
    subsetting = {"time": {"stride": 2}, "grid_index": {"start": 5, "stride": 3}}
    config = view(
        tmp_path / "view.yaml",
        weather,
        categories={"forcing": "orography"},
        subsetting={**subsetting, "forcing_feature": "orography", "state_feature": "t2m"},
        statistics="recompute_like_mdp",
    )
    build(config)
    export(config, tmp_path / "references.json", copy_cut_chunks=True)

    expected = feature(zarr_of(weather), "static", "orography").values[5::3]
    for dataset in map(open_dataset, (config, tmp_path / "references.json")):
        assert_array_equal(dataset.forcing[..., 0], np.tile(expected, (20, 1)))
        assert_allclose(dataset.forcing__train__std, [expected.std()], 1e-5)


@pytest.mark.parametrize("members", [0, 2])
def test_static_is_the_first_field_and_needs_no_build(members, tmp_path):
    base = with_constant(tmp_path / "base.zarr", members)
    config = view(tmp_path / "view.yaml", base, categories={"static": "b", "forcing": "c"})
    dataset, expected = open_dataset(config), xr.open_zarr(base)

    assert dataset.static.dims == ("grid_index", "static_feature")
    assert_array_equal(dataset.static[:, 0], [np.nan, *range(11)])
    assert dataset.static__train__std == feature(expected, "state", "b", "state__train__std")
    assert "static__train__diff_std" not in dataset
    xr.testing.assert_equal(
        feature(dataset, "forcing", "c").variable, feature(expected, "state", "c").variable.compute()
    )
    assert "needs no build" in vmdp("build", config)


@pytest.mark.parametrize(
    ("members", "change", "place"),
    [
        (0, np.s_[5:, 7], "time 2020-01-01T15:00,"),
        (3, np.s_[:, 2, 7], "time 2020-01-01T00:00, ensemble_member 2,"),
    ],
)
def test_a_build_names_the_first_field_that_differs(members, change, place, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 100)
    base = with_constant(tmp_path / "base.zarr", members, change=change)
    config = view(tmp_path / "view.yaml", base, categories={"static": "b"})
    for built in (config, view(tmp_path / "above.yaml", config, statistics="recompute_like_mdp")):
        with pytest.raises(VirtualMDPError, match=f"view.yaml: categories.static names b, .* at {place}"):
            build(built)
    assert not list(tmp_path.glob("*.vmdp"))


def test_opening_refuses_if_the_statistics_show_a_change(tmp_path):
    config = view(tmp_path / "view.yaml", with_constant(tmp_path / "base.zarr"), categories={"static": "c"})
    with pytest.raises(VirtualMDPError, match=r"categories\.static names c, but .* not constant in time"):
        open_dataset(config)


def test_what_is_concatenated_is_moved_and_checked_too(tmp_path):
    base = with_constant(tmp_path / "base.zarr")
    later = with_constant(tmp_path / "later.zarr", start="2020-01-02", change=np.s_[1:, 3])
    config = view(
        tmp_path / "view.yaml", base, categories={"static": "b", "forcing": "a"}, concat=[str(later)]
    )
    with pytest.raises(VirtualMDPError, match=r"later.zarr at time 2020-01-02T03:00"):
        build(config)
    with_constant(later, start="2020-01-02")
    assert_array_equal(open_dataset(config).forcing[..., 0], np.tile(numbered(8, 12, 3)[..., 0], (2, 1)))


def test_forcing_gains_the_members_of_a_new_feature(tmp_path):
    base = with_constant(tmp_path / "base.zarr", members=2)
    hour = {"function": "virtual_mdp.functions.hour_of_day", "inputs": {"time": "coords.time"}}
    derived = {"hour": {"category": "forcing", "kwargs": {"component": "sin"}, **hour}}
    middle = view(tmp_path / "middle.yaml", base, derived_features=derived)
    build(middle)
    before = open_dataset(middle)
    dataset = open_dataset(view(tmp_path / "view.yaml", middle, categories={"forcing": "a"}))

    assert "ensemble_member" not in before.forcing.dims
    assert_array_equal(dataset.forcing[..., 1], numbered(8, 2, 12, 3)[..., 0])
    for member in range(2):
        assert_array_equal(dataset.forcing[:, member, :, 0], before.forcing[..., 0])
    assert dataset.forcing__train__std[0] == before.forcing__train__std[0]


@pytest.mark.parametrize("store", [False, True])
def test_a_derived_feature_moves_there_and_back(store, tmp_path):
    rescale = {"function": "virtual_mdp.functions.rescale", "kwargs": {"scale": 2, "offset": 1}}
    derived = {"twice": {"category": "state", "inputs": {"x": "state.b"}, "store": store, **rescale}}
    first = view(tmp_path / "first.yaml", with_constant(tmp_path / "base.zarr"), derived_features=derived)
    static = view(tmp_path / "static.yaml", first, categories={"static": "twice"})
    back = view(tmp_path / "back.yaml", static, categories={"forcing": "twice"}, statistics="recompute")
    with unwarned():
        build(back)

    expected = 2 * np.array([np.nan, *range(11)]) + 1
    assert_array_equal(open_dataset(static).static[:, 0], expected)
    assert_array_equal(open_dataset(back).forcing[2:5, :, 0], [expected] * 3)
    assert_allclose(open_dataset(back).forcing__train__mean, [np.nanmean(expected)])


def test_on_a_series_of_source_files(tmp_path):
    parts = [gridded(start=start, names=("t", "z")) for start in ("2020-01-01", "2020-01-02")]
    for number, part in enumerate(parts):
        part["z"][:] = parts[0].z[0].values
        part.to_netcdf(tmp_path / f"source{number}.nc")
    inputs = {"all": an_input(tmp_path / "source*.nc", ["t", "z"])}
    direct = mdp_config(tmp_path / "direct.yaml", inputs, train=("2020-01-01", "2020-01-02"))
    config = view(tmp_path / "view.yaml", direct, categories={"static": "z"}, statistics="recompute")
    with unwarned():
        build(direct)
        build(config)
    assert_array_equal(open_dataset(config).static[:, 0], stacked(parts[1].z)[-1])


def test_statistics_by_member_and_those_that_a_build_has_to_add(tmp_path):
    dataset = mdp_like(features="ab", members=2)
    for op in ("mean", "std", "sum"):
        dataset[f"state__train__{op}"] = getattr(dataset.state, op)(["time", "grid_index"])
    dataset = dataset.drop_vars(["state__train__diff_mean", "state__train__diff_std"])
    dataset["static"] = xr.DataArray(
        numbered(12, 1), {"static_feature": ["z"]}, ["grid_index", "static_feature"]
    )
    for op in ("mean", "std", "sum"):
        dataset[f"static__train__{op}"] = getattr(dataset.static, op)("grid_index")
    config = view(tmp_path / "view.yaml", save(dataset, tmp_path / "base.zarr"), categories={"state": "z"})
    # A sum grows as the field is repeated.
    with pytest.raises(VirtualMDPError, match="the statistics of z"):
        open_dataset(config)
    build(config)

    moved = open_dataset(config)
    assert_array_equal(feature(moved, "state", "z", "state__train__sum"), [8 * 66] * 2)
    assert_array_equal(feature(moved, "state", "z", "state__train__mean"), [5.5] * 2)


def test_without_a_state_it_can_be_a_boundary(tmp_path):
    config = view(tmp_path / "view.yaml", with_constant(tmp_path / "base.zarr"), categories={"forcing": "*"})
    dataset = open_dataset(config)
    assert not [name for name in dataset.variables if name.startswith("state")]
    assert_array_equal(dataset.forcing[..., 2], numbered(8, 12, 3)[..., 2])


def test_it_is_part_of_the_fingerprint_and_precedes_inline_subsetting(weather, tmp_path):
    config = view(tmp_path / "view.yaml", weather, categories={"forcing": "t2m"})
    plain, empty = (
        view(tmp_path / "plain.yaml", weather),
        view(tmp_path / "empty.yaml", weather, categories={}),
    )
    assert open_datastore(empty).fingerprint == open_datastore(plain).fingerprint
    assert open_datastore(config).fingerprint != open_datastore(plain).fingerprint
    for more in ({}, {"time": {"start": 2021}}):
        inline = lam_config(tmp_path / "lam.yaml", config, forcing_feature=["t2m"], **more)
        assert open_dataset(inline).forcing_feature.values.tolist() == ["t2m"]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"forcing": "t3m"}, "categories.forcing: 't3m' matches nothing.*\nDid you mean 't2m'"),
        ({"forcings": "t2m"}, "categories.forcings is not a category.\nDid you mean 'forcing'"),
        ({"forcing": "t*", "static": "t2m"}, "categories.forcing and categories.static both name t2m"),
        ({"static": "lsm"}, "'lsm' is ambiguous: .* has state.lsm, static.lsm"),
        ({"static": "state.lsm"}, "would give static two features named lsm"),
        ({"static": {"drop": "t2m"}}, r"categories.static\[0\] has a value of the wrong kind"),
    ],
)
def test_mistakes(choices, message, weather, tmp_path):
    base = view(tmp_path / "base.yaml", weather, rename={"state_feature": {"sp": "lsm"}})
    with pytest.raises(VirtualMDPError, match=message):
        open_dataset(view(tmp_path / "view.yaml", base, categories=choices))


def test_something_has_to_vary(tmp_path):
    config = view(tmp_path / "view.yaml", with_constant(tmp_path / "base.zarr"), categories={"static": "*"})
    with pytest.raises(VirtualMDPError, match="no feature that varies in time"):
        open_dataset(config)


@pytest.mark.parametrize("step", ["window", "concat"])
def test_a_static_field_that_is_moved_to_the_state_goes_through_later_steps(weather, tmp_path, step):
    base = open_dataset(weather)
    name, times = str(base.static_feature.values[0]), base.time.dt.strftime("%FT%R").values.tolist()
    keys = {"derived_features": {"mean": window("mean", "PT6H", name)}}
    if step == "concat":
        later = view(tmp_path / "later.yaml", weather, subsetting={"time": {"start": times[11]}})
        weather = view(tmp_path / "earlier.yaml", weather, subsetting={"time": {"end": times[10]}})
        keys = {"concat": [str(later)]}
    config = view(tmp_path / "view.yaml", weather, categories={"state": name}, statistics="recompute", **keys)
    build(config)
    found, expected = open_dataset(config), feature(base, "static", name).values
    assert_allclose(found.state[..., -1], np.tile(expected, (found.sizes["time"], 1)), rtol=1e-6)
    assert_allclose(found.state__train__mean[-1], expected.mean(), rtol=1e-5)
