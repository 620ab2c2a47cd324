"""`vmdp ablate`: varied keys, and the script. The configs are trained on in `neural_lam/test_studies.py`."""

import os

import numpy as np
import pytest
import yaml

from tests.support.data import view, zarr_of
from tests.support.forked import write_script
from tests.support.lam import lam_config
from tests.support.tools import run, snapshot, unwarned, vmdp, watch_reads
from virtual_mdp import build, open_dataset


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


def test_variants_are_built_from_the_moments_of_an_audit(writable_weather, tmp_path, monkeypatch):
    vmdp("audit", writable_weather)
    config, study = lam_config(tmp_path / "config.yaml", writable_weather), tmp_path / "study"
    vmdp("ablate", config, "-o", study, "--vary", "subsetting.time.start=2021-06-02")
    programs = write_script(tmp_path / "vmdp", 'echo "$VMDP_CACHE_DIR"; exit 7').parent
    cache = run(study / "run.sh", env={"PATH": f"{programs}:{os.environ['PATH']}"}, status=1)
    monkeypatch.setenv("VMDP_CACHE_DIR", cache.splitlines()[0])
    with watch_reads() as reads, unwarned():
        build(study / "time.start_2021-06-02.yaml")
    assert not reads.data_chunks


# This stands in for the command. It prints its arguments, and fails for the run named by FAILING.
_STAND_IN = """
if [ "$1" = info ]; then echo "  \\"fingerprint\\": \\"${FINGERPRINT:-a}\\","; exit; fi
printf '%s|' "$@"; echo
case "$*" in *"--logger_run_name ${FAILING:-none}"*) exit 3;; esac
"""


@pytest.fixture
def study(weather, tmp_path):
    study, land = tmp_path / "it's a $(study) `here`", "subsetting.mask={feature: static.lsm, min: 0.5}"
    config = lam_config(tmp_path / "config.yaml", weather)
    vmdp("ablate", config, "-o", study, "--feature", "sp", "--vary", land)
    write_script(tmp_path / "vmdp", _STAND_IN)
    return study


def calls_of(study, *arguments, status=0, **more):
    env = {"PATH": f"{study.parent}:{os.environ['PATH']}", **more}
    return run("bash", study / "run.sh", *arguments, env=env, cwd="/", status=status)


def test_the_script_as_an_array(study):
    assert "#SBATCH --array=0-2\n" in (study / "run.sh").read_text()
    config, runs = study / "without_sp.yaml", study / "runs"
    training = (
        f"lam|train_model|--graph|a b|--config_path|{config}|--runs_root|{runs}|--logger_run_name|without_sp|"
    )
    calls = calls_of(study, "--graph", "a b", SLURM_ARRAY_TASK_ID="1", GRAPH_OPTIONS="--levels 1")
    assert calls.splitlines() == [
        f"build|{config}|",
        f"lam|create_graph|--config_path|{config}|--name|a b|--if_missing|--levels|1|",
        training,
        f"{training}--eval|test|--load|{runs}/without_sp/checkpoints/last.ckpt|",
    ]
    assert "lam|create_graph_with_wmg|" in calls_of(study, SLURM_ARRAY_TASK_ID="2")


def test_the_script_goes_on_after_a_failure_and_after_a_stop(study):
    (masked,) = (path.stem for path in study.glob("mask*.yaml"))
    calls = calls_of(study, FAILING="baseline", status=1)
    assert f"lam|results|./without_sp|./{masked}|" in calls
    assert "these failed: baseline" in calls

    (study / "runs/baseline/checkpoints").mkdir()
    (study / "runs/baseline/checkpoints/last.ckpt").touch()
    assert "holds an unfinished run" in calls_of(study, status=1)
    (study / "runs/baseline/trained").touch()
    calls = calls_of(study)
    assert (calls.count("train_model"), calls.count("--eval|test"), calls.count("is done")) == (1, 1, 2)
    assert f"lam|results|./baseline|./without_sp|./{masked}|" in calls


def test_the_script_takes_no_run_of_other_data_for_done(study):
    calls_of(study, "--epochs", "1")
    assert calls_of(study, "--epochs", "2").count("trained with other arguments: --epochs 1") == 3
    assert calls_of(study, "--epochs", "1", FINGERPRINT="b", status=1).count("has changed since") == 3
    with (study / "baseline.yaml").open("a") as config:
        config.write("training: {}\n")
    assert calls_of(study, "--epochs", "1", status=1).count("has changed since") == 1
