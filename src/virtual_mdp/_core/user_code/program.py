"""A function's module together with all the helpers that it imports, as this process has them."""

import functools
import importlib
import sys
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from ..digests import digest
from ..errors import ConfigError
from .earlier_imports import ImportVerdict
from .importing import ModuleImport, forget_import, latest_import
from .live_description import LiveDescription
from .module_source import file_of, read_bytes, read_source
from .source_comparison import stated_constants


@dataclass(frozen=True)
class Program:
    imports: Mapping[str, ModuleImport]

    @property
    def digest(self) -> str:
        """It also covers constants that were given other values in this process, as in `physics.G = 9`."""
        overridden = {
            f"{module.__name__}.{name}": text
            for module, constants in self._constants
            for name, stated in constants.items()
            if (text := LiveDescription(vars(module).get(name)).text) != stated
        }
        return digest(self._sources_digest, overridden) if overridden else self._sources_digest

    @functools.cached_property
    def _constants(self) -> list[tuple[ModuleType, dict[str, str]]]:
        # A script's globals are described along with the function that uses them.
        return [
            (imported.module, stated_constants(imported.module, imported.source))
            for name, imported in self.imports.items()
            if imported.module is not None and name != "__main__"
        ]

    @functools.cached_property
    def _sources_digest(self) -> str:
        is_current = all(imported.verdict is ImportVerdict.CURRENT for imported in self.imports.values())
        if self.outdated or not is_current:
            # No source describes what runs, so the digest must equal no other.
            return uuid.uuid4().hex
        return digest({name: imported.source.digest for name, imported in self.imports.items()})

    @functools.cached_property
    def outdated(self) -> dict[str, str]:
        """Map each module that still holds values from a helper's earlier code to that helper."""
        changed = [imported for imported in self.imports.values() if imported.changed_at]
        return {
            name: helper.source.name
            for name, imported in self.imports.items()
            for helper in changed
            if imported.module is not None
            and helper.changed_at > imported.loaded_at
            and helper.source.name in self._reached_from(imported.source.copies_from, without=name)
        }

    def _reached_from(self, names: Iterable[str], without: str) -> set[str]:
        reached, waiting = {without}, list(names)
        while waiting:
            if (name := waiting.pop()) not in reached:
                reached.add(name)
                waiting += self.imports[name].source.helpers
        return reached - {without}


_programs: dict[frozenset[tuple[str, object]], Program] = {}


def program_of(modules: frozenset[str]) -> Program:
    """Gather those of the modules that have a file, with their helpers.

    The result is cached, so files are read again only after an import or a reload.
    """
    key = frozenset((name, sys.modules.get(name)) for name in modules)
    program = _programs.get(key)
    if program is None or not all(imported.is_latest() for imported in program.imports.values()):
        program = _programs[key] = _without_old_bytecode(modules)
    return program


def checked_program_of(modules: frozenset[str]) -> Program:
    """Work like `program_of`, but raise ConfigError if a new process would run other code than this one."""
    for name, imported in program_of(modules).imports.items():
        # An edit may have been undone, and a helper that was never imported is free to change.
        if imported.verdict is not ImportVerdict.CURRENT or (
            imported.module is None and _was_edited(imported)
        ):
            forget_import(name)
    program = program_of(modules)
    for name, imported in reversed(list(program.imports.items())):
        if imported.verdict is not ImportVerdict.CURRENT or _was_edited(imported):
            raise ConfigError(
                f"{imported.source.path} has changed since this process imported it, "
                "so its old code would run.",
                _remedy(name, imported),
            )
    if program.outdated:
        name, helper = list(program.outdated.items())[-1]
        raise ConfigError(
            f"{program.imports[name].source.path} still holds what it took from {helper} before that was "
            "reloaded, so old code would run.",
            _remedy(name, program.imports[name]),
        )
    return program


def _remedy(name: str, imported: ModuleImport) -> str:
    if name == "__main__" or imported.source.path.suffix != ".py":
        return "You need to restart Python. If that does not help, delete the __pycache__ beside it."
    return f"Either restart Python, or reload the module with importlib.reload({name})."


def _was_edited(imported: ModuleImport) -> bool:
    source = imported.source
    if read_bytes(source.path) == source.text:
        return False
    return read_source(source.name, source.path).digest != source.digest


def _collect(modules: Iterable[str]) -> Program:
    imports: dict[str, ModuleImport] = {}
    paths = ((name, file_of(sys.modules.get(name))) for name in sorted(modules))
    waiting: list[tuple[str, Path]] = [(name, path) for name, path in paths if path and path.parent.is_dir()]
    while waiting:
        name, path = waiting.pop()
        if name not in imports:
            imports[name] = latest_import(name, path)
            waiting += imports[name].source.helpers.items()
    return Program(imports)


def _without_old_bytecode(modules: frozenset[str]) -> Program:
    """Reload what Python took from an old .pyc, since a restart would only take that again."""
    program = _collect(modules)
    to_reload = [
        name for name, imported in program.imports.items() if imported.verdict is ImportVerdict.MISLED
    ]
    # A reload can make the importers of a module outdated in turn, but only as often as there are modules.
    for _ in program.imports:
        if not to_reload:
            break
        for name in reversed(to_reload):
            if name != "__main__":
                importlib.reload(sys.modules[name])
        program = _collect(modules)
        to_reload = list(program.outdated)
    return program
