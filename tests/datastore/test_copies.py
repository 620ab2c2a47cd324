"""An mdp config that has both a direct build and the copy that mdp wrote."""

import datetime
import functools
import shutil

import pytest
import xarray as xr

from tests.support.data import an_input, edit_yaml, gridded, mdp_config, run_mdp, view, zarr_of
from tests.support.direct import DAY, direct
from tests.support.features import HOUR
from tests.support.lam import lam_config
from tests.support.tools import python, vmdp
from virtual_mdp import VirtualMDPError, build, open_dataset

pytestmark = pytest.mark.slow


@pytest.fixture
def config(tmp_path):
    gridded().to_zarr(tmp_path / "source.zarr")
    return mdp_config(tmp_path / "data.yaml", {"one": an_input("source.zarr", ["t"])}, DAY)


def test_a_copy_never_takes_the_place_of_a_build_of_the_same_config(config):
    built = direct(config).load()
    run_mdp(config)
    assert built.state__train__diff_std != zarr_of(config).state__train__diff_std
    for given in (config, view(config.with_name("view.yaml"), config)):
        xr.testing.assert_equal(open_dataset(given), built)
    assert "up to date" in vmdp("build", config)
    for part in ("*/index/runs.npz", "*/manifest.json"):
        next(config.with_suffix(".vmdp").glob(part)).unlink()
        with pytest.raises(
            VirtualMDPError, match=r"(?s)damaged.*vmdp build.*data\.zarr.*delete .*data\.vmdp"
        ):
            open_dataset(config)
    xr.testing.assert_equal(direct(config), built)
    shutil.rmtree(config.with_suffix(".vmdp"))
    assert open_dataset(config).state__train__diff_std == zarr_of(config).state__train__diff_std


def test_an_edited_config_opens_whichever_was_made_from_it(config):
    run_mdp(config)
    assert direct(config).state__train__diff_std != zarr_of(config).state__train__diff_std
    narrower = {"x": {"start": 0, "end": 10}}
    edit_yaml(config, lambda document: document["inputs"]["one"].update(coord_ranges=narrower))
    with pytest.raises(VirtualMDPError, match=r"stale: inputs\.one\.coord_ranges changed"):
        open_dataset(config)
    run_mdp(config)
    assert open_dataset(config).state__train__diff_std == zarr_of(config).state__train__diff_std
    edit_yaml(config, lambda document: document.update(missing_chunks="fill"))
    with pytest.raises(VirtualMDPError, match="stale"):
        open_dataset(config)


def test_only_the_config_itself_gets_a_first_build_beside_a_copy_and_says_so(config):
    edit_yaml(config, lambda document: document["inputs"]["one"].update(coord_ranges=up_to(40, step=20)))
    run_mdp(config)
    assert "would select less" in vmdp("build", lam_config(config.with_name("lam.yaml"), config), status=2)
    summary = vmdp("build", config)
    for part in (
        "in place of",
        "the copy's of the second",
        "12 points, and the copy 20",
        "undo that, delete",
    ):
        assert part in summary
    shutil.rmtree(config.with_suffix(".vmdp"))
    edit_yaml(config, lambda document: document["inputs"]["one"].update(coord_ranges=up_to(40)))
    assert "data.zarr, which needs no build" in vmdp("build", config.with_name("lam.yaml"))
    build(view(config.with_name("view.yaml"), config, statistics="recompute"))
    build(lam_config(config.with_name("inline.yaml"), config, state_feature=["t"]))
    assert not config.with_suffix(".vmdp").exists()


def up_to(end, **more):
    return {"x": {"start": 0, "end": end, **more}}


@pytest.fixture(scope="module")
def copied(tmp_path_factory):
    """A config as mdp was run on it, which each test edits into `data.yaml`."""
    directory = tmp_path_factory.mktemp("copied")
    gridded(levels=[500, 850], names="tq").to_zarr(directory / "levels.zarr")
    gridded().to_zarr(directory / "source.zarr")
    levels = {"t": {"level": {"values": [500, 850], "units": "hPa"}}}
    inputs = {
        "upper": an_input("levels.zarr", levels, dims=("time", "level", "x", "y"), level="level"),
        "one": an_input("source.zarr", ["t"], "forcing", derived_variables={"hour": HOUR}),
    }
    ranges = {"time": {"start": "2020-01-01T00:00", "end": "2020-01-01T12:00"}}
    train = ("2020-01-01T00:00", "2020-01-01T12:00")
    run_mdp(config := mdp_config(directory / "data.yaml", inputs, train, output={"coord_ranges": ranges}))
    return config.rename(directory / "original.yaml")


def edited(copied, changes):
    def change(document):
        for key, value in changes.items():
            *parents, last = key.split(".")
            functools.reduce(dict.get, parents, document)[last] = value

    return edit_yaml(copied, change, copied.with_name("data.yaml"))


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("output.coord_ranges.x", up_to(30)["x"], "output.coord_ranges.x would select less"),
        ("output.coord_ranges.time.step", "PT12H", "output.coord_ranges.time would select less"),
        ("inputs.one.dim_mapping.grid_index.coord_ranges", up_to(30), "grid_index.coord_ranges.x would"),
        ("output.coord_ranges.time.end", "2020-01-01T18:00", "output.coord_ranges.time changed"),
        ("output.coord_ranges", None, "output.coord_ranges.time changed"),
        ("output.splitting.splits.val.end", "2020-01-01T06:00", "splits.val changed"),
        ("output.splitting.splits.train.compute_statistics.ops", ["mean"], "splits.train changed"),
        ("inputs.one.variables", ["t", "q"], "inputs.one changed"),
        ("inputs.upper.variables.t.level.values", [500], "inputs.upper changed"),
        ("inputs.one.derived_variables", None, "inputs.one changed"),
        ("statistics", "recompute", "`statistics: recompute` asks"),
    ],
)
def test_a_copy_that_is_not_what_the_config_says_is_refused(copied, key, value, named):
    config, copy = edited(copied, {key: value}), copied.with_name("data.zarr")
    for given in (config, view(config.with_name("view.yaml"), config)):
        with pytest.raises(VirtualMDPError, match=rf"(?s){named}.*vmdp build.*data\.zarr itself"):
            open_dataset(given)
    named_outright = view(config.with_name("view.yaml"), config, base_dataset_path=str(copy))
    xr.testing.assert_equal(open_dataset(named_outright), open_dataset(copy))


def test_edits_that_change_no_number_keep_the_copy_without_importing_mdp(copied):
    changes = {
        "inputs.one.path": "moved.zarr",
        "inputs.upper.variables.t.level.values": [500.0, 850.0],
        "output.chunking": {"time": 2},
        "output.coord_ranges.x": up_to(1000)["x"],
        "output.coord_ranges.time": {"start": "2020-01-01", "end": "2020-01-01 12:00:00", "step": "PT6H"},
        "output.splitting.splits.val.start": datetime.datetime(2020, 1, 1),
        "extra": {"note": 1},
        "kinds": {"plain": ["t500"]},
        "dataset_version": "v9",
        "statistics": "recompute_like_mdp",
    }
    config = edited(copied, changes)
    xr.testing.assert_equal(open_dataset(config), open_dataset(copied.with_name("data.zarr")))
    opening = f"import sys, virtual_mdp; virtual_mdp.open_dataset({str(config)!r})"
    python(f"{opening}; assert 'mllam_data_prep' not in sys.modules")


def test_a_range_of_names_is_refused(config):
    ranges = {"state_feature": {"start": "t", "end": "t"}}
    with pytest.raises(VirtualMDPError, match=r"coord_ranges\.state_feature is a range"):
        build(edit_yaml(config, lambda document: document["output"].update(coord_ranges=ranges)))
