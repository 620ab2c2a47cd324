"""`vmdp export`: choosing the format, staging the export, and putting it in place."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._config.paths import locate
from .._core.errors import ChangedError, ConfigError, suggest
from .._core.tasks import open_runner
from .._core.text import command_text, size_text
from .._datastore.datastore import Datastore
from .._datastore.resolve import open_datastore
from .._datastore.write_protection import refuse_overlap, refuse_overlaps
from .._evidence.outline import all_features
from .._plan.plan import Plan
from .._reading.damage import Inspection
from .._reading.reader import Reader
from .._storage.atomic import disk_bytes, write_file, writing_to
from .._storage.remote import RemoteFile
from .._storage.urls import is_url
from .._writing.copying import copy_chunks
from .._writing.layout import new_layout, training_layout
from .._writing.skeleton import notes_of, write_skeleton
from .alignment import Arrangement, arrange
from .chunk_references import pins_of
from .directory_writers import COPY, LINKED, mdp_config_text
from .icechunk_writer import ICECHUNK
from .kerchunk_writer import KERCHUNK, PARQUET_SUFFIXES
from .overwriting import check_replaceable
from .placement import copied_chunks_of, put_in_place, staging_for
from .writer import Format, Staged

_FORMATS = {"kerchunk": KERCHUNK, "icechunk": ICECHUNK, "linked": LINKED, "copy": COPY}
_SUFFIXES = {
    "kerchunk": (".json", *PARQUET_SUFFIXES),
    "icechunk": (".icechunk",),
    "linked": (".zarr",),
    "copy": (".zarr",),
}


class Options(NamedTuple):
    format: str | None = None
    copy_cut_chunks: bool = False
    overwrite: bool = False
    chunks: Mapping[str, int] | None = None
    shards: Mapping[str, int] | None = None  # empty for none
    codec: str | None = None


class Exported(NamedTuple):
    summary: str
    code: str


def export(config: object, given: str, options: Options, scheduler: Any = None) -> Exported:
    location = locate(given, Path.cwd(), "The target")
    if is_url(location):
        raise ConfigError(
            "The target is a URL, but an export is written to a file system.",
            "Export it there, then upload it.",
        )
    target = Path(location)
    name = _format_name(target, options)
    chosen, datastore = _FORMATS[name], open_datastore(config).warn()
    plan = datastore.described_plan
    yaml_path = target.with_suffix(".yaml") if name in ("linked", "copy") else None
    with writing_to(target):
        refuse_overlaps([target, *copied_chunks_of(target)], datastore, "The target")
        if yaml_path:
            refuse_overlap(yaml_path, datastore, "The export's YAML file")
        check_replaceable(target, yaml_path, name, options.overwrite)
    arrangements = {category: _arrange(plan, category, chosen, options) for category in plan.categories}
    if chosen.needs and not options.copy_cut_chunks:
        _refuse_cuts(datastore, name, arrangements)

    if chosen.needs:
        _refuse_changed_data(datastore)
    pins = pins_of(arrangements)
    with writing_to(target), staging_for(target) as staging, open_runner(scheduler) as runner:
        directory = staging.directory / "dataset"
        layouts = {category: one.layout for category, one in arrangements.items()}
        notes = notes_of(
            plan,
            datastore.fingerprint,
            caveats=datastore.caveats(),
            own_grid=datastore.own_grid,
            n_boundary_points=datastore.n_boundary_points,
            fill_missing=any(block.fill_missing for one in arrangements.values() for block in one.blocks),
            refers_to=[] if name == "linked" else [pin.to_json() for pin in pins],
        )
        write_skeleton(plan, notes, directory, layouts, chosen.needs.zarr_format if chosen.needs else 3)
        for category, one in arrangements.items():
            if one.cut:
                copy_chunks(Reader.of(plan, category), directory / category, one.layout, runner, one.cut)
        written = chosen.write(Staged(target, directory, arrangements, _remote_options(arrangements)))
        for pin in pins:
            pin.check()
        own_bytes = sum(
            disk_bytes(path, unshared_only=True) for path in (written.path, *written.beside.values())
        )
        # Again, since an export may take hours, in which others can put files there.
        check_replaceable(target, yaml_path, name, options.overwrite)
        put_in_place(written, target, staging)
        if yaml_path:
            write_file(yaml_path, mdp_config_text(plan).encode())
            # neural-lam warns of a dataset that is older than its config.
            os.utime(target)
    also = f" and {yaml_path.name}" if yaml_path else ""
    return Exported(
        f"Wrote {target}{also} ({name}, {size_text(own_bytes)} of its own).\n{chosen.advice}", written.code
    )


def _format_name(target: Path, options: Options) -> str:
    fitting = [name for name, suffixes in _SUFFIXES.items() if target.suffix.lower() in suffixes]
    name = options.format or (fitting[0] if len(fitting) == 1 else None)
    if name is None:
        choice = (
            "`--format linked` (hard links) or `--format copy`"
            if fitting
            else "--format, or end it in .json, .parquet or .icechunk"
        )
        raise ConfigError(f"The format of {target} does not follow from its name.", f"Give {choice}.")
    if name not in _FORMATS:
        raise ConfigError(f"The format '{name}' is not known.", f"{suggest(name, _FORMATS)}")
    if name not in fitting and (name != "icechunk" or _SUFFIXES["kerchunk"].count(target.suffix.lower())):
        raise ConfigError(
            f"{target} is not a name for the {name} format.", f"End it in {' or '.join(_SUFFIXES[name][:2])}."
        )
    if name != "copy" and (options.chunks or options.shards is not None or options.codec):
        raise ConfigError(
            f"The {name} format keeps the base's chunks and codec.",
            "Leave those options out, or use `--format copy`.",
        )
    return name


def _arrange(plan: Plan, name: str, chosen: Format, options: Options) -> Arrangement:
    category = plan.categories[name]
    if chosen.needs:
        return arrange(plan, category, chosen.needs)
    dims = [*plan.dims, *(one.feature_dim for one in plan.categories.values())]
    for option, sizes in (("chunks", options.chunks), ("shards", options.shards)):
        for dim, size in (sizes or {}).items():
            if dim not in dims:
                raise ConfigError(
                    f"{option} names '{dim}', which is not a dimension.", f"{suggest(dim, dims)}"
                )
            if not isinstance(size, int) or (size < 1 and size != -1):
                raise ConfigError(
                    f"{option} gives {dim} the size {size}.", "Use a whole number from 1 up, or -1 for all."
                )
    codec = options.codec or "blosc-zstd"
    if options.shards is None:
        layout = training_layout(plan, category, options.chunks, codec)
    else:
        layout = new_layout(plan, category, chunks=options.chunks, shards=options.shards, codec=codec)
    steps = np.arange(plan.size(plan.time_dim) if plan.time_dim in category.dims else 1)
    return Arrangement(layout, cut=[(np.arange(len(category.features)), steps)])


def _refuse_cuts(datastore: Datastore, name: str, arrangements: Mapping[str, Arrangement]) -> None:
    lines = [
        f"  {category}: {'; '.join(list(one.reasons)[:4])}. It would take copying {size_text(one.cut_bytes)}."
        for category, one in arrangements.items()
        if one.cut
    ]
    if lines:
        total = sum(one.cut_bytes for one in arrangements.values())
        raise ConfigError(
            "\n".join([f"{datastore.name} cannot be exported as {name} references alone:", *lines]),
            f"Pass --copy-cut-chunks to store those {total:,} bytes (before compression) "
            "and refer to the rest, or use `--format copy`.",
        )


def _refuse_changed_data(datastore: Datastore) -> None:
    """References are made without reading the chunks, which is where a change would otherwise show."""
    if damage := next(Inspection("stamps").damage(all_features(datastore.plan)), None):
        raise ChangedError(
            f"{datastore.name} cannot be exported: {next(iter(damage.causes.values()))}.",
            f"Restore it, or run {command_text('vmdp', 'build', datastore.name)} to take in the change.",
        )


def _remote_options(arrangements: Mapping[str, Arrangement]) -> dict[str, Mapping[str, Any]]:
    files = [pin.file for pin in pins_of(arrangements) if isinstance(pin.file, RemoteFile)]
    return {file.protocol: file.options for file in files}
