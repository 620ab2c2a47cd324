"""`vmdp dedupe`: proving which copies a view can replace. It deletes nothing."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ..._config.yaml_text import parse_yaml
from ..._config.yaml_writing import dump_yaml
from ..._core.errors import ConfigError
from ..._core.text import size_text
from ..._datastore.datastore import Datastore
from ..._datastore.unbuilt import apply_config
from ..._storage import suffixes
from ..._storage.disk.atomic import disk_bytes
from ..._storage.urls import is_url
from ..._views.virtual_config import virtual_config
from ..reports.verify import Verdict
from .dedupe_inputs import location_of, open_each_once, stored_dataset
from .dedupe_outputs import Replacement, check_outputs, view_document, write_replacement
from .dedupe_proof import differences
from .dedupe_safety import doubt_of_distinctness, uncompared_content


def dedupe(paths: Sequence[str], directory: Path, overwrite: bool) -> Verdict:
    """Write to `directory` a view for each dataset that equals a part of another one.

    The verdict is not sound if a dataset has to stay although another has all its labels.
    """
    # The largest comes first, and a copy only ever becomes a view of a dataset that stays.
    # So no two datasets can replace each other.
    datasets = sorted(open_each_once(paths), key=lambda dataset: -dataset.plan.nbytes)
    kept: list[Datastore] = []
    replacements: list[Replacement] = []
    lines: list[str] = []
    freed_bytes, is_sound = 0, True
    for copy in datasets:
        objections = []
        for candidate in _candidates(copy, kept, directory):
            _refuse_repeated_name(candidate.output, replacements)
            check_outputs(candidate.output, datasets, overwrite)
            if objection := _objection(candidate, datasets):
                objections.append(f"{copy.plan.name} {objection}. Keep it.")
                continue
            replacements.append(candidate)
            copy_bytes = _freed_bytes(copy)
            freed_bytes += copy_bytes
            lines.append(
                f"{copy.plan.name} equals a view of {candidate.base.plan.name} in every value. "
                f"{candidate.output} replaces it: {size_text(copy_bytes)}{_real_place(copy)}."
            )
            break
        else:
            kept.append(copy)
            lines += objections or [f"{copy.plan.name} is not a subset of another. Keep it."]
            is_sound &= not objections
    # The views are written last, so that a refusal leaves nothing behind.
    for replacement in replacements:
        write_replacement(replacement)
    lines.append(f"{size_text(freed_bytes)} ({freed_bytes:,} bytes) can be freed. Nothing was deleted.")
    return Verdict("\n".join(lines), is_sound)


def _candidates(copy: Datastore, bases: Sequence[Datastore], directory: Path) -> Iterator[Replacement]:
    """Yield a view of each base that has all the copy's labels. No values are compared yet."""
    name = location_of(copy).rstrip("/").rpartition("/")[2]
    name = name.removesuffix(suffixes.ZIP).removesuffix(suffixes.ZARR)
    for base in bases:
        if document := view_document(copy, base, directory):
            yield Replacement(copy, base, document, directory / f"{name}.yaml")


def _objection(candidate: Replacement, datasets: Sequence[Datastore]) -> str | None:
    """Say why the copy must stay, in words that can follow its name. Return None if it may go."""
    copy, base = candidate.copy, candidate.base
    # Any of the others may stay, and have views made of it, so none may go with the copy.
    others = [dataset for dataset in datasets if dataset is not copy]
    doubts = [doubt_of_distinctness(stored_dataset(copy), stored_dataset(other)) for other in others]
    if reasons := [reason for reason in (*doubts, uncompared_content(stored_dataset(copy))) if reason]:
        return f"may be a copy of {base.plan.name}, but {'; and '.join(reasons)}"
    if difference := _first_difference_from_copy(candidate):
        return f"nearly matches {base.plan.name}, but {difference}"
    return None


def _freed_bytes(copy: Datastore) -> int:
    location = location_of(copy)
    return 0 if is_url(location) else disk_bytes(Path(location).resolve(), unshared_only=True)


def _real_place(copy: Datastore) -> str:
    """Say where a copy really lies if it is a link, since deleting the link frees nothing."""
    path = Path(location_of(copy))
    return f", which lie in {path.resolve()}" if path.is_symlink() else ""


def _refuse_repeated_name(output: Path, replacements: Sequence[Replacement]) -> None:
    if any(earlier.output == output for earlier in replacements):
        raise ConfigError(
            f"Two copies are named {output.stem}, and both would be written to {output}.",
            "Dedupe them in two runs, each with a directory of its own.",
        )


def _first_difference_from_copy(candidate: Replacement) -> str | None:
    """Compare the copy with its view, opened from the very YAML text that would be written."""
    config = virtual_config(parse_yaml(dump_yaml(candidate.document)), candidate.output)
    view = apply_config(config, {"base": candidate.base})
    return next(differences(candidate.copy.plan, view.plan), None)
