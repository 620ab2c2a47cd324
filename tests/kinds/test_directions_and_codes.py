"""Means and steps in between, for the kinds that are no numbers on a line."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import mdp_like, save
from tests.support.features import window
from tests.support.grids import noisy, on_lat_lon
from tests.support.kinds import described, holding, opened
from virtual_mdp import VirtualMDPError

DIRECTION, SOIL = ("Degree true", "Wind direction"), ("1", "Soil type")
STEPS = [
    {"coarsen": {"longitude": 2, "latitude": 3}},
    {"regrid": {"to": "target.zarr", "method": "linear"}},
    {"regrid": {"to": "target.zarr", "method": "conservative"}},
    {"interpolate": {"step": "PT45M"}},
    {"derived_features": {"a": window("mean", "PT9H", replace=True)}},
]


def after(directory, keys, values, description):
    dataset = described(noisy(on_lat_lon(range(6), range(6), features="a")), a=description)
    save(on_lat_lon([1.2, 3.9], [1.5, 3.4]), directory / "target.zarr")
    return opened(directory, holding(dataset, values), **keys).state.values.astype(float)


@pytest.mark.slow
@settings(max_examples=10)
@given(
    keys=st.sampled_from(STEPS), seed=st.integers(0, 99), angle=st.integers(1, 359), in_radians=st.booleans()
)
def test_adding_an_angle_to_all_directions_adds_it_to_the_result(
    tmp_path_factory, keys, seed, angle, in_radians
):
    directory, degrees = (
        tmp_path_factory.mktemp("directions"),
        np.random.default_rng(seed).uniform(0, 360, (4, 36, 1)),
    )
    unit, description = (np.pi / 180, ("rad", "wave direction")) if in_radians else (1, DIRECTION)
    plain, turned = (
        after(directory, keys, (degrees + more) % 360 * unit, description) / unit for more in (0, angle)
    )
    assert ((turned >= 0) & (turned < 360)).all()
    np.testing.assert_allclose((turned - plain - angle + 180) % 360 - 180, 0, atol=0.01)


@pytest.mark.slow
@settings(max_examples=10)
@given(
    keys=st.sampled_from(STEPS),
    codes=st.lists(st.integers(-3, 200), min_size=1, max_size=4),
    seed=st.integers(0, 99),
)
def test_a_code_is_always_one_of_its_inputs(tmp_path_factory, keys, codes, seed):
    values = np.random.default_rng(seed).choice(codes, (4, 36, 1))
    found = after(tmp_path_factory.mktemp("codes"), keys, values, SOIL)
    assert np.isin(found, codes).all()
    if "coarsen" in keys:
        blocks = values.reshape(4, 3, 2, 2, 3).swapaxes(2, 3).reshape(-1, 6)
        assert found.ravel().tolist() == [Counter(sorted(block)).most_common(1)[0][0] for block in blocks]


def test_a_block_of_two(tmp_path):
    dataset = described(
        noisy(mdp_like(2, 2, 4, "abc")), wind=DIRECTION, soil=SOIL, t=("degrees", "temperature")
    )
    pairs = [
        [[350, 1, 350], [-170, 7, 0], [90, np.nan, 0], [np.nan, np.nan, 0]],
        [[10, 7, 10], [150, 1, 0], [np.nan, 3, 0], [np.nan, np.nan, 0]],
    ]
    found = opened(tmp_path, holding(dataset, np.reshape(pairs, (8, 3))), coarsen={"x": 2}).state[0]
    np.testing.assert_array_equal(found, [[0, 1, 180], [170, 1, 0], [90, 3, 0], [np.nan, np.nan, 0]])


def test_between_two_steps(tmp_path):
    dataset = described(noisy(mdp_like(2, features="ab", step="4h")), wind=DIRECTION, soil=SOIL)
    dataset = holding(dataset, np.reshape([[300, 7], [60, 1]], (2, 1, 2)))
    found = opened(tmp_path, dataset, interpolate={"step": "PT1H"}).state[:, 0]
    assert found.values.T.tolist() == [[300, 330, 0, 30, 60], [7, 7, 7, 1, 1]]
    veering = opened(tmp_path, dataset, derived_features={"veering": window("difference", "PT4H", "wind")})
    assert veering.state.sel(state_feature="veering").values.tolist() == [[120] * 12]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"coarsen": {"x": 2}},
            r"coarsen has to know the kind of angle \(deg\).*\n.*\nkinds:\n  direction: \[angle\]",
        ),
        (
            {"interpolate": {"step": "PT1H"}},
            r"interpolate has to know the kind of angle(?s:.*)  plain: \[angle\]",
        ),
        ({"derived_features": {"new": window("max", "PT6H", "wind")}}, "max, which has no meaning for wind"),
        ({"derived_features": {"new": window("sum", "PT6H", "soil")}}, "sum, which has no meaning for soil"),
    ],
)
def test_what_has_no_right_number_is_refused(tmp_path, keys, message):
    dataset = described(noisy(mdp_like(features="abc")), wind=DIRECTION, soil=SOIL, angle="deg")
    with pytest.raises(VirtualMDPError, match=rf"base\.yaml: .*{message}"):
        opened(tmp_path, dataset, **keys)
    opened(tmp_path, dataset, kinds={"plain": "*"}, **keys)
    if "derived_features" not in keys:
        opened(tmp_path, dataset, subsetting={"state_feature": {"drop": "angle"}}, **keys)
