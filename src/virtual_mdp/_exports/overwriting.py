"""What an export may replace: an earlier export, a dataset of the same format, or an empty directory."""

import os
from pathlib import Path

from .._core.errors import ConfigError
from .._plan.notes import NOTES_ATTRIBUTE
from .._storage.disk.atomic import refuse_existing
from .._storage.safety.replaceable import dataset_at, refuse_unless_written_by, root_attributes
from .side_directories import data_directory_of
from .writers.format_choice import EXPORT_FORMATS


def check_replaceable(target: Path, yaml_path: Path | None, format_name: str, overwrite: bool) -> None:
    """Raise unless both paths are free, or `overwrite` is set and replacing them loses nothing else."""
    if yaml_path:
        refuse_unless_written_by("vmdp export", yaml_path)
        refuse_existing(yaml_path, overwrite)
    refuse_existing(target, overwrite)
    if os.path.lexists(target) and (objection := _objection(target, format_name)):
        raise ConfigError(
            f"{target} is not replaced, even with --overwrite: {objection}.",
            "Choose another name, or move away what you want to keep and delete the rest yourself.",
        )


def _objection(target: Path, format_name: str) -> str | None:
    is_empty = not os.listdir(target) if target.is_dir() else data_directory_of(target) is not None
    if is_empty:
        return None
    written_format = "zarr" if EXPORT_FORMATS[format_name].is_plain_zarr else format_name
    found = dataset_at(target)
    if found is None or (found.format != written_format and NOTES_ATTRIBUTE not in root_attributes(target)):
        return f"it is neither an earlier export nor a dataset in the {written_format} format"
    return f"besides a dataset it holds {found.foreign}" if found.foreign else None
