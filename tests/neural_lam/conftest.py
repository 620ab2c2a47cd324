from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.data import edit_yaml, run_mdp, sample_base, view
from tests.support.lam import FEATURES

pytest.importorskip("neural_lam")


class Study(NamedTuple):
    base: Path
    view: Path
    copy: Path


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """The configs of a base, a view of it, and the real mdp's copy of that subset, in a directory of its own."""
    directory = tmp_path_factory.mktemp("study")
    base = sample_base(directory / "base", nx=66, ny=64, steps=30)

    def subset(config):
        del config["inputs"]["levels"]
        config["inputs"]["surface"]["variables"] = FEATURES
        for mdp_input in config["inputs"].values():
            mdp_input["path"] = "../base/surface.zarr"

    copy = edit_yaml(base, subset, directory / "copy/copy.datastore.yaml")
    run_mdp(copy)
    return Study(
        base,
        view(directory / "views/view.datastore.yaml", base, subsetting={"state_feature": FEATURES}),
        copy,
    )
