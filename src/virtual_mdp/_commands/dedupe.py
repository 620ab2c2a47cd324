"""`vmdp dedupe`: proving which copies a view can replace. It deletes nothing."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._config.loading import load_config
from .._config.mdp import MdpConfig
from .._config.virtual import virtual_config
from .._config.yaml_text import parse_yaml
from .._config.yaml_writing import dump_yaml
from .._core.errors import ConfigError
from .._core.tasks import Runner
from .._core.text import size_text
from .._datastore import views
from .._datastore.datastore import Datastore
from .._datastore.guard import refuse_overlap
from .._datastore.resolve import open_datastore
from .._storage.atomic import disk_bytes, refuse_existing, remove, unique_name, write_file, writing_to
from .._storage.urls import is_url, without_secrets
from .._writing.dataset import notes_of, write_skeleton
from .equivalence import first_difference, selection_of
from .init import base_keys
from .verify import Verdict

_HEADER = """\
# Written by `vmdp dedupe`, after it compared every value of this view with the copy of the same name.
# It needs the base below and the statistics beside it, and not that copy.
"""


def dedupe(given: Sequence[str], directory: Path, overwrite: bool) -> Verdict:
    by_place: dict[str, Datastore] = {}
    for dataset in map(_open, given):
        by_place.setdefault(_real(_location(dataset)), dataset)
    if len(by_place) < 2:
        raise ConfigError(
            "dedupe needs at least two different datasets.\nName the full dataset and its suspected copies."
        )
    # Largest first, and only ever as a view of one that stays. So no two can replace each other.
    datasets = sorted(by_place.values(), key=lambda one: -one.plan.nbytes)
    kept: list[Datastore] = []
    lines, freed, any_near, used = [], 0, False, set()
    for copy in datasets:
        name = _location(copy).rstrip("/").rpartition("/")[2].removesuffix(".zip").removesuffix(".zarr")
        output, near = directory / f"{name}.yaml", []
        for base in kept:
            document = _view(copy, base, directory)
            if document is None:
                continue
            if output in used:
                raise ConfigError(
                    f"Two copies are named {name}, and both would be written to {output}.\n"
                    "Dedupe them in two runs."
                )
            _check_outputs(output, datasets, overwrite)
            if difference := _difference(copy, base, document, output):
                near.append(f"{copy.plan.name} nearly matches {base.plan.name}, but {difference}. Keep it.")
                continue
            _write(copy, document, output)
            used.add(output)
            size = (
                0
                if is_url(_location(copy))
                else disk_bytes(Path(_location(copy)).resolve(), unshared_only=True)
            )
            freed += size
            lines.append(
                f"{copy.plan.name} equals a view of {base.plan.name} in every value. {output} replaces it: "
                f"{size_text(size)}."
            )
            break
        else:
            kept.append(copy)
            lines += near or [f"{copy.plan.name} is not a subset of another. Keep it."]
            any_near |= bool(near)
    lines.append(f"{size_text(freed)} ({freed:,} bytes) can be freed. Nothing was deleted.")
    return Verdict("\n".join(lines), not any_near)


def _location(datastore: Datastore) -> str:
    assert datastore.dataset is not None
    return datastore.dataset.group.store.name


def _real(location: str) -> str:
    return location.rstrip("/") if is_url(location) else os.path.realpath(location)


def _open(path: str) -> Datastore:
    datastore = open_datastore(path)
    store = datastore.dataset and datastore.dataset.group.store
    # A dataset of references could be kept in place of the very copy that it points into.
    if not store or not store.holds_its_bytes or _has_symlinks(store.name):
        raise ConfigError(
            f"{datastore.name} does not hold its own bytes.\nGive dedupe only physical zarr datasets."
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


def _check_outputs(output: Path, datasets: Sequence[Datastore], overwrite: bool) -> None:
    for path in (output, output.with_suffix(".statistics.zarr")):
        for dataset in datasets:
            refuse_overlap(path, dataset, "An output")
        refuse_existing(path, overwrite)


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
