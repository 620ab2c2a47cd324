"""What `Samples` refuses, and that the fix which it names works."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

from tests.support.data import mdp_like, save, statistics_of, view
from tests.support.forked import programs
from tests.support.grids import as_forecasts, on_points
from tests.support.tools import run
from virtual_mdp import VirtualMDPError
from virtual_mdp.torch import Samples


def with_train(dataset, start, end):
    dataset.splits.loc["train"] = [start, end]
    return dataset


BASE = mdp_like(8, nx=6, ny=4, features="ab")
CONSTANT = BASE.state.values * [1, 0] + np.float32(0.1)
DATASETS = {
    "base": lambda: BASE,
    "odd": lambda: mdp_like(8, nx=7, ny=4),
    "later": lambda: mdp_like(8, start="2021-01-01"),
    "between": lambda: mdp_like(8, start="2020-01-01T01"),
    "early train": lambda: with_train(mdp_like(8), "2020-01-01T00:00", "2020-01-01T06:00"),
    "late train": lambda: with_train(mdp_like(8), "2020-01-01T09:00", "2020-01-01T21:00"),
    "no splits": lambda: BASE.drop_vars(["splits", "split_name", "split_part", *statistics_of(BASE)]),
    "gaps": lambda: mdp_like(pd.date_range("2020", periods=8, freq="3h", unit="ns").delete([2, 5])),
    "noleap": lambda: mdp_like(xr.date_range("2020", periods=8, freq="3h", calendar="noleap")),
    "far": lambda: mdp_like(xr.date_range("2300", periods=8, freq="3h", calendar="noleap")),
    "points": lambda: on_points(np.arange(9.0), np.arange(9.0) ** 2),
    "shifted": lambda: BASE.assign_coords(lon=BASE.lon + 0.05),
    "two members": lambda: mdp_like(8, members=2),
    "three members": lambda: mdp_like(8, members=3),
    "levels": lambda: mdp_like(8, members=2).rename(ensemble_member="level"),
    "forecasts": lambda: as_forecasts(mdp_like(8, members=4), [0, 1, 2, 6]),
    "constant": lambda: mdp_like(8, nx=6, ny=4, features="ab", values=CONSTANT.astype("f4")),
    "no statistics": lambda: BASE.drop_vars(statistics_of(BASE)),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")

    def saved(name):
        if isinstance(name, tuple):
            return dict(zip(("one", "two"), map(saved, name), strict=True))
        if not (path := directory / f"{name}.zarr").exists():
            dataset = DATASETS[name]()
            save(dataset, path, dataset.state.dims[:1], {dataset.state.dims[0]: 8})
        return path

    return saved


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "keys", "message"),
    [
        ("base", {"patch": {"y": 5}}, r"5 points along y, but the grid of .*base.zarr has only 4.\nGive at"),
        ("base", {"patch": {"row": 2}}, "'row', which is no axis"),
        ("base", {"patch": {"x": 0}}, "from 1 to 6"),
        ("base", {"patch": {"x": 2.0}}, "from 1 to 6"),
        ("base", {"patch": (2, 2)}, "points along each axis"),
        ("points", {"patch": {"x": 2}}, "unstructured grid.*\n.*`regrid`"),
        (("base", "shifted"), {"patch": {"x": 2}}, "its points lie elsewhere.\n.*`regrid`"),
        (("base", "later"), {}, r"no times in common: one \(.*2020-01-01T21:00, two \(.*2021-01-01T00:00"),
        (("base", "between"), {}, "`interpolate`"),
        (("base", "noleap"), {}, r"calendars differ: one .* has standard, two .* has noleap"),
        ("far", {}, "1678 to 2261"),
        (("early train", "late train"), {}, "in each datastore's train split"),
        ("base", {"split": "valid"}, "Did you mean 'val'"),
        ("base", {"split": ["train"]}, "one split"),
        ("no splits", {}, "split=None"),
        ("gaps", {"steps": [-1, 1]}, "need 3 times in a row, PT3H apart. There are 6 .* with 2 gaps"),
        ("early train", {"steps": [3]}, "no sample in the train split"),
        ("base", {"steps": []}, "a list of whole numbers"),
        ("base", {"steps": 3}, "a list of whole numbers"),
        ("base", {"steps": np.array(3)}, "a list of whole numbers"),
        ("base", {"steps": [10**30]}, "no sample in the train split"),
        ("base", {"steps": [0.5]}, "a list of whole numbers"),
        ("base", {"steps": {"input": [0]}}, "'input', which names nothing.*\nChoose from: state"),
        (("base", "base"), {"steps": {"one": [0]}}, "steps lacks two"),
        (("base", "base"), {"steps": {"one": [0], "two": {"state": {}}}}, r"steps\['two'\]\['state'\] is"),
        (("two members", "three members"), {}, "members differ.*\n.*subsetting.ensemble_member"),
        ("levels", {}, "state over time, level, grid_index"),
        (("base", "forecasts"), {}, "`valid_times`"),
        ("forecasts", {"steps": [-1, 0]}, "from 0 to 3"),
        ("forecasts", {"steps": [1, 3]}, "not evenly spaced .*PT1H, PT2H, PT6H"),
        ("constant", {"standardize": True}, r"std is zero .* state b \(.*\n.*subsetting.state_feature"),
        ("no statistics", {"standardize": True}, "no mean and std of state.*\n.*`vmdp build`"),
        ("base", {"standardize": "yes"}, "True or False"),
        ("base", {"seed": 1.5}, "whole number"),
    ],
)
def test_bad_arguments(saved, names, keys, message):
    with pytest.raises(VirtualMDPError, match=message):
        Samples(saved(names), **keys)


@pytest.mark.parametrize("name", ["time", "patch", "member", 1])
def test_a_name_that_a_batch_has_already(saved, name):
    with pytest.raises(VirtualMDPError, match=f"cannot be named {name!r}"):
        Samples({name: saved("base")})


def test_an_error_in_opening_names_its_datastore(saved):
    with pytest.raises(VirtualMDPError, match=r"^coarse: .*coarsen.z"):
        Samples({"coarse": {"base_dataset_path": saved("base"), "coarsen": {"z": 2}}})


def test_patches_take_whole_cells_of_a_coarser_grid(saved, tmp_path):
    def pair_with(fine, base, factor):
        return {"coarse": view(tmp_path / "c.yaml", saved(base), coarsen={"x": factor}), "fine": fine}

    # The sizes alone would suggest blocks of six.
    with pytest.raises(VirtualMDPError, match="its points lie elsewhere"):
        Samples(pair_with(saved("base"), "base", 4), patch={"x": 6})
    with pytest.raises(VirtualMDPError, match=r"last 0 rows and 1 columns.\n.*first 4 rows and 6 columns"):
        Samples(pair_with(saved("odd"), "odd", 2), patch={"x": 4})
    pair = pair_with(view(tmp_path / "f.yaml", saved("odd"), subsetting={"x": {"end": 5000}}), "odd", 2)
    with pytest.raises(VirtualMDPError, match="a multiple of 1 for y, and of 2 for x"):
        Samples(pair, patch={"x": 3})
    sample = Samples(pair, patch={"y": 3, "x": 2})[0]
    assert torch.equal(sample["coarse"]["state"], sample["fine"]["state"].mean(-1, keepdim=True))


def test_only_the_statistics_that_it_uses_have_to_fit(saved, tmp_path):
    slower = view(tmp_path / "slower.yaml", saved("base"), subsetting={"time": {"step": "PT6H"}})
    assert len(Samples(slower, standardize=True)) == 4
    splits = {"train": {"start": "2020-01-01T00", "end": "2020-01-01T09"}}
    splits["val"] = {"start": "2020-01-01T12", "end": "2020-01-02"}
    leaky = view(tmp_path / "leaky.yaml", saved("base"), splitting={"splits": splits})
    assert len(Samples(leaky)) == 4
    with pytest.raises(VirtualMDPError, match=r"Run .*vmdp build .*leaky.yaml"):
        Samples(leaky, standardize=True)


def test_values_that_are_not_those_of_a_sample(saved):
    samples = Samples({"one": saved("base")}, patch={"y": 2, "x": 3}, standardize=True)
    values = samples[0]["one"]["state"]
    for call, message in [
        (lambda: samples.unstandardize(values), "Give one of: 'one', 'state'"),
        (lambda: samples.unstandardize(values[:, :1], "one"), "all its features, in the order a, b"),
        (lambda: samples.to_physical(values, "one"), "one patch together with its `patch`"),
        (lambda: samples.to_physical(values, "one", patch=[3, 0]), "not the first row and column"),
        (lambda: samples.to_physical(values, "one", patch=[[0, 0], [1, 1]]), "one sample at a time"),
        (lambda: samples.set_epoch(-1), "whole number"),
    ]:
        with pytest.raises(VirtualMDPError, match=message):
            call()


@pytest.mark.slow
def test_it_needs_torch_and_no_more():
    code = """
import sys
torch, sys.modules["torch"] = sys.modules["torch"], None
try:
    import virtual_mdp.torch
except Exception as error:
    print(error)
sys.modules["torch"] = torch
import virtual_mdp.torch
assert not {"neural_lam", "pytorch_lightning"} & set(sys.modules)
"""
    assert "Install the `torch` extra" in run(programs("torch").python, "-c", code)
