"""The docs' examples run, their links lead somewhere, and the reference is complete.

The pages that need neural-lam run in `neural_lam/test_tutorial.py`, and that on downscaling in `torch/`.
"""

import re
import shutil

import pytest

from tests.support.docs import DOWNSCALING_PAGE, PAGES_AFTER_THE_TUTORIAL, RAW_FILES_PAGE, blocks, run_blocks
from tests.support.forked import programs
from tests.support.tools import ROOT
from virtual_mdp import open_dataset
from virtual_mdp._config.schema import DirectInputKeys
from virtual_mdp._views.table import STEPS, VirtualKeys

REFERENCE = ROOT / "docs/reference.md"
#: A file that each guide's examples make.
MADE = {
    "change-the-grid": "narrow.png",
    "change-the-time-steps": "hourly.vmdp",
    "derive-features": "derived.vmdp",
    "export-a-datastore": "wind.json",
    "find-bad-data": "audit.png",
    "free-disk-space": "views/old_copy.yaml",
    "keep-up-with-changing-data": "direct.datastore.vmdp",
    "read-source-files": "drafted.yaml",
    "select-a-subset": "coast.png",
    "work-in-a-notebook": "window.nc",
}


@pytest.mark.slow
@pytest.mark.parametrize("guide", MADE)
def test_examples_run(guide, demo, tmp_path):
    page = f"docs/how-to/{guide}.md"
    printed = run_blocks([page], tmp_path, demo, programs())
    assert (tmp_path / MADE[guide]).stat().st_size
    for language, text in blocks(page):
        if language == "text":
            # The first line has a path.
            assert text.partition("\n")[2] in printed


@pytest.mark.slow
def test_the_readmes_view(demo, tmp_path):
    shutil.copytree(demo, tmp_path / "vmdp-demo")
    run_blocks(["README.md"], tmp_path, demo, programs())
    assert open_dataset(tmp_path / "my_view.yaml").sizes["state_feature"] == 2


def test_every_guide_is_listed_and_its_examples_are_run():
    guides = {str(path.relative_to(ROOT)) for path in (ROOT / "docs/how-to").glob("*.md")}
    assert guides == set(re.findall(r"docs/how-to/[\w-]+\.md", (ROOT / "README.md").read_text()))
    run = {*(f"docs/how-to/{guide}.md" for guide in MADE), *PAGES_AFTER_THE_TUTORIAL, RAW_FILES_PAGE}
    assert {guide for guide in guides if blocks(guide)} == run | {DOWNSCALING_PAGE}


def test_every_key_and_setting_is_in_the_reference():
    text = REFERENCE.read_text()
    settings = re.findall(r'"(VMDP_\w+)"', (ROOT / "src/virtual_mdp/_core/settings.py").read_text())
    assert len(settings) >= 5
    input_keys = [f"inputs.<name>.{key}" for key in DirectInputKeys.model_fields]
    assert [
        name for name in (*VirtualKeys.model_fields, *input_keys, *settings) if f"| `{name}`" not in text
    ] == []


def test_the_reference_lists_the_steps_in_the_order_in_which_they_apply():
    keys = [step.key for step in STEPS]
    rows = re.findall(r"(?m)^\| `(\w+)` \|", REFERENCE.read_text())
    assert [key for key in dict.fromkeys(rows) if key in keys] == keys


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page, anchor)
