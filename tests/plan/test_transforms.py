"""The arithmetic of transforms against numpy, and their records."""

import numpy as np
import xarray as xr

from virtual_mdp._plan.transforms.arithmetic import Clip, Convert, Fill, Log, Power
from virtual_mdp._plan.transforms.in_datasets import as_coordinates, transforms_in
from virtual_mdp._plan.transforms.transform import Transform, same_steps, same_transform

RAIN = Transform("m", (Convert("mm", 1000.0, 0.0), Clip(min=0.0), Log(0.1)))
SEA = Transform("K", (Fill("mean", 283.25, "was_nan_1"),))


def test_records_survive_a_selection_of_features():
    coords = {"f": ["tp", "t", "sst"], **as_coordinates([RAIN, None, SEA], "f")}
    dataset = xr.Dataset(coords=coords)

    assert transforms_in(dataset, "f") == {"tp": RAIN, "sst": SEA}
    assert transforms_in(dataset.sel(f="sst"), "f") == {"sst": SEA}
    assert RAIN.text == "[{units: mm}, {clip: {min: 0}}, {log: {offset: 0.1}}]"


def test_another_mean_is_another_transform_with_the_same_steps():
    other = Transform("kelvin", (Fill("mean", 280.0),))

    assert same_steps(SEA, other)
    assert not same_transform(SEA, other)
    assert not same_steps(SEA, None)


def test_an_output_beyond_the_range_of_a_step_is_undone_to_the_edge():
    assert Transform("mm", (Power(0.5),)).undo(np.array([-2.0, 2.0])).tolist() == [0, 4]
    assert RAIN.undo(np.array([-9.0])).tolist() == [0]
