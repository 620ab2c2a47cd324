"""The full copy that neural-lam writes under `kind: mdp`."""

from pathlib import Path

from .._config.lam_entries import KIND
from .._core.errors import warn


def warn_of_full_copy(config_path: Path, mdp_config: Path) -> None:
    """Warn if `MDPDatastore` is about to write the whole dataset, as it does when there is none yet."""
    copy = mdp_config.with_name(mdp_config.name.replace(".yaml", ".zarr"))
    if copy.exists():
        return
    warn(
        f"{config_path}: under `kind: mdp`, neural-lam is about to write a full copy to {copy}. "
        f"To read the sources in place, stop this, set `kind: {KIND}` and run `vmdp build`."
    )
