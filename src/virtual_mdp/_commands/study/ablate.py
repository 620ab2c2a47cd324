"""Writing a study: a ready-to-train config for the baseline and for each variant, and a script for all."""

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..._config.lam_entries import KIND, MAPPING, LamEntry, lam_entries
from ..._config.mdp_config import entries
from ..._config.yaml_text import read_yaml
from ..._config.yaml_values import YamlMapping, YamlValue, plain
from ..._config.yaml_writing import dump_yaml
from ..._core.errors import in_file
from ..._core.text import command_text, size_text, table_text
from ..._datastore.opening import open_interior
from ..._datastore.write_protection import refuse_overlaps
from ..._plan.plan import Plan
from ..._storage.disk.atomic import refuse_existing, write_new_text
from ..._storage.urls import path_for_config
from ..reports import costs
from .script import is_script_for, script_text
from .variants import Variant, leaving_out, varying

_VIEWS = "datastores"
#: The places under `training` where a neural-lam config has a value for each state feature.
_SETTINGS_BY_FEATURE = (
    ("state_feature_weighting", "weights"),
    ("output_clamping", "lower"),
    ("output_clamping", "upper"),
)


def ablate(
    config: Path,
    directory: Path,
    features: Sequence[str],
    groups: Sequence[str],
    variations: Sequence[str],
    seeds: int | None,
    overwrite: bool,
) -> str:
    """Write the files for the neural-lam `config`, and return a report of them.

    With `seeds`, the same study may be there already. Then only its script changes.
    """
    document = read_yaml(config)
    with in_file(config):
        found = lam_entries(document, config)
        interior, datastore = open_interior(found)
        datastore.warn()
        variants = []
        if features or groups or not variations:
            variants += leaving_out(datastore.plan, interior, features, groups, directory / _VIEWS)
        for option in variations:
            variants += varying(datastore, interior, option, directory / _VIEWS)
    by_stem: dict[str, Variant] = {}
    for variant in variants:
        by_stem[_free_stem(variant.label, list(by_stem))] = variant
    relocated = _with_entries_from(document, found, directory)
    files_by_stem = {
        stem: _files(stem, variant, relocated, interior, datastore.plan, directory)
        for stem, variant in by_stem.items()
    }
    files = {path: text for of_variant in files_by_stem.values() for path, text in of_variant.items()}

    baseline_text = dump_yaml(
        _training_on(relocated, interior, path_for_config(str(interior.opened_by), directory))
    )

    def is_free(path: Path) -> bool:
        return not path.exists() or (overwrite and path.resolve() != config.resolve())

    baseline = _numbered(
        directory / "baseline.yaml", lambda path: is_free(path) or _holds(path, baseline_text)
    )
    names = [baseline.stem, *by_stem]
    script = _numbered(directory / "run.sh", lambda path: is_free(path) or is_script_for(path, names))
    shared = _not_there_yet({baseline: baseline_text, script: script_text(names, seeds or 1)})
    if seeds:
        files = _not_there_yet(files)

    # All the checks come first, so that a refusal leaves nothing behind.
    refuse_overlaps([*files, *shared], datastore, "An output")
    for path in files:
        refuse_existing(path, overwrite and path.resolve() != config.resolve())
    for path, text in (files | shared).items():
        write_new_text(path, text, overwrite or path == script)
    if script in shared:
        script.chmod(script.stat().st_mode | (script.stat().st_mode & 0o444) >> 2)
    table = _size_table(datastore.plan, baseline.name, by_stem, files_by_stem)
    how_often = f", {seeds} times each," if seeds and seeds > 1 else ""
    return (
        f"Wrote to {directory}:\n{table}\n"
        f"Train and evaluate them all{how_often} with {command_text('bash', script)}, "
        "or with `sbatch` in place of `bash`. Add train_model's arguments."
    )


def _numbered(wanted: Path, is_usable: Callable[[Path], bool]) -> Path:
    """Return where to write the study's script or baseline: at `wanted`, or else with a number.

    A later call may add to a study, and must not replace a file that has other content.
    """
    numbered = (wanted.with_stem(f"{wanted.stem}_{number}") for number in itertools.count(2))
    return next(filter(is_usable, itertools.chain([wanted], numbered)))


def _not_there_yet(files: Mapping[Path, str]) -> dict[Path, str]:
    return {path: text for path, text in files.items() if not _holds(path, text)}


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes() == text.encode()


def _free_stem(label: str, taken: Sequence[str]) -> str:
    """Make a plain file name of a label, which differs from those `taken` even where case is ignored."""
    taken_in_lower_case = {stem.lower() for stem in taken}
    stem = re.sub(r"[^\w.+-]", "_", label)[:108]
    # A file's name may have 255 bytes, and those of its config, build and lock are longer than the stem.
    stem = stem.encode()[:200].decode(errors="ignore")
    if stem.lower() in taken_in_lower_case:
        stem += f"_{len(taken)}"
    while stem.lower() in taken_in_lower_case:
        stem += "_"
    return stem


def _files(
    stem: str, variant: Variant, document: YamlMapping, interior: LamEntry, baseline: Plan, directory: Path
) -> dict[Path, str]:
    """Return the texts of a variant's virtual config and of its neural-lam config."""
    view_path = f"{_VIEWS}/{stem}.datastore.yaml"
    dropped = set(_state_names(baseline)) - set(_state_names(variant.plan))
    return {
        directory / view_path: dump_yaml(variant.document),
        directory / f"{stem}.yaml": dump_yaml(_training_on(document, interior, view_path, sorted(dropped))),
    }


def _state_names(plan: Plan) -> list[str]:
    return plan.categories["state"].names if "state" in plan.categories else []


def _with_entries_from(document: YamlMapping, found: Sequence[LamEntry], directory: Path) -> YamlMapping:
    """Return a copy whose datastores are the same when it lies in `directory`."""
    copy: dict[str, YamlValue] = plain(document)
    for entry in found:
        section = {"kind": entry.kind, "config_path": path_for_config(str(entry.opened_by), directory)}
        copy.get(MAPPING, copy)[entry.name] = {**section, **plain(entry.stock_keys)}
    return copy


def _training_on(
    document: YamlMapping, interior: LamEntry, view_path: str, dropped: Sequence[str] = ()
) -> YamlMapping:
    """Return a copy that trains on the view, without the settings for features that it has dropped."""
    copy: dict[str, YamlValue] = plain(document)
    copy.get(MAPPING, copy)[interior.name] = {"kind": KIND, "config_path": view_path}
    for keys in _SETTINGS_BY_FEATURE:
        by_feature = entries(copy, "training", *keys)
        if isinstance(by_feature, dict):
            for name in dropped:
                by_feature.pop(name, None)
    return copy


def _size_table(
    baseline: Plan,
    baseline_name: str,
    variants: Mapping[str, Variant],
    files_by_stem: Mapping[str, Mapping[Path, str]],
) -> str:
    """Set the size of each variant's files beside that of a copy of its data."""
    compression = _compression(baseline)
    rows = [("config", "change", "stored", "as a copy"), (baseline_name, "none", "", "")]
    total_stored, total_copied = 0, 0.0
    for stem, variant in variants.items():
        stored = sum(len(text) for text in files_by_stem[stem].values())
        copied = sum(
            _feature_bytes(variant.plan, category.name) * compression.get((category.name, feature.name), 1)
            for category, feature in variant.plan.features()
        )
        rows.append((f"{stem}.yaml", variant.change, size_text(stored), size_text(copied)))
        total_stored += stored
        total_copied += copied
    rows.append(("all variants", "", size_text(total_stored), size_text(total_copied)))
    return table_text(rows, indent=2)


def _feature_bytes(plan: Plan, category: str) -> int:
    return math.prod(plan.shape(plan.categories[category])[:-1]) * plan.categories[category].dtype.itemsize


def _compression(plan: Plan) -> dict[tuple[str, str], float]:
    """Return by category and name the share of a feature's bytes that a copy would store, where known."""
    return {
        (category, name): size / _feature_bytes(plan, category)
        for category, sizes in (costs.feature_bytes(plan) or {}).items()
        for name, size in zip(plan.categories[category].names, sizes, strict=True)
    }
