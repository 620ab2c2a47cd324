"""The docs' examples."""

import re
import shutil

import pytest

from tests.support.docs import run_blocks
from tests.support.forked import programs
from tests.support.tools import ROOT
from virtual_mdp import open_dataset
from virtual_mdp._config.schema import DirectInputKeys
from virtual_mdp._views.table import STEPS, VirtualKeys


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "made"),
    [
        ("docs/checking.md", "weather.datastore.yaml"),
        ("docs/config.md", "coast.png"),
        ("docs/reference.md", "wind_copy.zarr"),
        ("docs/studies.md", "hourly.vmdp"),
        ("docs/direct.md", "in_place.datastore.vmdp"),
        ("docs/exports.md", "views/old_copy.yaml"),
    ],
)
def test_examples_run(page, made, demo, tmp_path):
    run_blocks(page, tmp_path, demo, programs())
    assert (tmp_path / made).exists()


@pytest.mark.slow
def test_the_readmes_view(demo, tmp_path):
    shutil.copytree(demo, tmp_path / "vmdp-demo")
    run_blocks("README.md", tmp_path, demo, programs())
    assert open_dataset(tmp_path / "my_view.yaml").sizes["state_feature"] == 2


def test_every_key_and_setting_is_documented():
    text = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    settings = re.findall(r'"(VMDP_\w+)"', (ROOT / "src/virtual_mdp/_core/settings.py").read_text())
    assert len(settings) >= 5
    input_keys = [f"inputs.<name>.{key}" for key in DirectInputKeys.model_fields]
    assert [
        name for name in (*VirtualKeys.model_fields, *input_keys, *settings) if f"| `{name}`" not in text
    ] == []


def test_the_reference_lists_the_steps_in_the_order_in_which_they_apply():
    keys = [step.key for step in STEPS]
    rows = re.findall(r"(?m)^\| `(\w+)` \|", (ROOT / "docs/config.md").read_text())
    assert [key for key in dict.fromkeys(rows) if key in keys] == keys


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *(ROOT / "docs").glob("*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text())
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page, anchor)
