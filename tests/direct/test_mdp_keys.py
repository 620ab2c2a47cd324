"""An unknown key in an mdp config is refused every time."""

import contextlib
import re

import mllam_data_prep
import pytest
from dataclass_wizard.errors import JSONWizardError

from tests.support.data import an_input, edit_yaml, gridded, mdp_config
from virtual_mdp import VirtualMDPError, build, open_dataset

RANGE = {"start": "2020-01-01T00:00", "end": "2020-01-01T06:00"}


@pytest.fixture
def config(tmp_path):
    gridded(levels=[850]).to_zarr(tmp_path / "source.zarr")
    source = an_input(
        "source.zarr",
        {"t": {"level": {"values": [850]}}},
        dims=("time", "level", "x", "y"),
        level="level",
    )
    return mdp_config(tmp_path / "data.yaml", {"air": source}, train=("2020-01-01", "2020-01-02"))


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("statistic", "statistics"),
        ("output.coord_range", "coord_ranges"),
        ("output.splitting.splits.val.compute_statistic", "compute_statistics"),
        ("output.splitting.splits.train.compute_statistics.dim", "dims"),
        ("inputs.air.coord_range", "coord_ranges"),
        ("inputs.air.storage_option", "storage_options"),
        ("inputs.air.variables.t.level.unit", "units"),
        ("inputs.air.dim_mapping.time.methods", "method"),
    ],
)
def test_unknown_keys_at_any_depth(config, path, meant):
    def add_key(section):
        *parents, name = path.split(".")
        for parent in parents:
            section = section[parent]
        section[name] = {"time": RANGE}

    edit_yaml(config, add_key)
    with contextlib.suppress(JSONWizardError):
        mllam_data_prep.Config.from_yaml_file(config)
    for _ in range(2):
        message = f"data.yaml: {path} is an unknown key.\nDid you mean '{meant}'"
        with pytest.raises(VirtualMDPError, match=re.escape(message)):
            build(config)


@pytest.mark.filterwarnings("ignore:.*first difference in time")
@pytest.mark.parametrize("spelling", ["coord-ranges", "coordRanges"])
def test_mdps_other_spellings_count(config, spelling):
    build(edit_yaml(config, lambda document: document["output"].update({spelling: {"time": RANGE}})))
    assert open_dataset(config).sizes["time"] == 2
