"""The `transform:` lines that `vmdp audit` proposes, and auditing a datastore that has some."""

import json

import numpy as np
import pytest
import yaml

from tests.support.data import save, view
from tests.support.faults import field, time_text, weather_like
from tests.support.tools import unwarned, vmdp
from virtual_mdp import build, open_dataset


def saved(dataset, directory):
    return save(dataset, directory / "base.zarr", chunks={"time": 1000})


def audit(config, status=0):
    printed = vmdp("audit", config, "--json", status=status)
    return json.loads(printed[printed.index("{") :])


def found(config, status=1):
    return {(each["kind"], each["feature"], each["start"]) for each in audit(config, status)["findings"]}


def pasted_into_a_view(base, status):
    lines = vmdp("audit", base, status=status).partition(":\n\n")[2]
    config = base.with_name("mended.yaml")
    config.write_text(f"base_dataset_path: {base.name}\n{lines}")
    return config


def mended(config):
    """Build a config, see that the audit has no more to say, and open it."""
    with unwarned():
        build(config)
        assert {key for key, value in audit(config).items() if value} == {"name"}
        return open_dataset(config)


def renamed(dataset, **names):
    labels = [names.get(name, name) for name in dataset.state_feature.values]
    return dataset.assign_coords(state_feature=labels)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["1e3", "no: [b]*", "height", "static.land"])
def test_a_fixed_mask_is_filled_and_costs_no_time_step(name, tmp_path):
    dataset = renamed(weather_like(40), daily_sea=name)
    field(dataset, name)[:, :30] = np.nan
    result = mended(pasted_into_a_view(saved(dataset, tmp_path), status=0))
    mean = np.nanmean(field(dataset, name))
    np.testing.assert_allclose(result.state, dataset.state.fillna(mean), rtol=1e-6)
    assert "static_feature_transform" not in result.coords


def test_without_a_train_split_the_mean_is_spelled_out(tmp_path):
    dataset = weather_like(40)
    dataset = dataset.drop_vars([name for name in dataset.variables if "split" in name or "__" in name])
    field(dataset, "t2m")[:, :30] = np.nan
    result = mended(pasted_into_a_view(saved(dataset, tmp_path), status=0))
    np.testing.assert_allclose(field(result, "t2m")[:, :30], np.nanmean(field(dataset, "t2m")), atol=0.1)


@pytest.mark.slow
def test_a_proposal_says_what_else_its_statistics_take(tmp_path):
    dataset = weather_like(40)
    field(dataset, "t2m")[:, :30] = np.nan
    base, config = saved(dataset, tmp_path), tmp_path / "v.yaml"
    view(config, base, statistics={"from": str(base)})
    proposed = audit(config)["transform"]
    assert "`statistics: recompute_like_mdp` in place of `statistics.from`" in proposed["also_needs"]
    assert proposed["also_needs"] in vmdp("audit", config)
    mended(view(config, base, transform=proposed["steps"], statistics="recompute"))

    bare = save(dataset.drop_vars(["splits", "split_name", "split_part"]), tmp_path / "bare.zarr")
    proposed = audit(bare)["transform"]
    assert "train split" in proposed["also_needs"]
    splitting = {"splits": {"train": {"start": time_text(dataset, 0), "end": time_text(dataset, 30)}}}
    mended(view(config, bare, transform=proposed["steps"], splitting=splitting, statistics="recompute"))


@pytest.mark.slow
def test_a_missing_field_is_dropped_and_not_filled(tmp_path):
    dataset = weather_like(40)
    field(dataset, "t2m")[:, :30] = field(dataset, "t2m")[9] = np.nan
    field(dataset, "t2m")[12, 50] = -9999
    base = saved(dataset, tmp_path)
    result = mended(pasted_into_a_view(base, status=1))
    np.testing.assert_array_equal(result.time, dataset.time.drop_isel(time=[9, 12]))
    assert abs(field(result, "t2m")[0, 0] - 280) < 1

    only_filled = view(tmp_path / "filled.yaml", base, transform={"t2m": [{"clip": {"min": 0}}, {"fill": 0}]})
    assert found(only_filled) == {
        ("nan", "t2m", time_text(dataset, 9)),
        ("sentinel", "t2m", time_text(dataset, 12)),
    }


def test_a_mask_that_moves_gets_no_proposal_but_may_be_filled(tmp_path):
    dataset = weather_like(40)
    for step in range(40):
        field(dataset, "t2m")[step, step : step + 30] = np.nan
    base = saved(dataset, tmp_path)
    assert audit(base, 1)["transform"] is None
    assert found(view(tmp_path / "filled.yaml", base, transform={"t2m": [{"fill": 0}]}), 0) == set()


def test_a_static_field_of_classes_gets_a_new_class(tmp_path):
    dataset = weather_like(40).assign_coords(static_feature=["soil_type", "height"])
    dataset = dataset.assign_coords(static_feature_units=("static_feature", ["1", "m"]))
    dataset.static.values[:, 0] = np.where(np.arange(120) < 30, np.nan, 1 + np.arange(120) % 4)
    result = mended(pasted_into_a_view(saved(dataset, tmp_path), status=1))
    np.testing.assert_array_equal(result.static, dataset.static.fillna(0))


@pytest.mark.slow
def test_the_lines_take_the_place_of_a_configs_own(tmp_path):
    dataset = weather_like(40)
    field(dataset, "rain")[:, 3] = -0.002
    field(dataset, "t2m")[:, :30] = field(dataset, "wind")[:, :30] = np.nan
    field(dataset, "pressure")[:] = np.random.default_rng(0).normal(2e25, 1e24, (40, 120))
    keys = {"rename": {"state_feature": {"t2m": "air", "wind": "t2m"}}}
    own = {"rain": "sqrt", "t*": [{"scale": {"by": 2}}]}
    config = view(tmp_path / "view.yaml", saved(dataset, tmp_path), transform=own, **keys)
    instruction, _, lines = vmdp("audit", config).partition(":\n\n")
    assert f"in {config}, in place of any `transform`" in instruction
    view(config, tmp_path / "base.zarr", **keys, **yaml.safe_load(lines))
    result = mended(config)
    np.testing.assert_allclose(field(result, "rain"), np.sqrt(field(dataset, "rain").clip(0)), rtol=1e-6)
    np.testing.assert_allclose(field(result, "air")[:, 30:], 2 * field(dataset, "t2m")[:, 30:])
    np.testing.assert_allclose(field(result, "total_rain"), 2 * field(dataset, "total_rain"))
    np.testing.assert_allclose(field(result, "pressure"), 1e-25 * field(dataset, "pressure"), rtol=1e-6)


def test_nothing_is_proposed_that_would_hide_bad_values(tmp_path):
    dataset = weather_like(40)
    field(dataset, "rain")[:, 3] = -1
    field(dataset, "sunshine")[:, 3] = -0.002
    field(dataset, "t2m")[9, 3] = 9.97e36
    field(dataset, "wind")[:, 3] = 1e19
    assert audit(saved(dataset, tmp_path), 1)["transform"] is None


@pytest.mark.slow
def test_transforms_raise_no_false_alarm_with_or_without_a_build(tmp_path):
    dataset = weather_like()
    for name in ("sunshine", "hour", "t2m"):
        field(dataset, name)[:, :30] = np.nan
    dataset.static.values[:, 0] = np.where(dataset.static.values[:, 0], 1, np.nan)
    steps = {
        "sunshine": [{"fill": "mean"}],
        "hour": [{"fill": 0}],
        "t2m": [{"fill": -999}],
        "rain": [{"scale": {"by": 2, "offset": 5}}],
        "total_rain": [{"log": {"offset": 0.1}}],
        "top_of_atmosphere": [{"clip": {"max": 500}}],
        "land": [{"fill": 0}],
    }
    config = view(tmp_path / "view.yaml", saved(dataset, tmp_path), transform=steps)
    assert found(config, 0) == set()
    mended(config)
    assert (
        found(view(tmp_path / "later.yaml", config, subsetting={"time": {"start": "2020-03-03"}}), 0) == set()
    )
    coarse = audit(view(tmp_path / "coarse.yaml", config, coarsen={"x": 2, "y": 2}))
    assert "only NaN and infinities were looked for in t2m" in coarse["notes"][0]
