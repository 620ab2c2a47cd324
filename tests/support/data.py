"""Datasets and configs for the tests, written by xarray and the real mdp."""

import hashlib
import os
import pickle
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import xarray as xr
import yaml
import zarr

from virtual_mdp._commands.demo import sample

OPS = ["mean", "std", "diff_mean", "diff_std"]
_saved = {}  # by the hash of what `save` was given: the files that it wrote


def run_mdp(config):
    """Have the real mdp write its copy. For chunks as small as these, threads only cost time."""
    with dask.config.set(scheduler="synchronous"):
        return sample.run_mdp(config)


def sample_base(directory, **changes):
    config = sample.write_sample(directory, **{"nx": 14, "ny": 12, "steps": 40, "levels": 1, **changes})
    run_mdp(config)
    return config


def zarr_of(config):
    return xr.open_zarr(config.with_suffix(".zarr"), chunks=None)


def write_yaml(path, **keys):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(keys, sort_keys=False, allow_unicode=True))
    return path


def view(path, base, **keys):
    key = "base_datastore_config_path" if str(base).endswith(".yaml") else "base_dataset_path"
    return write_yaml(path, **{key: str(base)}, **keys)


def edit_yaml(path, change, target=None):
    document = yaml.safe_load(path.read_text())
    change(document)
    return write_yaml(target or path, **document)


def numbered(*shape, dtype="f4", start=0):
    """Each value tells where it came from."""
    return (start + np.arange(np.prod(shape))).reshape(shape).astype(dtype)


def mdp_like(
    times=8,
    nx=4,
    ny=3,
    features=("a", "b", "c", "d", "e"),
    members=0,
    dtype="f4",
    step="3h",
    start="2020-01-01",
    values=None,
):
    """A dataset in mdp's layout, with statistics from plain xarray."""
    time = pd.date_range(start, periods=times, freq=step, unit="ns") if isinstance(times, int) else times
    sizes = {
        "time": len(time),
        **({"ensemble_member": members} if members else {}),
        "grid_index": nx * ny,
        "state_feature": len(features),
    }
    x, y = np.repeat(np.arange(nx) * 1000.0, ny), np.tile(np.arange(ny) * 1000.0, nx)
    dataset = xr.Dataset(
        {"state": (list(sizes), numbered(*sizes.values(), dtype=dtype) if values is None else values)},
        {
            "time": time,
            "grid_index": np.arange(nx * ny),
            "state_feature": list(features),
            "state_feature_units": ("state_feature", ["K"] * len(features)),
            "state_feature_long_name": ("state_feature", [f"the {name}" for name in features]),
            **{
                name: ("grid_index", positions)
                for name, positions in {"x": x, "y": y, "lat": 50 + y / 1e4, "lon": 10 + x / 1e4}.items()
            },
            **({"ensemble_member": np.arange(members)} if members else {}),
        },
        {"created_on": "2026-01-01T00:00:00"},
    )
    dims = [dim for dim in sizes if dim != "state_feature"]
    state = dataset.state.variable.astype("f8")
    data = {op: state[1:] - state[:-1] if op.startswith("diff_") else state for op in OPS}
    dataset.update(
        {f"state__train__{op}": getattr(data[op], op.removeprefix("diff_"))(dims).astype("f4") for op in OPS}
    )
    ends = [moment.strftime("%Y-%m-%dT%H:%M") for moment in (time[0], time[-1])]
    labels = {"split_name": ["train", "val", "test"], "split_part": ["start", "end"]}
    dataset["splits"] = xr.DataArray(np.array([ends] * 3), labels, list(labels))
    return dataset


def save(dataset, path, *arguments, **keywords):
    """Write a dataset like `_write_zarr`. Many tests save the same small one, and get copies of its files."""
    is_in_memory = all(variable._in_memory for variable in dataset.variables.values())
    if os.path.lexists(path) or not is_in_memory or dataset.nbytes > 100_000:
        return _write_zarr(dataset, path, *arguments, **keywords)
    key = hashlib.sha256(pickle.dumps((dataset, arguments, keywords))).digest()
    if key not in _saved:
        _write_zarr(dataset, path, *arguments, **keywords)
        files = sorted(filter(Path.is_file, path.rglob("*")), key=lambda file: file.stat().st_mtime_ns)
        _saved[key] = {file.relative_to(path): file.read_bytes() for file in files}
        return path
    for name, content in _saved[key].items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    return path


def _write_zarr(
    dataset, path, order=("time", "state_feature"), chunks=None, zarr_format=3, consolidated=True, **encoding
):
    dataset = dataset.assign(state=dataset.state.transpose(*order, ...))
    sizes = {**dataset.state.sizes, "time": 1, "analysis_time": 1, **(chunks or {})}
    memory_order = encoding.pop("memory_order", "C")
    if "shards" in encoding:
        encoding["shards"] = tuple({**sizes, **encoding["shards"]}[dim] for dim in dataset.state.dims)
    encoding["chunks"] = tuple(sizes[dim] for dim in dataset.state.dims)
    with zarr.config.set({"array.order": memory_order}):
        dataset.to_zarr(
            path, mode="w", zarr_format=zarr_format, consolidated=consolidated, encoding={"state": encoding}
        )
    assert memory_order == "C" or zarr.open_array(path / "state").order == memory_order
    return path


def assert_same(found, expected, ignore=()):
    """Every variable: values bit for bit, dtypes and labels. Only the order of dimensions may differ."""
    assert set(found.variables) - set(ignore) == set(expected.variables) - set(ignore)
    assert set(found.coords) - set(ignore) == set(expected.coords) - set(ignore)
    # dask computes all the variables at once far sooner than it compares them one by one.
    found, expected = (
        each.compute() if dask.is_dask_collection(each) else each for each in (found, expected)
    )
    for name in set(expected.variables) - set(ignore):
        mine = found.variables[name]
        theirs = expected.variables[name].transpose(*mine.dims)
        assert mine.dtype == theirs.dtype or {mine.dtype.kind, theirs.dtype.kind} <= set("UOT"), name
        xr.testing.assert_equal(mine.to_base_variable(), theirs.to_base_variable())


def statistics_of(dataset):
    return [name for name in dataset.data_vars if "__" in name]


def an_input(
    path,
    variables,
    target="state",
    dims=("time", "x", "y"),
    stack=("x", "y"),
    level=None,
    time="time",
    **more,
):
    naming = (
        {"dims": [level], "name_format": f"{{var_name}}{{{level}}}"}
        if level
        else {"name_format": "{var_name}"}
    )
    mapping = {"time": {"method": "rename", "dim": time}} if target != "static" else {}
    mapping["grid_index"] = {"method": "stack", "dims": list(stack)}
    mapping[f"{target}_feature"] = {"method": "stack_variables_by_var_name", **naming}
    mapping |= more.pop("mapping", {})
    chosen = {"variables": variables} if variables else {}
    path = path if isinstance(path, list) else str(path)
    return {
        "path": path,
        "dims": list(dims),
        **chosen,
        "dim_mapping": mapping,
        "target_output_variable": target,
        **more,
    }


def mdp_config(path, inputs, train=None, ops=OPS, output=None, **top):
    variables = {
        mdp_input["target_output_variable"]: list(mdp_input["dim_mapping"]) for mdp_input in inputs.values()
    }
    output = {"variables": variables, "chunking": {"time": 1}, **(output or {})}
    if train:
        statistics = {"ops": list(ops), "dims": ["grid_index", "time"]}
        bounds = {"start": train[0], "end": train[1]}
        splits = {
            "train": {**bounds, "compute_statistics": statistics},
            "val": dict(bounds),
            "test": dict(bounds),
        }
        output["splitting"] = {"dim": "time", "splits": splits}
    return write_yaml(
        path,
        **{
            "schema_version": "v0.6.0",
            "dataset_version": "v0.1.0",
            "output": output,
            "inputs": inputs,
            **top,
        },
    )


def gridded(times=4, start="2020-01-01", levels=(), nx=5, ny=4, seed=0, names=("t",), step="6h"):
    """A source dataset, stored (y, x) as most are."""
    random = np.random.default_rng(seed)
    coords = {
        "time": pd.date_range(start, periods=times, freq=step, unit="ns"),
        "y": np.arange(ny) * 10.0,
        "x": np.arange(nx) * 10.0,
    }
    if levels:
        coords = {"time": coords.pop("time"), "level": list(levels), **coords}
    shape = [len(labels) for labels in coords.values()]
    dataset = xr.Dataset(
        {name: (list(coords), random.normal(280, 9, shape).astype("f4"), {"units": "K"}) for name in names},
        coords,
    )
    return dataset.assign_coords(
        lat=50 + dataset.y / 10 + 0 * dataset.x, lon=5 + 0 * dataset.y + dataset.x / 10
    )


def stacked(array, stack=("x", "y")):
    """A source variable's values as (time, ..., grid_index), by plain xarray."""
    return array.stack(grid_index=stack).transpose(..., "grid_index").values
