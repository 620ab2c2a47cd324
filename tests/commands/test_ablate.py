"""`vmdp ablate`: varied keys. `test_study_script.py` runs the script."""

import os

import numpy as np
import pytest
import yaml

from tests.support.data import mdp_like, save, view, zarr_of
from tests.support.lam import lam_config
from tests.support.tools import snapshot, vmdp
from virtual_mdp import build, open_dataset


@pytest.mark.slow
def test_a_varied_key_gives_its_data_with_the_bases_convention(writable_weather, tmp_path):
    config = lam_config(tmp_path / "config.yaml", writable_weather, state_feature=["t2m", "sp"])
    vmdp("ablate", config, "-o", tmp_path / "study", "--vary", "subsetting.time.start=2021-06-02,2021-06-03")
    base = zarr_of(writable_weather).state.sel(state_feature=["t2m", "sp"])
    base = base.transpose("time", "grid_index", "state_feature")
    np.testing.assert_array_equal(open_dataset(tmp_path / "study/baseline.yaml").state, base)
    for start in ("2021-06-02", "2021-06-03"):
        build(variant := tmp_path / f"study/time.start_{start}.yaml")
        found = open_dataset(variant)
        np.testing.assert_array_equal(found.state, base.sel(time=slice(start, None)))
        train = base.sel(time=slice(start, "2021-06-03")).astype("f8")
        expected = train.diff("time", 2).std(["time", "grid_index"])
        np.testing.assert_allclose(found.state__train__diff_std, expected, rtol=1e-6)


def test_values_are_yaml_and_paths_follow_the_config(weather, tmp_path):
    (tmp_path / "views").mkdir()
    (tmp_path / "views/features.txt").write_text("t2m\nsp\n")
    subsetting = {"state_feature": {"file": "features.txt"}, "forcing_feature": ["swrad"]}
    own = view(
        tmp_path / "views/own.yaml", os.path.relpath(weather, tmp_path / "views"), subsetting=subsetting
    )
    study, option = tmp_path / "deep/study", "subsetting.forcing_feature=[hour_sin, hour_cos],null"
    vmdp("ablate", lam_config(tmp_path / "config.yaml", own), "-o", study, "--vary", option)
    found = [open_dataset(path) for path in sorted(study.glob("forcing*.yaml"))]
    assert [each.sizes["forcing_feature"] for each in found] == [2, 4]
    assert all(each.state_feature.values.tolist() == ["t2m", "sp"] for each in found)
    assert not any("statistics" in yaml.safe_load(path.read_text()) for path in study.glob("datastores/*"))


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("subsetting.time.start", "Write it as in"),
        ("subseting.time.start=2021", "subsetting"),
        ("subsetting.state_feature=t2m,nothing", "with subsetting.state_feature: nothing"),
        ("subsetting.time.start=2030", "2030"),
    ],
)
def test_a_bad_variation_is_refused_before_anything_is_written(option, cause, weather, tmp_path):
    config = lam_config(tmp_path / "config.yaml", weather)
    assert cause in vmdp("ablate", config, "-o", tmp_path / "study", "--vary", option, status=2)
    assert not (tmp_path / "study").exists()


def test_a_value_that_changes_nothing_is_warned_of_and_one_given_twice_counts_once(weather, tmp_path):
    config, study = lam_config(tmp_path / "config.yaml", weather), tmp_path / "study"
    printed = vmdp("ablate", config, "-o", study, "--vary", "subsetting.time.start=2020,2020")
    assert "selects just what the baseline does" in printed
    assert [path.name for path in study.glob("time*")] == ["time.start_2020.yaml"]


def test_a_second_call_adds_to_a_study_and_changes_nothing(weather, tmp_path):
    config, study = lam_config(tmp_path / "config.yaml", weather), tmp_path / "study"
    vmdp("ablate", config, "-o", study, "--feature", "t2m")
    before = snapshot(study)
    assert "run_2.sh" in vmdp("ablate", config, "-o", study, "--feature", "sp")
    assert before.items() < snapshot(study).items()
    assert [path.name for path in study.glob("baseline*")] == ["baseline.yaml"]


def test_a_key_with_a_dot_in_it_can_be_varied(tmp_path):
    base = save(mdp_like(features=["t_1.5", "u"]), tmp_path / "base.zarr")
    datastore = view(tmp_path / "view.yaml", base, rename={"state_feature": {"t_1.5": "t"}})
    config = lam_config(tmp_path / "config.yaml", datastore)
    vmdp("ablate", config, "-o", tmp_path / "study", "--vary", "rename.state_feature.t_1.5=top")
    (variant,) = tmp_path.glob("study/rename*")
    assert open_dataset(variant).state_feature.values.tolist() == ["top", "u"]


def test_names_that_look_like_numbers_stay_as_typed_and_long_ones_fit(tmp_path):
    names = ["1.1", "1.10", "1e3", "1000.0", "0850", "気" * 90, "気" * 89 + "温"]
    base, study = save(mdp_like(features=names), tmp_path / "base.zarr"), tmp_path / "study"
    config = lam_config(tmp_path / "config.yaml", view(tmp_path / "view.yaml", base))
    vmdp("ablate", config, "-o", study, "--vary", f"subsetting.state_feature={','.join(names)},[1.10, 1e3]")
    found = {path.stem: open_dataset(path).state_feature.values.tolist() for path in study.glob("state*")}
    assert sorted(found.values()) == sorted([*([name] for name in names), ["1.10", "1e3"]])
    assert (found["state_feature_1.10"], found["state_feature_1.10+1e3"]) == (["1.10"], ["1.10", "1e3"])
