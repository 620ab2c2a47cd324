import pytest

from tests.support.data import edit_yaml, run_mdp, sample_base, view
from tests.support.lam import FEATURES

pytest.importorskip("neural_lam")


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A base, a view of it, and the real mdp's copy of that subset, in a directory of its own."""
    directory = tmp_path_factory.mktemp("study")
    base = sample_base(directory / "base", nx=66, ny=64, steps=30)

    def subset(config):
        del config["inputs"]["levels"]
        config["inputs"]["surface"]["variables"] = FEATURES
        for one in config["inputs"].values():
            one["path"] = "../base/surface.zarr"

    copy = edit_yaml(base, subset, directory / "copy/copy.datastore.yaml")
    run_mdp(copy)
    return (
        base,
        view(directory / "views/view.datastore.yaml", base, subsetting={"state_feature": FEATURES}),
        copy,
    )
