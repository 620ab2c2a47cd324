"""The command's own manners: what it imports, what it prints, and its exit statuses."""

from tests.support.tools import VMDP, python, run


def test_help_imports_no_xarray():
    heavy = "sorted({'xarray', 'numpy', 'zarr'} & set(sys.modules))"
    code = f"import sys, atexit; atexit.register(lambda: print({heavy}));"
    output = python(code + "sys.argv = ['vmdp', '--help']; from virtual_mdp._cli.main import main; main()")
    assert "dedupe" in output
    assert output.strip().endswith("[]")


def test_tracebacks_only_with_debug(tmp_path):
    assert "Traceback" not in run(VMDP, "info", tmp_path / "none.yaml", status=2)
    assert "Traceback" in run(VMDP, "info", tmp_path / "none.yaml", "--debug", status=2)
