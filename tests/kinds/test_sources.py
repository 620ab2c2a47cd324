"""The kinds that files, datasets and names give, and the lines that `vmdp init` writes for the rest."""

import re

import numpy as np
import pytest
import yaml

from tests.support.anemoi import DESCRIBED, write_anemoi
from tests.support.data import an_input, gridded, mdp_config, mdp_like, save, view
from tests.support.grib import grib_input, message
from tests.support.kinds import described, kinds_of, projected
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError, build, open_dataset

HOURLY = {"interpolate": {"step": "PT1H"}}
#: By name: the units, the long name and the kind.
BY_UNITS_AND_NAMES = {
    "t2m": ("K", "2 metre temperature", "plain"),
    "t": ("degrees", "Temperature", "plain"),
    "sp": ("", "pressure", "plain"),
    "q": ("kg kg-1", "specific humidity", "plain"),
    "u_temperature": ("", "", "plain"),
    "wdir10m": ("degrees", "", "direction"),
    "mwd": ("Degree true", "Mean wave direction", "direction"),
    "sza": ("degree", "solar zenith angle", "clock"),
    "toa": ("W m-2", "toa_incoming_shortwave_flux", "clock"),
    "lift": ("degree", "wind direction at 10 m elevation", "unknown"),
    "from": ("degrees from north", "wind_from_direction at the station's elevation", "direction"),
    "spread": ("degree", "spread of the wave direction", "plain"),
    "dust": ("kg kg-1", "Dust mixing ratio, size class 1", "plain"),
    "lai": ("m2 m-2", "Leaf area index of the vegetation type", "plain"),
    "hus": ("1", "Specific humidity (code 133)", "plain"),
    "lccs": ("", "land_cover", "code"),
    "ro": ("mm", "Runoff depth", "unknown"),
    "pr": ("m", "Precipitation at ground level", "unknown"),
    "vimd": ("kg m**-2", "Vertically integrated moisture divergence", "unknown"),
    "UU": ("m/s", "", "unknown"),
    "MAPFAC_U": ("", "Map scale factor on u-grid", "plain"),
    "tauy": ("N m-2", "", "unknown"),
    "v2": ("m/s", "wind speed, v", "unknown"),
    "sin_wdir": ("", "sine of the wind direction", "plain"),
    "anor": ("radians", "Angle of sub-gridscale orography", "unknown"),
    "soil_type": ("", "", "code"),
    "crain": ("(Code table 4.222)", "Categorical rain", "code"),
    "tvl": ("~", "Type of low vegetation", "code"),
    "forest": ("1", "fraction of the vegetation type forest", "plain"),
    "lsm": ("(0 - 1)", "Land-sea mask", "plain"),
    "tp": ("m", "Total precipitation", "unknown"),
    "amount": ("kg/m2", "", "unknown"),
    "ssrd": ("J m**-2", "Surface short-wave (solar) radiation downwards", "unknown"),
    "cp": ("", "cp", "unknown"),
    "tp6": ("mm", "Total precipitation in the last 6 hours", "total"),
    "snow": ("kg m-2", "snowfall accumulated since the start of the forecast", "running_total"),
    "rate": ("kg m-2 s-1", "precipitation rate", "plain"),
    "tcwv": ("kg m**-2", "Total column water vapour", "plain"),
    "sde": ("m", "Snow depth", "plain"),
    "u10m": ("m s-1", "", "unknown"),
    "100v": ("", "", "unknown"),
    "ustar": ("m s-1", "", "plain"),
    "U10": ("m/s", "10m wind speed", "plain"),
    "zonal": ("m/s", "Zonal 10 metre wind", "unknown"),
    "uo": ("m s-1", "eastward_sea_water_velocity", "earth_vector"),
    "along": ("m s-1", "x-wind", "grid_vector"),
    "sun": ("W*m**-2", "top-of-atmosphere incoming radiation", "clock"),
}


def test_kinds_from_units_and_names(tmp_path):
    features = {name: (units, long_name) for name, (units, long_name, _) in BY_UNITS_AND_NAMES.items()}
    base = save(described(mdp_like(2, features=list(features)), **features), tmp_path / "base.zarr")
    assert kinds_of(base) == {name: kind for name, (*_, kind) in BY_UNITS_AND_NAMES.items()}
    assert re.search(r"wdir10m +degrees .* direction", vmdp("info", base))
    stated = view(tmp_path / "view.yaml", base, kinds={"plain": ["*d*", "anor"], "total": "tp"})
    assert [kinds_of(stated)[name] for name in ("wdir10m", "anor", "tp")] == ["plain", "plain", "total"]
    assert open_dataset(stated).variables.keys() == open_dataset(base).variables.keys()


def cf_config(directory, start_hours=None, end_hours=0, **keys):
    """Its sums have bounds that start and end so many hours before their times."""
    names = {
        "a": "x_wind",
        "b": "y_wind",
        "c": "wind_from_direction",
        "d": "surface_snow_amount",
        "e": "",
        "g": "sea_ice_area_fraction",
        "h": "",
        "f": "",
    }
    source = gridded(6, names=names, step="3h")
    for name, standard_name in names.items():
        source[name].attrs = {"standard_name": standard_name}
    source.c.attrs["units"] = "degree"
    source.d.attrs |= {"units": "kg m-2", "cell_methods": "area: mean time: point"}
    source.e.attrs |= {"flag_values": [1, 2], "flag_meanings": "land sea"}
    source.f.attrs |= {"units": "kg m-2", "cell_methods": "time: sum (interval: 1 minute)"}
    source.g.attrs |= {"units": "1", "flag_values": [251, 254], "flag_meanings": "pole_hole land"}
    source.h.attrs |= {"cell_methods": "time: sum", "long_name": "rain since the start of the forecast"}
    source["h"] = source.h.copy(data=np.ones(source.h.shape))
    if start_hours:
        before = np.broadcast_arrays(start_hours, end_hours, source.time)[:2]
        source["bounds"] = (
            ("time", "ends"),
            source.time.values[:, None] - np.transpose(before).astype("m8[h]"),
        )
        source.time.attrs["bounds"] = "bounds"
    source.to_netcdf(directory / "source.nc", encoding={"time": {"units": "hours since 2019-12-31"}})
    config = mdp_config(directory / "direct.yaml", {"one": an_input("source.nc", list(names))}, **keys)
    build(config)
    return config


def test_kinds_from_cf(tmp_path):
    config = cf_config(tmp_path)
    kinds = ["grid_vector", "grid_vector", "direction", "plain", "code", "plain", "running_total", "total"]
    assert kinds_of(config) == dict(zip("abcdeghf", kinds, strict=True))
    found = open_dataset(view(tmp_path / "view.yaml", config, **HOURLY)).state[..., -1]
    np.testing.assert_allclose(found[1:].sum("time"), open_dataset(config).state[1:, :, -1].sum("time"), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"start_hours": 1}, "amount in PT1H, but some steps are PT3H apart"),
        ({"start_hours": 2, "end_hours": -1}, "periods do not end at the times it has"),
        ({"start_hours": [6, 3, 6, 3, 6, 3]}, "starts again every PT6H"),
        (
            {
                "output": {
                    "coord_ranges": {
                        "time": {"start": "2020-01-01", "end": "2020-01-01T12:00", "step": "PT6H"}
                    }
                }
            },
            "amount in PT3H",
        ),
    ],
)
def test_the_periods_of_cf_sums(tmp_path, keys, message):
    with pytest.raises(VirtualMDPError, match=message):
        open_dataset(view(tmp_path / "view.yaml", cf_config(tmp_path, **keys), **HOURLY))


def test_two_series_may_each_run_from_their_own_start(tmp_path):
    for name, start in (("first", "2020-01-01"), ("second", "2020-01-02")):
        source = gridded(3, names=["tp"], step="3h", start=start)
        source.tp.attrs["cell_methods"] = "time: sum"
        starts = np.full(3, source.time.values[0] - np.timedelta64(3, "h"))
        source["bounds"] = ("time", "ends"), np.stack([starts, source.time], -1)
        source.time.attrs["bounds"] = "bounds"
        source.to_netcdf(tmp_path / f"{name}.nc", encoding={"time": {"units": "hours since 2019-12-31"}})
        build(mdp_config(tmp_path / f"{name}.yaml", {"one": an_input(f"{name}.nc", ["tp"])}))
    open_dataset(view(tmp_path / "view.yaml", "first.yaml", **HOURLY))
    with pytest.raises(VirtualMDPError, match=r"starts again .* with each entry of `concat`"):
        open_dataset(view(tmp_path / "view.yaml", "first.yaml", concat=["second.yaml"], **HOURLY))


def accumulated(start, end, run=0):
    keys = {"dataTime": 100 * run, "productDefinitionTemplateNumber": 8, "paramId": 228228}
    return message(np.full(20, float(end - start)), **keys, stepType="accum", stepRange=f"{start}-{end}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("periods", "kind", "rain"),
    [
        ([(0, 3), (3, 6), (6, 9)], "total", [1] * 7),
        ([(0, 3, 0), (0, 3, 3), (0, 3, 6)], "total", [1] * 7),
        ([(0, 0), (0, 3), (0, 6)], "running_total", [*range(7)]),
        ([(0, 3, 0), (0, 6, 0), (0, 3, 6), (0, 6, 6)], "running_total", None),
    ],
)
def test_the_periods_of_grib_sums(tmp_path, periods, kind, rain):
    for number, period in enumerate(periods):
        (tmp_path / f"{number}.grib").write_bytes(accumulated(*period))
    config = mdp_config(tmp_path / "direct.yaml", {"one": grib_input("*.grib", ["tp"])})
    build(config)
    assert kinds_of(config) == {"tp": kind}
    hourly = view(tmp_path / "view.yaml", config, **HOURLY)
    if rain:
        np.testing.assert_allclose(open_dataset(hourly).state[:, 0, 0], rain, atol=1e-6)
    else:
        with pytest.raises(VirtualMDPError, match="starts again every PT6H"):
            open_dataset(hourly)


def test_kinds_from_anemoi(tmp_path):
    metadata = {**DESCRIBED, "t2m": {"process": "accumulation", "period": [0, "3h"]}}
    base = write_anemoi(tmp_path / "anemoi.zarr", variables_metadata=metadata)
    assert [kinds_of(base)[name] for name in ("t2m", "insolation", "lsm")] == ["total", "clock", "plain"]
    with pytest.raises(VirtualMDPError, match="amount in PT3H, but some steps are PT6H apart"):
        open_dataset(view(tmp_path / "view.yaml", base, **HOURLY))


def uncommented(config):
    text = re.sub(r"(?m)^# (?=kinds:|  \w+: \[)", "", config.read_text())
    config.write_text(text)
    return yaml.safe_load(text)["kinds"]


def test_init_writes_the_kinds_that_it_cannot_decide(tmp_path):
    dataset = described(projected("lambert", features=4), u10m="m s-1", v10m="m s-1", tp="kg m-2", t2m="K")
    vmdp("init", save(dataset, tmp_path / "base.zarr"), "-o", config := tmp_path / "view.yaml")
    assert "or else running_total or plain" in config.read_text()
    assert kinds_of(config)["tp"] == "unknown"
    assert uncommented(config) == {"total": ["tp"], "grid_vector": [["u10m", "v10m"]]}
    assert "unknown" not in kinds_of(config).values()
    vmdp("init", save(mdp_like(), tmp_path / "plain.zarr"), "-o", tmp_path / "plain.yaml")
    assert "kinds" not in (tmp_path / "plain.yaml").read_text().split("subsetting")[1]


def test_a_draft_has_those_lines_too_and_they_need_no_new_build(tmp_path):
    source = gridded(names=["u", "v", "rain"], levels=[850.0, 500.0])
    source.u.attrs["units"] = source.v.attrs["units"] = "m s-1"
    source["rain"] = source.rain.isel(level=0, drop=True).assign_attrs(units="mm")
    source.to_zarr(tmp_path / "source.zarr")
    vmdp("init", tmp_path / "source.zarr", "-o", config := tmp_path / "draft.yaml")
    vmdp("build", config)
    pairs = [["u_850.0", "v_850.0"], ["u_500.0", "v_500.0"]]
    assert uncommented(config) == {"total": ["rain"], "grid_vector": pairs}
    assert set(kinds_of(config).values()) == {"total", "grid_vector"}
