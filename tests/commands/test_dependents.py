"""`vmdp dependents`."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.data import view, write_yaml
from tests.support.lam import lam_config
from tests.support.tools import vmdp
from virtual_mdp import build, export


def dependents(base, *directories):
    rows = re.findall(r"(?m)^  (config|build|export) +(\S+) +(.*)$", vmdp("dependents", base, *directories))
    return {Path(path).name: (kind, how.split("/")[-1]) for kind, path, how in rows}


@pytest.fixture
def studies(writable_weather, tmp_path):
    directory = tmp_path / "studies"
    wind = view(tmp_path / "outside/wind.yaml", writable_weather, subsetting={"state_feature": "?10m"})
    build(view(directory / "own.yaml", wind, statistics="recompute_like_mdp"))
    lam_config(directory / "deep/train.yaml", "../own.yaml")
    view(directory / "by_path.yaml", writable_weather.with_suffix(".zarr"))
    export(writable_weather, directory / "references.json")
    export(wind, directory / "copy.zarr", format="copy")
    view(directory / "of_copy.yaml", "copy.zarr")
    write_yaml(directory / "environment.yaml", name="unrelated")
    (directory / "list.yaml").write_text("- !tagged 1\n")
    return directory


@pytest.mark.slow
def test_all_that_needs_a_base_directly_or_not(studies, writable_weather):
    store = writable_weather.with_suffix(".zarr")
    expected = {
        "own.yaml": ("config", "wind.yaml"),
        "own.vmdp": ("build", "own.yaml"),
        "train.yaml": ("config", "own.yaml"),
        "by_path.yaml": ("config", "directly"),
        "references.json": ("export", "directly"),
    }
    with_link = studies.with_name("link.zarr")
    with_link.symlink_to(store)
    for base in (store, writable_weather, with_link, store.parent):
        assert dependents(base, studies) == expected
    assert set(dependents(studies / "own.yaml", studies)) == {"own.vmdp", "train.yaml"}
    assert dependents(studies / "own.vmdp", studies) == {
        "own.yaml": ("config", "as its build"),
        "train.yaml": ("config", "own.yaml"),
    }
    assert set(dependents(studies / "copy.zarr", studies)) == {"copy.yaml", "of_copy.yaml"}
    assert "Nothing under" in vmdp("dependents", studies / "of_copy.yaml", studies)
    shutil.rmtree(store)
    assert {"by_path.yaml", "references.json"} <= set(dependents(store, studies))


def test_source_files_are_needed_by_a_direct_datastore_and_not_by_a_copy(writable_weather):
    directory = writable_weather.parent
    direct = Path(shutil.copy(writable_weather, directory / "direct.yaml"))
    view(directory / "of_direct.yaml", direct)
    view(directory / "of_copy.yaml", writable_weather)
    assert dependents(directory / "surface.zarr", directory) == {
        "direct.yaml": ("config", "directly"),
        "of_direct.yaml": ("config", "direct.yaml"),
        writable_weather.name: ("config", "only to make its copy again"),
    }


@pytest.mark.parametrize(
    "keys",
    [
        {"statistics": {"from": "base.yaml"}},
        {"regrid": {"to": "base.yaml"}},
        {"domain_cropping": {"interior_dataset_config_path": "base.yaml", "margin_width_degrees": 1}},
    ],
)
def test_every_key_that_names_a_datastore_counts(keys, tmp_path):
    base = view(tmp_path / "base.yaml", "data.zarr")
    view(tmp_path / "user.yaml", "other.zarr", **keys)
    assert set(dependents(base, tmp_path)) == {"user.yaml"}


def test_what_cannot_be_read_is_not_passed_over(tmp_path):
    base = view(tmp_path / "base.yaml", "data.zarr")
    (tmp_path / "broken.yaml").write_text("base_dataset_path: [base.zarr\n")
    view(tmp_path / "one.yaml", "two.yaml")
    view(tmp_path / "two.yaml", "one.yaml")
    (tmp_path / "loop").symlink_to(tmp_path)
    printed = vmdp("dependents", base, tmp_path)
    assert re.search(r"could not be checked.*\n.*broken.yaml", printed)
    assert "Nothing else under" in printed


def test_a_mistyped_path_is_not_taken_for_unused(tmp_path):
    assert "there is nothing at" in vmdp("dependents", tmp_path / "bsae.zarr", tmp_path, status=2)
    assert "not a directory" in vmdp("dependents", tmp_path, tmp_path / "nowhere", status=2)
