"""`vmdp export`: checking the request, staging the export, and putting it in place."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from .._config.paths import locate
from .._config.yaml_writing import inline_yaml
from .._core.errors import ChangedError, ConfigError, warn
from .._core.tasks import Runner, open_runner
from .._core.text import command_text, size_text
from .._datastore.datastore import Datastore
from .._datastore.graph_roots import as_trained_on, graph_root
from .._datastore.opening import open_datastore
from .._datastore.write_protection import refuse_overlap, refuse_overlaps
from .._integrity.chunks.damage import DamageSearch
from .._integrity.metadata.metadata_checks import MetadataCheck
from .._plan.chunking.stated_constants import confirm_constants
from .._plan.notes import Notes
from .._plan.plan import Plan, all_features
from .._reading.reader import Reader
from .._storage.disk.atomic import writing_to
from .._storage.remote.remote_files import RemoteFile
from .._storage.urls import is_url
from .._writing.copying import Target, copy_chunks
from .._writing.skeleton import notes_of, write_skeleton
from .arranging.alignment import Arrangement, arrange
from .arranging.copy_arrangement import arrange_copy
from .companion_config import behind_a_link, companion_config_text, objection_to_config, replacing_config
from .overwriting import check_replaceable
from .placement import clear_abandoned, put_in_place, staging_for
from .side_directories import side_directories_of
from .writers.format_choice import EXPORT_FORMATS, choose_format
from .writers.writer import Staged


class Options(NamedTuple):
    format: str | None = None
    copy_cut_chunks: bool = False
    overwrite: bool = False
    chunks: Mapping[str, int] | None = None
    shards: Mapping[str, int] | None = None  # None asks for the default shards, and {} for no shards.
    codec: str | None = None


class Exported(NamedTuple):
    summary: str
    code: str  # Python that opens the export


def export(config: object, target_name: str, options: Options, scheduler: object = None) -> Exported:
    """Write the export beside its target, and move it there only once it is whole."""
    target = _local_target(target_name)
    format_name = choose_format(target, options.format)
    _refuse_options_of_a_copy(format_name, options)
    export_format = EXPORT_FORMATS[format_name]
    # Plain zarr has a message of its own for the gaps that matter.
    datastore = open_datastore(config).warn(of_gaps=not export_format.is_plain_zarr)
    datastore.require_statistics()
    plan = datastore.described_plan
    yaml_path = target.with_suffix(".yaml") if export_format.is_plain_zarr else None
    with writing_to(target):
        refuse_overlaps([target, *side_directories_of(target)], datastore, "The target")
        if yaml_path:
            refuse_overlap(yaml_path, datastore, "The export's YAML file")
        clear_abandoned(target)
        check_replaceable(target, yaml_path, format_name, options.overwrite)

    if needs := export_format.needs:
        arrangements = {name: arrange(plan, category, needs) for name, category in plan.categories.items()}
        if not options.copy_cut_chunks:
            _refuse_cuts(datastore, format_name, arrangements)
        _refuse_changed_data(datastore)
        confirm_constants(plan.runs())
    else:
        arrangements = {
            name: arrange_copy(plan, category, options.chunks, options.shards, options.codec)
            for name, category in plan.categories.items()
        }
    blocks = [block for arrangement in arrangements.values() for block in arrangement.blocks]
    metadata_checks = list(dict.fromkeys(check for block in blocks for check in block.array.metadata_checks))
    notes = replace(
        notes_of(plan, datastore.fingerprint),
        caveats=datastore.caveats(),
        own_grid=datastore.own_grid,
        n_boundary_points=datastore.n_boundary_points,
        fill_missing=any(block.fill_missing for block in blocks),
        refers_to=[] if export_format.is_plain_zarr else [check.to_json() for check in metadata_checks],
    )

    with writing_to(target), staging_for(target) as staging, open_runner(scheduler) as runner:
        has_config = yaml_path is not None and _may_have_config(plan, target, staging.directory)
        staged = Staged(target, staging.directory / "dataset", arrangements, _remote_options(metadata_checks))
        _write_staged_dataset(staged, plan, notes, needs.zarr_format if needs else 3, runner)
        written = export_format.write(staged)
        for check in metadata_checks:
            check.run()
        size = size_text(written.unshared_bytes())
        # This is checked again because an export may take hours, in which others can put files there.
        check_replaceable(target, yaml_path, format_name, options.overwrite)
        with replacing_config(target, companion_config_text(plan) if has_config else None):
            put_in_place(behind_a_link(written, target) if has_config else written, target, staging)

    outputs = f"{target} and {target.with_suffix('.yaml').name}" if has_config else str(target)
    lines = [f"Wrote {outputs} ({format_name}, {size} of its own).", export_format.advice]
    if has_config:
        lines += filter(None, [_advice_on_moving(target), _advice_on_graphs(datastore, target)])
    return Exported("\n".join(lines), written.code)


def _may_have_config(plan: Plan, target: Path, staging: Path) -> bool:
    if objection := objection_to_config(plan, staging):
        warn(
            f"{target} gets no YAML file for `kind: mdp`, since {objection}. Train on it through "
            "a virtual config and `vmdp lam train_model`."
        )
    return objection is None


def _advice_on_moving(target: Path) -> str:
    return (
        f"{target.name} is a link to {os.readlink(target)}, so that mllam-data-prep cannot delete it. "
        f"Move, copy, archive or delete all of {target.stem}.* together."
    )


def _advice_on_graphs(datastore: Datastore, target: Path) -> str | None:
    """Say how to keep using the datastore's graphs, unless they lie beside the export already."""
    graphs = graph_root(datastore, as_trained_on(datastore.plan).grid) / "graph"
    if graphs == target.with_name("graph"):
        return None
    return (
        f"To keep using the graphs in {graphs}, train on a view of it with "
        f"`graph_path: {inline_yaml(str(datastore.graph_home))}`. Under `kind: mdp`, run "
        f"{command_text('ln', '-s', graphs, target.with_name('graph'))}."
    )


def _local_target(target_name: str) -> Path:
    location = locate(target_name, Path.cwd(), "The target")
    if is_url(location):
        raise ConfigError(
            "The target is a URL, but an export is written to a file system.",
            "Export it there, then upload it.",
        )
    return Path(location)


def _refuse_options_of_a_copy(format_name: str, options: Options) -> None:
    if format_name != "copy" and (options.chunks or options.shards is not None or options.codec):
        raise ConfigError(
            f"The {format_name} format keeps the base's chunks and codec.",
            "Leave those options out, or use `--format copy`.",
        )


def _write_staged_dataset(staged: Staged, plan: Plan, notes: Notes, zarr_format: int, runner: Runner) -> None:
    """Write the metadata, the small variables, and the chunks that cannot be referred to."""
    layouts = {name: arrangement.layout for name, arrangement in staged.arrangements.items()}
    write_skeleton(plan, notes, staged.directory, layouts, zarr_format)
    targets = [
        Target(Reader.of(plan, name), staged.directory / name, arrangement.layout, arrangement.cut)
        for name, arrangement in staged.arrangements.items()
    ]
    copy_chunks(targets, runner)


def _refuse_cuts(datastore: Datastore, format_name: str, arrangements: Mapping[str, Arrangement]) -> None:
    lines = [
        f"  {category}: {'; '.join(list(arrangement.reasons)[:4])}. "
        f"It would take copying {size_text(arrangement.cut_bytes)}."
        for category, arrangement in arrangements.items()
        if arrangement.cut
    ]
    if lines:
        total_bytes = sum(arrangement.cut_bytes for arrangement in arrangements.values())
        raise ConfigError(
            "\n".join([f"{datastore.name} cannot be exported as {format_name} references alone:", *lines]),
            f"Pass --copy-cut-chunks to store those {total_bytes:,} bytes (before compression) "
            "and refer to the rest, or use `--format copy`.",
        )


def _refuse_changed_data(datastore: Datastore) -> None:
    """Look for changed chunks now, since references are made without the reads that would show them."""
    if damage := next(DamageSearch("stamps").damage(all_features(datastore.plan)), None):
        raise ChangedError(
            f"{datastore.name} cannot be exported: {next(iter(damage.causes.values()))}.",
            f"Restore it, or run {command_text('vmdp', 'build', datastore.file)} to take in the change.",
        )


def _remote_options(metadata_checks: Sequence[MetadataCheck]) -> dict[str, Mapping[str, Any]]:
    return {
        check.file.protocol: check.file.options
        for check in metadata_checks
        if isinstance(check.file, RemoteFile)
    }
