"""`linked` and `copy` exports, in the hands of other programs."""

import numpy as np
import pytest
import xarray as xr
import zarr

from tests.support.data import assert_same, mdp_like, save
from tests.support.tools import snapshot, vmdp
from virtual_mdp import export
from virtual_mdp._exports import directory_writers

pytestmark = pytest.mark.slow


@pytest.fixture
def base(tmp_path):
    return save(mdp_like(), tmp_path / "base.zarr")


def test_a_write_to_a_linked_export_leaves_the_base_alone(base):
    before, target = snapshot(base), base.with_name("out.zarr")
    export(base, target, "linked")
    zarr.open_array(f"file://{target}/state", mode="r+")[0] = 7
    (target / "state/c/1/0/0").write_bytes(b"anything")
    np.testing.assert_array_equal(xr.open_zarr(target).state[0], 7)
    assert snapshot(base) == before


def test_much_data_that_cannot_be_cloned_needs_the_unsafe_format(base, monkeypatch):
    monkeypatch.setattr(directory_writers, "_cloned", lambda source, link: False)
    monkeypatch.setattr(directory_writers, "_MOST_BYTES_COPIED", 500)
    message = vmdp("export", base, base.with_name("out.zarr"), "--format=linked", status=2)
    assert "`--format linked-unsafe`" in message
    assert list(base.parent.iterdir()) == [base]
