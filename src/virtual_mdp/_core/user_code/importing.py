"""Importing a user's modules, and remembering which source each import ran.

Python trusts a .pyc even after an edit of equal size within one second. So the modules of a config's
functions, and their helpers, are compiled from their source, also when they are reloaded later.
"""

import contextlib
import functools
import importlib
import itertools
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType

from ..process import process_lock
from .description import is_constant
from .module_source import ModuleSource, file_of, read_source, with_parents

_START_PRECISION = 0.05  # seconds; the kernel counts a process's start in ticks


@dataclass(frozen=True, eq=False)
class Import:
    """One import or reload of a module."""

    name: str
    source: ModuleSource
    module: ModuleType | None = None  # None for a helper that a function imports only when it is called
    spec: ModuleSpec | None = None  # A reload keeps the module, but gives it a new spec.
    constants: Mapping[str, object] = field(default_factory=dict)  # as the import left them
    number: int = 0  # counts the imports that we saw; it is 0 for one that came before we looked
    is_reload: bool = False

    def changed_constants(self) -> dict[str, object]:
        """Return those that were given another value since, as in `physics.G = 9`."""
        live = vars(self.module) if self.module else {}
        return {
            name: live[name]
            for name, value in self.constants.items()
            if live.get(name, value) is not value and repr(live[name]) != repr(value)
        }


_imports: dict[str, Import] = {}
_watched: set[str] = set()
_counter = itertools.count(1)


def import_module(name: str) -> ModuleType:
    """Import a module, from its source if this is its first import."""
    if name not in sys.modules:
        _watch(*with_parents(name))
        # The import system may remember the directory from before the file was written.
        importlib.invalidate_caches()
    return importlib.import_module(name)


def imports_behind(modules: Iterable[str], reread: bool = False) -> dict[str, Import]:
    """Return the imports of those modules that have a file, followed by those of all their helpers.

    A file is read once per import. With `reread`, helpers that are not imported yet are read again.
    """
    found: dict[str, Import] = {}
    waiting = [(name, path) for name in sorted(modules) if (path := file_of(sys.modules.get(name)))]
    while waiting:
        name, path = waiting.pop()
        if name not in found:
            found[name] = _import_of(name, path, reread)
            waiting += found[name].source.helpers.items()
    return found


def _import_of(name: str, path: Path, reread: bool) -> Import:
    known, module = _imports.get(name), sys.modules.get(name)
    spec = getattr(module, "__spec__", None)
    if known and known.module is module and known.spec is spec and (module or not reread):
        return known
    source = read_source(name, file_of(module) or path)
    # We did not see this import. The source tells what it left in literals, and the rest is taken as it is.
    found = {**(members(module, source) if module else {}), **source.literals}
    # A script's globals are described along with the function that reads them.
    constants = {key: value for key, value in found.items() if is_constant(value) and name != "__main__"}
    _imports[name] = Import(name, source, module, spec, constants)
    _watch(name)
    return _imports[name]


def may_run_old_code(imported: Import, others: Mapping[str, Import]) -> bool:
    """Tell whether a module may not be what its source gives now, though we know of no edit since its import.

    It may hold values from a helper that was reloaded since. And if we did not see its import, that may have
    come before the last edit, or have used an old .pyc.
    """
    spec, path = imported.spec, imported.source.path
    if imported.name == "__main__" or spec is None or is_running(imported):
        return False
    helpers = (others[name] for name in imported.source.helpers)
    if any(helper.is_reload and helper.number > imported.number for helper in helpers):
        return True
    if imported.number or not isinstance(loader := spec.loader, SourceFileLoader):
        return False
    try:
        # The ctime counts too, because `mv` and `cp -p` keep an old mtime.
        edited_at = max(max(status.st_mtime, status.st_ctime) for status in (path.stat(), path.lstat()))
        is_recent = edited_at > _process_start() + _START_PRECISION
        return is_recent or loader.get_code(spec.name) != loader.source_to_code(path.read_bytes(), path)
    except (OSError, SyntaxError):
        return True


def is_running(imported: Import) -> bool:
    """Tell whether the module has called us from its top level, so that it cannot be imported again."""
    return imported.name == "__main__" or getattr(imported.spec, "_initializing", False)


@contextlib.contextmanager
def set_aside(imports: Iterable[Import]) -> Iterator[None]:
    """Within the block, importing these modules gives new copies, as a new process would have them."""
    names = {name for each in imports if not is_running(each) for name in with_parents(each.name)}
    with process_lock("user's modules"):
        modules = {name: sys.modules.pop(name) for name in names if name in sys.modules}
        records = {name: _imports.pop(name) for name in names if name in _imports}
        try:
            yield
        finally:
            for name in names - modules.keys():
                sys.modules.pop(name, None)
            sys.modules.update(modules)
            _imports.update(records)


@functools.cache
def _process_start() -> float:
    import psutil

    process = psutil.Process()
    # A forked process has its parent's modules, and the same command line.
    with contextlib.suppress(psutil.Error):
        while (parent := process.parent()) and parent.cmdline() == process.cmdline():
            process = parent
    start = float(process.create_time())
    if not hasattr(time, "CLOCK_BOOTTIME"):
        return start
    # Linux counts from the time of booting, which psutil knows only in whole seconds.
    return start - float(psutil.boot_time()) + time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def _watch(*names: str) -> None:
    _watched.update(names)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _WatchedModuleFinder(MetaPathFinder):
    """Finds watched modules as the other finders would, but has them loaded from their source."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _watched:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _FromSourceLoader(name, spec.origin)
        return spec


class _FromSourceLoader(SourceFileLoader):
    """Runs a module's source, never its .pyc, and records the import."""

    def exec_module(self, module: ModuleType) -> None:
        source, is_reload = read_source(self.name, Path(self.path).absolute()), "__builtins__" in vars(module)
        _watch(*source.helpers)
        exec(self.source_to_code(self.get_data(self.path), self.path), vars(module))
        constants = {name: value for name, value in members(module, source).items() if is_constant(value)}
        _imports[self.name] = Import(
            self.name, source, module, module.__spec__, constants, next(_counter), is_reload
        )


def members(module: ModuleType, source: ModuleSource) -> dict[str, object]:
    """Return a module's globals, without Python's own and those that its functions assign."""
    entries = vars(module).items()
    return {name: value for name, value in entries if name[:2] != "__" and name not in source.variables}


_FINDER = _WatchedModuleFinder()
