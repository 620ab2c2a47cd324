"""The arithmetic of a pass, against numpy in float64."""

import numpy as np
import pytest

from virtual_mdp._statistics import moments


def awkward_fields(points, dtype):
    """Shaped (time, feature, point). Some fields are flat, some only at times, and some do not change."""
    noise = np.random.default_rng(0).normal(size=(9, points))
    steps = np.arange(9)[:, None]
    features = [
        280 + noise,
        np.sin(steps) + 0 * noise,
        np.where(steps % 4 == 3, noise, steps / 7),
        noise[:1] + 0 * steps,
        np.where(noise > 1, np.nan, noise),
        1e8 * (steps % 2) + 1e-3 * noise,
    ]
    return np.stack(features, 1).astype(dtype)


def streamed(values, cuts):
    stream = moments.Stream(values.shape[1:], values.dtype, 2)
    return np.concatenate([stream.add(part) for part in np.split(values, cuts)], 1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("points", [7, 300, 9000, 70_001])
def test_moments_are_right_and_the_same_however_the_fields_come(points, dtype):
    values = awkward_fields(points, dtype)
    whole = streamed(values, [])
    one_by_one = np.concatenate([streamed(values[:, [column]], [1, 2, 3, 8]) for column in range(6)], 2)
    for order in range(3):
        found, exact = whole[order, order:], np.diff(values.astype("f8"), order, 0)
        np.testing.assert_array_equal(one_by_one[order, order:], found)
        scale = np.nanmax(np.abs(values), axis=(0, 2)).astype("f8")
        spread = np.sqrt(found[..., moments.M2] / found[..., moments.COUNT])
        for ours, reduction in [
            (found[..., moments.MEAN], np.nanmean),
            (spread, np.nanstd),
            (found[..., moments.MIN], np.nanmin),
            (found[..., moments.MAX], np.nanmax),
        ]:
            np.testing.assert_allclose(ours / scale, reduction(exact, -1) / scale, rtol=1e-6, atol=1e-14)
