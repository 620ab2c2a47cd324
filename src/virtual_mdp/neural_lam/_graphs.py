"""Telling whether a graph was made for a datastore's grid."""

import json
from pathlib import Path
from typing import Any

import torch

from .._core.arrays import digest
from .._core.errors import ConfigError
from .._storage.atomic import write_file

_STAMP, _EDGES = "vmdp-grid.json", "m2g_edge_index.pt"


def graph_directory(datastore: Any, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ConfigError(
            f"The graph's name is '{name}', which leads out of this grid's graphs.", "Give a plain name."
        )
    return Path(datastore.root_path) / "graph" / name


def exists(directory: Path) -> bool:
    return (directory / _EDGES).exists()


def _description(datastore: Any, directory: Path) -> dict[str, Any]:
    # With the edges' own hash, the stamp is void once stock neural-lam writes another graph here.
    return {
        "grid": digest(datastore.get_xy("state", stacked=True)),
        "edges": digest((directory / _EDGES).read_bytes()),
    }


def stamp(datastore: Any, directory: Path) -> None:
    write_file(directory / _STAMP, json.dumps(_description(datastore, directory)).encode())


def misfit(datastore: Any, directory: Path) -> str | None:
    points = len(torch.load(directory / _EDGES, weights_only=True)[1].unique())
    if points != datastore.num_grid_points:
        return f"the graph {directory} is for {points:,} grid points, not {datastore.num_grid_points:,}"
    try:
        then = json.loads((directory / _STAMP).read_bytes())
    except (OSError, ValueError):
        return None
    now = _description(datastore, directory)
    is_other = then.get("edges") == now["edges"] and then.get("grid") != now["grid"]
    return f"the graph {directory} is for another grid of the same size" if is_other else None
