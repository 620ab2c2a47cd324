"""What `make test-anemoi` runs: the guide on anemoi, and a comparison of its view with xarray.

pytest does not collect it, since anemoi needs an environment of its own.
"""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

GUIDE = Path(__file__).parents[2] / "docs/how-to/train-with-anemoi.md"
#: Every Python that the guide starts runs this first.
STAY_ON_THIS_MACHINE = """
import sys

def refuse_other_hosts(event, arguments):
    if event not in ("socket.connect", "socket.getaddrinfo"):
        return
    address = arguments[1] if event == "socket.connect" else arguments
    if isinstance(address, tuple) and address[0] not in (None, "localhost", "127.0.0.1", "::1"):
        raise RuntimeError(f"Something dials out, to {address[0]}.")

sys.addaudithook(refuse_other_hosts)
"""


def follow_the_guide():
    blocks = re.findall(r"```(\w+)\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    for language, text in blocks:
        if language == "yaml":
            Path(text.split()[1]).write_text(text)
    for language, program in (("sh", "bash"), ("python", sys.executable)):
        for text in (text for its, text in blocks if its == language and "pip install" not in text):
            subprocess.run([program, *(["-e"] if language == "sh" else []), "-c", text], check=True)


def compare_with_xarray():
    from anemoi.datasets import open_dataset

    found = open_dataset("vmdp://six_hourly.yaml")
    base = xr.open_zarr("weather.datastore.zarr", chunks=None).isel(time=slice(None, None, 2))
    base = base.sel(state_feature=["u10m", "v10m", "t2m", "t900", "t1000"])
    parts = [
        base[name].rename({f"{name}_feature": "variable"}).reset_coords(drop=True).broadcast_like(base.time)
        for name in ("state", "forcing", "static")
    ]
    expected = xr.concat(parts, "variable").transpose("time", "variable", "grid_index").astype("f4")
    assert found.variables == list(expected["variable"].values)
    np.testing.assert_array_equal(found[:][:, :, 0], expected)
    np.testing.assert_array_equal(found.dates, base.time)
    np.testing.assert_array_equal([found.latitudes, found.longitudes], [base.lat, base.lon])
    assert found.field_shape == (80, 72) and found.constant_fields == ["lsm", "orography"]
    assert found.typed_variables["t900"].level == 900

    train = expected.sel(time=slice(*base.splits.sel(split_name="train").values)).astype(float)
    for statistics, sample in (
        (found.statistics, train),
        (found.statistics_tendencies(), train.diff("time")),
    ):
        for name, op in {"mean": "mean", "stdev": "std", "minimum": "min", "maximum": "max"}.items():
            reduced = getattr(sample, op)(["time", "grid_index"])
            np.testing.assert_allclose(statistics[name], reduced, rtol=1e-5, atol=1e-5)


def check_gaps_and_errors():
    from anemoi.datasets import MissingDateError, open_dataset

    from virtual_mdp import VirtualMDPError

    def assert_raises(error_class, text, action):
        try:
            action()
        except error_class as error:
            assert text in str(error), error
        else:
            raise AssertionError(f"No error says: {text}")

    base = "base_datastore_config_path: weather.datastore.yaml\n"
    Path("gap.yaml").write_text(base + "subsetting: {time: {drop: [2021-06-01T06:00]}}")
    found = pickle.loads(pickle.dumps(open_dataset("vmdp://gap.yaml")))
    assert found.missing == {2} and np.isfinite(found[3]).all()
    assert_raises(MissingDateError, "2021-06-01T06", lambda: found[1:4])
    assert_raises(VirtualMDPError, "Run `vmdp build", lambda: found.statistics)
    assert_raises(VirtualMDPError, "step: PT6H", lambda: found.statistics_tendencies("6h"))


def check_anemois_cutout():
    from anemoi.datasets import open_dataset

    crop = "subsetting: {x: {start: 10000, end: 40000}, y: {start: 10000, end: 40000}}"
    Path("inner.yaml").write_text(f"base_datastore_config_path: six_hourly.yaml\n{crop}")
    subprocess.run(["vmdp", "build", "inner.yaml"], check=True)
    urls = ["vmdp://inner.yaml", "vmdp://six_hourly.yaml"]
    found, (inner, outer) = open_dataset(cutout=urls), map(open_dataset, urls)
    assert 0 < found.global_mask.sum() < outer.shape[-1]
    expected = np.concatenate([inner[1:4], outer[1:4][..., found.global_mask]], axis=-1)
    np.testing.assert_array_equal(found[1:4], expected)


def check_the_checkpoint():
    import torch

    (path,) = Path("runs").rglob("last.ckpt")
    checkpoint = torch.load(path, weights_only=False)
    assert checkpoint["global_step"] == 3
    weights = [values for name, values in checkpoint["state_dict"].items() if name.endswith(".weight")]
    assert weights and all(values.isfinite().all() for values in weights)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        Path(home, "sitecustomize.py").write_text(STAY_ON_THIS_MACHINE)
        # In a new home, anemoi has none of the user's settings, which might switch on its analytics.
        os.environ.update(
            HOME=home,
            PYTHONPATH=home,
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            ANEMOI_BASE_SEED="1",
            WANDB_MODE="disabled",
            MLFLOW_DISABLE_TELEMETRY="true",
            AWS_EC2_METADATA_DISABLED="true",
            GLOO_SOCKET_IFNAME="lo",
        )
        exec(STAY_ON_THIS_MACHINE)
        subprocess.run(["vmdp", "demo", f"{home}/demo"], check=True)
        os.chdir(f"{home}/demo")
        follow_the_guide()
        compare_with_xarray()
        check_gaps_and_errors()
        check_anemois_cutout()
        check_the_checkpoint()
    print(
        "Through anemoi, the view equals xarray's selection, and anemoi-training has taken three steps on it."
    )
