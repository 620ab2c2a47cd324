"""Metadata that would exhaust memory or run code is refused."""

import json

import netCDF4
import numcodecs
import pytest

from tests.support.data import (
    an_input,
    gridded,
    mdp_config,
    mdp_like,
    save,
    view,
)
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError, open_dataset


@pytest.mark.parametrize("kind", ["base", "zarr source", "netcdf source"])
def test_a_dimension_of_absurd_length_is_refused(tmp_path, kind):
    path = tmp_path / ("data.nc" if kind == "netcdf source" else "data.zarr")
    if kind == "netcdf source":
        with netCDF4.Dataset(path, "w") as file:
            for name, length in {"time": 10**11, "y": 4, "x": 5}.items():
                file.createDimension(name, length)
                file.createVariable(name, "f8", [name], chunksizes=[4])
            file.createVariable("state", "f4", ["time", "y", "x"], chunksizes=[1, 4, 5])
    else:
        dataset = mdp_like() if kind == "base" else gridded(names=["state"])
        dataset.to_zarr(path, consolidated=False)
        for name in ("time", "state"):
            metadata = json.loads((path / name / "zarr.json").read_text())
            metadata["shape"][0] = 10**11
            (path / name / "zarr.json").write_text(json.dumps(metadata))
    if kind == "base":
        config = view(tmp_path / "view.yaml", path, statistics="recompute")
    else:
        config = mdp_config(tmp_path / "direct.yaml", {"one": an_input(path, ["state"])})
    message = vmdp("build", config, status=2)
    assert str(path) in message and "above the limit" in message


def test_decoded_chunk_size_is_limited(tmp_path):
    path = save(mdp_like(), tmp_path / "base.zarr", consolidated=False)
    metadata = json.loads((path / "state/zarr.json").read_text())
    metadata["chunk_grid"]["configuration"]["chunk_shape"][0] = 10**9
    (path / "state/zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(VirtualMDPError, match="limit of 8 GiB"):
        open_dataset(path)


@pytest.mark.parametrize("consolidated", [False, True])
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        pytest.param({}, "uses the pickle codec|'pickle'", id="numbers, which zarr may refuse itself"),
        pytest.param({"dtype": "|O", "filters": [{"id": "vlen-utf8"}]}, "uses the pickle codec", id="text"),
    ],
)
def test_a_pickle_codec_is_never_used(tmp_path, monkeypatch, consolidated, changes, cause):
    path = save(mdp_like(), tmp_path / "base.zarr", zarr_format=2, consolidated=consolidated)
    metadata = json.loads((path / "x/.zarray").read_text())
    metadata |= {"compressor": {"id": "pickle"}, "fill_value": None, **changes}
    (path / "x/.zarray").write_text(json.dumps(metadata))
    if consolidated:
        everything = json.loads((path / ".zmetadata").read_text())
        everything["metadata"]["x/.zarray"] = metadata
        (path / ".zmetadata").write_text(json.dumps(everything))
    decoded = []
    monkeypatch.setattr(numcodecs.Pickle, "decode", lambda *arguments: decoded.append(arguments))
    with pytest.raises(VirtualMDPError, match=cause):
        open_dataset(path)
    assert not decoded
