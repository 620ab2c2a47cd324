"""`vmdp demo`: a small dataset made by mdp, some views of it, and what they save."""

import contextlib
import io
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

from .._building.session import build
from .._core.errors import ConfigError
from .._core.text import command_text, size_text, table_text
from .._reading.lazy_dataset import to_dataset
from .._storage.atomic import disk_bytes, writing_to
from . import costs
from .sample import run_mdp, write_sample

_MARK = ".vmdp-demo"
_BASE = "base_datastore_config_path: weather.datastore.yaml\n"
_VIEWS = {
    "wind": "subsetting:\n  state_feature: [u10m, v10m]\n",
    "no_humidity": 'subsetting:\n  state_feature: {drop: ["r*"]}\n',
    "north_6h": "subsetting:\n  time: {step: PT6H}\n  y: {start: 100000}\nstatistics: recompute_like_mdp\n",
}
_NEURAL_LAM = "datastore:\n  kind: virtual-mdp\n  config_path: wind.datastore.yaml\n"


def demo(directory: Path) -> Iterator[str]:
    """Yields what to print, as it goes."""
    if directory.exists() and any(directory.iterdir()) and not (directory / _MARK).exists():
        raise ConfigError(f"{directory} is not empty.", "Name a new directory: `vmdp demo DIR`.")
    with writing_to(directory):
        directory.mkdir(parents=True, exist_ok=True)
        (directory / _MARK).touch()
        yield f"Making a small dataset with mllam-data-prep in {directory} ..."
        config = write_sample(directory, nx=80, ny=72, steps=48, levels=2)
        copy = run_mdp(config)
        paths = {name: directory / f"{name}.datastore.yaml" for name in _VIEWS}
        for name, text in _VIEWS.items():
            paths[name].write_text(_BASE + text)
        paths["direct"] = Path(shutil.copy(config, directory / "direct.datastore.yaml"))
        with paths["direct"].open("a") as handle:
            handle.write("statistics: recompute_like_mdp\n")
        (directory / "neural_lam.yaml").write_text(_NEURAL_LAM)
    yield f"It takes {size_text(disk_bytes(copy))}. A view is three lines, like {paths['wind'].name}:\n"
    yield "".join(f"    {line}\n" for line in (_BASE + _VIEWS["wind"]).splitlines())

    rows: list[tuple[str, ...]] = [
        ("datastore", "kind", "state", "stored", "as a copy", "equals mdp's values")
    ]
    base = xr.open_zarr(copy)["state"]
    for path in paths.values():
        # Progress bars would drown the result.
        with contextlib.chdir(directory), contextlib.redirect_stderr(io.StringIO()):
            datastore = build(path.name).datastore
        state = to_dataset(datastore.plan)["state"]
        expected = base.sel({dim: state[dim].values for dim in state.dims}).transpose(*state.dims)
        if not np.array_equal(state.values, expected.values):
            raise AssertionError(f"{path} differs from xarray's selection of {copy}")
        sizes = costs.stored_bytes(datastore), costs.copy_bytes(datastore.plan) or 0
        rows.append(
            (path.name, datastore.kind, " x ".join(map(str, state.shape)), *map(size_text, sizes), "yes")
        )
    yield table_text(rows)
    wind = str(paths["wind"])
    yield f"\nNext: {command_text('vmdp', 'info', wind)}, or in Python `virtual_mdp.open_dataset({wind!r})`."
