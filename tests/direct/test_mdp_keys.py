"""No key of an mdp config is ignored: it is applied, or refused every time."""

import contextlib
import functools
import operator
import re

import mllam_data_prep
import numpy as np
import pytest
from dataclass_wizard.errors import JSONWizardError

from tests.support.data import an_input, edit_yaml, gridded, mdp_config, stacked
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


def test_another_order_of_derived_variables_is_noticed_under_any_spelling(config):
    def derive(*components):
        hour = "mllam_data_prep.ops.derive_variable.calculate_hour_of_day"
        derived = {
            name: {"function": hour, "kwargs": {"time": "ds_input.time", "component": name}}
            for name in components
        }
        return edit_yaml(config, lambda document: document["inputs"]["air"].update(derivedVariables=derived))

    build(derive("sin", "cos"))
    with pytest.raises(VirtualMDPError, match=r"stale.*order"):
        open_dataset(derive("cos", "sin"))


def between(start, end):
    return {"start": start, "end": end}


def with_ranges(config, ranges_by_section):
    def add(document):
        for path, ranges in ranges_by_section.items():
            functools.reduce(operator.getitem, path.split("."), document)["coord_ranges"] = ranges

    return edit_yaml(config, add)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranges_by_section", "selection"),
    [
        ({"output": {"x": between(10, 20)}}, {"x": [10, 20]}),
        ({"inputs.air.dim_mapping.grid_index": {"y": {**between(0, 30), "step": 20}}}, {"y": [0, 20]}),
        ({"inputs.air.dim_mapping.time": {"time": RANGE}}, {"time": slice(*RANGE.values())}),
        ({"output": {"x": between(10, 40)}, "inputs.air": {"x": between(0, 20)}}, {"x": [10, 20]}),
    ],
)
def test_a_range_is_applied_wherever_it_stands(config, ranges_by_section, selection):
    build(with_ranges(config, ranges_by_section))
    expected = gridded(levels=[850]).t.sel(level=850, **selection)
    np.testing.assert_array_equal(open_dataset(config).state[..., 0], stacked(expected))


def test_a_range_of_the_output_is_for_the_inputs_that_have_its_coordinate(tmp_path):
    gridded(levels=[500, 700, 850]).to_zarr(tmp_path / "air.zarr")
    gridded(names=["s"]).to_zarr(tmp_path / "surface.zarr")
    inputs = {
        "air": an_input("air.zarr", ["t"], dims=("time", "level", "x", "y"), level="level"),
        "surface": an_input("surface.zarr", ["s"]),
    }
    output = {"coord_ranges": {"level": between(700, 900), "x": between(0, 10)}}
    build(config := mdp_config(tmp_path / "data.yaml", inputs, output=output))
    found = open_dataset(config)
    assert (found.state_feature.values.tolist(), found.sizes["grid_index"]) == (["t700", "t850", "s"], 8)


@pytest.mark.parametrize(
    ("ranges_by_section", "message"),
    [
        ({"output": {"z": between(0, 1)}}, "output.coord_ranges uses 'z', which neither"),
        ({"output": {"lat": between(50, 51)}}, "output.coord_ranges.lat is not a dimension"),
        ({"output": {"x": between(70, 80)}}, "output.coord_ranges.x selects nothing"),
        ({"inputs.air.dim_mapping.time": {"z": between(0, 1)}}, "dim_mapping.time.coord_ranges uses 'z'"),
        ({"inputs.air": {"height": between(0, 1)}}, "coord_ranges.height is not a dimension.*along level"),
    ],
)
def test_a_range_that_cannot_be_applied_is_refused(config, ranges_by_section, message):
    source = gridded(levels=[850]).assign_coords(height=("level", [1500]))
    source.to_zarr(config.with_name("source.zarr"), mode="w")
    with pytest.raises(VirtualMDPError, match=message):
        build(with_ranges(config, ranges_by_section))


def test_a_key_of_another_method_is_refused(config):
    edit_yaml(config, lambda document: document["inputs"]["air"]["dim_mapping"]["time"].update(dims=["x"]))
    with pytest.raises(VirtualMDPError, match=r"dim_mapping\.time\.dims has no effect"):
        build(config)
