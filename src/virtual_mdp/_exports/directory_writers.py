"""Plain zarr directories: `linked`, whose chunks are hard links, and `copy`."""

import errno
import os
from pathlib import Path

from .._config.yaml_writing import dump_yaml
from .._core.errors import VirtualMDPError
from .._plan.features import GRID
from .._plan.plan import Plan
from .._storage.blobs import Blob
from .._storage.files import LocalFile
from .._storage.urls import is_url, without_secrets
from .chunk_layout import Needs
from .chunk_references import ChunkReference, references
from .writer import Format, Staged, Written

_HEADER = """\
# Written by `vmdp export`, so that neural-lam opens the zarr dataset beside it with `kind: mdp`.
# Never run mllam-data-prep on this file: it would delete that dataset, and could not make it again.
"""


def _objection(blob: Blob) -> str | None:
    is_file = isinstance(blob.file, LocalFile) and blob.length is None
    return None if is_file else "a hard link needs each chunk to be a local file of its own"


def _write(staged: Staged) -> Written:
    for name, arrangement in staged.arrangements.items():
        made, pattern = set(), arrangement.layout.key_pattern(name)
        for reference in references(name, arrangement):
            link = os.path.join(staged.directory, pattern % reference.chunk)
            if (parent := os.path.dirname(link)) not in made:
                os.makedirs(parent, exist_ok=True)
                made.add(parent)
            _link(reference, link, staged.target)
    return Written(staged.directory, f"import xarray as xr\nds = xr.open_zarr({str(staged.target)!r})")


def _link(reference: ChunkReference, link: str, target: Path) -> None:
    source = reference.location if isinstance(reference.location, str) else "a chunk"
    try:
        if not reference.is_whole_file or source is not reference.location or is_url(source):
            raise OSError(errno.EPERM, "it is not a local file of its own")
        # Resolved first, or a symlink in the base would be linked as a symlink.
        os.link(os.path.realpath(source) if os.path.islink(source) else source, link)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOTSUP):
            raise
        raise VirtualMDPError(
            f"{target} cannot hold a hard link to {source} ({error.strerror}).",
            "Export to the base's file system as its owner, or use the kerchunk, icechunk or copy format.",
        ) from error


def mdp_config_text(plan: Plan) -> str:
    """The least that mdp's config classes accept and neural-lam reads."""
    first = next(iter(plan.categories.values()))
    output: dict[str, object] = {
        "variables": {name: [*one.dims, one.feature_dim] for name, one in plan.categories.items()}
    }
    if plan.splits:
        splits = {name: {"start": start, "end": end} for name, (start, end) in plan.splits.items()}
        output["splitting"] = {"dim": plan.time_dim, "splits": splits}
    source = {
        "path": "this-dataset-was-exported-and-has-no-source",
        "dims": list(plan.grid_axes),
        "variables": first.names or ["none"],
        "dim_mapping": {GRID: {"method": "stack", "dims": list(plan.grid_axes)}},
        "target_output_variable": first.name,
    }
    version = str(plan.coords.attrs.get("dataset_version", "v0.1.0"))
    document = {
        "schema_version": "v0.6.0",
        "dataset_version": version,
        "output": output,
        "inputs": {"export": source},
    }
    return _HEADER + dump_yaml({**document, "extra": without_secrets(plan.extra)})


LINKED = Format(
    Needs(3, True, _objection),
    _write,
    "It shares its bytes with the base, through hard links. Never write to it: "
    "that would change the base too.",
)
COPY = Format(None, _write, "It is a physical copy, and does not need the base.")
