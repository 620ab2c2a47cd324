"""Write direct builds of version 0.1: python -m tests.stored_samples.make_direct_sample SOURCE.

SOURCE is the `src` directory of that release. As with the other samples, the result is never written again.
"""

import sys

import netCDF4

from tests.support.data import an_input, gridded, mdp_config, view
from tests.support.samples import ROOT, build_with, new_sample

TRAIN = ("2020-01-01T00:00", "2020-01-01T12:00")


def write_netcdf(name, dtype, unwritten_step, file_format="NETCDF4", **attrs):
    """It has no `_FillValue`. At one time step, the last row is never written."""
    source = gridded()
    source.drop_vars("t").to_netcdf(ROOT / f"{name}.nc", format=file_format)
    with netCDF4.Dataset(ROOT / f"{name}.nc", "a") as file:
        variable = file.createVariable("t", dtype, ("time", "y", "x"), chunksizes=(4, 3, 5))
        variable.setncatts(attrs)
        for step, field in enumerate(source.t.values):
            rows = slice(-1 if step == unwritten_step else None)
            variable[step, rows] = field[rows]


def write():
    write_netcdf("floats", "f4", 1)
    write_netcdf("after_the_split", "f4", 3)
    write_netcdf("packed", "i2", 1, "NETCDF3_CLASSIC", scale_factor=0.01, add_offset=280.0)
    write_netcdf("whole", "f4", None)
    outer = gridded(nx=14, ny=12)
    outer.to_netcdf(ROOT / "outer.nc")
    inner = outer.isel(x=slice(4, 9), y=slice(4, 8))
    inner.assign_coords(lat=inner.lat + 0.3, lon=inner.lon + 0.3).to_netcdf(ROOT / "inner.nc")
    mdp_config(ROOT / "interior.yaml", {"one": an_input("inner.nc", ["t"])})

    def ring(margin):
        return {
            "domain_cropping": {
                "interior_dataset_config_path": "interior.yaml",
                "margin_width_degrees": margin,
            }
        }

    def up_to(name, end):
        return {"coord_ranges": {name: {"start": 0, "end": end}}}

    in_mapping = {"grid_index": {"method": "stack", "dims": ["x", "y"], **up_to("y", 10)}}
    inputs_and_outputs = {
        **{
            name: (an_input(f"{name}.nc", ["t"]), {})
            for name in ("floats", "after_the_split", "packed", "whole")
        },
        "stored": (an_input("floats.nc", ["t"], virtual=False), {}),
        "written_rows": (an_input("floats.nc", ["t"], **up_to("y", 20)), {}),
        "ring": (an_input("outer.nc", ["t"]), ring(1.5)),
        "same_ring": (an_input("outer.nc", ["t"]), ring(0)),
        "range": (an_input("outer.nc", ["t"]), up_to("x", 10)),
        "range_in_mapping": (an_input("outer.nc", ["t"], mapping=in_mapping), {}),
        "range_of_all": (an_input("outer.nc", ["t"]), up_to("x", 1000)),
    }
    inputs_and_outputs["same_ring"][1]["domain_cropping"]["include_interior_points"] = True
    for name, (source, output) in inputs_and_outputs.items():
        mdp_config(ROOT / f"{name}.yaml", {"one": source}, TRAIN, output=output)
        yield view(ROOT / f"over_{name}.yaml", f"{name}.yaml", statistics="recompute")
        yield ROOT / f"{name}.yaml"


if __name__ == "__main__":
    with new_sample("v2-direct"):
        # A base has to be built before what rests on it. The cache stays, as it does for a user.
        build_with(sys.argv[1], reversed(list(write())))
