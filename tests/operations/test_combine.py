"""Concat and join."""

import numcodecs
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.support.data import mdp_like, save, view
from tests.support.grids import as_forecasts, noisy
from tests.support.statistics import assert_exact, built
from tests.support.tools import unwarned
from virtual_mdp import VirtualMDPError, VirtualMDPWarning, open_dataset
from virtual_mdp._reading import schedule

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


def random_base(seed, times=8, **keys):
    values = (
        np.random.default_rng(seed).normal(size=(times, 12, len(keys.get("features", "abcde")))).astype("f4")
    )
    return mdp_like(times, values=values, **keys)


def elsewhere(dataset, degrees=5):
    """It has the same x and y, and other names for its latitudes and longitudes."""
    renamed = dataset.rename(lat="latitude", lon="longitude")
    return renamed.assign_coords(longitude=renamed.longitude + degrees)


@pytest.mark.slow
def test_concat_and_join_across_layouts(tmp_path):
    early, middle, late = (random_base(day, start=f"2020-01-0{day}") for day in (1, 2, 4))
    whole = xr.concat([early.state, middle.state, late.state], "time")
    other = mdp_like(pd.DatetimeIndex(whole.time), features=["p", "q"], dtype="f8")
    save(middle, tmp_path / "middle.zarr")
    save(
        early.isel(state_feature=[4, 2, 0, 1, 3]),
        tmp_path / "early.zarr",
        ("state_feature", "grid_index"),
        {"time": 3},
        2,
        compressors=numcodecs.Zlib(),
    )
    save(
        late,
        tmp_path / "late.zarr",
        ("grid_index", "time"),
        {"grid_index": 5, "state_feature": 2},
        shards={"time": 4},
    )
    save(other, tmp_path / "other.zarr", chunks={"time": 5})
    keys = {
        "concat": ["late.zarr", {"base_dataset_path": "early.zarr"}],
        "join": "other.zarr",
        "subsetting": {"state_feature": ["q", "d", "a"]},
    }

    with pytest.warns(VirtualMDPWarning) as caught:
        found = open_dataset(view(tmp_path / "view.yaml", tmp_path / "middle.zarr", **keys))
    assert any(
        "a gap in time: 2020-01-02T21:00 to 2020-01-04T00:00" in str(warning.message) for warning in caught
    )
    expected = xr.concat([whole, other.state], "state_feature").sel(state_feature=["q", "d", "a"])
    xr.testing.assert_equal(found.state, expected)
    xr.testing.assert_equal(found.state[[23, 0, 9, 0]], expected[[23, 0, 9, 0]])
    assert found.state.dtype == np.float64
    assert found.state__train__std.values.tolist() == [
        other.state__train__std[1],
        *middle.state__train__std[[3, 0]],
    ]
    xr.testing.assert_equal(found.splits, middle.splits)

    with unwarned():
        everything = {"splits": {"train": {"start": 2020, "end": 2020}}}
        assert_exact(built(tmp_path / "view.yaml", tmp_path / "middle.zarr", splitting=everything, **keys))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "other", "cause"),
    [
        ("concat", mdp_like(start="2020-01-01T21:00"), "overlaps"),
        ("concat", mdp_like(start="2021", features="abcdz"), "lacks state.e and adds state.z"),
        ("concat", mdp_like(start="2021", step="1h"), "time step of PT1H"),
        ("concat", mdp_like(start="2021", nx=3, ny=4), "another grid"),
        (
            "concat",
            mdp_like(start="2021").assign_coords(state_feature_units=("state_feature", ["C"] * 5)),
            "state.a in units of 'C'.*state.e in units of 'C'",
        ),
        ("concat", elsewhere(mdp_like(start="2021")), "latitudes or longitudes differ"),
        ("join", elsewhere(mdp_like(features="z")), "latitudes or longitudes differ"),
        ("join", mdp_like(features="az"), "features a, which are already there"),
        ("join", mdp_like(features="z", start="2021"), "other time labels"),
        ("join", mdp_like(features="z", members=2), "same dimensions"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_fit_is_refused(tmp_path, key, other, cause):
    config = view(
        tmp_path / "view.yaml",
        save(mdp_like(), tmp_path / "base.zarr"),
        **{key: [str(save(other, tmp_path / "other.zarr"))]},
    )
    with pytest.raises(VirtualMDPError, match=rf"(?s)view.yaml: .*{key}\[0\].*{cause}"):
        open_dataset(config)


def test_the_same_places_and_units_may_be_spelled_differently(tmp_path):
    def in_units(dataset, *units):
        return dataset.assign_coords(state_feature_units=("state_feature", list(units)))

    first = in_units(mdp_like(features="abc"), "m s**-1", "degK", "")
    later = elsewhere(in_units(mdp_like(features="abc", start="2020-01-02"), "m/s", "K", "1"), 360)
    paths = [save(one, tmp_path / f"{number}.zarr") for number, one in enumerate((first, later))]
    config = view(tmp_path / "view.yaml", paths[0], concat=str(paths[1]))
    np.testing.assert_array_equal(open_dataset(config).state, np.concatenate([first.state, later.state]))


@pytest.mark.parametrize("longitude", [10, 25])
def test_without_latitudes_the_projections_have_to_agree(tmp_path, longitude):
    for name, central in (("a", 10.0), ("b", longitude)):
        path = save(mdp_like(features=name).drop_vars(["lat", "lon"]), tmp_path / f"{name}.zarr")
        projection = {"class_name": "LambertConformal", "kwargs": {"central_longitude": central}}
        view(tmp_path / f"{name}.yaml", path, extra={"projection": projection})
    config = view(tmp_path / "view.yaml", "a.yaml", join="b.yaml")
    if longitude == 10:
        assert open_dataset(config).state_feature.values.tolist() == ["a", "b"]
    else:
        with pytest.raises(VirtualMDPError, match=r"join\[0\] has the base's labels in another projection"):
            open_dataset(config)


def test_static_fields_that_differ_between_periods_are_refused(tmp_path):
    for name, start, height in (("early", "2020-01-01", 1), ("late", "2020-01-02", 2)):
        dataset = noisy(mdp_like(start=start)).assign_coords(static_feature=["height"])
        dataset["static"] = (("grid_index", "static_feature"), np.full((12, 1), height, "f4"))
        save(dataset, tmp_path / f"{name}.zarr")
    with pytest.raises(VirtualMDPError, match=r"concat\[0\] has other values of the static features height"):
        open_dataset(view(tmp_path / "view.yaml", "early.zarr", concat="late.zarr"))
    # The message names two ways out.
    following = view(
        tmp_path / "view.yaml", "early.zarr", concat="late.zarr", categories={"forcing": "height"}
    )
    assert open_dataset(following).forcing[:, 0, 0].values.tolist() == [1] * 8 + [2] * 8
    view(tmp_path / "bare.yaml", "late.zarr", subsetting={"static_feature": []})
    assert (open_dataset(view(tmp_path / "view.yaml", "early.zarr", concat="bare.yaml")).static == 1).all()


def test_a_read_looks_only_at_the_bases_that_it_needs(tmp_path, monkeypatch):
    days = [
        str(save(mdp_like(2, start=f"2020-01-0{day}", step="12h"), tmp_path / f"{day}.zarr"))
        for day in (1, 2, 3)
    ]
    with unwarned():
        state = open_dataset(view(tmp_path / "view.yaml", days[0], concat=days[1:])).state
    shares, share_of = [], schedule._share_of
    monkeypatch.setattr(
        schedule, "_share_of", lambda *arguments: shares.append(arguments[2:]) or share_of(*arguments)
    )
    np.testing.assert_array_equal(state[[5, 0]], mdp_like(2).state[[1, 0]])
    assert shares == [(0, 2), (4, 2)]


@pytest.mark.parametrize(
    "keys",
    [
        {"join": "other.zarr", "align": "intersect"},
        {"cutout": "other.zarr"},
        {"statistics": {"from": "other.zarr"}},
    ],
    ids=["join", "cutout", "statistics"],
)
def test_labels_that_repeat_are_named_as_the_cause(tmp_path, keys):
    base = save(as_forecasts(noisy(mdp_like(members=2)), [0, 3]), tmp_path / "base.zarr", ())
    other = noisy(mdp_like(members=3))
    other["state__train__mean"] = other.state.mean(["time", "grid_index"])
    save(as_forecasts(other, [0, 3, 3]), tmp_path / "other.zarr", ())
    with pytest.raises(VirtualMDPError, match=r"elapsed_forecast_duration labels .* has PT3H more than once"):
        open_dataset(view(tmp_path / "view.yaml", base, **keys))
