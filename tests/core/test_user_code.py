"""The digests of a user's function describe the code that really runs."""

import ast
import importlib
import importlib.metadata
import py_compile
import shutil
import sys
import types

import pytest
import xarray as xr

from tests.support.tools import python, run
from tests.support.user_modules import forget_modules, reload, user_modules
from virtual_mdp import VirtualMDPError
from virtual_mdp._core.digests import digest
from virtual_mdp._core.function_lookup import code_digest, find_function, library_of, running_code
from virtual_mdp._plan.runs.function_sample import FunctionSample

NAME = "user_physics.scale"
DOUBLE = "def scale(x):\n    return 2 * x\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    with user_modules(tmp_path, monkeypatch) as write_module:
        yield write_module


def opened(name=NAME):
    """Check a function as opening does, and return all that it counts by."""
    fingerprinted = code_digest(name)
    sample = FunctionSample.take(name, {"x": xr.Variable("grid_index", [1.0])}, {})
    return fingerprinted, running_code(name), sample.checksum


def assert_refused(file_name, name=NAME):
    with pytest.raises(VirtualMDPError, match=rf"(?s){file_name} .*restart Python"):
        opened(name)


def test_built_in_functions_count_by_their_library(write):
    write("user_physics", DOUBLE)
    name = "virtual_mdp.functions.wind_speed"
    assert (code_digest(name), running_code(name), library_of(NAME)) == ("", "", "")
    assert f"mllam-data-prep {importlib.metadata.version('mllam-data-prep')}" in library_of(name)


@pytest.mark.parametrize("writes_bytecode", [False, True])
def test_an_edit_is_refused_until_a_reload(write, monkeypatch, writes_bytecode):
    monkeypatch.setattr(sys, "dont_write_bytecode", not writes_bytecode)
    path = write("user_physics", DOUBLE)
    importlib.import_module("user_physics")
    before = running_code(NAME)
    assert code_digest(NAME) == digest(ast.unparse(ast.parse(DOUBLE)))

    write("user_physics", DOUBLE.replace("2", "3"))
    assert_refused("user_physics.py")
    assert (running_code(NAME), find_function(NAME)(1)) == (before, 2)

    reload("user_physics")
    assert code_digest(NAME) == digest(ast.unparse(ast.parse(path.read_text())))
    assert find_function(NAME)(1) == 3
    assert running_code(NAME) != before


def test_a_broken_or_deleted_file_leaves_the_running_code(write):
    path = write("user_physics", DOUBLE)
    before = running_code(NAME)
    path.unlink()
    assert_refused("user_physics.py")
    write("user_physics", "def scale(")
    assert_refused("user_physics.py")
    assert running_code(NAME) == before
    with pytest.raises(SyntaxError):
        reload("user_physics")
    assert_refused("user_physics.py")


def test_a_function_added_after_the_import_asks_for_a_restart(write):
    write("user_physics", DOUBLE)
    code_digest(NAME)
    write("user_physics", DOUBLE + DOUBLE.replace("scale", "other"))
    assert_refused("user_physics.py", "user_physics.other")


RICH = """
import dataclasses, functools, math
import numpy as np
from operator import add as combine
FACTOR = 2
OFFSET, POWER = 10 * math.pi, 1
TABLE = np.array([4.0, 5.0])
CALLS = {"count": 0}
@dataclasses.dataclass
class Air:
    density: float = 1.25
    def weight(self):
        return 9.81
@functools.cache
def cached():
    return 6
def scale(x, extra=7, *, more=8):
    CALLS["count"] += 1
    if extra:
        pass
    return combine(FACTOR * x, extra) + 0.5 + TABLE[1] + Air().density * Air().weight()
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ 0.5", "- 0.5"),
        ("FACTOR = 2", "FACTOR = 3"),
        ("10 * math", "11 * math"),
        ("5.0]", "5.5]"),
        ("1.25", "1.35"),
        ("9.81", "9.82"),
        ("return 6", "return 7"),
        ("extra=7", "extra=6"),
        ("more=8", "more=9"),
        ("def scale", "@functools.cache\ndef scale"),
        ("add as", "sub as"),
        ("FACTOR = 2", "FACTOR = 2\nFACTOR = 3"),
    ],
)
def test_an_edit_before_we_first_looked(write, monkeypatch, old, new):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write("user_physics", RICH)
    importlib.import_module("user_physics")
    write("user_physics", RICH.replace(old, new))
    assert_refused("user_physics.py")
    reload("user_physics")
    assert opened()[0] == digest(ast.unparse(ast.parse(RICH.replace(old, new))))


@pytest.mark.parametrize("writes_bytecode", [False, True])
def test_comments_layout_and_a_functions_own_state_change_nothing(write, monkeypatch, writes_bytecode):
    monkeypatch.setattr(sys, "dont_write_bytecode", not writes_bytecode)
    write("user_physics", RICH)
    importlib.import_module("user_physics").scale(1)
    write("user_physics", "# A comment.\n" + RICH.replace("if extra:\n        pass", "if (\nextra): pass"))
    digests = opened()
    write("user_physics", RICH)
    assert opened() == digests
    reload("user_physics")
    assert opened() == digests


@pytest.mark.parametrize(
    ("text", "copies"),
    [
        ("import user_helper\ndef scale(x):\n    return user_helper.scale(x)", False),
        ("def scale(x):\n    import user_helper\n    return user_helper.scale(x)", False),
        ("from user_helper import scale as inner\ndef scale(x):\n    return inner(x)", True),
        ("import user_helper\nFACTOR = user_helper.scale(1)\ndef scale(x):\n    return FACTOR * x", True),
    ],
)
def test_an_edit_of_a_helper(write, text, copies):
    write("user_helper", DOUBLE)
    write("user_physics", text)
    fingerprinted, before, _ = opened()
    write("user_helper", DOUBLE.replace("2", "3"))
    assert (find_function(NAME)(1), running_code(NAME)) == (2, before)
    assert_refused("user_helper.py")

    reload("user_helper")
    if copies:
        assert_refused("user_physics.py")
        reload("user_physics")
    assert (find_function(NAME)(1), opened()[0]) == (3, fingerprinted)
    assert running_code(NAME) != before


def test_a_helper_reloaded_alone_before_we_first_looked(write, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write("user_helper", "FACTOR = 2")
    write("user_physics", "from user_helper import FACTOR\ndef scale(x):\n    return FACTOR * x")
    importlib.import_module("user_physics")
    write("user_helper", "FACTOR = 3")
    reload("user_helper")
    assert_refused("user_physics.py")


def test_a_package_counts_by_its_sources_wherever_it_lies(write, tmp_path, monkeypatch):
    write("user_physics/__init__", "from .wind import scale")
    write("user_physics/wind", "from . import constants\ndef scale(x):\n    return constants.FACTOR * x")
    write("user_physics/constants", "FACTOR = 2")
    before = running_code(NAME)
    shutil.copytree(tmp_path / "user_physics", tmp_path / "moved/user_physics")
    monkeypatch.syspath_prepend(tmp_path / "moved")
    forget_modules()
    assert running_code(NAME) == before
    write("moved/user_physics/constants", "FACTOR = 3")
    assert_refused("constants.py")


def test_installed_packages_are_followed_only_within_themselves(write, tmp_path, monkeypatch):
    write("site-packages/user_physics/__init__", "import user_other\nfrom . import part\n" + DOUBLE)
    write("site-packages/user_physics/part", "")
    write("site-packages/user_other", "")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    before = code_digest(NAME)
    write("site-packages/user_other", "FACTOR = 3")
    assert code_digest(NAME) == before
    write("site-packages/user_physics/part", "FACTOR = 3")
    assert_refused("part.py")


def test_a_new_process_runs_the_source_and_not_an_old_pyc(write, tmp_path):
    modules = ("user_first", "user_helper")
    for module in modules:
        py_compile.compile(write(module, DOUBLE))
        write(module, DOUBLE.replace("2", "3"))
    write("user_physics", "from user_helper import scale as inner\ndef scale(x):\n    return inner(x)")
    printed = python(
        "from virtual_mdp._core.function_lookup import *;"
        f"print(find_function('{NAME}')(1), find_function('user_first.scale')(1));"
        f"print(code_digest('{NAME}'), running_code('{NAME}'))",
        cwd=tmp_path,
        env={"VMDP_ALLOW_MODULES": "user_physics,user_first"},
    )
    assert printed.split() == ["3", "3", code_digest(NAME), running_code(NAME)]


def test_an_old_pyc_that_the_user_imported_is_refused(write, monkeypatch):
    monkeypatch.setattr("virtual_mdp._core.user_code.importing._process_start", lambda: float("inf"))
    py_compile.compile(write("user_physics", DOUBLE))
    write("user_physics", DOUBLE.replace("2", "3"))
    assert importlib.import_module("user_physics").scale(1) == 2
    assert_refused("user_physics.py")
    reload("user_physics")
    assert opened() and find_function(NAME)(1) == 3


def test_a_script_may_set_a_constant_of_a_module_that_was_just_saved(write, tmp_path):
    write("user_physics", "FACTOR = 2\ndef scale(x):\n    return FACTOR * x")
    script = (
        "import user_physics; user_physics.FACTOR = 3;"
        f"from virtual_mdp._core.function_lookup import *; refuse_old_code('{NAME}', lambda function: False)"
    )
    python(script, cwd=tmp_path, env={"VMDP_ALLOW_MODULES": "user_physics"})


CELLS = """
import numpy as np
import xarray as xr
FACTOR, UNUSED, CALLS = 2, 0, []
TABLE, PROFILE = np.array([4.0]), xr.DataArray([5.0])
class Air:
    density = 1.25
def inner(x):
    return x + 6
def scale(x, extra=7):
    CALLS.append(x)
    return FACTOR * inner(x) + extra + TABLE[0] + Air.density + PROFILE.item()
"""


@pytest.fixture
def notebook(write):
    module = sys.modules["user_notebook"] = types.ModuleType("user_notebook")
    return lambda cell: exec(cell, vars(module))


@pytest.mark.parametrize(
    ("old", "new"),
    [("= 2,", "= 3,"), ("4.0", "4.5"), ("5.0", "5.5"), ("1.25", "1.5"), ("+ 6", "- 6"), ("=7", "=8")],
)
def test_a_function_without_a_file(notebook, old, new):
    name = "user_notebook.scale"
    notebook(CELLS)
    before = opened(name)
    notebook("# Run again.\n" + CELLS.replace(", 0, ", ", 1, "))
    find_function(name)(1)
    assert opened(name) == before
    notebook(CELLS.replace(old, new))
    assert opened(name) != before


@pytest.mark.parametrize(
    "cell", ["import user_helper\ndef scale(x):", "def scale(x):\n    import user_helper"]
)
def test_a_notebooks_helper_module(write, notebook, cell):
    name = "user_notebook.scale"
    write("user_helper", DOUBLE)
    notebook(f"{cell}\n    return user_helper.scale(x)")
    before = code_digest(name)
    write("user_helper", DOUBLE.replace("2", "3"))
    assert_refused("user_helper.py", name)
    reload("user_helper")
    assert code_digest(name) != before


def test_running_code_reads_no_file_after_its_first_call(write, monkeypatch):
    write("user_helper", DOUBLE)
    write("user_physics", "import user_helper\n" + DOUBLE)
    before = running_code(NAME)
    with monkeypatch.context() as patch:
        for function in ("os.stat", "os.lstat", "io.open"):
            patch.setattr(function, None)
        after = running_code(NAME)
    assert after == before


SCRIPT = """
import pathlib
from virtual_mdp._core.function_lookup import code_digest, running_code
FACTOR = 2
def scale(x):
    return FACTOR * x
script = pathlib.Path(__file__)
script.write_text(script.read_text() + "# A comment.")
print(code_digest("__main__.scale"))
before = running_code("__main__.scale")
FACTOR = 3
assert running_code("__main__.scale") != before
"""


def test_a_scripts_function_counts_by_its_file_and_its_live_globals(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    printed = run(sys.executable, tmp_path / "script.py", env={"VMDP_ALLOW_MODULES": "__main__"})
    assert printed.strip() == digest(ast.unparse(ast.parse(SCRIPT)))


def test_a_constant_that_is_set_in_this_process_counts(write):
    write("user_physics", RICH)
    before = opened()
    physics = sys.modules["user_physics"]
    physics.scale(1)
    assert opened() == before
    physics.FACTOR = 3
    after_one = opened()
    physics.TABLE[1] = 0
    assert len({before, after_one, opened()}) == 3
    physics.FACTOR, physics.TABLE[1] = 2, 5
    assert opened() == before


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_a_computed_constant_counts_where_the_sample_misses_it(write, is_imported_first):
    write("user_physics", "LIMIT = 273 + 0.15\ndef scale(x):\n    return x > LIMIT")
    if is_imported_first:
        importlib.import_module("user_physics")
    _, code, sample = opened()
    sys.modules["user_physics"].LIMIT = 273.1501
    assert opened()[2] == sample
    assert running_code(NAME) != code


@pytest.mark.parametrize(
    ("value", "part"), [("types.SimpleNamespace(k=1)", "settings.k"), ("pandas.Series([1.0])", "settings[0]")]
)
def test_a_notebooks_object_that_is_edited_in_place_counts(write, value, part):
    notebook = sys.modules["user_notebook"] = type(sys)("user_notebook")
    exec(f"import pandas, types\nsettings = {value}\ndef scale(x):\n    return {part} * x", vars(notebook))
    before = opened("user_notebook.scale")
    exec(f"{part} = 2", vars(notebook))
    assert opened("user_notebook.scale") != before
