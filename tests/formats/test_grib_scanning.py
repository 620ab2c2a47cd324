"""Scanning GRIB by its headers: what is read, what is shared between messages, and what must not be."""

import collections
import datetime
import threading
from unittest import mock

import eccodes
import numpy as np
import pytest

from tests.support.data import mdp_config
from tests.support.direct import direct
from tests.support.grib import GRID, counted_handles, grib_input, message, with_key
from tests.support.server import serve
from tests.support.tools import python
from virtual_mdp import VirtualMDPError, build, open_dataset
from virtual_mdp._direct.sources import scanning
from virtual_mdp._formats.file_formats.grib import grib_fields, grib_sections
from virtual_mdp._formats.file_formats.grib.grib_codec import GribCodec
from virtual_mdp._formats.registry import scan_source
from virtual_mdp._formats.scan import ScanRequest

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")
LARGE = {
    **GRID,
    "Ni": 401,
    "Nj": 301,
    "iDirectionIncrementInDegrees": 0.01,
    "jDirectionIncrementInDegrees": 0.01,
}
DATES = (19991231, 20000101, 20000229, 20201231, 19690720)


def noise(seed):
    return np.random.default_rng(seed).normal(280, 5, 401 * 301)


def scanned(path, name="t", **filter_by_keys):
    request = ScanRequest((name,), filter_by_keys=filter_by_keys or None)
    return scan_source(str(path), False, {}, request)[0].variables[name]


def times_by_eccodes(encoded):
    handle = eccodes.codes_new_from_message(encoded)
    texts = [
        f"{eccodes.codes_get(handle, kind + 'Date')}{eccodes.codes_get(handle, kind + 'Time'):04}"
        for kind in ("data", "validity")
    ]
    eccodes.codes_release(handle)
    return [np.datetime64(datetime.datetime.strptime(text, "%Y%m%d%H%M")) for text in texts]


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"sample": "regular_ll_sfc_grib1", "step": 30},
        {"sample": "regular_ll_sfc_grib1", "bitmapPresent": 1, "stepType": "avg", "stepRange": "6-30"},
        *(
            {"productDefinitionTemplateNumber": number, "step": 30}
            for number in grib_fields._UNDATED_PRODUCTS
        ),
        *(
            {"productDefinitionTemplateNumber": number, "typeOfTimeIncrement": 2, "stepRange": "6-30"}
            for number in grib_fields._END_IN_PRODUCT
        ),
    ],
)
def test_a_new_date_needs_no_handle_and_has_the_times_of_eccodes(tmp_path, keys):
    for number, date in enumerate(DATES):
        encoded = message(np.arange(20.0) * date, dataDate=date, dataTime=510 * number, **keys)
        (path := tmp_path / f"{number}.grib").write_bytes(encoded)
        with counted_handles() as made:
            scan, _ = scan_source(str(path), False, {}, ScanRequest(all_variables=True))
        assert not (number and made.call_count)
        (variable,) = scan.variables[scan.names[0]]
        assert [variable.coords[name].values for name in ("time", "valid_time")] == times_by_eccodes(encoded)


@pytest.mark.parametrize("template", [8, 9])
def test_sums_that_state_one_end_for_two_runs_have_two_leads(tmp_path, template):
    keys = {"productDefinitionTemplateNumber": template, "typeOfTimeIncrement": 2, "stepRange": "0-48"}
    encoded = message(**keys)
    for day in (1, 2):
        (path := tmp_path / f"{day}.grib").write_bytes(with_key(encoded, "day", bytes([day])))
        scan, _ = scan_source(str(path), False, {}, ScanRequest(all_variables=True))
        assert scan.variables[scan.names[0]][0].coords["valid_time"] == np.datetime64("2020-01-03")


@pytest.mark.slow
def test_a_users_definitions_may_name_a_field_by_its_date(tmp_path):
    (tmp_path / "definitions/grib2").mkdir(parents=True)
    (tmp_path / "definitions/grib2/cfVarName.def").write_text(
        "'early' = { parameterNumber = 0; year = 2020; }\n'late' = { parameterNumber = 0; year = 2021; }\n"
    )
    (tmp_path / "t.grib").write_bytes(message() + message(dataDate=20210101))
    code = f"""
import os
os.environ["ECCODES_DEFINITION_PATH"] = "{tmp_path}/definitions:/MEMFS/definitions"
from virtual_mdp._formats.registry import ScanRequest, scan_source
print(scan_source("{tmp_path}/t.grib", False, {{}}, ScanRequest())[0].names)
"""
    assert "('early', 'late')" in python(code)


@pytest.mark.parametrize(
    "keys",
    [{"dataDate": 20200102}, {"validityDate": 20200102}, {"bitsPerValue": 12}, {"max": 38}, {"count": 2}],
)
def test_a_filter_tells_apart_messages_with_the_same_headers(tmp_path, keys):
    first = message()
    (tmp_path / "t.grib").write_bytes(first + message(2 * np.arange(20.0), bits=12, dataDate=20200102))
    (variable,) = scanned(tmp_path / "t.grib", **keys)
    assert variable.table[:, 0].tolist() == [len(first)]


@pytest.mark.parametrize("padding", [1, 4093, 70_000])
def test_messages_are_found_between_other_bytes(tmp_path, padding):
    messages = [message(step=step) for step in range(3)]
    (tmp_path / "t.grib").write_bytes(b"".join(encoded + b"G" * padding for encoded in messages))
    (variable,) = scanned(tmp_path / "t.grib")
    length = len(messages[0])
    assert variable.table.tolist() == [[step * (length + padding), length, 0] for step in range(3)]


def test_padding_within_a_message_hides_no_later_one(tmp_path):
    """ecCodes' reader of files takes it for the end."""
    padded = message()[:-4] + bytes(8) + b"7777"
    padded = padded[:8] + len(padded).to_bytes(8) + padded[16:]
    (tmp_path / "t.grib").write_bytes(padded + message(np.ones(20), step=1))
    found = direct(mdp_config(tmp_path / "config.yaml", {"grib": grib_input("t.grib", ["t"])}))
    assert found.state.sum(["grid_index", "state_feature"]).values.tolist() == [190, 20]


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-1] + b"8", lambda data: data + b"GRIB is a format"]
)
def test_a_damaged_message_refuses_its_file(tmp_path, edition, damage):
    (tmp_path / "t.grib").write_bytes(message() + damage(message(sample=f"regular_ll_sfc_grib{edition}")))
    with pytest.raises(VirtualMDPError, match="damaged or cut short"):
        scanned(tmp_path / "t.grib")


@pytest.mark.slow
def test_a_grib1_message_of_over_8_mebibytes(tmp_path):
    grid = {**GRID, "Ni": 2001, "Nj": 1501}
    grid |= {"iDirectionIncrementInDegrees": 0.002, "jDirectionIncrementInDegrees": 0.002}
    encoded = message(sample="regular_ll_sfc_grib1", grid=grid, shortName="t")
    (tmp_path / "t.grib").write_bytes(encoded + with_key(encoded, "day", b"\x02"))
    assert scanned(tmp_path / "t.grib")[0].table.tolist() == [[0, len(encoded), 0], [len(encoded)] * 2 + [0]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [{"packingType": "grid_ccsds"}, {"bitmapPresent": 1}, {"sample": "regular_ll_sfc_grib1"}]
)
def test_a_remote_scan_leaves_the_packed_values(tmp_path, keys):
    messages = [message(noise(step), grid=LARGE, shortName="t", step=step, **keys) for step in range(4)]
    (tmp_path / "t.grib").write_bytes(b"".join(messages))
    with serve(tmp_path) as server:
        assert len(scanned(f"{server.url}/t.grib")[0].table) == 4
        assert server.sent() < sum(map(len, messages)) / 20
        # The start, and the end of each message with the next header. A bitmap has to be passed too.
        # Reads of 8 bytes look for HDF5 behind a user block, all at once.
        assert sum(method == "GET" and sent != 8 for method, _, sent in server.log) <= 5 + 4 * (
            "bitmapPresent" in keys
        )
        server.log.clear()
        # Another input of the same file.
        scanned(f"{server.url}/t.grib", level=0)
        assert server.sent() < 5000


@pytest.mark.slow
@pytest.mark.parametrize(("grid", "most_reads"), [(GRID, 2), (LARGE, 6)])
def test_small_messages_and_those_of_one_length_take_few_round_trips(tmp_path, grid, most_reads):
    encoded = message(grid=grid, bits=8)
    (tmp_path / "t.grib").write_bytes(b"".join(with_key(encoded, "minute", bytes([n])) for n in range(40)))
    fetching = mock.patch.object(
        grib_fields._Headers, "_fetch", autospec=True, side_effect=grib_fields._Headers._fetch
    )
    with serve(tmp_path) as server, fetching as fetch:
        assert len(scanned(f"{server.url}/t.grib")[0].table) == 40
    assert fetch.call_count <= most_reads


@pytest.mark.slow
@pytest.mark.parametrize("has_decoys", [False, True])
def test_a_long_remote_file_is_walked_in_many_stretches_at_once(tmp_path, has_decoys):
    """Its messages differ in length. Their data may end with bytes that look like a message, or its start."""
    encoded, random, messages = message(), np.random.default_rng(0), []
    for number in range(200):
        decoy = (message(step=1) if number % 3 else b"GRIB") if has_decoys else b""
        extra = bytes(int(random.integers(70_000, 80_000))) + decoy
        dated = with_key(encoded, "year", (1800 + number).to_bytes(2))
        dated = with_key(dated, "section7Length", (65 + len(extra)).to_bytes(4))
        longer = dated[:8] + (len(dated) + len(extra)).to_bytes(8) + dated[16:-4] + extra + b"7777"
        messages.append(longer + bytes(number % 2))
    (tmp_path / "t.grib").write_bytes(b"".join(messages))
    walking = mock.patch.object(grib_fields, "_messages", wraps=grib_fields._messages)
    with serve(tmp_path) as server, walking as walks:
        (variable,) = scanned(f"{server.url}/t.grib")
        assert variable.table[:, 0].tolist() == np.cumsum([0, *map(len, messages[:-1])]).tolist()
        assert has_decoys or server.sent() < sum(map(len, messages)) / 8
    # The first few messages, and seven stretches. Those that begin with a decoy are walked again.
    assert walks.call_count > 8 if has_decoys else walks.call_count == 8


@pytest.mark.slow
def test_remote_files_are_scanned_side_by_side(tmp_path, monkeypatch):
    monkeypatch.setenv("VMDP_THREADS", "1")
    for step in range(12):
        (tmp_path / f"{step}.grib").write_bytes(message(step=step))
    all_have_begun = threading.Barrier(12, timeout=20)

    def scan_together(*arguments):
        all_have_begun.wait()
        return scan_source(*arguments)

    monkeypatch.setattr(scanning, "scan_source", scan_together)
    with serve(tmp_path) as server:
        source = {**grib_input("", ["t"]), "path": [f"{server.url}/{step}.grib" for step in range(12)]}
        assert direct(mdp_config(tmp_path / "config.yaml", {"grib": source})).sizes["time"] == 12


@pytest.mark.slow
def test_a_build_decodes_each_message_once_and_notices_a_changed_value(tmp_path):
    for step in range(3):
        messages = (message(noise(step), grid=LARGE, shortName=name, step=step) for name in ("t", "q"))
        (tmp_path / f"{step}.grib").write_bytes(b"".join(messages))
    config = mdp_config(
        tmp_path / "config.yaml", {"grib": grib_input("*.grib", ["t", "q"])}, ("2020", "2020")
    )
    with mock.patch.object(GribCodec, "_decode", autospec=True, side_effect=GribCodec._decode) as decode:
        build(config)
    blobs = (call.args[1].blob for call in decode.call_args_list)
    assert list(collections.Counter((blob.name, blob.offset) for blob in blobs).values()) == [1] * 6

    content = bytearray((tmp_path / "1.grib").read_bytes())
    content[100_003] ^= 0x40
    (tmp_path / "1.grib").write_bytes(content)
    with pytest.raises(VirtualMDPError, match=r"1\.grib"):
        open_dataset(config).state.load()
    build(config)
    handle = eccodes.codes_new_from_message(bytes(content))
    expected = eccodes.codes_get_values(handle).astype("f4").reshape(301, 401)
    eccodes.codes_release(handle)
    np.testing.assert_array_equal(open_dataset(config).state[1, :, 0], expected.T.ravel())


def test_an_earlier_bitmap_still_applies_after_a_field_without_one(tmp_path):
    masked = np.where(np.arange(20) % 3, 1.0, 9999)
    fields = [(masked, 1), (np.ones(20), 0), (np.where(masked == 1, 2, 9999), 1)]
    first, second, third = (
        grib_sections.sections_of(message(values, step=step, bitmapPresent=has_bitmap), 0)
        for step, (values, has_bitmap) in enumerate(fields)
    )
    third[6] = b"\x00\x00\x00\x06\x06\xfe"
    sections = [*first.values(), *(field[number] for field in (second, third) for number in (4, 5, 6, 7))]
    (tmp_path / "t.grib").write_bytes(grib_sections.message_of(message(), sections))
    found = direct(mdp_config(tmp_path / "config.yaml", {"grib": grib_input("t.grib", ["t"])}))
    assert found.state.sum(["grid_index", "state_feature"]).values.tolist() == [13, 20, 26]


@pytest.mark.parametrize("number", [21, 211])
def test_a_grib1_grid_that_has_only_a_number_is_refused_as_such(tmp_path, number):
    encoded = message(sample="regular_ll_sfc_grib1")
    product = encoded[8 : 8 + int.from_bytes(encoded[8:11])]
    body = product[:6] + bytes([number, 0]) + product[8:] + b"\x00\x00\x0c\x08" + bytes(8) + b"7777"
    (tmp_path / "t.grib").write_bytes(b"GRIB" + (8 + len(body)).to_bytes(3) + b"\x01" + body)
    with pytest.raises(VirtualMDPError, match=f"only the number {number} "):
        scan_source(str(tmp_path / "t.grib"), False, {}, ScanRequest(all_variables=True))
