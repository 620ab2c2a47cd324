"""Choosing between the two things that an mdp config can stand for: mdp's copy, and its direct build.

They may differ in statistics and points. So a copy never takes the place of a build of the same config,
whatever state that build is in.
"""

import fnmatch
import os
from pathlib import Path

from .._config.dataclass_keys import check_dataclass_keys
from .._config.mdp_config import MdpConfig
from .._config.yaml_text import parse_yaml
from .._config.yaml_values import plain
from .._core.digests import digest
from .._core.errors import DataError, VirtualMDPError
from .._direct.parsed_config import parse
from .._direct.sources.locations import stated_paths
from .._formats.bases.mdp_dataset import NotMdpDatasetError
from .._formats.registry import open_base
from .builds.build_directory import POINTER, usable_build


def existing_copy(config: MdpConfig) -> Path | None:
    """Return the path of mdp's copy if that is what the config stands for, or else None.

    It is if the config has no build, or if it was edited since its build and mdp has written the copy anew.
    """
    copy = copy_beside(config)
    if copy is None or not (config.build_path / POINTER).exists():
        return copy
    build = usable_build(config.build_path, config.path)
    was_edited = build and digest(build.manifest["made_from"]["config"]) != digest(config.recipe)
    return copy if was_edited and _was_made_from(config, copy) else None


def copy_beside(config: MdpConfig) -> Path | None:
    """Find the copy that mdp wrote for a config. `icon.zarr` beside `icon.yaml` may be a source instead."""
    candidates = config.dataset_paths if config.has_its_own_file else ()
    return next((path for path in candidates if path.exists() and not _is_source(path, config)), None)


def _was_made_from(config: MdpConfig, copy: Path) -> bool:
    """Tell whether the config that the copy records is this one."""
    import mllam_data_prep

    try:
        # mdp cannot have been run on a config with keys that only virtual-mdp has.
        check_dataclass_keys(config.document, mllam_data_prep.Config)
        wanted = parse_yaml(parse(config).to_yaml())
        attrs = open_base(str(copy), {}, config.document).plan.coords.attrs
        stated = parse_yaml(str(attrs.get("creation_config", "")))
    except VirtualMDPError:
        return False
    # People add `extra` after mdp has run.
    return bool(plain({**wanted, "extra": None}) == plain({**stated, "extra": None}))


def _is_source(path: Path, config: MdpConfig) -> bool:
    """Tell whether a dataset that lies where mdp's copy would is one of the config's inputs."""
    patterns = [pattern.rpartition("::")[2] for pattern in stated_paths(config)]
    real_path = str(path.resolve())
    if not any(
        os.path.realpath(pattern) == real_path or fnmatch.fnmatch(str(path), pattern) for pattern in patterns
    ):
        return False
    if (config.build_path / POINTER).exists():
        return True
    # mdp takes an input's path from the working directory, so it may have meant another of that name.
    try:
        open_base(str(path), {}, config.document)
    except DataError as error:
        return isinstance(error, NotMdpDatasetError)
    return False
