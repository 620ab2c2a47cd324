"""Reading through xarray: indexing, and the engine."""

import pickle

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import (
    assert_same,
    mdp_like,
    save,
    view,
    zarr_of,
)
from tests.support.tools import watch_reads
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


def test_the_engine_reads_nothing_and_gives_the_same_dataset(weather):
    with watch_reads() as reads:
        found = pickle.loads(pickle.dumps(xr.open_dataset(weather, engine="virtual_mdp")))
    assert not reads.bytes("/state/c")
    xr.testing.assert_identical(found, open_dataset(weather))


@pytest.mark.parametrize("chunks", [{}, None])
def test_dask_tells_apart_what_one_file_meant_before_and_after_an_edit_of_its_base(chunks, tmp_path):
    dataset = mdp_like()
    base = save(dataset, tmp_path / "base.zarr")
    outer = view(tmp_path / "outer.yaml", view(tmp_path / "inner.yaml", base))

    def opened(feature):
        view(tmp_path / "inner.yaml", base, subsetting={"state_feature": [feature]})
        return xr.open_dataset(outer, engine="virtual_mdp", chunks=chunks).chunk().squeeze(drop=True)

    first, second = opened("a"), opened("b")
    for name in ("state", "state__train__mean"):
        expected = dataset[name].sel(state_feature="b") - dataset[name].sel(state_feature="a")
        np.testing.assert_array_equal(second[name] - first[name], expected)
    assert opened("a").state.data.name == first.state.data.name
