"""The full copy that neural-lam writes under `kind: mdp`."""

from pathlib import Path

from .._config.lam_entries import KIND
from .._config.loading import load_config
from .._core.errors import warn


def warn_of_full_copy(config_path: Path, mdp_config: Path) -> None:
    """Warn if `MDPDatastore` is about to write the whole dataset, as it does when there is none yet."""
    copy = mdp_config.with_name(mdp_config.name.replace(".yaml", ".zarr"))
    if copy.exists():
        return
    message = f"{config_path}: under `kind: mdp`, neural-lam is about to write a full copy to {copy}."
    build = load_config(mdp_config).build_path
    if build.is_dir():
        message += (
            f" That copy will shadow the direct build {build}: every view of {mdp_config.name} will then "
            "read the copy, and take its statistics."
        )
    warn(f"{message} To read the sources in place, stop this, set `kind: {KIND}` and run `vmdp build`.")
