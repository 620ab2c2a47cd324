"""`vmdp diff`."""

import re

import numpy as np
import pytest

from tests.support.data import mdp_like, save, view
from tests.support.tools import unwarned, vmdp, watch_reads
from virtual_mdp import build, export


def diff(first, second, *options, status):
    """Returns the table's text by heading."""
    rows, heading = {}, None
    for line in vmdp("diff", first, second, *options, status=status).splitlines():
        if row := re.match(r"  (\w*) +(.*)", line):
            heading = row[1] or heading
            rows[heading] = f"{rows.get(heading, '')}\n{row[2]}".strip()
    return rows


def test_the_same_bytes_are_known_without_reading(weather, tmp_path):
    first = view(tmp_path / "a.yaml", weather, subsetting={"state_feature": ["u10m", "v10m"]})
    wider = view(tmp_path / "wider.yaml", weather, subsetting={"state_feature": {"drop": ["t2m"]}})
    second = view(tmp_path / "b.yaml", wider, subsetting={"state_feature": "?10m"})
    with watch_reads() as reads:
        assert "the same bytes" in diff(first, second, "--values", status=0)["values"]
        rows = diff(first, weather, "--values", status=1)
    assert not reads.data_chunks
    assert "only in B: u1000" in rows["state"]
    assert "the same bytes" in rows["values"]
    assert (rows["time"], rows["grid"], rows["splits"], rows["statistics"]) == ("the same",) * 4


def test_times_grid_splits_statistics_and_their_convention(writable_weather, tmp_path):
    subsetting = {"time": {"start": "2021-06-02"}, "x": {"start": 5000}, "state_feature": ["v10m", "u10m"]}
    config = view(tmp_path / "view.yaml", writable_weather, subsetting=subsetting, statistics="recompute")
    with unwarned():
        build(config)
    rows = diff(writable_weather, config, status=1)
    assert "in another order: u10m, v10m in A; v10m, u10m in B" in rows["state"]
    assert rows["time"] == "8 only in A: 2021-06-01T00:00 to 2021-06-01T21:00"
    assert "144 are in both" in rows["grid"]
    assert re.fullmatch(r"train: .*24 steps in A; .*16 steps in B", rows["splits"])
    assert "state train__std: differs for 2 of 2 features" in rows["statistics"]
    assert re.search("second difference.* in A.*first difference.* in B", rows["convention"])


def test_statistics_that_differ_by_rounding_are_no_difference(writable_weather, tmp_path):
    build(view(tmp_path / "view.yaml", writable_weather, statistics="recompute_like_mdp"))
    rows = diff(writable_weather, tmp_path / "view.yaml", status=0)
    assert rows["statistics"] == "the same, but for rounding"


def test_points_with_other_latitudes_are_still_compared(tmp_path):
    dataset = mdp_like().assign_coords(lat=("grid_index", np.linspace(50, 51, 12)))
    first = save(dataset, tmp_path / "a.zarr")
    dataset.state.values[3, 2, 1] += 1
    second = save(dataset.assign_coords(lat=dataset.lat + 0.25), tmp_path / "b.zarr")
    rows = diff(first, second, "--values", status=1)
    assert rows["grid"] == "lat differs at the same points, by up to 0.25"
    assert rows["values"].startswith("state: 1 differ, in b")


@pytest.mark.slow
def test_a_copy_has_to_be_read(weather, tmp_path):
    export(weather, tmp_path / "copy.zarr", format="copy")
    with watch_reads() as reads:
        assert "pass --values" in diff(weather, tmp_path / "copy.zarr", status=0)["values"]
    assert not reads.data_chunks
    assert diff(weather, tmp_path / "copy.zarr", "--values", status=0)["values"] == "the same"


@pytest.mark.parametrize("members", [0, 2])
def test_the_first_and_the_largest_difference(members, tmp_path):
    dataset = mdp_like(members=members)
    dataset.state.values[0, ..., 0, 0] = np.nan
    first = save(dataset, tmp_path / "a.zarr")
    values = dataset.state.values[:, -1] if members else dataset.state.values
    values[2, 4, 3] += 0.5
    values[2, 1, 4] += 1
    values[6, 11, 1] -= 64
    # Fields are matched by their labels, wherever they lie.
    second = save(dataset.isel(time=slice(1, None), state_feature=[4, 3, 1]), tmp_path / "b.zarr")
    count, earliest, largest = diff(first, second, "--values", status=1)["values"].splitlines()
    assert count == "state: 3 differ, in b, d, e"
    member = "ensemble_member 1, " if members else ""
    assert earliest.startswith(f"first: d at time 2020-01-01T06:00, {member}x 1000")
    assert earliest.endswith(f"{values[2, 4, 3] - 0.5} in A, {values[2, 4, 3]} in B")
    assert largest.startswith("largest, by 64: b at time 2020-01-01T18:00")


def test_a_nan_on_one_side_is_the_largest_difference(tmp_path):
    dataset = mdp_like()
    first = save(dataset, tmp_path / "a.zarr")
    dataset.state.values[1, 0, 0] += 1000
    dataset.state.values[5, 0, 2] = np.nan
    rows = diff(first, save(dataset, tmp_path / "b.zarr"), "--values", status=1)
    assert re.search("largest: c at .*nan in B", rows["values"])


def test_other_arithmetic_on_the_same_bytes_is_read(tmp_path):
    base = save(mdp_like(), tmp_path / "base.zarr")

    def over_a_window(op):
        feature = {"category": "state", "inputs": {"x": "state.a"}, "window": {"op": op, "over": "PT6H"}}
        return view(tmp_path / f"{op}.yaml", base, derived_features={"new": feature})

    for op in ("mean", "sum"):
        with unwarned():
            build(over_a_window(op))
    rows = diff(over_a_window("mean"), over_a_window("sum"), "--values", status=1)
    assert rows["values"].startswith("state: 84 differ, in new")


def test_other_units_and_nothing_in_common(tmp_path):
    first = save(mdp_like(), tmp_path / "a.zarr")
    other = mdp_like(start="2030-01-01").assign_coords(state_feature_units=("state_feature", ["C"] * 5))
    rows = diff(first, save(other, tmp_path / "b.zarr"), "--values", status=1)
    assert "a is in 'K' in A, and in 'C' in B" in rows["state"]
    assert "no field is in both" in rows["values"]
