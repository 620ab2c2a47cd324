"""The docs' examples, and installing as a user does."""

import re

import pytest

from tests.support.docs import ROOT, run_blocks
from virtual_mdp._config.schema import VirtualKeys


@pytest.mark.parametrize(
    ("page", "made"),
    [
        ("README.md", "vmdp-demo/my_view.yaml"),
        ("docs/config.md", "coast.png"),
        ("docs/reference.md", "wind_copy.zarr"),
        ("docs/direct.md", "in_place.datastore.vmdp"),
        ("docs/exports.md", "views/old_copy.yaml"),
    ],
)
def test_examples_run(page, made, tmp_path):
    run_blocks(page, tmp_path)
    assert (tmp_path / made).exists()


def test_every_key_and_setting_is_documented():
    text = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    settings = re.findall(r'"(VMDP_\w+)"', (ROOT / "src/virtual_mdp/_core/settings.py").read_text())
    assert len(settings) >= 5
    assert [name for name in (*VirtualKeys.model_fields, *settings) if f"| `{name}`" not in text] == []


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text())
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page, anchor)
