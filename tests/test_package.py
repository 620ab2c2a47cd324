"""The package as a whole: its public names, its version and its dependencies."""

import ast
import graphlib
import importlib.metadata
import re
import sys
import tomllib
import warnings
from collections import Counter

import pytest

import virtual_mdp
from tests.support.tools import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def imports_of(path):
    """Yields the full name of all that a file imports, with a statement or with `require`."""
    package = path.relative_to(ROOT).parent.parts
    for node in ast.walk(ast.parse(path.read_text())):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                start = package[: len(package) + 1 - level] if level else ()
                yield from (".".join(filter(None, [*start, module, alias.name])) for alias in aliases)
            case ast.Call(func=ast.Name(id="require"), args=[ast.Constant(value=module), *_]):
                yield module


def distribution_name(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def test_the_public_names_are_these():
    assert virtual_mdp.__all__ == [
        "VirtualMDPError",
        "VirtualMDPWarning",
        "audit",
        "build",
        "draft",
        "export",
        "info",
        "load_virtual_dataset_subset",
        "open_dataset",
        "to_gridded",
    ]


def test_the_version_is_the_projects():
    assert virtual_mdp.__version__ == PROJECT["version"]


@pytest.mark.slow
def test_every_imported_package_is_declared():
    requirements = list(PROJECT["dependencies"])
    for extra, more in PROJECT["optional-dependencies"].items():
        if extra not in ("test", "dev", "benchmarks"):
            requirements += more
    declared = set(map(distribution_name, requirements))
    imported = {name.partition(".")[0] for path in (ROOT / "src").rglob("*.py") for name in imports_of(path)}
    # Relative imports begin with the directory's name.
    packages = imported - {"src", "virtual_mdp", *sys.stdlib_module_names}
    assert {"xarray", "torch", "distributed"} <= packages
    providers = importlib.metadata.packages_distributions()
    undeclared = [
        package
        for package in sorted(packages)
        if declared.isdisjoint(map(distribution_name, providers.get(package, [package])))
    ]
    assert undeclared == []


@pytest.mark.slow
def test_no_files_import_each_other_in_a_cycle():
    """Imports within functions or only for type checking count too."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "src").rglob("*.py")
    }
    # What is imported is a module, or else a name in one.
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports_of(path)}
        for module, path in paths.items()
    }
    assert "src.virtual_mdp._plan.features" in graph["src.virtual_mdp._plan.plan"]
    graphlib.TopologicalSorter(graph).prepare()  # Its error lists the cycle.


def test_no_two_modules_have_one_name():
    counts = Counter(
        path.stem.removeprefix("_") for path in (ROOT / "src").rglob("*.py") if path.stem != "__init__"
    )
    assert [name for name, count in counts.items() if count > 1] == []


def test_tests_share_code_only_through_support():
    imports = [(path.name, name) for path in (ROOT / "tests").rglob("*.py") for name in imports_of(path)]
    assert ("conftest.py", "tests.support.data.sample_base") in imports
    assert [(file, name) for file, name in imports if re.match(r"tests\.(?!support\b)", name)] == []


@pytest.mark.parametrize("category", [DeprecationWarning, PendingDeprecationWarning, FutureWarning])
def test_a_deprecation_fails_a_test_only_if_we_cause_it(category):
    warnings.warn_explicit("old", category, "file.py", 1, module="xarray.core")
    with pytest.raises(category):
        warnings.warn_explicit("old", category, "file.py", 1, module="virtual_mdp._api")
