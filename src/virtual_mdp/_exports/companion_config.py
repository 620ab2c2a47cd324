"""The mdp config beside a `linked` or `copy` export, through which stock neural-lam opens it.

mdp, if it is run on that file, begins by deleting the dataset of the same name. It refuses to do that to a
symlink, so such an export is a link to a directory beside it.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._config.yaml_writing import dump_yaml
from .._core.errors import listing
from .._operations.time_axis import with_leads_as_durations
from .._plan.features import GRID
from .._plan.plan import Plan
from .._storage import suffixes
from .._storage.disk.atomic import write_file
from .._storage.safety.replaceable import is_written_by
from .._storage.urls import without_secrets
from .side_directories import new_data_directory
from .writers.writer import Written

_HEADER = """\
# Written by `vmdp export`, so that neural-lam opens the zarr dataset beside it with `kind: mdp`.
# mllam-data-prep cannot make that dataset. Keep it a symlink, which mllam-data-prep does not delete.
"""


def objection_to_config(plan: Plan, staging: Path) -> str | None:
    """Say why the export must not have a config. `staging` is a directory on its file system."""
    if unevenness := _unevenness(plan):
        return f"stock neural-lam takes all steps for equal, and would train across {unevenness}"
    try:
        (staging / "trial").symlink_to("nothing")
    except OSError:
        return "its file system has no symlinks, which keep mllam-data-prep from deleting an export"
    return None


def _unevenness(plan: Plan) -> str | None:
    if plan.lead_dim:
        # A sample of a forecast lies within one run, so runs may be missing.
        leads = with_leads_as_durations(plan).axis(plan.lead_dim)
        is_even = not leads.is_ordered or len(np.unique(np.diff(leads.comparable))) < 2
        return None if is_even else f"the gaps between the uneven lead times of {plan.lead_dim}"
    splits = [plan.split_steps(split) for split in plan.splits]
    # No sample spans two splits. But neural-lam takes the length of all steps from the first.
    gaps = [
        text
        for before, text in zip(plan.gaps.tolist(), plan.gap_texts(), strict=True)
        if before == 0 or not splits or any(before in steps and before + 1 in steps for steps in splits)
    ]
    return f"the gap in time from {listing(gaps, most=3)}" if gaps else None


def behind_a_link(written: Written, target: Path) -> Written:
    """Return the export as a symlink, with its dataset in a new directory beside the target."""
    directory, link = new_data_directory(target), written.path.with_name("link")
    link.symlink_to(directory.name)
    return written._replace(path=link, beside={directory: written.path})


@contextlib.contextmanager
def replacing_config(target: Path, text: str | None) -> Iterator[None]:
    """Give the export that the block puts at `target` this config, or none.

    An earlier export's config goes first, so that it never lies beside the new dataset.
    """
    path = target.with_suffix(".yaml")
    is_earlier = target.suffix.lower() == suffixes.ZARR and is_written_by("vmdp export", path)
    old_text, old_export = path.read_text("utf-8") if is_earlier else None, _inode(target)
    try:
        if is_earlier and old_text != text:
            path.unlink()
        yield
    finally:
        is_replaced = _inode(target) not in (None, old_export)
        if (wanted := text if is_replaced else old_text) and (is_replaced or not path.exists()):
            write_file(path, wanted.encode())
            # neural-lam warns of a dataset that is older than its config.
            with contextlib.suppress(OSError):
                os.utime(target)


def _inode(path: Path) -> int | None:
    return path.lstat().st_ino if os.path.lexists(path) else None


def companion_config_text(plan: Plan) -> str:
    """Return the config, with no more than mdp's classes demand and neural-lam reads."""
    first_category = next(iter(plan.categories.values()))
    output: dict[str, object] = {
        "variables": {name: list(category.array_dims) for name, category in plan.categories.items()}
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
