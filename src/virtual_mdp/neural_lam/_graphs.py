"""Checking that a graph was made for a datastore's grid, and letting a mesh reach beyond that grid."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from neural_lam.datastore.base import BaseDatastore

from .._core.digests import digest
from .._core.errors import ConfigError
from .._storage.disk.atomic import write_file

_GRID_RECORD_FILE, _EDGES_FILE = "vmdp-grid.json", "m2g_edge_index.pt"


def graph_directory(datastore: BaseDatastore, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ConfigError(
            f"The graph's name is '{name}', which leads out of this grid's graphs.", "Give a plain name."
        )
    return Path(datastore.root_path) / "graph" / name


def exists(directory: Path) -> bool:
    return (directory / _EDGES_FILE).exists()


def _grid_record(datastore: BaseDatastore, directory: Path) -> dict[str, str]:
    # The hash of the edges makes the record void once stock neural-lam writes another graph here.
    return {
        "grid": digest(datastore.get_xy("state", stacked=True)),
        "edges": digest((directory / _EDGES_FILE).read_bytes()),
    }


def record_grid(datastore: BaseDatastore, directory: Path) -> None:
    """Note beside a new graph which grid it was made for."""
    write_file(directory / _GRID_RECORD_FILE, json.dumps(_grid_record(datastore, directory)).encode())


def mismatch(datastore: BaseDatastore, directory: Path) -> str | None:
    """Say why the graph does not fit the datastore. Without a record, only the grid's size is compared."""
    points = len(torch.load(directory / _EDGES_FILE, weights_only=True)[1].unique())
    if points != datastore.num_grid_points:
        return f"the graph {directory} is for {points:,} grid points, not {datastore.num_grid_points:,}"
    try:
        recorded = json.loads((directory / _GRID_RECORD_FILE).read_bytes())
    except (OSError, ValueError):
        return None
    current = _grid_record(datastore, directory)
    is_of_another_grid = recorded.get("edges") == current["edges"] and recorded.get("grid") != current["grid"]
    return f"the graph {directory} is for another grid of the same size" if is_of_another_grid else None


def count_every_receiver(
    stock: Callable[..., Any], layer: Any, send_rep: Any, rec_rep: Any, *arguments: Any, **keywords: Any
) -> Any:
    """Wrap a layer's `forward`, to correct its count of receivers if the last ones have no edge.

    That happens where a mesh reaches beyond the grid. Senders are numbered after the receivers, so they move
    up by the nodes that were missed.
    """
    if (missed := rec_rep.shape[-2] - int(layer.num_rec)) > 0:
        with torch.inference_mode(False):
            senders, receivers = layer.edge_index
            layer.edge_index = torch.stack([senders + missed, receivers])
            layer.num_rec = layer.num_rec + missed
    return stock(layer, send_rep, rec_rep, *arguments, **keywords)
