"""Decoding GRIB fields, to the bit against ecCodes."""

from unittest import mock

import eccodes
import numpy as np
import pytest

from tests.support.grib import GRID, counted_handles, message, with_key
from virtual_mdp._core.errors import DataError
from virtual_mdp._formats.file_formats.grib import grib_unpacking
from virtual_mdp._formats.file_formats.grib.grib_codec import GribCodec
from virtual_mdp._storage.blobs import Blob
from virtual_mdp._storage.files import MemoryFile

# No whole number of CCSDS blocks.
COLUMNS, ROWS = 67, 71
COUNT = COLUMNS * ROWS


def packed(values, bits=16, **keys):
    grid = {**GRID, "Ni": COLUMNS, "Nj": ROWS}
    return message(values, grid=grid, bits=bits, **keys)


def by_eccodes(encoded):
    handle = eccodes.codes_new_from_message(encoded)
    eccodes.codes_set(handle, "missingValue", 1e35)
    values = eccodes.codes_get_values(handle)
    eccodes.codes_release(handle)
    return np.where(values == 1e35, np.nan, values).astype(np.float32)


def decoded(encoded, destination=None, count=COUNT):
    codec = GribCodec(COLUMNS)
    fetched = codec.fetch(Blob(MemoryFile("t.grib", encoded)), 4 * count, [(0, 4 * count)])
    fetched.destination = destination
    return codec.decode(fetched)


@pytest.mark.parametrize("packing", ["grid_simple", "grid_ccsds"])
@pytest.mark.parametrize("bits", [1, 8, 12, 16, 17, 24, 25, 32])
def test_any_scaling_gives_the_bits_of_eccodes(packing, bits):
    random = np.random.default_rng(bits)
    encoded = packed(random.normal(size=COUNT).cumsum(), bits, packingType=packing)
    references = [0.0, -0.0, 1e-42, 273.15, -1e-9, 1e20, -3e37, *random.normal(0, 1e4, 5)]
    for number, reference in enumerate(references):
        binary = int(random.choice([-140, -64, -20, -9, 0, 3, 64]))
        decimal = int(random.integers(-15, 16)) if number % 2 and abs(reference) < 1e20 and binary < 64 else 0
        scales = b"".join((abs(scale) + 0x8000 * (scale < 0)).to_bytes(2) for scale in (binary, decimal))
        changed = with_key(encoded, "referenceValue", np.array(reference, ">f4").tobytes() + scales)
        assert decoded(changed).tobytes() == by_eccodes(changed).tobytes(), (reference, binary, decimal)


@pytest.mark.parametrize(
    ("keys", "handles"),
    [
        ({}, 0),
        ({"bits": 24}, 0),
        ({"packingType": "grid_ccsds", "bits": 12}, 0),
        ({"packingType": "grid_ccsds", "ccsdsFlags": 4, "ccsdsBlockSize": 8, "ccsdsRsi": 7}, 0),
        ({"packingType": "grid_ccsds", "bitmapPresent": 1}, 1),
        ({"packingType": "grid_complex"}, 1),
        ({"sample": "regular_ll_sfc_grib1"}, 1),
    ],
)
def test_common_packings_need_no_handle_and_all_fill_their_destination(keys, handles):
    values = np.random.default_rng(0).normal(280, 5, COUNT)
    values[::5] = 9999 if "bitmapPresent" in keys else 280
    encoded, destination = packed(values, **keys), np.empty(4 * COUNT, np.uint8)
    decoded(packed(values + 1, **keys))
    with counted_handles() as made:
        assert decoded(encoded, destination) is destination
    assert made.call_count == handles
    assert destination.tobytes() == by_eccodes(encoded).tobytes()


def test_ccsds_decodes_where_eccodes_hides_libaec():
    encoded = packed(None, packingType="grid_ccsds")
    with mock.patch.object(grib_unpacking, "_libaec_decoder", lambda: None):
        assert decoded(encoded).tobytes() == by_eccodes(encoded).tobytes()


@pytest.mark.parametrize("packing", ["grid_simple", "grid_ccsds"])
def test_too_few_values_are_damage(packing):
    encoded = packed(np.random.default_rng(0).normal(size=COUNT), packingType=packing)
    with pytest.raises(DataError, match="damaged"):
        decoded(encoded, count=COUNT + COLUMNS)
    handle = eccodes.codes_new_from_message(encoded)
    length = eccodes.codes_get(handle, "section7Length")
    eccodes.codes_release(handle)
    shorter = with_key(encoded, "section7Length", (length - 500).to_bytes(4))
    shorter = with_key(shorter, "totalLength", (len(encoded) - 500).to_bytes(8))
    with pytest.raises(DataError, match="damaged"):
        decoded(shorter[:-504] + b"7777")
