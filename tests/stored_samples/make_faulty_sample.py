"""Write builds that hold the faults of format 1: python -m tests.stored_samples.make_faulty_sample SOURCE.

SOURCE is the `src` directory of 7e4b723. As with the other samples, the result is never written again.
"""

import json
import shutil
import sys

import netCDF4
import numpy as np

from tests.support.data import an_input, gridded, mdp_config, view
from tests.support.grib import GRID, grib_input, message
from tests.support.samples import ROOT, build_with, new_sample

DAYS = ("2020-01-01", "2020-01-02")
WESTWARDS = {
    "iScansNegatively": 1,
    "longitudeOfFirstGridPointInDegrees": 4,
    "longitudeOfLastGridPointInDegrees": 0,
}


def write_netcdf(name, dtype, steps, **attrs):
    gridded().drop_vars("t").to_netcdf(ROOT / name)
    with netCDF4.Dataset(ROOT / name, "a") as file:
        variable = file.createVariable("t", dtype, ("time", "y", "x"), fill_value=False, chunksizes=(1, 4, 5))
        variable[:steps] = 128
        variable.setncatts(attrs)


def write_generated_references():
    source = gridded().drop_vars(["lat", "lon"])
    encoding = {name: {"compressors": None, "_FillValue": None} for name in source.variables}
    encoding["t"]["chunks"] = (1, 4, 5)
    (source * 0 + 7).to_zarr(ROOT / "plain.zarr", zarr_format=2, encoding=encoding, consolidated=False)
    files = {str(path.relative_to(ROOT / "plain.zarr")): path for path in (ROOT / "plain.zarr").rglob("*")}
    references = {
        key: path.read_text() if path.name[0] == "." else [f"plain.zarr/{key}"]
        for key, path in files.items()
        if path.is_file() and not key.endswith(".0.0")
    }
    generated = {"key": "t/{{i}}.0.0", "url": "plain.zarr/t/{{i}}.0.0", "dimensions": {"i": {"stop": 4}}}
    (ROOT / "generated.json").write_text(json.dumps({"version": 1, "refs": references, "gen": [generated]}))


def write():
    (ROOT / "westwards.grib").write_bytes(message(grid={**GRID, **WESTWARDS}))
    (ROOT / "alternating.grib").write_bytes(message(alternativeRowScanning=1))
    for day, kind in enumerate(("surface", "tropopause")):
        (ROOT / f"field{day}.grib").write_bytes(message(typeOfLevel=kind, dataDate=20200101 + day))
    write_netcdf("unsigned.nc", "u1", 4, _Unsigned="True", scale_factor=0.5)
    write_netcdf("unwritten.nc", "f4", 2)
    write_generated_references()
    source = gridded()
    radians = {
        name: np.radians(source[name]).assign_attrs(units="radian").variable for name in ("lat", "lon")
    }
    source.assign_coords(radians).to_netcdf(ROOT / "radians.nc")
    inputs = {
        "westwards": grib_input("westwards.grib", ["t"], "time"),
        "stored": grib_input("westwards.grib", ["t"], "time", virtual=False),
        "alternating": grib_input("alternating.grib", ["t"], "time"),
        "two_fields": grib_input("field*.grib", ["t"], "time"),
        "generated": an_input("generated.json", ["t"]),
        **{name: an_input(f"{name}.nc", ["t"]) for name in ("unsigned", "unwritten", "radians")},
    }
    configs = [mdp_config(ROOT / f"{name}.yaml", {"one": source}, DAYS) for name, source in inputs.items()]
    area = {"area": {"north": 51, "south": 0, "west": 0, "east": 6}}
    return [*configs, view(ROOT / "area.yaml", "radians.yaml", subsetting=area, statistics="recompute")]


if __name__ == "__main__":
    with new_sample("v1-faults"):
        build_with(sys.argv[1], write())
        shutil.rmtree(ROOT / ".vmdp-cache")
