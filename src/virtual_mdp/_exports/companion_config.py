"""The mdp config beside a `linked` or `copy` export, through which stock neural-lam opens it."""

import os
from pathlib import Path

from .._config.yaml_writing import dump_yaml
from .._plan.features import GRID
from .._plan.plan import Plan
from .._storage.atomic import write_file
from .._storage.urls import without_secrets

_HEADER = """\
# Written by `vmdp export`, so that neural-lam opens the zarr dataset beside it with `kind: mdp`.
# Never run mllam-data-prep on this file: it would delete that dataset, and could not make it again.
"""


def write_companion_config(plan: Plan, yaml_path: Path, dataset_path: Path) -> None:
    write_file(yaml_path, _companion_config_text(plan).encode())
    # neural-lam warns of a dataset that is older than its config.
    os.utime(dataset_path)


def _companion_config_text(plan: Plan) -> str:
    """Write no more than mdp's config classes demand and neural-lam reads."""
    first_category = next(iter(plan.categories.values()))
    output: dict[str, object] = {
        "variables": {
            name: [*category.dims, category.feature_dim] for name, category in plan.categories.items()
        }
    }
    if plan.splits:
        splits = {name: {"start": start, "end": end} for name, (start, end) in plan.splits.items()}
        output["splitting"] = {"dim": plan.time_dim, "splits": splits}
    placeholder_input = {
        "path": "this-dataset-was-exported-and-has-no-source",
        "dims": list(plan.grid_axes),
        "variables": first_category.names or ["none"],
        "dim_mapping": {GRID: {"method": "stack", "dims": list(plan.grid_axes)}},
        "target_output_variable": first_category.name,
    }
    version = str(plan.coords.attrs.get("dataset_version", "v0.1.0"))
    document = {
        "schema_version": "v0.6.0",
        "dataset_version": version,
        "output": output,
        "inputs": {"export": placeholder_input},
    }
    return _HEADER + dump_yaml({**document, "extra": without_secrets(plan.extra)})
