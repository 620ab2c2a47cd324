"""`linked` and `copy` exports, in the hands of other programs."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from tests.support.data import assert_same, mdp_like, save, view
from tests.support.forked import programs
from tests.support.tools import run, snapshot, vmdp
from virtual_mdp import export
from virtual_mdp._exports.writers import directory_writers

pytestmark = pytest.mark.slow


@pytest.fixture
def base(tmp_path):
    return save(mdp_like(), tmp_path / "base.zarr")


def test_a_write_to_a_linked_export_leaves_the_base_alone(base):
    before, target = snapshot(base), base.with_name("out.zarr")
    export(base, target, "linked")
    zarr.open_array(f"file://{target}/state", mode="r+")[0] = 7
    (target / "state/c/1/0/0").write_bytes(b"anything")
    np.testing.assert_array_equal(xr.open_zarr(target).state[0], 7)
    assert snapshot(base) == before


def test_much_data_that_cannot_be_cloned_needs_the_unsafe_format(base, monkeypatch):
    monkeypatch.setattr(directory_writers, "_cloned", lambda source, link: False)
    monkeypatch.setattr(directory_writers, "_MOST_BYTES_COPIED", 500)
    message = vmdp("export", base, base.with_name("out.zarr"), "--format=linked", status=2)
    assert "`--format linked-unsafe`" in message
    assert list(base.parent.iterdir()) == [base]


@pytest.mark.parametrize("format_name", ["copy", "linked"])
def test_mdp_does_not_delete_an_export(base, format_name):
    export(base, base.with_name("out.zarr"), format_name)
    shutil.rmtree(base)
    command = "from mllam_data_prep.cli import call; call()"
    assert "symbolic link" in run(programs().bare_python, "-c", command, base.with_name("out.yaml"), status=1)
    assert_same(xr.open_zarr(base.with_name("out.zarr")), mdp_like())


def test_an_export_that_was_moved_or_copied_outlives_the_next(base, tmp_path):
    target, other = tmp_path / "out.zarr", save(mdp_like(3), tmp_path / "other.zarr")
    export(base, target, "copy")
    run("sh", "-c", "mkdir far && tar c out.* | tar x -C far && cp -r out.zarr copied.zarr", cwd=tmp_path)
    export(base, target, "copy", overwrite=True)
    target.rename(tmp_path / "moved.zarr")
    for _ in range(2):
        export(other, target, "copy", overwrite=True)
    for name in ("far/out.zarr", "copied.zarr", "moved.zarr"):
        assert_same(xr.open_zarr(tmp_path / name), mdp_like())
    assert len(list(tmp_path.glob("out.zarr.data-*"))) == 3


def test_no_config_lets_stock_neural_lam_train_across_a_gap(base, tmp_path):
    target, config = tmp_path / "out.zarr", tmp_path / "out.yaml"
    keys = {"subsetting": {"time": {"drop": ["2020-01-01T09:00"]}}, "statistics": "inherit"}
    halves = {
        "train": ("2020-01-01T00:00", "2020-01-01T06:00"),
        "val": ("2020-01-01T12:00", "2020-01-01T21:00"),
    }
    splits = {name: {"start": start, "end": end} for name, (start, end) in halves.items()}
    vmdp(
        "export",
        view(tmp_path / "apart.yaml", base, splitting={"splits": splits}, **keys),
        target,
        "--format=copy",
    )
    assert config.exists()
    message = vmdp(
        "export", view(tmp_path / "within.yaml", base, **keys), target, "--format=copy", "--overwrite"
    )
    assert "would train across the gap in time from 2020-01-01T06:00 to 2020-01-01T12:00" in message
    assert "has a gap in time" not in message + vmdp(
        "export", target, tmp_path / "again.zarr", "--format=copy"
    )
    assert list(tmp_path.glob("out.*")) == [target]
    assert xr.open_zarr(target).sizes["time"] == 7


@pytest.mark.parametrize("hours", [[0, 3, 6], [0, 1, 3]])
def test_only_even_lead_times_get_a_config(tmp_path, hours):
    forecasts = mdp_like(members=3).isel(time=[0, 1, 2, 5])
    forecasts = forecasts.assign_coords(ensemble_member=pd.to_timedelta(hours, "h"))
    forecasts = forecasts.rename(time="analysis_time", ensemble_member="elapsed_forecast_duration")
    base = save(forecasts, tmp_path / "base.zarr", order=["analysis_time"])
    message = vmdp("export", base, tmp_path / "out.zarr", "--format=copy")
    assert ("uneven lead times" in message) == (hours[1] == 1) != (tmp_path / "out.yaml").exists()


def test_another_format_takes_the_config_away_with_the_copy(base):
    for format_name in ("copy", "icechunk"):
        export(base, base.with_name("out.zarr"), format_name, overwrite=True)
    assert list(base.parent.glob("out.*")) == [base.with_name("out.zarr")]
