"""`to_gridded(physical=True)`, against the same data without its transforms."""

import numpy as np
import pytest
import xarray as xr

from tests.support.data import mdp_like, save, view
from tests.support.tools import watch_reads
from virtual_mdp import VirtualMDPError, build, open_dataset, to_gridded

TRANSFORM = {"a": [{"units": "degC"}, {"log": {"offset": 300}}], "b": [{"fill": "mean"}, "sqrt"]}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    directory, raw = tmp_path_factory.mktemp("physical"), mdp_like(features="abc")
    raw["state"] = raw.state + 100
    raw.state[:, [1, 7], 1] = np.nan
    build(config := view(directory / "view.yaml", save(raw, directory / "base.zarr"), transform=TRANSFORM))
    return raw, open_dataset(config)


@pytest.mark.parametrize(
    "selection",
    [{}, {"time": 2, "state_feature": 1}, {"grid_index": [7, 1, 3, 0], "state_feature": [1, 0]}],
)
def test_transforms_are_undone_lazily_on_any_selection(both, selection):
    raw, transformed = (dataset.isel(selection) for dataset in both)
    with watch_reads() as reads:
        found = to_gridded(transformed, physical=True)
    assert not reads.data_chunks
    xr.testing.assert_allclose(found, to_gridded(raw), rtol=1e-5)
    xr.testing.assert_allclose(found.isel(x=0, y=[1]), to_gridded(raw).isel(x=0, y=[1]), rtol=1e-5)
    assert {variable.units for variable in found.values()} == {"K"}


def test_an_output_is_undone_also_where_the_grid_has_no_axes(both):
    raw, transformed = both
    output = transformed.state.values
    xr.testing.assert_allclose(
        to_gridded(transformed, state=output, physical=True), to_gridded(raw), rtol=1e-5
    )
    found = to_gridded(transformed.drop_vars(["x", "y", "lon"]), state=output, physical=True)
    np.testing.assert_allclose(found.b, raw.state[..., 1], rtol=1e-5)


def test_an_output_that_is_no_array_is_refused(both):
    for output in (both[1], [[1], [1, 2]]):
        with pytest.raises(VirtualMDPError, match="not one array"):
            to_gridded(both[1], state=output)


def test_statistics_and_differences_are_not_passed_off_as_physical(both):
    dataset = both[1].assign(state__val__mean=both[1].state.mean("time"))
    assert list(to_gridded(dataset, physical=True)) == ["a", "b", "c", "state__val__mean_c"]
    with pytest.raises(VirtualMDPError, match="error has the transformed features a, b"):
        to_gridded(dataset.assign(error=dataset.state - 1), physical=True)
