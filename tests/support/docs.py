"""Running the examples in the docs.

A `sh` or `python` block runs, and a `yaml` block whose first line is `# <name>.yaml` is written to that
file. A block after the line `<!-- not run -->` is left out.
"""

import os
import re
import shlex
import sys
from pathlib import Path

from tests.support.tools import ROOT, run

PAGES_AFTER_THE_TUTORIAL = [
    f"docs/how-to/{guide}.md"
    for guide in ("train-a-model", "run-a-study", "fine-tune-a-model", "write-a-training-script")
]
RAW_FILES_PAGE = "docs/how-to/forecast-from-raw-files.md"
#: Its Python blocks are one script.
DOWNSCALING_PAGE = "docs/how-to/downscale-with-a-u-net.md"


def blocks(page):
    found = re.findall(r"(<!-- not run -->\n)?```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [(language, text) for skipped, language, text in found if not skipped]


def run_blocks(pages, directory, demo, programs, env=None):
    """Run the examples of the pages in one shell, and return what they print.

    `vmdp demo DIR` only copies the `demo` directory, which that command has made for the whole run.
    """
    copy_demo = f'mkdir -p "$2" && cp -Rp {shlex.quote(str(demo))}/. "$2"'
    script = [
        "set -e",
        f'vmdp() {{ if [ "$1 $#" = "demo 2" ]; then {copy_demo}; else command vmdp "$@"; fi; }}',
    ]
    for language, text in (block for page in pages for block in blocks(page)):
        if language == "sh":
            script.append(text)
        elif language == "python":
            script.append(f"python -c {shlex.quote(text)}")
        elif language == "yaml" and (name := re.match(r"# (\S+\.yaml)", text)):
            script.append(f"printf %s {shlex.quote(text)} > {name[1]}")
    assert len(script) > 2
    path = os.pathsep.join(
        [str(programs.python.parent), str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    return run("bash", "-c", "\n".join(script), cwd=directory, env={"PATH": path, **(env or {})})
