"""Building direct datastores, and their oracle: the real mdp."""

import numpy as np

from tests.support.data import (
    assert_same,
    run_mdp,
    statistics_of,
    zarr_of,
)
from virtual_mdp import build, open_dataset

DAY = ("2020-01-01T00:00", "2020-01-01T18:00")


def direct(config):
    build(config)
    return open_dataset(config)


def assert_equals_mdp(config, make_copy=run_mdp):
    """Build it both ways, and compare."""
    twin = config.with_name("twin.yaml")
    twin.write_text(config.read_text() + "statistics: recompute_like_mdp\n")
    found = direct(twin)
    make_copy(config)
    expected = zarr_of(config).load()
    assert set(statistics_of(found)) == set(statistics_of(expected))
    assert_same(found, expected, ignore=statistics_of(expected))
    for name in statistics_of(expected):
        assert found[name].dtype == expected[name].dtype
        scale = np.abs(expected[name.partition("__")[0]]).max().item()
        np.testing.assert_allclose(
            found[name],
            expected[name].transpose(*found[name].dims),
            rtol=1e-4,
            atol=2e-6 * scale,
            err_msg=name,
        )
    return found
