"""Reading a module's file for its digest, and for the user's other modules that it imports."""

import ast
import contextlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..digests import digest

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


@dataclass(frozen=True)
class ModuleSource:
    name: str
    path: Path
    text: bytes
    digest: str  # does not change with comments and layout
    helpers: Mapping[str, Path]
    #: The helpers whose values it takes while it is imported. Reloading those does not update it.
    copies_from: frozenset[str]


def read_source(name: str, path: Path) -> ModuleSource:
    """A file that is gone, compiled or not valid Python counts by its bytes, and has no helpers."""
    text = read_bytes(path)
    tree = _parse(text) if path.suffix == ".py" else None
    if tree is None:
        return ModuleSource(name, path, text, digest(text), {}, frozenset())
    package = package_of(name, path)
    helpers = {
        imported: helper_path
        for node in ast.walk(tree)
        for imported in _imported_names(node, package)
        if imported != name and (helper_path := _helper_path(imported, name, path))
    }
    copies_from = frozenset(_copied_modules(tree, package, helpers)) & helpers.keys()
    return ModuleSource(name, path, text, digest(ast.unparse(tree)), helpers, frozenset(copies_from))


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def file_of(module: object) -> Path | None:
    """Return the file that a module was loaded from, or None if it has none, as in a notebook."""
    name = getattr(module, "__dict__", {}).get("__file__")
    return Path(name).absolute() if isinstance(name, str) and not name.startswith("<") else None


def is_installed(path: Path) -> bool:
    in_packages = "site-packages" in path.parts or "dist-packages" in path.parts
    return in_packages or path.is_relative_to(_STANDARD_LIBRARY)


def package_of(name: str, path: Path) -> str:
    """Name the package from which the module's relative imports start."""
    if name == "__main__":
        return sys.modules[name].__package__ or ""
    return name if path.stem == "__init__" else name.rpartition(".")[0]


def imported_from(node: ast.ImportFrom, package: str) -> str:
    """Return the full name of the module in `from ... import`, or "" if it leads out of the package."""
    try:
        return importlib.util.resolve_name("." * node.level + (node.module or ""), package)
    except ImportError:
        return ""


def with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[: length + 1]) for length in range(len(parts))]


def _parse(text: bytes) -> ast.Module | None:
    with contextlib.suppress(SyntaxError, ValueError):
        return ast.parse(text)
    return None


def _imported_names(node: ast.AST, package: str) -> Iterator[str]:
    """Yield the names in an import statement that may be modules."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield from [alias.name] if alias.asname else with_parents(alias.name)
    elif isinstance(node, ast.ImportFrom) and (module := imported_from(node, package)):
        yield module
        yield from (f"{module}.{alias.name}" for alias in node.names)


def _import_root(name: str, path: Path) -> Path:
    """Return the entry of `sys.path` under which a module lies."""
    package = package_of(name, path)
    return path.parents[min(len(package.split(".")) if package else 0, len(path.parents) - 1)]


def _helper_path(imported: str, importer: str, importer_path: Path) -> Path | None:
    """Find the .py file of an imported module, if it is part of the same code. Nothing is imported here."""
    if is_installed(importer_path) and imported.partition(".")[0] != importer.partition(".")[0]:
        return None
    root = _import_root(importer, importer_path)
    if imported in sys.modules:
        path = file_of(sys.modules[imported])
        if path is None or path.suffix != ".py":
            return None
        return path if os.path.realpath(_import_root(imported, path)) == os.path.realpath(root) else None
    stem = root.joinpath(*imported.split("."))
    return next(filter(os.path.isfile, (stem / "__init__.py", stem.with_suffix(".py"))), None)


def _copied_modules(tree: ast.Module, package: str, helpers: Mapping[str, Path]) -> Iterator[str]:
    """Yield the modules whose values this one takes while it is being imported."""
    nodes = list(nodes_run_on_import(tree))
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                if (alias.asname or alias.name.partition(".")[0]) in used:
                    yield from with_parents(alias.name)
        elif isinstance(node, ast.ImportFrom):
            module = imported_from(node, package)
            for alias in node.names:
                if f"{module}.{alias.name}" not in helpers:
                    yield module
                elif (alias.asname or alias.name) in used:
                    yield f"{module}.{alias.name}"


def nodes_run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    """Yield a node and all below it, except the bodies of functions."""
    yield node
    children = ast.iter_child_nodes(node)
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        children = iter([node.args, *node.decorator_list])
    elif isinstance(node, ast.Lambda):
        children = iter([node.args])
    for child in children:
        yield from nodes_run_on_import(child)
