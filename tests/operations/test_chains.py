"""Random chains of the operations in space and time, against xarray and mdp's own cropping."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, note, settings
from hypothesis import strategies as st

from tests.support.data import save, view
from tests.support.grids import as_forecasts, noisy, on_lat_lon
from tests.support.reshaping import STEPS, Model
from tests.support.statistics import splitting
from tests.support.tools import unwarned, watch_reads
from virtual_mdp import build, open_dataset

# A region across the seam as a selection leaves it, with falling latitudes; and one stored in one piece.
GRIDS = {
    "series": ([0, 2, 4, 6, 8, 352, 354, 356, 358], [60, 58, 56, 54, 52, 50, 48]),
    "forecasts": ([-8, -6, -4, -2, 0, 2, 4, 6, 8], [48, 50, 52, 54, 56, 58, 60]),
}
TIMES = pd.date_range("2020-01-01", periods=10, freq="6h", unit="ns").delete(6)


def _state(dataset):
    return dataset.state.drop_vars(["state_feature_units", "state_feature_long_name"]).astype("f8")


@pytest.fixture(scope="module")
def worlds(tmp_path_factory):
    """For each kind of base: its config, its oracle, and the datasets that a step may name."""
    directory, worlds = tmp_path_factory.mktemp("worlds"), {}
    target = on_lat_lon([356.7, 359.1, 1.3, 3.4], [56.2, 54.4, 52.9, 51.3])
    target = save(target, directory / "target.zarr"), target
    for kind, grid in GRIDS.items():

        def made(name, grid, seed, times=TIMES, kind=kind):
            dataset = noisy(on_lat_lon(*grid, times, members=2 if kind == "series" else 4), seed, 0.03)
            dataset = dataset if kind == "series" else as_forecasts(dataset, [0, 3, 6, 9])
            chunks = {"grid_index": 25, "time": 2, "analysis_time": 2}
            return save(dataset, directory / f"{kind}-{name}.zarr", ("state_feature",), chunks), _state(
                dataset
            )

        (first, early), (second, late) = made("first", grid, 1, TIMES[:5]), made("second", grid, 2, TIMES[5:])
        state = xr.concat([early, late], early.dims[0])
        outer = made("outer", (np.arange(-15.5, 20, 5), np.arange(66.5, 40, -5)), 3)
        config = view(directory / f"{kind}.yaml", first, concat=[str(second)])
        worlds[kind] = config, Model(state, 6 if kind == "series" else 3), {"target": target, "outer": outer}
    return worlds


def chain(data, world, directory):
    config, model, others = world
    for number in range(data.draw(st.integers(2, 5))):
        first = data.draw(st.integers(0, len(STEPS) - 1))
        for step in STEPS[first:] + STEPS[:first]:
            if drawn := step(data.draw, model, others):
                config, model = view(directory / f"{number}.yaml", config, **drawn[0]), drawn[1]
                note(drawn[0])
                break
    return config, model.state


@pytest.mark.slow
@settings(max_examples=80)
@given(kind=st.sampled_from(list(GRIDS)), data=st.data())
def test_values_equal_xarray_whatever_the_request(worlds, tmp_path_factory, kind, data):
    config, expected = chain(data, worlds[kind], tmp_path_factory.mktemp("chain"))
    with unwarned():
        found = pickle.loads(pickle.dumps(open_dataset(config).state))
    with watch_reads() as reads:
        whole = found.copy().load()
    assert set(Counter(reads.decodes).values()) == {1}
    assert whole.dtype == "f4"
    np.testing.assert_allclose(whole, expected.transpose(*whole.dims), rtol=1e-6, atol=2e-6)
    for name in (*whole.dims, "latitude"):
        xr.testing.assert_allclose(whole[name].variable, expected[name].variable)
    np.testing.assert_allclose((whole.longitude - expected.longitude.values + 1) % 360, 1)
    part = {
        dim: data.draw(st.lists(st.integers(0, size - 1), min_size=1, max_size=3))
        for dim, size in whole.sizes.items()
    }
    assert found.isel(part).values.tobytes() == whole.isel(part).values.tobytes()


@pytest.mark.slow
@settings(max_examples=16)
@given(kind=st.sampled_from(list(GRIDS)), data=st.data())
def test_statistics_from_a_shared_cache_and_a_first_step_made_static(worlds, tmp_path_factory, kind, data):
    directory = tmp_path_factory.mktemp("chain")
    config, expected = chain(data, worlds[kind], directory)
    dim, dims = (
        ("time" if "time" in expected.dims else "analysis_time"),
        set(expected.dims) - {"state_feature"},
    )
    splits = {**splitting(2020, 2020, ["mean", "std"], sorted(dims)), "dim": dim}
    last = expected.state_feature.values[-1]
    with unwarned(), pytest.MonkeyPatch.context() as patch:
        # Ids that failed to tell two chains apart would give one the moments of the other.
        patch.setenv("VMDP_CACHE_DIR", str(worlds[kind][0].parent / "cache"))
        build(measured := view(directory / "measured.yaml", config, statistics="recompute", splitting=splits))
        found = open_dataset(measured)
        static = open_dataset(
            view(directory / "static.yaml", config, categories={"static": str(last)})
        ).static
    for op in ("mean", "std"):
        np.testing.assert_allclose(
            found[f"state__train__{op}"], getattr(expected, op)(dims), rtol=1e-5, atol=1e-6
        )
    first = found.state.sel(state_feature=last).isel(dict.fromkeys(dims - {"grid_index"}, 0))
    np.testing.assert_array_equal(static[:, 0], first)
