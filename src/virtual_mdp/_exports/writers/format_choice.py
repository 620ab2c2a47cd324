"""The formats of an export, and choosing one from the target's name and `--format`."""

from pathlib import Path

from ..._core.errors import ConfigError, suggest
from ..._storage import suffixes
from .directory_writers import COPY, LINKED, LINKED_UNSAFE
from .icechunk_writer import ICECHUNK
from .kerchunk_writer import KERCHUNK

EXPORT_FORMATS = {
    "kerchunk": KERCHUNK,
    "icechunk": ICECHUNK,
    "linked": LINKED,
    "linked-unsafe": LINKED_UNSAFE,
    "copy": COPY,
}
_SUFFIXES = {
    "kerchunk": suffixes.KERCHUNK,
    "icechunk": (suffixes.ICECHUNK,),
    "linked": (suffixes.ZARR,),
    "linked-unsafe": (suffixes.ZARR,),
    "copy": (suffixes.ZARR,),
}


def choose_format(target: Path, requested: str | None) -> str:
    """Return a key of `EXPORT_FORMATS`: the one requested, or else the only one that the suffix allows."""
    suffix = target.suffix.lower()
    fitting = [name for name, usual in _SUFFIXES.items() if suffix in usual]
    if not requested:
        if len(fitting) == 1:
            return fitting[0]
        choice = (
            "`--format linked` or `--format copy`"
            if fitting
            else "--format, or end it in .json, .parquet or .icechunk"
        )
        raise ConfigError(f"The format of {target} does not follow from its name.", f"Give {choice}.")
    if requested not in EXPORT_FORMATS:
        raise ConfigError(f"The format '{requested}' is not known.", suggest(requested, EXPORT_FORMATS))
    # An Icechunk repository may have any name that would not be taken for kerchunk references.
    is_free_name = requested == "icechunk" and "kerchunk" not in fitting
    if requested not in fitting and not is_free_name:
        raise ConfigError(
            f"{target} is not a name for the {requested} format.",
            f"End it in {' or '.join(_SUFFIXES[requested][:2])}.",
        )
    return requested
