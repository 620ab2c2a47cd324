"""The record of what a checkpoint was trained on, and reading it without torch or neural-lam.

A checkpoint is a zip archive with a pickle of all but its weights. The record there has only JSON's types.
"""

import base64
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
import xarray as xr

from ..._core.arrays import Array
from ..._core.errors import ConfigError

#: The record's key in a checkpoint.
KEY = "virtual_mdp"
VERSION = 2


class Statistic(TypedDict):
    dims: list[str]
    dtype: str
    values: Any  # as nested lists


class GridRecord(TypedDict):
    size: int
    #: Of a sample of the points: x and y as the graph has them, and any latitudes and longitudes.
    positions: list[list[float]]
    places: list[list[float]]
    falling_axes: list[bool]  # The graph has these mirrored, so the positions do not show them.
    n_boundary_points: int
    boundary: str  # a hash of the mask
    graph_root: str  # the directory that held `graph/`
    edges: str  # a hash of the graph


class Record(TypedDict):
    """What a checkpoint was trained on, in JSON's types. It is stored, so its keys must stay as they are."""

    features: dict[str, list[str]]
    lineage: list[dict[str, Any]]
    statistics_hash: str

    # Version 1 lacks these.
    format_version: NotRequired[int]
    #: By state feature, how often the data was differenced in time for its `diff_std`.
    difference_orders: NotRequired[dict[str, int]]
    units: NotRequired[dict[str, list[str]]]
    step_seconds: NotRequired[float]
    #: By category, what neural-lam's `get_standardization_dataarray` gave.
    statistics: NotRequired[dict[str, dict[str, Statistic]]]
    #: By category and feature, `Transform.to_json` of the features that have one.
    transforms: NotRequired[dict[str, dict[str, Any]]]
    #: The masks that the transforms name, as `packed_mask` gives them.
    masks: NotRequired[dict[str, str]]
    grid: NotRequired[GridRecord]


def statistics_in(record: Record) -> dict[str, xr.Dataset]:
    """Return by category what `get_standardization_dataarray` gave in training, bit for bit."""
    return {
        category: xr.Dataset(
            {name: (each["dims"], np.array(each["values"], each["dtype"])) for name, each in stored.items()},
            {f"{category}_feature": record["features"][category]},
        )
        for category, stored in record["statistics"].items()
    }


def packed_mask(mask: Array) -> str:
    return base64.b64encode(np.packbits(mask).tobytes()).decode()


def masks_of(record: Record, size: int) -> dict[str, Array]:
    """Return the recorded masks of a grid that has `size` points."""
    return {
        name: np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8), count=size).astype(bool)
        for name, text in record.get("masks", {}).items()
    }


def record_in(checkpoint: Mapping[str, Any]) -> Record | None:
    """Return a checkpoint's record, or None if plain neural-lam wrote it."""
    record: Record | None = checkpoint.get(KEY)
    if record and record.get("format_version", 1) > VERSION:
        raise ConfigError("The checkpoint was written by a later virtual-mdp.", "Upgrade virtual-mdp.")
    return record


def read_record(path: Path) -> Record | None:
    return record_in(_read_plain_values(path))


def describe_checkpoint(path: Path) -> dict[str, Any]:
    """Return what `vmdp info --json` prints of a checkpoint."""
    checkpoint = _read_plain_values(path)
    record = record_in(checkpoint)
    if record is None:
        raise ConfigError(
            "does not record its features.",
            "Only checkpoints that `vmdp lam train_model` wrote do.",
            where=path,
        )
    progress = {key: checkpoint.get(key) for key in ("epoch", "global_step")}
    return {"name": str(path), "kind": "checkpoint", **progress, **record}


class _Ignored:
    """Stands for every class, function and object that a pickle names. It takes anything, and keeps none."""

    def __init__(self, *arguments: object, **keywords: object) -> None: ...

    __setstate__ = __setitem__ = extend = __init__


class _PlainUnpickler(pickle.Unpickler):
    """Gives lists, mappings, text and numbers. Nothing that the file names is imported or run."""

    def find_class(self, module: str, name: str) -> type:
        # A pickle may set the attributes of a class, so it gets one of its own.
        return type("Ignored", (_Ignored,), {})

    def persistent_load(self, weights: object) -> None: ...


def _read_plain_values(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise ConfigError("there is no such file.", "Check the path.", where=path)
    try:
        with zipfile.ZipFile(path) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as file:
                checkpoint = _PlainUnpickler(file).load()
    except Exception as error:
        raise ConfigError(
            f"cannot be read as a checkpoint of weights and settings ({type(error).__name__}).",
            "Check that it is whole, and that neural-lam wrote it.",
            where=path,
        ) from error
    return checkpoint if isinstance(checkpoint, dict) else {}
