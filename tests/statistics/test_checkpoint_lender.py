"""`statistics: {from: last.ckpt}`, on made-up records. `neural_lam/test_training.py` has a trained one."""

import json
import os
import pickle
import zipfile

import numpy as np
import pytest

from tests.support.data import mdp_like, save, statistics_of, view
from tests.support.tools import python, vmdp
from virtual_mdp import VirtualMDPError, build, export, open_dataset
from virtual_mdp._datastore.opening_for_checkpoint import open_with_statistics_of
from virtual_mdp._reading.lazy_dataset import to_dataset

NAMES = [f"f{number}" for number in range(300)]
MEAN, STD, DIFF_MEAN, DIFF_STD = np.random.default_rng(0).lognormal(0, 4, (4, len(NAMES))).astype("f4")
SCALING = {
    "state_mean": MEAN,
    "state_std": STD,
    "state_diff_mean_standardized": -DIFF_MEAN / STD,
    "state_diff_std_standardized": DIFF_STD / STD,
}
RECORD = {
    "format_version": 2,
    "features": {"state": NAMES, "forcing": [], "static": []},
    "units": {"state": ["kelvin"] * len(NAMES)},
    "step_seconds": 3 * 3600.0,
    "lineage": [{"config": "trained.yaml"}],
    "statistics_hash": "",
    "difference_orders": dict.fromkeys(NAMES, 1),
    "statistics": {
        "state": {
            name: {"dims": ["state_feature"], "dtype": "float32", "values": values.tolist()}
            for name, values in SCALING.items()
        }
    },
}


def write_checkpoint(path, record=RECORD, **others):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("last/data.pkl", pickle.dumps({"virtual_mdp": record, **others}, 2))
    return path


@pytest.fixture
def config(tmp_path):
    """A borrower with no splits and no statistics, and with its features in another order."""
    dataset = mdp_like(features=NAMES[::-1])
    save(
        dataset.drop_vars([*statistics_of(dataset), "splits", "split_name", "split_part"]),
        tmp_path / "new.zarr",
    )
    write_checkpoint(tmp_path / "last.ckpt")
    return view(tmp_path / "view.yaml", "new.zarr", statistics={"from": "last.ckpt"})


def assert_scales_as_recorded(dataset):
    mean, std, *differences = (
        dataset[f"state__train__{op}"].sel(state_feature=NAMES).values
        for op in ("mean", "std", "diff_mean", "diff_std")
    )
    for found, recorded in zip(
        [mean, std, *(each / std for each in differences)], SCALING.values(), strict=True
    ):
        assert found.tobytes() == recorded.tobytes()
    np.testing.assert_allclose(differences[1], DIFF_STD, rtol=3e-7)


@pytest.mark.slow
def test_it_lends_every_bit_by_name_also_to_views_and_exports(config, tmp_path):
    assert_scales_as_recorded(open_dataset(config))
    assert_scales_as_recorded(
        open_dataset(view(tmp_path / "on.yaml", config, subsetting={"x": {"end": 1000}}))
    )
    export(config, tmp_path / "copy.zarr", "copy")
    assert_scales_as_recorded(open_dataset(tmp_path / "copy.zarr"))
    assert "needs no build" in vmdp("build", config)
    vmdp("verify", config)
    assert "view.yaml" in vmdp("dependents", tmp_path / "last.ckpt", tmp_path)


def test_the_fingerprint_follows_the_statistics_and_their_convention(config, tmp_path):
    def facts(**changes):
        write_checkpoint(tmp_path / "last.ckpt", {**RECORD, **changes}, epoch=len(changes))
        found = json.loads(vmdp("info", config, "--json"))
        return found["fingerprint"], found["statistics"]["repeated_differencing"], found["warnings"]

    fingerprint, is_like_mdp, warnings = facts()
    assert (is_like_mdp, warnings) == (False, [])
    assert facts(lineage=[])[0] == fingerprint
    state = RECORD["statistics"]["state"]
    assert facts(statistics={"state": {**state, "state_mean": state["state_std"]}})[0] != fingerprint
    assert facts(difference_orders=dict.fromkeys(NAMES, 2))[1]
    assert "for a time step of 1 h" in facts(step_seconds=3600.0)[2][0]


@pytest.mark.slow
def test_nothing_in_the_file_is_run_and_torch_is_not_imported(config, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_checkpoint(tmp_path / "last.ckpt", trap=Trap())
    code = f"import sys, virtual_mdp; virtual_mdp.open_dataset({str(config)!r}); print(*sys.modules)"
    assert not {"torch", "neural_lam"} & set(python(code).split())
    assert not (tmp_path / "ran").exists()


LOGGED = {"state": {"f1": {"units": "K", "steps": [{"name": "log"}]}}}


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (None, "last.ckpt: records no statistics"),
        ({key: RECORD[key] for key in ("features", "lineage")}, "only a hash .*\n.*which was trained.yaml"),
        ({**RECORD, "format_version": 3}, "a later virtual-mdp"),
        ({**RECORD, "units": {}}, "its record is damaged"),
        ({**RECORD, "units": {"state": ["degC"] * len(NAMES)}}, "state.f299 is in 'degC' there, and in 'K'"),
        ({**RECORD, "features": {"state": ["other", *NAMES[1:]]}}, "lacks the state features f0"),
        ({**RECORD, "transforms": LOGGED}, r"state.f1 has \[log\] of 'K' in .*, and no transform here"),
    ],
)
def test_a_checkpoint_that_cannot_lend_is_refused(record, message, config, tmp_path):
    write_checkpoint(tmp_path / "last.ckpt", record)
    with pytest.raises(VirtualMDPError, match=f"view.yaml: statistics.from: .*{message}"):
        open_dataset(config)


def test_a_checkpoint_that_is_named_as_a_dataset_is_told_the_right_key(config):
    view(config, "new.zarr", statistics={"from": {"base_dataset_path": "last.ckpt"}})
    with pytest.raises(VirtualMDPError, match=r"which is a checkpoint.\n.*`statistics: {from: FILE.ckpt}`"):
        open_dataset(config)


def test_a_forecast_opens_the_config_of_training_on_new_files_with_no_build(config, tmp_path):
    old = {"splitting": {"splits": {"train": {"start": 1990, "end": 1999}}}, "statistics": "recompute"}
    top = view(config, view(tmp_path / "base.yaml", "new.zarr", **old), **old)
    with pytest.raises(VirtualMDPError, match="selects nothing"):
        build(top)
    for given in (top, tmp_path / "new.zarr"):
        assert_scales_as_recorded(to_dataset(open_with_statistics_of(given, tmp_path / "last.ckpt").plan))


def test_it_lends_the_mean_to_fill_with_also_to_a_base(config, tmp_path):
    dataset = mdp_like(features=NAMES[:2])
    dataset.state[:, 3, 1] = np.nan
    save(dataset.drop_vars([*statistics_of(dataset), "splits"]), tmp_path / "holes.zarr")
    filled = {"units": "K", "steps": [{"name": "fill", "source": "mean", "mean": 7.5}]}
    path = write_checkpoint(tmp_path / "last.ckpt", {**RECORD, "transforms": {"state": {"f1": filled}}})
    keys, expected = {"transform": {"f1": [{"fill": "mean"}]}}, dataset.state.fillna(7.5)
    build(view(config, "holes.zarr", **keys, statistics={"from": "last.ckpt"}))
    np.testing.assert_array_equal(open_dataset(config).state, expected)
    top = view(tmp_path / "top.yaml", view(tmp_path / "base.yaml", "holes.zarr", **keys))
    np.testing.assert_array_equal(to_dataset(open_with_statistics_of(top, path).plan).state, expected)
