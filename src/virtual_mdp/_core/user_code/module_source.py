"""Reading a module's file for its digest, constants and *helpers*: the user's modules that it imports."""

import ast
import contextlib
import functools
import importlib.util
import os
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..digests import digest

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


@dataclass(frozen=True)
class ModuleSource:
    path: Path
    digest: str  # does not change with comments and layout
    helpers: Mapping[str, Path]
    literals: Mapping[str, object]  # from lines such as `G = 9.81`, for names that are assigned only once
    variables: frozenset[str]  # the names in `global` statements, such as counters


def read_source(name: str, path: Path) -> ModuleSource:
    """Read and parse a module. One that is gone, compiled or faulty counts by its bytes alone."""
    text = b""
    try:
        text = path.read_bytes()
        tree = ast.parse(text)
    except (OSError, SyntaxError, ValueError):
        return ModuleSource(path, digest(text), {}, {}, frozenset())
    nodes, package = list(ast.walk(tree)), _package_of(name, path)
    helpers = {
        imported: helper_path
        for node in nodes
        for imported in _imported_names(node, package)
        if imported != name and (helper_path := _helper_path(imported, name, path))
    }
    variables = frozenset(each for node in nodes if isinstance(node, ast.Global) for each in node.names)
    return ModuleSource(path, digest(ast.unparse(tree)), helpers, dict(_literals(tree)), variables)


def file_of(module: object) -> Path | None:
    """Return the file that a module was loaded from. One in a notebook or a zip archive has none."""
    name = getattr(module, "__dict__", {}).get("__file__")
    return _file_named(name) if isinstance(name, str) and not name.startswith("<") else None


@functools.cache
def _file_named(name: str) -> Path | None:
    path = Path(name).absolute()
    return path if path.parent.is_dir() else None


def has_no_file(name: str) -> bool:
    """Tell whether only memory says what a module holds. That is so of a running script too."""
    if name.partition(".")[0] in sys.builtin_module_names:
        return False
    module = sys.modules.get(name)
    # A namespace package has no file either, but holds nothing of its own.
    return name == "__main__" or not (file_of(module) or hasattr(module, "__path__"))


def is_users_file(name: str) -> bool:
    """Tell whether a module is the user's own, and neither a library nor a script."""
    path = file_of(sys.modules.get(name))
    return bool(
        path and not _is_installed(path) and name.partition(".")[0] not in ("__main__", "virtual_mdp")
    )


def with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[: length + 1]) for length in range(len(parts))]


def _is_installed(path: Path) -> bool:
    in_packages = "site-packages" in path.parts or "dist-packages" in path.parts
    return in_packages or path.is_relative_to(_STANDARD_LIBRARY)


def _literals(tree: ast.Module) -> Iterator[tuple[str, object]]:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    assignments = Counter(node.id for node in names if not isinstance(node.ctx, ast.Load))
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                if assignments[name] == 1:
                    with contextlib.suppress(TypeError, ValueError):
                        yield name, ast.literal_eval(value)


def _package_of(name: str, path: Path) -> str:
    """Name the package from which the module's relative imports start."""
    if name == "__main__":
        return sys.modules[name].__package__ or ""
    return name if path.stem == "__init__" else name.rpartition(".")[0]


def _imported_names(node: ast.AST, package: str) -> Iterator[str]:
    """Yield the names in an import statement that may be modules."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield from [alias.name] if alias.asname else with_parents(alias.name)
    elif isinstance(node, ast.ImportFrom):
        with contextlib.suppress(ImportError):  # A relative import may lead out of the package.
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from [module, *(f"{module}.{alias.name}" for alias in node.names)]


def _import_root(name: str, path: Path) -> Path:
    """Return the entry of `sys.path` under which a module lies."""
    package = _package_of(name, path)
    return path.parents[min(len(package.split(".")) if package else 0, len(path.parents) - 1)]


def _helper_path(imported: str, importer: str, importer_path: Path) -> Path | None:
    """Find the .py file of an imported module, if it is part of the same code. Nothing is imported here."""
    if _is_installed(importer_path) and imported.partition(".")[0] != importer.partition(".")[0]:
        return None
    root = _import_root(importer, importer_path)
    if imported in sys.modules:
        path = file_of(sys.modules[imported])
        if path is None or path.suffix != ".py":
            return None
        return path if os.path.realpath(_import_root(imported, path)) == os.path.realpath(root) else None
    stem = root.joinpath(*imported.split("."))
    return next(filter(os.path.isfile, (stem / "__init__.py", stem.with_suffix(".py"))), None)
