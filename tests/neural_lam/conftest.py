import importlib
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.data import edit_yaml, run_mdp, sample_base, view
from tests.support.forked import programs
from tests.support.lam import FEATURES, lam_config
from tests.support.sharing import made_once
from tests.support.tools import vmdp

pytest.importorskip("neural_lam")

# By making a graph, training or evaluating. Together they take longer than a training of the tests.
_IMPORTED_LATER = ("torch._dynamo", "wandb", "gcsfs", "s3fs", "networkx", "matplotlib.backends.backend_pdf")


class Study(NamedTuple):
    base: Path
    view: Path
    copy: Path


@pytest.fixture(scope="session", autouse=True)
def quick_lam():
    importlib.import_module("tests.support.quick_lam")


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """The configs of a base, a view of it, and the real mdp's copy of that subset."""

    def subset(config):
        del config["inputs"]["levels"]
        config["inputs"]["surface"]["variables"] = FEATURES
        for mdp_input in config["inputs"].values():
            mdp_input["path"] = "../base/surface.zarr"

    def run_mdp_twice(directory):
        base = sample_base(directory / "base", nx=66, ny=64, steps=30)
        run_mdp(edit_yaml(base, subset, directory / "copy/copy.datastore.yaml"))

    # Graphs and builds are written beside these, so each worker has its own.
    directory = tmp_path_factory.mktemp("study")
    shutil.copytree(made_once(tmp_path_factory, "study", run_mdp_twice), directory, dirs_exist_ok=True)
    base, copy = directory / "base/weather.datastore.yaml", directory / "copy/copy.datastore.yaml"
    return Study(
        base,
        view(directory / "views/view.datastore.yaml", base, subsetting={"state_feature": FEATURES}),
        copy,
    )


@pytest.fixture(scope="session")
def graph(study):
    config = lam_config(study.view.with_name("graph.yaml"), study.view)
    vmdp("lam", "create_graph", "--config_path", config, "--name", "g", "--levels", "1")
    shutil.copytree(study.base.parent / "graph", study.copy.parent / "graph")
    return study.base.parent / "graph/g"


@pytest.fixture(scope="session")
def offline(tmp_path_factory):
    """Evaluation draws coastlines, which cartopy would download. One line stands in for them."""
    import shapefile

    directory = tmp_path_factory.mktemp("cartopy")
    for name in (
        "physical/ne_50m_coastline",
        *(f"cultural/ne_{scale}m_admin_0_boundary_lines_land" for scale in (10, 50, 110)),
    ):
        with shapefile.Writer(directory / "shapefiles/natural_earth" / name) as writer:
            writer.field("name")
            writer.line([[(8, 54), (9, 55)]])
            writer.record("line")
    return {"CARTOPY_DATA_DIR": str(directory)}


@pytest.fixture(scope="session")
def lam_programs(offline):
    """A `python` and a `vmdp` that have imported neural-lam already."""
    return programs("neural_lam", "tests.support.quick_lam", *_IMPORTED_LATER, **offline)
