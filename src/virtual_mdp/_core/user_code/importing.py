"""Importing a user's modules so that the source of what runs is known.

Python trusts a .pyc even after an edit of equal size within one second. So the modules that a config's
functions live in, and their helpers, are compiled from their source, also when they are reloaded later.
Every other module is imported as usual.
"""

import importlib
import itertools
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType

from .earlier_imports import ImportVerdict, judge_import
from .module_source import ModuleSource, file_of, read_source, with_parents


@dataclass(frozen=True, eq=False)
class ModuleImport:
    """One import or reload of a module."""

    source: ModuleSource
    module: ModuleType | None  # None for a helper that has not been imported yet
    spec: ModuleSpec | None
    verdict: ImportVerdict = ImportVerdict.CURRENT
    loaded_at: int = 0  # on a counter of imports, where 0 means before the module was watched
    changed_at: int = 0  # when a reload last brought other code

    def is_latest(self) -> bool:
        """Tell whether this import is still in use. A reload keeps the module, but gives it a new spec."""
        module = sys.modules.get(self.source.name)
        is_same = module is self.module and getattr(module, "__spec__", None) is self.spec
        return is_same and _imports.get(self.source.name) is self


_imports: dict[str, ModuleImport] = {}
_watched: set[str] = set()
_counter = itertools.count(1)


def import_module(name: str) -> ModuleType:
    """Import a module, from its source if this is its first import."""
    if name not in sys.modules:
        _watch(*with_parents(name))
        # The import system may remember the directory from before the file was written.
        importlib.invalidate_caches()
    return importlib.import_module(name)


def latest_import(name: str, path: Path) -> ModuleImport:
    """Return the record of a module's import, judging the module first if it was imported unwatched."""
    imported = _imports.get(name)
    if (
        imported is None
        or not imported.is_latest()
        or (imported.module is None and imported.source.path != path)
    ):
        module = sys.modules.get(name)
        source = read_source(name, file_of(module) or path)
        verdict = ImportVerdict.CURRENT if module is None else judge_import(module, source)
        imported = _imports[name] = ModuleImport(source, module, getattr(module, "__spec__", None), verdict)
        _watch(name)
    return imported


def forget_import(name: str) -> None:
    _imports.pop(name, None)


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
        other_finders = (
            finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")
        )
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in other_finders)), None)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _FromSourceLoader(name, spec.origin)
        return spec


class _FromSourceLoader(SourceFileLoader):
    """Runs a module's source, never its .pyc, and records which source that was."""

    def exec_module(self, module: ModuleType) -> None:
        previous = _imports.get(self.name)
        source = self._promised_source(previous) or read_source(self.name, Path(self.path).absolute())
        _watch(*source.helpers)
        try:
            code = compile(source.text or self.get_data(self.path), self.path, "exec", dont_inherit=True)
        except SyntaxError:
            if previous and previous.module is module:
                # The reload fails, and the module goes on as it was.
                _imports[self.name] = replace(previous, spec=module.__spec__)
            raise
        exec(code, vars(module))
        now, changed_at = next(_counter), 0
        if previous and previous.module is not None:
            is_same_code = (
                previous.verdict is ImportVerdict.CURRENT and previous.source.digest == source.digest
            )
            changed_at = previous.changed_at if is_same_code else now
        _imports[self.name] = ModuleImport(
            source, module, module.__spec__, ImportVerdict.CURRENT, now, changed_at
        )

    def _promised_source(self, previous: ModuleImport | None) -> ModuleSource | None:
        """A function that imports its helper only when called gets the source that its digest covers."""
        if (
            previous is None
            or previous.module is not None
            or previous.source.path != Path(self.path).absolute()
        ):
            return None
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
        importers = (_imports.get(name) for name in callers if name != "__main__")
        is_promised = any(
            importer and importer.is_latest() and self.name in importer.source.helpers
            for importer in importers
        )
        return previous.source if is_promised else None


_FINDER = _WatchedModuleFinder()
