"""Write a sample of today's stored formats: python -m tests.stored_samples.make_sample NAME.

Run it once, when a format gets a new version. A released sample is never written again.
"""

import shutil
import sys

from tests.support.data import an_input, edit_yaml, gridded, mdp_config, run_mdp, view
from tests.support.features import HOUR
from tests.support.grib import write_grib
from tests.support.samples import NAMES, ROOT, new_sample
from tests.support.tools import vmdp
from virtual_mdp import open_dataset

SPEED = {
    "category": "state",
    "function": "virtual_mdp.functions.wind_speed",
    "inputs": {"u": "state.t", "v": "state.q"},
}


def write():
    days, source = ("2020-01-01", "2020-01-02"), gridded(8, names=["t", "q"])
    source.q.attrs = {"units": "degree", "standard_name": "wind_from_direction"}
    source.to_zarr(ROOT / "source.zarr")
    packed = {"t": {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -1, "zlib": True}}
    source.isel(time=slice(4)).to_netcdf(ROOT / "1.nc", encoding=packed)
    source.isel(time=slice(4, 8)).to_netcdf(ROOT / "2.nc", format="NETCDF3_CLASSIC")
    write_grib(ROOT / "t.grib", "regular_ll_pl_grib2", 0, {500: source.t[0].values.ravel().astype(float)})
    run_mdp(mdp_config(ROOT / "base.yaml", {"one": an_input("source.zarr", ["t", "q"])}, days))
    vmdp("init", ROOT / "base.yaml", "-o", ROOT / "pinned.yaml")
    edit_yaml(ROOT / "pinned.yaml", lambda document: document.update(kinds={"code": ["t"]}))
    features = {"speed": SPEED, "kept": {**SPEED, "store": True}}
    view(
        ROOT / "derived.yaml",
        "pinned.yaml",
        derived_features=features,
        subsetting={"x": {"end": 20}},
        statistics="recompute",
    )
    inputs = {
        "files": an_input("*.nc", ["t"]),
        "zarr": an_input("source.zarr", ["q"], "forcing", derived_variables={"hour": HOUR}),
        "stored": an_input("source.zarr", ["q"], virtual=False),
    }
    mdp_config(ROOT / "direct.yaml", inputs, days)
    axes = ["longitude", "latitude"]
    mdp_config(ROOT / "grib.yaml", {"one": an_input("t.grib", ["t"], dims=["time", *axes], stack=axes)})
    for name in ("derived", "direct", "grib"):
        vmdp("build", ROOT / f"{name}.yaml")
    vmdp("export", ROOT / "pinned.yaml", ROOT / "refs.json")
    # All of it is cut, as the paths within an Icechunk repository cannot be rewritten.
    cut = view(ROOT / "cut.yaml", "pinned.yaml", subsetting={"state_feature": ["q", "t"]})
    vmdp("export", cut, ROOT / "repo.icechunk", "--copy-cut-chunks")
    for name in ("linked", "copy"):
        vmdp("export", ROOT / "pinned.yaml", ROOT / f"{name}.zarr", "--format", name)
    vmdp("dedupe", ROOT / "base.zarr", ROOT / "copy.zarr", "-o", ROOT / "views")
    (ROOT / "expected").mkdir()
    for name in NAMES:
        open_dataset(ROOT / name).drop_attrs().drop_encoding().to_netcdf(
            ROOT / "expected" / f"{name.replace('/', '-')}.nc"
        )
    shutil.rmtree(ROOT / ".vmdp-cache")


if __name__ == "__main__":
    with new_sample(sys.argv[1]):
        write()
