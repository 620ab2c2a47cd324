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
    cache = run(study / "run.sh", env={"PATH": f"{programs}:{os.environ['PATH']}"}, status=7)
    monkeypatch.setenv("VMDP_CACHE_DIR", cache.strip())
    with watch_reads() as reads, unwarned():
        build(study / "time.start_2021-06-02.yaml")
    assert not reads.data_chunks


def test_the_script_locally_and_as_an_array(weather, tmp_path):
    study = tmp_path / "it's a $(study) `here`"
    land = "subsetting.mask={feature: static.lsm, min: 0.5}"
    vmdp(
        "ablate",
        lam_config(tmp_path / "config.yaml", weather),
        "-o",
        study,
        "--feature",
        "sp",
        "--vary",
        land,
    )
    script = study / "run.sh"
    assert "#SBATCH --array=0-2\n" in script.read_text()
    # This stands in for the command, and prints its arguments.
    write_script(tmp_path / "vmdp", """printf '%s|' "$@"; echo; mkdir -p "$STUDY/runs/$RUN" """)

    def calls(name, status=0, **more):
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "STUDY": str(study), "RUN": name, **more}
        return run("bash", script, "--graph", "a b", env=env, cwd="/", status=status).splitlines()

    config, runs = study / "without_sp.yaml", study / "runs"
    training = (
        f"lam|train_model|--graph|a b|--config_path|{config}|--runs_root|{runs}|--logger_run_name|without_sp|"
    )
    assert calls("without_sp", SLURM_ARRAY_TASK_ID="1", GRAPH_OPTIONS="--levels 1") == [
        f"build|{config}|",
        f"lam|create_graph|--config_path|{config}|--name|a b|--if_missing|--levels|1|",
        training,
        f"{training}--eval|test|--load|{runs}/without_sp/checkpoints/last.ckpt|",
    ]
    (masked,) = (path.stem for path in study.glob("mask*.yaml"))
    assert calls(masked, SLURM_ARRAY_TASK_ID="2")[1].startswith("lam|create_graph_with_wmg|")

    (runs / "baseline/checkpoints").mkdir(parents=True)
    (runs / "baseline/checkpoints/last.ckpt").touch()
    assert "holds an unfinished run" in calls("baseline", status=1)[0]
    (runs / "baseline/trained").touch()
    evaluation, *skipped, table = calls("baseline")
    assert "--eval|test" in evaluation
    assert ["is done" in line for line in skipped] == [True, True]
    assert table == f"lam|results|./baseline|./without_sp|./{masked}|"
