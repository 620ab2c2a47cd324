"""`vmdp demo`: a small dataset made by mdp, some views of it, and what they save."""

import contextlib
import io
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

from ..._building.session import build
from ..._core.errors import ConfigError
from ..._core.text import command_text, size_text, table_text
from ..._datastore.datastore import Datastore
from ..._reading.lazy_dataset import to_dataset
from ..._storage.disk.atomic import disk_bytes, writing_to
from ..reports import costs
from .raw_archives import write_raw_archives
from .sample import run_mdp, write_sample

# This file tells a second run that the directory is a demo, and may be written to again.
_MARKER_FILE = ".vmdp-demo"
_BASE_LINE = "base_datastore_config_path: weather.datastore.yaml\n"
_VIEWS = {
    "wind": "subsetting:\n  state_feature: [u10m, v10m]\n",
    "no_humidity": 'subsetting:\n  state_feature: {drop: ["r*"]}\n',
    "north_6h": "subsetting:\n  time: {step: PT6H}\n  y: {start: 100000}\nstatistics: recompute_like_mdp\n",
}
_NEURAL_LAM_CONFIG = "datastore:\n  kind: virtual-mdp\n  config_path: wind.datastore.yaml\n"


def demo(directory: Path) -> Iterator[str]:
    """Make the demo in `directory`, yielding each piece of text as soon as it can be printed."""
    if directory.exists() and any(directory.iterdir()) and not (directory / _MARKER_FILE).exists():
        raise ConfigError(f"{directory} is not empty.", "Name a new directory: `vmdp demo DIR`.")
    with writing_to(directory):
        directory.mkdir(parents=True, exist_ok=True)
        (directory / _MARKER_FILE).touch()
        yield f"Making a small dataset with mllam-data-prep in {directory} ..."
        mdp_config = write_sample(directory, nx=80, ny=72, steps=48, levels=2)
        mdp_copy = run_mdp(mdp_config)
        configs = _write_configs(directory, mdp_config)
        write_raw_archives(directory)
    yield f"It takes {size_text(disk_bytes(mdp_copy))}. A view is three lines, like {configs['wind'].name}:\n"
    yield "".join(f"    {line}\n" for line in (_BASE_LINE + _VIEWS["wind"]).splitlines())

    rows = [["datastore", "kind", "state", "stored", "as a copy", "equals mdp's values"]]
    mdp_state = xr.open_zarr(mdp_copy)["state"]
    for config in configs.values():
        datastore = _build_quietly(config)
        state = to_dataset(datastore.plan)["state"]
        if not _is_selection_of(state, mdp_state):
            raise AssertionError(f"{config} differs from xarray's selection of {mdp_copy}")
        shape = " x ".join(map(str, state.shape))
        stored_size = size_text(costs.stored_bytes(datastore))
        copy_size = size_text(costs.copy_bytes(datastore.plan) or 0)
        rows.append([config.name, datastore.kind, shape, stored_size, copy_size, "yes"])
    yield table_text(rows)
    wind = str(configs["wind"])
    yield f"\nNext: {command_text('vmdp', 'info', wind)}, or in Python `virtual_mdp.open_dataset({wind!r})`."


def _write_configs(directory: Path, mdp_config: Path) -> dict[str, Path]:
    """Write the views, a direct datastore and a config for neural-lam. Return the datastores' configs."""
    configs = {name: directory / f"{name}.datastore.yaml" for name in _VIEWS}
    for name, text in _VIEWS.items():
        configs[name].write_text(_BASE_LINE + text)
    configs["direct"] = Path(shutil.copy(mdp_config, directory / "direct.datastore.yaml"))
    with configs["direct"].open("a") as file:
        file.write("statistics: recompute_like_mdp\n")
    (directory / "neural_lam.yaml").write_text(_NEURAL_LAM_CONFIG)
    return configs


def _build_quietly(config: Path) -> Datastore:
    # Progress bars would drown the result.
    with contextlib.chdir(config.parent), contextlib.redirect_stderr(io.StringIO()):
        return build(config.name).datastore


def _is_selection_of(part: xr.DataArray, whole: xr.DataArray) -> bool:
    expected = whole.sel({dim: part[dim].values for dim in part.dims}).transpose(*part.dims)
    return np.array_equal(part.values, expected.values)
