"""The command's own manners: what it imports, what it prints, and its exit statuses."""

import re

import pytest
import typer

from tests.support.tools import VMDP, python, run, vmdp
from virtual_mdp._cli.arguments import app
from virtual_mdp._storage.files import LocalFile


def test_help_imports_no_xarray():
    heavy = "sorted({'xarray', 'numpy', 'zarr'} & set(sys.modules))"
    code = f"import sys, atexit; atexit.register(lambda: print({heavy}));"
    output = python(code + "sys.argv = ['vmdp', '--help']; from virtual_mdp._cli.main import main; main()")
    assert "dedupe" in output
    assert output.strip().endswith("[]")


def test_help_lists_every_command_under_a_task():
    output = vmdp("--help")
    listed = re.findall(r"(?m)^  (\w+)  ", output.partition("Make a datastore:")[2])
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)
    assert re.search(r"Run a study with neural-lam:\n  ablate ", output)


@pytest.mark.slow
def test_tracebacks_only_with_debug(tmp_path):
    message = run(VMDP, "info", tmp_path / "none.yaml", status=2)
    assert message.startswith("error: ") and "Traceback" not in message
    assert "Traceback" in run(VMDP, "info", tmp_path / "none.yaml", "--debug", status=2)


@pytest.mark.parametrize("debug", [False, True])
def test_a_crash_of_ours_is_exit_3_and_says_where(weather, monkeypatch, debug):
    def crash(*arguments):
        raise ZeroDivisionError("a bug")

    monkeypatch.setattr(LocalFile, "head", crash)
    message = vmdp("info", weather, *(["--debug"] if debug else []), status=3, crashes=True)
    assert "error: ZeroDivisionError: a bug (test_main.py, line " in message
    assert ("Traceback" in message) == debug
