"""`transform:` against numpy, and with all that it has to work with."""

import json
import re

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import mdp_like, save, view
from tests.support.lam import lam_config
from tests.support.tools import vmdp, watch_reads
from virtual_mdp import build, open_dataset, to_gridded
from virtual_mdp._core.errors import BuildNeededError, VirtualMDPError
from virtual_mdp._core.units import are_known
from virtual_mdp._datastore.config_loading import load_config
from virtual_mdp._datastore.opening import open_datastore
from virtual_mdp._datastore.trial_opening import open_unbuilt
from virtual_mdp._reading.reader import Reader

LAND = np.arange(12) % 5 == 0
RAIN = [{"units": "mm"}, {"clip": {"min": 0}}, {"log": {"offset": 0.1}}]
LABELS = {
    "tp": ("m", "Total precipitation"),
    "sst": ("K", "Sea surface temperature"),
    "skt": ("degC", "Skin temperature"),
    "cover": ("(0 - 1)", "Cloud cover"),
}


def weather(times=8, start="2020-01-01", members=0, dtype="f4", land=LAND):
    shape = (times, *([members] if members else []), 12)
    random = np.random.default_rng(times)
    fields = [
        random.uniform(-1e-5, 5e-3, shape),
        np.where(land, np.nan, random.uniform(272, 300, shape)),
        random.uniform(-20, 30, shape),
        random.uniform(0.05, 0.95, shape),
    ]
    values = np.stack(fields, -1).astype(dtype)
    dataset = mdp_like(times, features=list(LABELS), members=members, start=start, values=values)
    units, long_names = zip(*LABELS.values(), strict=True)
    dataset.splits.loc["train", "end"] = str(dataset.time.values[times // 2])[:16]
    return dataset.assign_coords(
        state_feature_units=("state_feature", list(units)),
        state_feature_long_name=("state_feature", list(long_names)),
    )


def field(dataset, name):
    return dataset.state.sel(state_feature=name).values


def built(path, base, **keys):
    build(view(path, base, **keys))
    return open_dataset(path)


def logged_rain(values):
    return np.log(np.maximum(values.astype(float) * 1000, 0) + 0.1)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save(weather(), tmp_path_factory.mktemp("transform") / "base.zarr")


@pytest.fixture(scope="module")
def prepared(base):
    config = view(base.with_name("prepared.yaml"), base, transform={"tp": RAIN, "sst": [{"fill": "mean"}]})
    build(config)
    return config


# Each takes values between 0.01 and 100 to values between 0.0001 and 10,000, and the last of them anywhere.
STEPS = [
    ({"scale": {"by": 0.5, "offset": 0.25}}, lambda x: x * 0.5 + 0.25),
    ({"clip": {"min": 1e-6, "max": 1e6}}, lambda x: x),
    ({"log": {"offset": 1.5}}, lambda x: np.log(x + 1.5)),
    ("sqrt", np.sqrt),
    ({"power": 0.25}, lambda x: x**0.25),
    ({"power": -1}, lambda x: 1 / x),
    ({"power": 2}, np.square),
]
FIRST_STEPS = [
    ([], lambda x: x),
    ([{"units": "%"}], lambda x: x * 100),
    (["logit", {"scale": {"by": -1, "offset": 4}}], lambda x: 4 - np.log(x / (1 - x))),
    ([{"scale": {"offset": -2}}, {"power": 3}, {"scale": {"by": -1}}], lambda x: -((x - 2) ** 3)),
]


@pytest.mark.slow
@settings(max_examples=20)
@given(st.sampled_from(FIRST_STEPS), st.lists(st.sampled_from(STEPS), min_size=1, max_size=3), st.data())
def test_chains_equal_numpy_and_are_undone(bare, first, later, data):
    steps = [*first[0], *(step for step, _ in later)]
    physical = field(weather(dtype="f8"), "cover")
    expected = first[1](physical)
    for _, function in later:
        expected = function(expected)
    times = data.draw(st.lists(st.integers(0, 7), min_size=1, max_size=4))

    dataset = open_dataset(view(bare.with_name("chain.yaml"), bare, transform={"cover": steps}))

    np.testing.assert_allclose(field(dataset.isel(time=times), "cover"), expected[times], rtol=1e-12)
    undone = to_gridded(dataset, physical=True).cover.transpose("time", "x", "y")
    np.testing.assert_allclose(undone.values.reshape(8, 12), physical, rtol=1e-5)


@pytest.fixture(scope="module")
def bare(base):
    """Without statistics, so that its views need no build."""
    dataset = weather(dtype="f8")
    return save(dataset.drop_vars([name for name in dataset if "__" in name]), base.with_name("bare.zarr"))


@pytest.mark.parametrize(("step", "function"), [*STEPS, ("logit", lambda x: np.log(x / (1 - x)))])
def test_each_step_in_float32(base, tmp_path, step, function):
    physical = field(weather(), "cover")
    config = view(tmp_path / "v.yaml", base, transform={"cover": step})

    plan = open_unbuilt(load_config(config)).plan
    values = Reader.of(plan, "state").read()[..., 3]

    assert values.dtype == "f4"
    np.testing.assert_allclose(values, function(physical.astype(float)), rtol=1e-6, atol=1e-6)
    undone = plan.categories["state"].features[3].transform.undo(values)
    np.testing.assert_allclose(undone, physical, rtol=1e-5)


def test_values_labels_and_statistics(base, prepared):
    raw, dataset = weather(), open_dataset(prepared)
    mean = np.nanmean(field(raw, "sst")[:5].astype(float))

    np.testing.assert_allclose(field(dataset, "tp"), logged_rain(field(raw, "tp")), atol=1e-6)
    np.testing.assert_allclose(field(dataset, "sst"), np.nan_to_num(field(raw, "sst"), nan=mean), rtol=1e-7)
    assert dataset.state_feature_units.values.tolist() == ["log(mm)", "K", "degC", "(0 - 1)"]
    assert not any(map(are_known, ["log(mm)", "sqrt(mm)", "scale(K)", "power(1)", "logit(?)"]))
    own = dataset.state[:5].astype(float).std(["time", "grid_index"])
    np.testing.assert_allclose(dataset.state__train__std[:2], own[:2], rtol=1e-5)
    np.testing.assert_array_equal(dataset.state__train__std[2:], raw.state__train__std[2:])
    assert not list(prepared.with_suffix(".vmdp").rglob("state"))


def test_it_is_refused_until_built(base, tmp_path):
    for statistics in ({}, {"statistics": "inherit"}):
        with pytest.raises(BuildNeededError, match="the statistics of tp"):
            open_dataset(view(tmp_path / "v.yaml", base, transform={"tp": RAIN}, **statistics))


def test_a_read_decodes_each_chunk_once_and_has_the_same_bits_in_any_layout(tmp_path):
    first, second = (
        save(weather(start=start, dtype="f8"), tmp_path / f"{start}.zarr")
        for start in ("2020-01-01", "2020-01-02")
    )
    dataset = built(tmp_path / "v.yaml", first, concat=[str(second)], transform={"tp": RAIN})
    reader, times = Reader.of(open_datastore(tmp_path / "v.yaml").plan, "state"), np.array([9, 2, 15, 0, 3])
    whole = dataset.state.values

    with watch_reads() as reads:
        by_feature = reader.read({"time": times}, by_feature=True)

    assert len(reads.decodes) == len(times)
    np.testing.assert_array_equal(by_feature, whole[times])
    np.testing.assert_array_equal(reader.read({"time": times}, dtype="f4"), whole[times].astype("f4"))


def test_integers_static_features_and_members(tmp_path):
    raw = mdp_like(members=2, dtype="i2", features=["a", "b"])
    heights = np.where(LAND, np.arange(12.0), np.nan)
    raw = raw.assign(static=(("grid_index", "static_feature"), heights[:, None])).assign_coords(
        static_feature=["h"]
    )
    transform = {"a": "sqrt", "h": [{"fill": "mean"}]}

    dataset = built(tmp_path / "v.yaml", save(raw, tmp_path / "b.zarr"), transform=transform)

    assert dataset.state.dtype == "f4"
    np.testing.assert_array_equal(field(dataset, "a"), np.sqrt(field(raw, "a").astype("f4")))
    np.testing.assert_array_equal(field(dataset, "b"), field(raw, "b"))
    np.testing.assert_array_equal(dataset.static[:, 0], np.nan_to_num(heights, nan=5))
    assert to_gridded(dataset, physical=True).h.isnull().sum() == 9


def test_forecasts(tmp_path):
    raw = weather(members=3).rename(time="analysis_time", ensemble_member="elapsed_forecast_duration")
    raw = raw.assign_coords(elapsed_forecast_duration=np.arange(3) * np.timedelta64(3600 * 10**9, "ns"))
    base = save(raw, tmp_path / "b.zarr", order=("analysis_time",))
    splitting = {"dim": "analysis_time", "splits": {"train": {"start": "2020-01-01", "end": "2020-01-02"}}}
    keys = {"transform": {"sst": [{"fill": 0}, "sqrt"]}, "statistics": "recompute", "splitting": splitting}
    expected = np.sqrt(np.nan_to_num(field(raw, "sst")))

    np.testing.assert_array_equal(field(built(tmp_path / "v.yaml", base, **keys), "sst"), expected)
    later = {"valid_times": {}, "subsetting": {"state_feature": "sst"}, "statistics": "recompute"}
    series = built(tmp_path / "w.yaml", tmp_path / "v.yaml", **later)
    np.testing.assert_array_equal(field(series, "sst"), expected.reshape(24, 12))


def test_a_name_wins_over_a_glob(bare, tmp_path):
    transform = {"s*": [{"scale": {"by": 2}}], "state.skt": [], "?st": [{"scale": {"by": 2}}]}

    dataset = open_dataset(view(tmp_path / "v.yaml", bare, transform=transform))

    np.testing.assert_array_equal(dataset.state, weather(dtype="f8").state * [1, 2, 1, 1])


def test_fill_from_a_dropped_feature_in_other_units(base, tmp_path):
    raw, steps = weather(), [{"scale": {"by": 0.5}}, {"fill": "state.skt"}]
    keys = {"subsetting": {"state_feature": ["sst"]}, "rename": {"state_feature": {"sst": "surface"}}}

    dataset = built(tmp_path / "v.yaml", base, transform={"sst": steps}, **keys)

    assert dataset.state_feature.values.tolist() == ["surface"]
    expected = np.where(LAND, field(raw, "skt") + 273.15, field(raw, "sst")) / 2
    np.testing.assert_allclose(field(dataset, "surface"), expected, rtol=1e-6)


def test_a_misspelt_fill_is_told_all_three_forms(tmp_path):
    base = save(weather(), tmp_path / "b.zarr")

    with pytest.raises(VirtualMDPError, match=r"(?s)is 'Mean'.*state.skt.*`mean` or a number"):
        built(tmp_path / "v.yaml", base, transform={"sst": [{"fill": "Mean"}]})


def test_what_a_feature_leaves_unfilled_is_an_error_unless_another_fill_follows(tmp_path):
    raw = weather()
    raw.state[6, 5, 2] = np.nan
    base = save(raw, tmp_path / "b.zarr")

    with pytest.raises(VirtualMDPError, match=r"sst at 2020-01-01T18.*state.skt has NaN there too"):
        built(tmp_path / "v.yaml", base, transform={"sst": [{"fill": "state.skt"}]})
    dataset = built(tmp_path / "v.yaml", base, transform={"sst": [{"fill": "state.skt"}, {"fill": "mean"}]})
    np.testing.assert_allclose(field(dataset, "sst")[6, 5], field(dataset, "sst")[:5].mean(), rtol=1e-6)


def nan_put_back(dataset):
    return np.isnan(to_gridded(dataset, physical=True).sst.transpose(..., "x", "y").values[0].ravel())


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{1: np.nan}, {0: 280}, {0: 280, 1: np.nan}])
def test_nan_that_moves_is_not_put_back(tmp_path, changes):
    raw = weather()
    raw.state[7, list(changes), 1] = list(changes.values())

    dataset = built(tmp_path / "v.yaml", save(raw, tmp_path / "b.zarr"), transform={"sst": {"fill": 0}})

    assert not nan_put_back(dataset).any()


@pytest.mark.slow
def test_the_mask_follows_selections_joins_and_concats(base, prepared, tmp_path):
    def mask_of(base, **keys):
        return nan_put_back(built(tmp_path / "v.yaml", base, **keys))

    def filled(name, **changes):
        data = save(weather(**changes), tmp_path / f"{name}.zarr")
        return str(view(tmp_path / f"{name}.yaml", data, transform={"sst": {"fill": 0}}))

    others = view(
        tmp_path / "o.yaml", base, subsetting={"state_feature": "skt"}, rename={"state_feature": {"skt": "t"}}
    )
    np.testing.assert_array_equal(mask_of(prepared, subsetting={"x": {"start": 1000}}), LAND[3:])
    np.testing.assert_array_equal(mask_of(others, join=[str(prepared)]), LAND)
    first = filled("first")
    np.testing.assert_array_equal(mask_of(first, concat=[filled("same", start="2020-01-02")]), LAND)
    assert not mask_of(first, concat=[filled("other", start="2020-01-02", land=~LAND)]).any()
    without = open_dataset(view(tmp_path / "w.yaml", prepared, subsetting={"state_feature": "skt"}))
    assert set(without.coords) == set(open_dataset(base).coords)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["coarsen", "nearest", "linear", "conservative"])
def test_on_a_new_grid_nothing_that_was_filled_passes_for_physical(base, tmp_path, method):
    """A point is NaN if, and only if, its value depends on the number that was filled in."""
    target = view(tmp_path / "target.yaml", base, coarsen={"x": 2})
    keys = {"coarsen": {"x": 2}} if method == "coarsen" else {"regrid": {"to": str(target), "method": method}}
    filled = [view(tmp_path / f"{n}.yaml", base, transform={"sst": {"fill": n}}) for n in (0, 1000)]
    low, high = (built(tmp_path / f"on_{each.name}", each, **keys) for each in filled)

    expected = field(low, "sst")[0] != field(high, "sst")[0]

    assert 0 < expected.sum() < len(expected)
    np.testing.assert_array_equal(nan_put_back(low), expected)


@pytest.mark.slow
@pytest.mark.parametrize("inner_land", [LAND, LAND & False])
def test_a_cutout_has_the_masks_of_both(tmp_path, inner_land):
    outer = weather(land=~LAND)
    raws = {"inner": weather(land=inner_land), "outer": outer.assign_coords(lon=outer.lon + 5)}
    inner, outer = (
        view(tmp_path / f"{name}.yaml", save(raw, tmp_path / f"{name}.zarr"), transform={"sst": {"fill": 0}})
        for name, raw in raws.items()
    )

    dataset = built(tmp_path / "v.yaml", inner, cutout=str(outer))

    np.testing.assert_array_equal(nan_put_back(dataset), inner_land)
    (mask,) = (dataset[name] for name in dataset.coords if name.startswith("was_nan"))
    np.testing.assert_array_equal(mask, [*inner_land, *~LAND])


def test_a_view_adds_steps_and_keeps_the_mean_under_other_splits(prepared, tmp_path):
    splitting = {"splits": {"train": {"start": "2020-01-01T15:00", "end": "2020-01-01T21:00"}}}
    keys = {"transform": {"tp": {"scale": {"by": 2}}}, "splitting": splitting, "statistics": "recompute"}

    dataset = built(tmp_path / "v.yaml", prepared, **keys)

    np.testing.assert_array_equal(field(dataset, "sst"), field(open_dataset(prepared), "sst"))
    rain = to_gridded(dataset, physical=True).tp.transpose("time", "x", "y")
    np.testing.assert_allclose(rain.values.reshape(8, 12), np.maximum(field(weather(), "tp"), 0), atol=1e-8)
    assert rain.units == "m"


def test_a_lender_lends_the_mean_and_must_have_the_same_steps(base, prepared, tmp_path):
    later = save(
        weather(6, "2021-01-01").drop_vars(["splits", "split_name", "split_part"]), tmp_path / "later.zarr"
    )
    keys = {"transform": {"tp": RAIN, "sst": {"fill": "mean"}}}

    dataset = built(tmp_path / "v.yaml", later, statistics={"from": str(prepared)}, **keys)

    assert field(dataset, "sst")[0, 0] == field(open_dataset(prepared), "sst")[0, 0]
    np.testing.assert_array_equal(nan_put_back(dataset), LAND)
    with pytest.raises(VirtualMDPError, match="train split"):
        built(tmp_path / "v.yaml", later, **keys)
    with pytest.raises(VirtualMDPError, match=r"sst.*no transform"):
        built(tmp_path / "v.yaml", later, transform={"tp": RAIN}, statistics={"from": str(prepared)})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "value", "finding"),
    [
        ("log", 0, "`log` needs values above 0, and meets 0"),
        ("sqrt", -1, "`sqrt` needs values of at least 0, and meets -1"),
        ({"power": 2}, -1, "needs values of at least 0"),
        ({"power": -1}, 0, "needs values above 0"),
        ("logit", 1, "`logit` needs values between 0 and 1, and meets 1"),
        ({"power": 3}, 1e20, "too large for float32"),
    ],
)
def test_a_value_without_a_result_stops_the_build_and_the_read(tmp_path, step, value, finding):
    raw = weather()
    raw.state[7, 3, 3], raw.state[0, 0, 3] = value, np.nan
    bare = save(raw.drop_vars([name for name in raw if "__" in name]), tmp_path / "b.zarr")
    config = view(tmp_path / "v.yaml", bare, transform={"cover": step})
    message = f"state cover at 2020-01-01T21:00.*{finding}"

    with pytest.raises(VirtualMDPError, match=f"v.yaml.*{message}"):
        build(view(tmp_path / "top.yaml", config))
    with pytest.raises(VirtualMDPError, match=message):
        open_dataset(config).state.load()
    assert np.isnan(field(open_dataset(config).isel(time=slice(7)), "cover")).sum() == 1


def test_a_second_build_finds_the_moments_of_the_first(base, prepared, tmp_path):
    transform = {"tp": RAIN, "sst": [{"fill": "mean"}]}
    build(view(tmp_path / "v.yaml", base, transform=transform))

    with watch_reads() as reads:
        build(view(tmp_path / "w.yaml", base, transform=transform))

    assert len(reads.decodes) < 8


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ({"rain": "sqrt"}, "'rain' matches nothing"),
        ({"s*": "sqrt", "*t": "log"}, r"transform.s\* and transform.\*t both match sst"),
        ({"tp": "sqr"}, "Did you mean 'sqrt'"),
        ({"tp": {"clip": {"min": 0}, "log": None}}, "2 steps in one mapping"),
        ({"tp": {"log": {"base": 10}}}, r"transform.tp\[0\].log.base"),
        ({"tp": {"scale": 1000}}, "Write it as in {scale: {by"),
        ({"tp": {"scale": {"by": 0}}}, "other than 0"),
        ({"tp": {"clip": {"min": 1, "max": 0}}}, "below a `max`"),
        ({"tp": {"power": 0}}, "every value 1"),
        ({"tp": {"sqrt": 2}}, "wrong kind"),
        ({"tp": {"fill": float("nan")}}, "finite number"),
        ({"tp": {"fill": "skt"}}, "Choose from: .*state.skt"),
        ({"tp": {"fill": "state.tp"}}, "the feature itself"),
        ({"tp": {"fill": "state.skt"}}, "measures something else"),
        ({"tp": [{"fill": 0}, {"fill": "mean"}]}, "leaves no NaN"),
        ({"tp": ["sqrt", {"units": "mm"}]}, "Put `units` before"),
    ],
)
def test_bad_configs(base, tmp_path, transform, message):
    with pytest.raises(VirtualMDPError, match=message):
        open_dataset(view(tmp_path / "v.yaml", base, transform=transform))


def test_later_steps_refuse_what_a_transform_has_spoiled(bare, tmp_path):
    kinds = {"total": "tp", "direction": "cover"}
    transform = {"tp": RAIN, "cover": {"scale": {"by": 2}}}
    spoiled = view(tmp_path / "spoiled.yaml", bare, transform=transform, kinds=kinds)
    halved, only_rain = {"step": "PT90M"}, {"state_feature": "tp"}

    def window(op):
        return {"w": {"category": "state", "window": {"op": op, "over": "PT6H"}, "inputs": {"x": "state.tp"}}}

    for keys, message in [
        ({"interpolate": halved, "subsetting": only_rain}, "cannot treat tp as a total"),
        (
            {"interpolate": halved, "subsetting": {"state_feature": "w"}, "derived_features": window("lag")},
            "treat w",
        ),
        ({"derived_features": window("sum")}, "cannot treat tp as an amount"),
        ({"coarsen": {"x": 2}}, "cannot treat cover as a direction"),
        ({"units": {"tp": "mm"}}, "which has the transform"),
        ({"concat": [str(bare)]}, "state.tp with no transform"),
    ]:
        with pytest.raises(VirtualMDPError, match=message):
            open_dataset(view(tmp_path / "v.yaml", spoiled, **keys))
    linear = view(tmp_path / "linear.yaml", bare, transform={"tp": RAIN[:2]}, kinds=kinds)
    split = open_dataset(view(tmp_path / "v.yaml", linear, interpolate=halved, subsetting=only_rain))
    np.testing.assert_allclose(field(split, "tp")[1] * 2, field(open_dataset(linear), "tp")[1])


def test_a_kind_that_is_stated_after_the_transform_is_spoiled_too(bare, tmp_path):
    spoiled = view(tmp_path / "spoiled.yaml", bare, transform={"tp": RAIN, "cover": {"scale": {"by": 2}}})
    by_xarray = save(open_dataset(spoiled).load(), tmp_path / "saved.zarr")
    lag = {"w": {"category": "state", "window": {"op": "lag", "over": "PT3H"}, "inputs": {"x": "state.tp"}}}
    halved = {"kinds": {"total": "tp"}, "interpolate": {"step": "PT90M"}}

    for base, keys, message in [
        (spoiled, {"kinds": {"direction": "cover"}, "coarsen": {"x": 2}}, "cover as a direction"),
        (by_xarray, {**halved, "subsetting": {"state_feature": "tp"}}, "tp as a total"),
        (by_xarray, {**halved, "subsetting": {"state_feature": "w"}, "derived_features": lag}, "w as a"),
    ]:
        with pytest.raises(VirtualMDPError, match=f"cannot treat {message}"):
            open_dataset(view(tmp_path / "v.yaml", base, **keys))


def test_a_transformed_vector_is_not_turned(tmp_path):
    raw = mdp_like(features=["u", "v"]).drop_vars(
        [f"state__train__{op}" for op in ("mean", "std", "diff_mean", "diff_std")]
    )
    raw = raw.assign_coords(lon=raw.lon + raw.y / 1e4)
    keys = {"kinds": {"grid_vector": ["u", "v"]}, "transform": {"*": {"scale": {"offset": 1}}}}
    shifted = view(tmp_path / "s.yaml", save(raw, tmp_path / "b.zarr"), **keys)

    with pytest.raises(VirtualMDPError, match="cannot treat u as a vector's component"):
        open_dataset(view(tmp_path / "v.yaml", shifted, turn_vectors="earth"))


def test_a_stored_derived_feature_is_transformed_once(base, tmp_path):
    rescale = {"function": "virtual_mdp.functions.rescale", "kwargs": {"scale": 4}, "store": True}
    derived = {"d": {"category": "state", "inputs": {"x": "state.sst"}, **rescale}}

    dataset = built(
        tmp_path / "v.yaml", base, derived_features=derived, transform={"d": [{"fill": "mean"}, "sqrt"]}
    )

    values = field(weather(), "sst") * 4
    np.testing.assert_allclose(
        field(dataset, "d"), np.sqrt(np.nan_to_num(values, nan=np.nanmean(values[:5]))), rtol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("copy.zarr", ["--format", "copy"]),
        ("links.zarr", ["--format", "linked", "--copy-cut-chunks"]),
        ("references.json", ["--copy-cut-chunks"]),
        ("references.parquet", ["--copy-cut-chunks"]),
        ("repository.icechunk", ["--copy-cut-chunks"]),
    ],
)
def test_exports_keep_the_record_and_the_mask(prepared, tmp_path, name, options):
    vmdp("export", prepared, tmp_path / name, *options)

    physical = [to_gridded(open_dataset(each), physical=True) for each in (tmp_path / name, prepared)]

    for feature in LABELS:
        xr.testing.assert_equal(physical[0][feature].variable, physical[1][feature].variable)
    assert physical[0].sst.isnull().any()


def test_info_diff_and_verify(base, prepared):
    transforms = json.loads(vmdp("info", prepared, "--json"))["transforms"]["state"]

    assert transforms["tp"]["steps"] == "[{units: mm}, {clip: {min: 0}}, {log: {offset: 0.1}}]"
    assert transforms["tp"]["physical_units"] == "m"
    assert re.search(r"state.sst: \[{fill: mean}\], from K, the mean is 28.*NaN", vmdp("info", prepared))
    assert "sst has no transform in A, and [{fill: mean}]" in vmdp("diff", base, prepared, status=1)
    assert "chunks decode" in vmdp("verify", prepared, "--deep")


def test_dedupe_takes_no_filled_copy_for_its_unfilled_base(base, tmp_path):
    """No NaN is filled, so only the record tells the two apart."""
    build(config := view(tmp_path / "v.yaml", base, transform={"skt": {"fill": 0}}))
    vmdp("export", config, tmp_path / "copy.zarr", "--format", "copy")

    assert "[{fill: 0}]" in vmdp("dedupe", base, tmp_path / "copy.zarr", "-o", tmp_path / "views", status=1)
    assert not list(tmp_path.glob("views/*.yaml"))


def test_ablate_varies_the_steps(prepared, tmp_path):
    option = "transform.tp=[{clip: {min: 0}}, sqrt],null"
    vmdp("ablate", lam_config(tmp_path / "config.yaml", prepared), "-o", tmp_path / "study", "--vary", option)
    root, unchanged = sorted((tmp_path / "study").glob("transform*.yaml"))
    rain = field(weather(), "tp")

    for variant, expected in ((root, np.sqrt(np.maximum(rain, 0))), (unchanged, rain)):
        build(variant)
        np.testing.assert_array_equal(field(open_dataset(variant), "tp"), expected)


def splitting(train_end, val_start):
    train = {"start": "2020-01-01", "end": f"2020-01-01T{train_end}"}
    return {"splits": {"train": train, "val": {"start": f"2020-01-01T{val_start}", "end": "2020-01-02"}}}


def test_a_new_train_split_gives_a_new_mean(base, tmp_path):
    keys, sea = {"transform": {"sst": {"fill": "mean"}}}, field(weather(), "sst").astype(float)
    for steps, ends in ((2, ("03", "06")), (6, ("15", "18"))):
        dataset = built(tmp_path / "v.yaml", base, splitting=splitting(*ends), **keys)
        assert field(dataset, "sst")[0, 0] == np.float32(np.nanmean(sea[:steps]))


@pytest.mark.slow
def test_a_mean_does_not_leak_into_a_redefined_split(base, tmp_path):
    keys = {"transform": {"sst": {"fill": "mean"}}, "splitting": splitting("12", "12")}
    mean = field(built(filled := tmp_path / "filled.yaml", base, **keys), "sst")[0, 0]
    vmdp("export", filled, tmp_path / "copy.zarr", "--format", "copy")
    config, earlier = tmp_path / "v.yaml", {"splitting": splitting("03", "06")}
    twice = {"function": "virtual_mdp.functions.rescale", "kwargs": {"scale": 2}, "store": True}
    twice = {"d": {"category": "state", "inputs": {"x": "state.sst"}, **twice}}
    only_d = view(tmp_path / "d.yaml", filled, derived_features=twice, subsetting={"state_feature": "d"})
    shorter = view(tmp_path / "shorter.yaml", filled, splitting=splitting("03", "15"), statistics="recompute")
    rain = view(tmp_path / "rain.yaml", base, subsetting={"state_feature": "tp"}, **earlier)
    sea = view(tmp_path / "sea.yaml", filled, subsetting={"state_feature": "sst"})

    for below, keys in [
        (filled, earlier),
        (filled, {**earlier, "statistics": "recompute"}),
        (tmp_path / "copy.zarr", earlier),
        (only_d, earlier),
        (shorter, earlier),
        (rain, {"join": str(sea)}),
    ]:
        with pytest.raises(VirtualMDPError, match=r"`fill: mean` of sst.*overlaps the redefined val split"):
            built(config, below, **keys)

    assert field(built(config, filled, **earlier, statistics="inherit"), "sst")[0, 0] == mean
    built(tmp_path / "above.yaml", config, subsetting={"time": {"end": "2020-01-01T15"}})
    built(config, filled, **earlier, subsetting={"state_feature": "tp"})
