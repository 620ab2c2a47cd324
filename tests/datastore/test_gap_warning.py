"""Opening warns of the gaps in time that nobody asked for. In the tests, any other warning is an error."""

import pytest

from tests.support.data import mdp_like, save, view
from virtual_mdp import VirtualMDPWarning, open_dataset


@pytest.mark.parametrize(
    "selector",
    [
        {"drop": ["2020-01-01T09:00"]},
        {"hours": [0, 3, 6]},
        ["2020-01-01T00:00", "2020-01-01T03:00", "2020-01-01T12:00"],
    ],
)
def test_gaps_that_subsetting_made_give_no_warning(tmp_path, selector):
    base = save(mdp_like(16), tmp_path / "base.zarr")
    config = view(tmp_path / "view.yaml", base, subsetting={"time": selector})
    for each in (config, view(tmp_path / "child.yaml", config)):
        assert len(set(open_dataset(each).time.diff("time").values)) > 1


def test_gaps_in_the_data_and_from_concat_are_named_beside_those(tmp_path):
    base = save(mdp_like(8).drop_isel(time=5), tmp_path / "base.zarr")
    later = save(mdp_like(8, start="2020-01-03"), tmp_path / "later.zarr")
    keys = {"concat": [str(later)], "subsetting": {"time": {"drop": ["2020-01-01T03:00"]}}}
    config = view(tmp_path / "view.yaml", base, **keys)
    named = "2 gaps in time: 2020-01-01T12:00 to 2020-01-01T18:00.* 2020-01-01T21:00 to 2020-01-03T00:00"
    for each in (config, view(tmp_path / "child.yaml", config)):
        with pytest.warns(VirtualMDPWarning, match=named):
            open_dataset(each)
