"""An mdp config that has both a direct build and the copy that mdp wrote."""

import shutil

import pytest
import xarray as xr

from tests.support.data import an_input, edit_yaml, gridded, mdp_config, run_mdp, view, zarr_of
from tests.support.direct import DAY, direct
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError, open_dataset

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
