"""Running the examples in the docs.

A `sh` or `python` block runs, and a `yaml` block whose first line is `# <name>.yaml` is written to that
file. A block after the line `<!-- not run -->` is left out.
"""

import os
import re
import shlex
import sys
from pathlib import Path

from tests.support.tools import run

ROOT = Path(__file__).parents[2]


def blocks(page):
    found = re.findall(r"(<!-- not run -->\n)?```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [(language, text) for skipped, language, text in found if not skipped]


def run_blocks(page, directory, env=None):
    script = ["set -e"]
    for language, text in blocks(page):
        if language == "sh":
            script.append(text)
        elif language == "python":
            script.append(f"python -c {shlex.quote(text)}")
        elif language == "yaml" and (name := re.match(r"# (\S+\.yaml)", text)):
            script.append(f"printf %s {shlex.quote(text)} > {name[1]}")
    assert len(script) > 1
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return run("bash", "-c", "\n".join(script), cwd=directory, env={"PATH": path, **(env or {})})
