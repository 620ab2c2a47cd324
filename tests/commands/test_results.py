"""`vmdp lam results`, on a run that neural-lam evaluated and on runs that are made from it."""

import csv
import json
import re
import shutil

import numpy as np
import pytest

from tests.support.tools import ROOT, vmdp
from virtual_mdp._storage.disk.evaluation_record import checksums_in

SAMPLE = ROOT / "tests/stored_samples/evaluation-v1"
RUN_RECORD = ROOT / "tests/stored_samples/run-v1/vmdp-run.json"


def a_run(directory, errors, **changes):
    shutil.copytree(SAMPLE, directory)
    np.savetxt(directory / "test_rmse.csv", np.transpose(list(errors.values())), delimiter=",")
    path = directory / "vmdp-evaluation.json"
    changes = {
        "features": list(errors),
        "units": ["K"] * len(errors),
        "lead_seconds": [3600, 7200],
        **changes,
    }
    path.write_text(
        json.dumps({**json.loads(path.read_text()), **changes, "checksums": checksums_in(directory)})
    )
    return directory


def seeds_of(directory, *errors, **changes):
    """Write a study's runs of one config, with these errors of `t` at 1 h, and twice those at 2 h."""
    for repeat, error in enumerate(errors):
        run = directory.with_name(directory.name + (f"@{repeat + 1}" if repeat else ""))
        shutil.copy(
            RUN_RECORD, a_run(run, {"t": [error, 2 * error]}, **(with_persistence(t=[8, 10]) | changes))
        )
        (run / "evaluated").touch()


def with_persistence(**errors):
    return {"format_version": 2, "samples": "all", "sample_count": 5, "persistence": {"rmse": errors}}


def table_of(directory, *arguments):
    vmdp("lam", "results", *arguments, "-o", directory / "table.csv")
    with (directory / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("metric", ["rmse", "mae"])
def test_the_stored_sample_opens(metric, tmp_path):
    rows = table_of(tmp_path, SAMPLE, "--metric", metric)[1:]
    assert [row[:3] for row in rows[5:7]] == [["v10m", "m s-1", "9"], ["t2m", "K", "3"]]
    expected = np.loadtxt(SAMPLE / f"test_{metric}.csv", delimiter=",").T.ravel()
    np.testing.assert_allclose([float(row[3]) for row in rows], expected, rtol=1e-7)


def test_the_stored_sample_with_transforms_opens(tmp_path):
    sample = SAMPLE.with_name("evaluation-v2")
    record, rows = json.loads((sample / "vmdp-evaluation.json").read_text()), table_of(tmp_path, sample)[1:]
    assert [row[:2] for row in rows[::2]] == [["tp", "kg m-2"], ["sst", "K"]]
    for column, key in ((3, "physical"), (4, "persistence")):
        expected = [error for name in ("tp", "sst") for error in record[key]["rmse"][name]]
        np.testing.assert_allclose([float(row[column]) for row in rows], expected, rtol=1e-7)


def test_runs_are_lined_up_by_name_and_lead_time(tmp_path):
    a_run(tmp_path / "runs/baseline", {"u": [1, 2], "t": [4, 8]})
    slow = a_run(
        tmp_path / "runs/a_slow",
        {"t": [10, 20], "q": [3, 3]},
        lead_seconds=[7200, 14400],
        units=["degK", "K"],
    )
    table = table_of(tmp_path, tmp_path / "runs")
    assert table[0][6:] == ["persistence", "persistence change %"]
    assert [row[:6] for row in table] == [
        ["feature", "units", "lead_hours", "baseline", "a_slow", "a_slow change %"],
        ["u", "K", "1", "1", "", ""],
        ["u", "K", "2", "2", "", ""],
        ["t", "K", "1", "4", "", ""],
        ["t", "K", "2", "8", "10", "25"],
        ["t", "K", "4", "", "20", ""],
        ["q", "K", "2", "", "3", ""],
        ["q", "K", "4", "", "3", ""],
    ]
    assert re.search(
        r"t \(degK\) +1 h +2 h +4 h\n +a_slow +- +10 +20\n +baseline +4 +8 \(-20.0%\) +-\n +persistence +- ",
        vmdp("lam", "results", tmp_path / "runs", "--baseline", slow),
    )


def test_a_study_and_a_baseline_by_name(tmp_path):
    a_run(tmp_path / "study/runs/baseline", {"t": [4, 8]})
    a_run(tmp_path / "study/runs/other", {"t": [2, 2]})
    headings, first, _ = table_of(tmp_path, tmp_path / "study", "--baseline", "other")
    assert (headings[3:5], first[3:6]) == (["other", "baseline"], ["2", "4", "100"])


@pytest.mark.parametrize(
    ("changes", "refusal"),
    [
        ({"data": "its own", "baseline_data": None}, None),
        ({"graph": "of its own grid", "shares_graph": False}, None),
        ({"baseline_data": "repaired"}, "data changed between the runs"),
        ({"graph": "made again"}, "differ in their graph"),
        ({"arguments": ["--epochs", "77"]}, "--epochs"),
        ({"format_version": 2}, "Upgrade"),
    ],
)
def test_the_stored_record_of_a_run_is_compared_with_another(changes, refusal, tmp_path):
    baseline, other = (a_run(tmp_path / "runs" / name, {"t": [1, 2]}) for name in ("baseline", "other"))
    shutil.copy(RUN_RECORD, baseline)
    assert "is not finished" in vmdp("lam", "results", baseline, status=2)
    (other / RUN_RECORD.name).write_text(json.dumps(json.loads(RUN_RECORD.read_text()) | changes))
    for run in (baseline, other):
        (run / "evaluated").touch()
    printed = vmdp("lam", "results", tmp_path, status=2 if refusal else 0)
    assert (refusal or "(+0.0%)") in printed
    if "Move one out" in printed:
        assert "(+0.0%)" in vmdp("lam", "results", baseline, other.rename(tmp_path / "moved"))


def test_names_stay_text(tmp_path):
    names = ["=1+1", "@a", "-b", "1e5", "1-2", 'a,"b"', "é", "$x^$"]
    run = a_run(tmp_path / "+run", {name: [1, 2] for name in names})
    headings, *rows = table_of(tmp_path, run)
    assert headings[3] == "'+run"
    assert [row[0] for row in rows[::2]] == [f"'{name}" for name in names[:5]] + names[5:]
    vmdp("lam", "results", run, "-o", tmp_path / "picture.svg")
    assert "<!-- $x^$ -->" in (tmp_path / "picture.svg").read_text()


def test_runs_that_are_not_like_for_like(tmp_path):
    a_run(tmp_path / "baseline", {"t": [1, 2]})
    a_run(tmp_path / "pascal", {"t": [1, 2]}, units=["Pa"])
    a_run(tmp_path / "small", {"t": [3, 4]}, points="other", point_count=7, period=["2020", "2021", 5])
    (tmp_path / "training/checkpoints").mkdir(parents=True)
    printed = vmdp("lam", "results", tmp_path)
    assert re.search("small was evaluated on other times .* and other points", printed)
    assert re.search(r"t \(K\) .*\n +baseline +1 +2\n +small +3 +4\n", printed)
    assert "not evaluated: training" in printed
    assert re.search(r"t \(Pa\) .*\n +pascal +1 +2\n", printed)
    assert "With a single seed, no change can be told from noise" in printed
    assert "has no checkpoint that names its datastore" in printed


def test_seeds_give_a_mean_and_a_spread(tmp_path):
    errors = {
        "baseline": [3, 4, 5],
        "close": [5, 6, 7],
        "far": [5.1, 6.1, 7.1],
        "once": [4.5],
        "cut": [1, 2, 3],
    }
    for name, by_seed in errors.items():
        seeds_of(tmp_path / "runs" / name, *by_seed)
    (tmp_path / "runs/cut@3/evaluated").unlink()
    errors["cut"].pop()
    headings, first, _ = table_of(tmp_path, tmp_path)
    row = dict(zip(headings, first, strict=True))
    for name, by_seed in errors.items():
        assert (float(row[name]), int(row[f"{name} seeds"])) == (
            pytest.approx(np.mean(by_seed)),
            len(by_seed),
        )
        if name != "once":
            assert float(row[f"{name} spread"]) == pytest.approx(np.std(by_seed, ddof=1))
    answers = [row[f"{name} within spread"] for name in ("close", "far", "once", "cut", "persistence")]
    assert answers == ["yes", "no", "", "no", "no"]

    printed = vmdp("lam", "results", tmp_path, "-o", tmp_path / "picture.svg")
    for line in ("close +3 +6 ± 1 .\\+50.0% ~", "far +3 +6.1 ± 1 .\\+52.5%\\)", "once +1 +4.5 .\\+12.5% \\?"):
        assert re.search(line, printed)
    assert re.search(r"persistence +8 \(\+100.0%\) +10 \(\+25.0% ~\)\n", printed)
    assert "not evaluated: cut@3" in printed
    assert "A change without it may still be noise" in printed
    assert table_of(tmp_path, tmp_path, "--baseline", "far")[1][3] == "6.1"


@pytest.mark.parametrize(
    ("name", "changes", "refusal"),
    [
        ("vmdp-run.json", {"data": "other"}, "differ in their data"),
        ("vmdp-run.json", {"graph": "other", "shares_graph": False}, "differ in their graph"),
        ("vmdp-evaluation.json", {"samples": "other"}, "evaluated on other samples"),
        ("vmdp-evaluation.json", {"lead_seconds": [60, 120]}, "other features or lead times"),
    ],
)
def test_only_runs_that_differ_in_nothing_else_are_seeds(name, changes, refusal, tmp_path):
    seeds_of(tmp_path / "baseline", 1, 2)
    path = tmp_path / "baseline@2" / name
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    assert refusal in vmdp("lam", "results", tmp_path, status=2)


def test_other_units_are_converted_and_other_values_are_not_compared(tmp_path):
    seeds_of(tmp_path / "baseline", 4, units=["m"])
    seeds_of(tmp_path / "mm", 5000, units=["mm"], **with_persistence(t=[8000, 10000]))
    seeds_of(tmp_path / "smooth", 2, units=["m"], **with_persistence(t=[6, 9]))
    assert dict(zip(*table_of(tmp_path, tmp_path)[:2], strict=True)) == {
        "feature": "t",
        "units": "m",
        "lead_hours": "1",
        "baseline": "4",
        "mm": "5",
        "mm change %": "25",
        "smooth": "2",
        "smooth change %": "",
        "persistence": "8",
        "persistence change %": "100",
        "persistence for smooth": "6",
        "persistence for smooth change %": "",
    }
    assert "smooth was evaluated on other values of t" in vmdp("lam", "results", tmp_path)


def test_a_run_may_be_named_persistence(tmp_path):
    seeds_of(tmp_path / "baseline", 4)
    seeds_of(tmp_path / "persistence", 5)
    row = dict(zip(*table_of(tmp_path, tmp_path)[:2], strict=True))
    assert (row["persistence"], row["persistence for baseline"]) == ("5", "8")


def test_an_older_baseline_does_not_take_the_persistence_of_another_run(tmp_path):
    a_run(tmp_path / "baseline", {"t": [1, 2]})
    seeds_of(tmp_path / "newer", 5)
    row = dict(zip(*table_of(tmp_path, tmp_path)[:2], strict=True))
    assert (row["persistence"], row["persistence for newer"]) == ("", "8")
    assert "Persistence was not recorded for baseline" in vmdp("lam", "results", tmp_path)


def test_many_lead_times_fit_the_terminal(tmp_path):
    hours = np.arange(1, 20)
    for name, errors in {"baseline": hours, "other": hours + 100}.items():
        a_run(tmp_path / name, {"t": errors}, lead_seconds=(hours * 3600).tolist())
    lines = [line for line in vmdp("lam", "results", tmp_path).splitlines() if line.startswith("    other")]
    assert max(map(len, lines)) <= 120
    assert re.findall(r"(\d+) \(", "".join(lines)) == list(map(str, hours + 100))


def test_what_cannot_be_trusted_is_refused(tmp_path):
    run = a_run(tmp_path / "run", {"t": [1, 2]})

    def refusal(*more):
        return vmdp("lam", "results", run, *more, status=2)

    assert "rmse" in refusal("--metric", "rsme")
    assert ".csv, .png" in refusal("-o", tmp_path / "table.xlsx")
    assert "neural-lam's own" in refusal("-o", run / "test_rmse.csv")
    (run / "test_rmse.csv").write_text("3\n4\n")
    assert "was changed after its evaluation" in refusal()
    (run / "vmdp-evaluation.json").write_text('{"format_version": 3}')
    assert "Upgrade" in refusal()
    (run / "vmdp-evaluation.json").unlink()
    assert "nothing says which feature" in refusal()
    (run / "test_rmse.csv").unlink()
    assert "not an evaluated run" in refusal()
