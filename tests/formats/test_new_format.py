"""A format that is written as `source_format.py` says, and listed in the registry, works throughout."""

import json

import numpy as np
import pytest
import xarray as xr

from tests.support.data import gridded, stacked
from tests.support.direct import direct
from tests.support.tools import vmdp
from virtual_mdp._codecs.codec import Uncompressed
from virtual_mdp._formats import registry
from virtual_mdp._formats.chunk_tables import ChunkTable, contiguous
from virtual_mdp._formats.scan import scan_dataset
from virtual_mdp._formats.source_format import FileFormat
from virtual_mdp._plan.chunking.stored_arrays import ChunkedArray
from virtual_mdp._storage.blobs import open_stream


class PlainFormat(FileFormat):
    """The word PLAIN, a line of JSON with the coordinates, and then the variable `t` as float32."""

    name = "plain"
    title = "plain binary"
    suffixes = (".plain",)

    def recognises(self, start):
        return start.startswith(b"PLAIN")

    def scan(self, file, start, request):
        header = open_stream(file).readline()
        coords = json.loads(header.removeprefix(b"PLAIN"))
        shape = tuple(len(labels) for labels in coords.values())
        stand_in = np.broadcast_to(np.float32(0), shape)
        raw = xr.Dataset({"t": (list(coords), stand_in, {"units": "K"})}, coords)
        raw["time"].attrs["units"] = "hours since 2020-01-01"

        def locate(name):
            chunks, table = contiguous(shape, itemsize=4, offset=len(header))
            return {"format": self.name, "chunks": chunks}, table

        return scan_dataset(raw, request, locate)

    def array(self, file, scanned):
        chunks = tuple(scanned.layout["chunks"])
        return ChunkedArray(
            name=scanned.name,
            shape=scanned.shape,
            chunks=chunks,
            dtype=np.dtype("<f4"),
            order=tuple(range(len(chunks))),
            codec=Uncompressed(),
            locator=ChunkTable.of(file, scanned, chunks),
            fill=0,
            packing=scanned.packing,
            metadata_checks=scanned.metadata_checks,
        )


@pytest.mark.slow
def test_its_files_are_drafted_built_read_and_verified(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_FILE_FORMATS", (PlainFormat(), *registry._FILE_FORMATS))
    source = gridded(times=8)
    for first in (0, 4):
        hours = [6 * step for step in range(first, first + 4)]
        header = json.dumps({"time": hours, "y": source.y.values.tolist(), "x": source.x.values.tolist()})
        values = source.t.values[first : first + 4].astype("<f4")
        (tmp_path / f"{first}.plain").write_bytes(f"PLAIN{header}\n".encode() + values.tobytes())

    vmdp("init", tmp_path / "*.plain", "-o", config := tmp_path / "plain.yaml")
    found = direct(config)

    np.testing.assert_array_equal(found.state.sel(state_feature="t"), stacked(source.t))
    np.testing.assert_array_equal(found.time, source.time)
    assert "up to date" in vmdp("build", config)
    assert "have the checksums" in vmdp("verify", config, "--deep")


def test_a_source_file_in_place_of_a_dataset_is_called_one(tmp_path):
    (tmp_path / "a.nc").write_bytes(b"CDF\x01")
    (config := tmp_path / "view.yaml").write_text("base_dataset_path: a.nc\n")
    assert "a.nc is a source file, and no dataset" in vmdp("info", config, status=2)
