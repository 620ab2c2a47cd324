import pytest

from virtual_mdp._formats import registry
from virtual_mdp._formats.file_formats.grib.grib_codec import GribCodec

XARRAY, ECCODES = "xarray 2026.9.0", "ecCodes 2.50.0"
FOR_GRIB = f"{XARRAY}, cfgrib 0.9.15.1, {ECCODES}, tables 6ea568ea053d0d7645cd24df33e05ec4"


@pytest.fixture
def as_if_not_upgraded(monkeypatch):
    """Name the libraries as the samples do. Under others, `vmdp build` rightly scans again."""
    monkeypatch.setattr(GribCodec, "library", ECCODES)
    for each in (*registry._FILE_FORMATS, registry._STORE_FORMAT):
        monkeypatch.setattr(each, "decoder_state", FOR_GRIB if each.name == "grib" else XARRAY)
