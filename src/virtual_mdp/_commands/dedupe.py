"""`vmdp dedupe`: proving which copies a view can replace. It deletes nothing."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._config.loading import load_config, reference_to
from .._config.mdp_config import MdpConfig
from .._config.virtual_config import virtual_config
from .._config.yaml_text import parse_yaml
from .._config.yaml_writing import dump_yaml
from .._core.errors import ConfigError
from .._core.tasks import Runner
from .._core.text import size_text
from .._datastore import views
from .._datastore.datastore import Datastore
from .._datastore.resolve import open_datastore
from .._datastore.write_protection import refuse_overlaps
from .._formats.mdp_dataset import MdpDataset
from .._plan.notes import Notes
from .._storage.atomic import disk_bytes, refuse_existing, remove, unique_name, write_file, writing_to
from .._storage.places import plainly_spelled
from .._storage.replaceable import dataset_at, refuse_unless_written_by, root_attributes
from .._storage.urls import is_url, without_secrets
from .._writing.skeleton import notes_of, write_skeleton
from .deletion import are_the_same, doubt_of_distinctness, uncompared_content
from .equivalence import first_difference, selection_of
from .init import base_keys
from .verify import Verdict

_HEADER = """\
# Written by `vmdp dedupe`, after it compared every value of this view with the copy of the same name.
# It needs the base below and the statistics beside it, and not that copy.
"""


class _Replacement(NamedTuple):
    """A copy that may be deleted once `document`, the config of a view of `base`, is written to `output`."""

    copy: Datastore
    base: Datastore
    document: dict[str, Any]
    output: Path


def dedupe(given: Sequence[str], directory: Path, overwrite: bool) -> Verdict:
    # Largest first, and only ever as a view of one that stays. So no two can replace each other.
    datasets = sorted(_open_each_once(given), key=lambda dataset: -dataset.plan.nbytes)
    kept: list[Datastore] = []
    replacements: list[_Replacement] = []
    lines, freed, is_sound = [], 0, True
    for copy in datasets:
        objections = []
        for candidate in _candidates(copy, kept, directory):
            _refuse_repeated_name(candidate.output, replacements)
            _check_outputs(candidate.output, datasets, overwrite)
            if objection := _objection(candidate, datasets):
                objections.append(f"{copy.plan.name} {objection}. Keep it.")
                continue
            replacements.append(candidate)
            freed += (size := _freed_bytes(copy))
            lines.append(
                f"{copy.plan.name} equals a view of {candidate.base.plan.name} in every value. "
                f"{candidate.output} replaces it: {size_text(size)}."
            )
            break
        else:
            kept.append(copy)
            lines += objections or [f"{copy.plan.name} is not a subset of another. Keep it."]
            is_sound = is_sound and not objections
    # Written last, so that a refusal leaves nothing behind.
    for replacement in replacements:
        _write(replacement.copy, replacement.document, replacement.output)
    lines.append(f"{size_text(freed)} ({freed:,} bytes) can be freed. Nothing was deleted.")
    return Verdict("\n".join(lines), is_sound)


def _candidates(copy: Datastore, bases: Sequence[Datastore], directory: Path) -> Iterator[_Replacement]:
    """A view of each base that has all the copy's labels. No values are compared yet."""
    name = _location(copy).rstrip("/").rpartition("/")[2].removesuffix(".zip").removesuffix(".zarr")
    for base in bases:
        if document := _view(copy, base, directory):
            yield _Replacement(copy, base, document, directory / f"{name}.yaml")


def _objection(candidate: _Replacement, datasets: Sequence[Datastore]) -> str | None:
    """Why the copy must stay, as a sentence about it without its subject."""
    copy, base = candidate.copy, candidate.base
    # Any of the others may stay, and have views made of it, so none may go with the copy.
    others = [dataset for dataset in datasets if dataset is not copy]
    doubts = [doubt_of_distinctness(_stored(copy), _stored(other)) for other in others]
    if reasons := [reason for reason in (*doubts, uncompared_content(_stored(copy))) if reason]:
        return f"may be a copy of {base.plan.name}, but {'; and '.join(reasons)}"
    if difference := _difference(copy, base, candidate.document, candidate.output):
        return f"nearly matches {base.plan.name}, but {difference}"
    return None


def _freed_bytes(copy: Datastore) -> int:
    location = _location(copy)
    return 0 if is_url(location) else disk_bytes(Path(location).resolve(), unshared_only=True)


def _stored(datastore: Datastore) -> MdpDataset:
    assert datastore.dataset is not None
    return datastore.dataset


def _location(datastore: Datastore) -> str:
    return _stored(datastore).group.store.name


def _open_each_once(given: Sequence[str]) -> list[Datastore]:
    """Of several names for one dataset, the first counts."""
    datasets: list[Datastore] = []
    for dataset in map(_open, given):
        if not any(are_the_same(_stored(dataset), _stored(known)) for known in datasets):
            datasets.append(dataset)
    if len(datasets) < 2:
        raise ConfigError(
            f"dedupe needs at least two different datasets, but was given only {_location(datasets[0])}.",
            "Name the full dataset and its suspected copies.",
        )
    return datasets


def _open(path: str) -> Datastore:
    location = reference_to(path).dataset
    datastore = open_datastore(plainly_spelled(location) if location and is_url(location) else path)
    store = datastore.dataset and datastore.dataset.group.store
    # A dataset of references could be kept in place of the very copy that it points into.
    if not store or not store.holds_its_bytes or _has_symlinks(store.name):
        raise ConfigError(
            f"{datastore.name} does not hold its own bytes.", "Give dedupe only physical zarr datasets."
        )
    beside = Path(store.name).with_suffix(".yaml")
    if datastore.config is None and store.name.endswith(".zarr") and beside.is_file():
        with contextlib.suppress(ConfigError):
            if isinstance(load_config(beside), MdpConfig):
                return open_datastore(beside)
    return datastore


def _has_symlinks(location: str) -> bool:
    inside = (
        os.path.join(root, name)
        for root, directories, files in os.walk(location)
        for name in directories + files
    )
    return any(map(os.path.islink, inside))


def _view(copy: Datastore, base: Datastore, directory: Path) -> dict[str, Any] | None:
    subsetting, plan = selection_of(copy.plan, base.plan), copy.plan
    if subsetting is None:
        return None
    splits = {
        name: {"start": start, "end": end}
        for name, (start, end) in plan.splits.items()
        if plan.split_steps(name)
    }
    keys: dict[str, Any] = {
        "subsetting": subsetting,
        "splitting": splits and {"dim": plan.time_dim, "splits": splits},
        "extra": without_secrets(plan.extra),
    }
    return {**base_keys(base, directory), **{key: value for key, value in keys.items() if value}}


def _refuse_repeated_name(output: Path, replacements: Sequence[_Replacement]) -> None:
    if any(earlier.output == output for earlier in replacements):
        raise ConfigError(
            f"Two copies are named {output.stem}, and both would be written to {output}.",
            "Dedupe them in two runs, each with a directory of its own.",
        )


def _check_outputs(output: Path, datasets: Sequence[Datastore], overwrite: bool) -> None:
    statistics = output.with_suffix(".statistics.zarr")
    for dataset in datasets:
        refuse_overlaps([output, statistics], dataset, "An output")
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
    found = dataset_at(path)
    if found is None or found.foreign:
        return False
    notes = Notes.read(root_attributes(path), str(path))
    return bool(notes and notes.absent_arrays)


def _difference(copy: Datastore, base: Datastore, document: dict[str, Any], output: Path) -> str | None:
    """What is compared is the config as it will be written, read back."""
    config = virtual_config(parse_yaml(dump_yaml(document)), output)
    return first_difference(copy.plan, views.draft(config, {"base": base}).plan, Runner())


def _write(copy: Datastore, document: dict[str, Any], output: Path) -> None:
    statistics = output.with_suffix(".statistics.zarr")
    with writing_to(output):
        output.parent.mkdir(parents=True, exist_ok=True)
        if any(category.statistics for category in copy.plan.categories.values()):
            partial = output.with_name(f".{unique_name()}.partial")
            try:
                write_skeleton(
                    copy.plan,
                    notes_of(copy.plan, copy.fingerprint, caveats=copy.caveats()),
                    partial,
                    None,
                )
                remove(statistics)
                partial.rename(statistics)
            finally:
                remove(partial)
            document = {**document, "statistics": {"from": statistics.name}}
        write_file(output, (_HEADER + dump_yaml(document)).encode())
