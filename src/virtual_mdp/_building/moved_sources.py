"""Telling that a new direct build is of the previous one's very data, found under other paths."""

from pathlib import Path
from typing import Any

import numpy as np

from .._core.digests import digest
from .._core.errors import VirtualMDPError
from .._datastore.build_directory import DATASET, INDEX, LEDGER, Build
from .._formats.mdp_dataset import open_mdp_dataset
from .._operations.label_arrays import same_labels
from .._plan.plan import Plan
from .._storage.build_files import read_build_file
from .._storage.stores import DirectoryStore


def is_of_the_same_data(previous: Build, made_from: object, plan: Plan, directory: Path) -> bool:
    """`directory` has the new build's index and ledger, and `plan` is what it serves."""
    recipes = map(_without_paths, (previous.manifest["made_from"], made_from))
    if previous.ledger is None or len(set(recipes)) > 1:
        return False
    try:
        contents = {_content_of(build, previous.config) for build in (previous.directory, directory)}
        earlier = open_mdp_dataset(DirectoryStore(str(previous.directory / DATASET), {})).plan
    except VirtualMDPError:
        return False
    return len(contents) == 1 and _have_the_same_labels(earlier, plan)


def _without_paths(made_from: Any) -> str:
    inputs = {name: {**keys, "path": None} for name, keys in made_from["config"]["inputs"].items()}
    return digest({**made_from, "config": {**made_from["config"], "inputs": inputs}})


def _content_of(build: Path, config: Path) -> str:
    """Hash the checksums, and how the variables decode. A ledger is in an order that depends on the paths."""
    checksums = read_build_file(build / LEDGER, config)[1]["checksums"]
    series = (read_build_file(path, config) for path in sorted((build / INDEX).iterdir()))
    return digest(np.sort(checksums), [layouts for layouts, columns in series if "layouts" in columns])


def _have_the_same_labels(earlier: Plan, plan: Plan) -> bool:
    return all(
        name in earlier.coords and same_labels(earlier.coords[name], plan.coords[name])
        for name in (*plan.dims, *plan.grid.identifying)
    )
