"""`draft`, `info` and `audit`, against the commands of which they are the Python form."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.support.data import gridded, mdp_like, save, stacked
from tests.support.tools import snapshot, vmdp
from virtual_mdp import VirtualMDPError, VirtualMDPWarning, audit, build, draft, info, open_dataset


@pytest.mark.slow
def test_a_draft_is_the_commands_and_warns_of_its_comments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = gridded(times=8, names=("t", "tp"))
    source.tp.attrs["units"] = "kg m-2"
    source["profile"] = source.t.isel(x=0, y=0, drop=True)
    for half in (0, 1):
        source.isel(time=slice(4 * half, 4 * half + 4)).to_netcdf(f"{half}.nc", engine="h5netcdf")
    before = snapshot(tmp_path)
    with pytest.warns(VirtualMDPWarning, match=r"(?s)Left out:\s+profile.*kinds:\s+\w+: \[tp\].*projection"):
        config = draft("*.nc")
    assert snapshot(tmp_path) == before
    vmdp("init", "*.nc", "-o", "drafted.yaml")
    assert yaml.safe_load(yaml.safe_dump(config)) == yaml.safe_load(Path("drafted.yaml").read_text())
    build(config)
    with pytest.warns(VirtualMDPWarning, match=r"\[tp\]"):
        view = draft(config)
    view["subsetting"]["state_feature"].remove("tp")
    np.testing.assert_array_equal(open_dataset(view).state, stacked(source.t)[..., None])
    with pytest.warns(VirtualMDPWarning):
        assert draft(sorted(tmp_path.glob("*.nc")))["inputs"]["state"]["path"] == ["0.nc", "1.nc"]


@pytest.mark.parametrize("sources", [[], 3, ["a.nc", None]])
def test_sources_that_are_no_paths_are_refused(sources):
    with pytest.raises(VirtualMDPError, match="no path"):
        draft(sources)


def test_info_prints_as_the_command_and_holds_its_json(weather):
    report = info(weather)
    assert f"{report!r}\n" == f"{report}\n" == vmdp("info", weather)
    assert report == json.loads(vmdp("info", weather, "--json")) == json.loads(json.dumps(report))
    assert "t2m" in report.features["state"]
    assert repr(pickle.loads(pickle.dumps(report))) == repr(report)
    with pytest.raises(AttributeError, match="only name, kind"):
        _ = report.feature
    assert info({"base_datastore_config_path": weather}).features == report.features


@pytest.mark.slow
@pytest.mark.parametrize("has_a_bad_field", [False, True])
def test_the_advice_of_an_audit_is_a_mapping_that_works(has_a_bad_field, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).normal(280, 5, (12, 12, 2)).astype("f4")
    values[:, 0, 1] = np.nan
    values[5, 3, 0] = -9999 if has_a_bad_field else 280
    base = save(mdp_like(times=12, features="ab", values=values), tmp_path / "base.zarr")
    status = int(has_a_bad_field)
    assert f"{audit(base)}\n" == vmdp("audit", base, status=status)
    assert audit(base) == json.loads(vmdp("audit", base, "--json", status=status))
    config = {"base_dataset_path": "base.zarr"}
    report = audit(config)
    assert [finding["kind"] for finding in report.findings] == ["sentinel"] * has_a_bad_field
    assert "vmdp " not in repr(report)
    mended = eval(repr(report).partition("in its place:")[2], {"config": config})
    build(mended)
    state = open_dataset(mended).state.values
    assert len(state) == 12 - has_a_bad_field
    assert (state > 0).all()
