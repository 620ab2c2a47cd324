"""Reading through xarray: indexing, and the engine."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import (
    assert_same,
    view,
    zarr_of,
)
from virtual_mdp import open_dataset

indexers = st.one_of(
    st.integers(-3, 2),
    st.builds(
        slice, st.none() | st.integers(-4, 4), st.none() | st.integers(-4, 4), st.sampled_from([None, 2])
    ),
    st.just(slice(None, None, -1)),
    st.lists(st.integers(-3, 2), max_size=4).map(lambda picks: np.array(picks, int)),
)


@pytest.mark.slow
def test_any_indexing_equals_xarrays(weather):
    found = open_dataset(weather).state
    expected = zarr_of(weather).state.load().transpose(*found.dims)

    @settings(max_examples=300)
    @given(key=st.tuples(indexers, indexers, indexers))
    def check(key):
        xr.testing.assert_equal(found[key], expected[key])

    check()


def test_engine_is_lazy_and_gives_dask(weather, tmp_path):
    config = view(tmp_path / "view.yaml", weather, subsetting={"state_feature": "t2m"})
    chunked = xr.open_dataset(config, engine="virtual_mdp", chunks={}, drop_variables="forcing")
    assert chunked.state.data.chunksize == (1, 168, 1)
    assert "forcing" not in chunked
    assert_same(chunked.compute(), zarr_of(weather).sel(state_feature=["t2m"]).drop_vars("forcing"))
