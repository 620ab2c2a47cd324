"""What `vmdp dedupe` writes in place of a copy: the config of a view, and the copy's statistics."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..._config.yaml_writing import dump_yaml
from ..._core.errors import ConfigError
from ..._datastore.datastore import Datastore
from ..._datastore.write_protection import refuse_overlaps
from ..._exports.placement import clear_abandoned, put_in_place, staging_for
from ..._exports.writers.writer import Written
from ..._plan.notes import Notes
from ..._storage.disk.atomic import refuse_existing, write_file, writing_to
from ..._storage.safety.replaceable import dataset_at, refuse_unless_written_by, root_attributes
from ..._storage.urls import without_secrets
from ..._writing.skeleton import notes_of, write_skeleton
from ..drafting.init import base_keys
from .dedupe_selection import selection_of

_HEADER = """\
# Written by `vmdp dedupe`, after it compared every value of this view with the copy of the same name.
# It needs the base below and the statistics beside it, and not that copy.
"""


class Replacement(NamedTuple):
    """A copy that may be deleted once `document`, the config of a view of `base`, is written to `output`."""

    copy: Datastore
    base: Datastore
    document: dict[str, object]
    output: Path


def view_document(copy: Datastore, base: Datastore, directory: Path) -> dict[str, object] | None:
    """Return the config of the view of `base` that has the labels of `copy`, or None if there is none."""
    plan = copy.plan
    subsetting = selection_of(plan, base.plan)
    if subsetting is None:
        return None
    splits = {
        name: {"start": start, "end": end}
        for name, (start, end) in plan.splits.items()
        if plan.split_steps(name)
    }
    document: dict[str, object] = {**base_keys(base, directory)}
    if subsetting:
        document["subsetting"] = subsetting
    if splits:
        document["splitting"] = {"dim": plan.time_dim, "splits": splits}
    if extra := without_secrets(plan.extra):
        document["extra"] = extra
    return document


def check_outputs(output: Path, datasets: Sequence[Datastore], overwrite: bool) -> None:
    """Refuse to write the view's config or its statistics over anything that has to stay."""
    statistics = _statistics_path(output)
    for dataset in datasets:
        refuse_overlaps([output, statistics], dataset, "An output")
    clear_abandoned(statistics)
    refuse_unless_written_by("vmdp dedupe", output)
    if os.path.lexists(statistics) and not _holds_only_saved_statistics(statistics):
        raise ConfigError(
            f"{statistics} would be replaced, but holds files that `vmdp dedupe` did not write, "
            "so even --overwrite keeps it.",
            "Choose another directory, or move those files away.",
        )
    for path in (output, statistics):
        refuse_existing(path, overwrite)


def _holds_only_saved_statistics(path: Path) -> bool:
    dataset = dataset_at(path)
    if dataset is None or dataset.foreign:
        return False
    notes = Notes.read(root_attributes(path), str(path))
    return bool(notes and notes.absent_arrays)


def write_replacement(replacement: Replacement) -> None:
    """Write the view's config, and beside it the copy's statistics if it has any."""
    copy, document, output = replacement.copy, replacement.document, replacement.output
    with writing_to(output):
        if any(category.statistics for category in copy.plan.categories.values()):
            statistics = _statistics_path(output)
            _save_statistics(copy, statistics)
            document = {**document, "statistics": {"from": statistics.name}}
        write_file(output, (_HEADER + dump_yaml(document)).encode())


def _statistics_path(output: Path) -> Path:
    return output.with_suffix(".statistics.zarr")


def _save_statistics(copy: Datastore, path: Path) -> None:
    """Write the copy without its data arrays. It takes the place of an earlier one as an export does."""
    with staging_for(path) as staging:
        staged = staging.directory / "dataset"
        notes = replace(notes_of(copy.plan, copy.fingerprint), caveats=copy.caveats())
        write_skeleton(copy.plan, notes, staged, layouts=None)
        put_in_place(Written(staged, code=""), path, staging)
