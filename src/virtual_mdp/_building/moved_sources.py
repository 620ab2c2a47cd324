"""Telling that two direct builds are of the very same data, wherever its files lie."""

import copy
import json
from pathlib import Path
from typing import Any

import numpy as np

from .._core.digests import digest
from .._core.errors import VirtualMDPError
from .._datastore.builds.build_directory import INDEX, LEDGER, Build, open_build_dataset
from .._formats.cf.default_fill import without_unused_masking
from .._integrity.chunks.plan_checksums import plan_checksum
from .._integrity.chunks.working_ledger import WorkingLedger
from .._operations.label_arrays import same_labels
from .._plan.plan import Plan, all_features
from .._plan.used_runs import used_runs
from .._storage.disk.build_files import read_build_file

_KEYS_OF_PLACES = ("path", "storage_options", "coords_from", "interior_dataset_config_path")


def content_digest(made_from: object, plan: Plan, ledger: WorkingLedger) -> str:
    """Hash the config without its paths, and the labels, units and stored bytes of every field."""
    features = all_features(plan)
    fields = [
        digest(ledger.field_ids(used.run, used.leading, used.steps).ids) for used in used_runs(features)
    ]
    units = [feature.attrs.get("units") for feature in features]
    return digest(_without_paths(made_from), plan_checksum(plan), units, fields)


def is_of_the_same_data(previous: Build, made_from: object, plan: Plan, directory: Path) -> bool:
    """Judge a build of 0.1, which has no such digest.

    `directory` has the new build's index and ledger, and `plan` is what it serves.
    """
    recipes = map(_without_paths, (previous.manifest["made_from"], made_from))
    if previous.ledger is None or len(set(recipes)) > 1:
        return False
    try:
        contents = {_content_of(build, previous.config) for build in (previous.directory, directory)}
        earlier = open_build_dataset(previous.directory).plan
    except VirtualMDPError:
        return False
    return len(contents) == 1 and _have_the_same_labels(earlier, plan)


def _without_paths(made_from: Any) -> str:
    config = copy.deepcopy(made_from["config"])
    for keys in (*config["inputs"].values(), config["output"].get("domain_cropping") or {}):
        for key in _KEYS_OF_PLACES:
            keys.pop(key, None)
    return digest({**made_from, "config": config})


def _content_of(build: Path, config: Path) -> str:
    """Hash the checksums, and how the variables decode. A ledger is in an order that depends on the paths."""
    checksums = read_build_file(build / LEDGER, config)[1]["checksums"]
    series = (read_build_file(path, config) for path in sorted((build / INDEX).iterdir()))
    layouts = [
        [without_unused_masking(json.loads(text)) for text in texts]
        for texts, columns in series
        if "layouts" in columns
    ]
    return digest(np.sort(checksums), layouts)


def _have_the_same_labels(earlier: Plan, plan: Plan) -> bool:
    return all(
        name in earlier.coords and same_labels(earlier.coords[name], plan.coords[name])
        for name in (*plan.dims, *plan.grid.identifying)
    )
