"""A function's module together with all the helpers that it imports, as this process has them."""

import functools
import importlib
import sys
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..arrays import digest
from ..errors import ConfigError
from .earlier import ImportVerdict
from .importing import Import, latest_import, look_again
from .module_source import file_of, read_bytes, read_source


@dataclass(frozen=True)
class Program:
    imports: Mapping[str, Import]

    @functools.cached_property
    def digest(self) -> str:
        if self.outdated or any(
            known.verdict is not ImportVerdict.CURRENT for known in self.imports.values()
        ):
            # No source describes what runs, so the digest must equal no other.
            return uuid.uuid4().hex
        return digest({name: known.source.digest for name, known in self.imports.items()})

    @functools.cached_property
    def outdated(self) -> dict[str, str]:
        """The modules that still hold values from a helper's earlier code, each with that helper."""
        changed = [known for known in self.imports.values() if known.changed_at]
        return {
            name: helper.source.name
            for name, known in self.imports.items()
            for helper in changed
            if known.module is not None
            and helper.changed_at > known.loaded_at
            and helper.source.name in self._reached_from(known.source.copies_from, without=name)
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
    """Those of the modules that have a file, and their helpers. Files are read only after an import."""
    key = frozenset((name, sys.modules.get(name)) for name in modules)
    program = _programs.get(key)
    if program is None or not all(known.is_latest() for known in program.imports.values()):
        program = _programs[key] = _without_old_bytecode(modules)
    return program


def checked_program_of(modules: frozenset[str]) -> Program:
    """The same, or an error if a new process would run other code than this one."""
    for name, known in program_of(modules).imports.items():
        # An edit may have been undone, and a helper that was never imported is free to change.
        if known.verdict is not ImportVerdict.CURRENT or (known.module is None and _was_edited(known)):
            look_again(name)
    program = program_of(modules)
    for name, known in reversed(list(program.imports.items())):
        if known.verdict is not ImportVerdict.CURRENT or _was_edited(known):
            raise ConfigError(
                f"{known.source.path} has changed since this process imported it, so its old code would run.",
                f"{_remedy(name, known)}",
            )
    for name, helper in reversed(program.outdated.items()):
        raise ConfigError(
            f"{program.imports[name].source.path} still holds what it took from {helper} before that was "
            f"reloaded, so old code would run.",
            f"{_remedy(name, program.imports[name])}",
        )
    return program


def _remedy(name: str, known: Import) -> str:
    if name == "__main__" or known.source.path.suffix != ".py":
        return "You need to restart Python. If that does not help, delete the __pycache__ beside it."
    return f"Either restart Python, or reload the module with importlib.reload({name})."


def _was_edited(known: Import) -> bool:
    source = known.source
    if read_bytes(source.path) == source.text:
        return False
    return read_source(source.name, source.path).digest != source.digest


def _collect(modules: Iterable[str]) -> Program:
    imports: dict[str, Import] = {}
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
    waiting = [name for name, known in program.imports.items() if known.verdict is ImportVerdict.MISLED]
    for _ in program.imports:
        if not waiting:
            break
        for name in reversed(waiting):
            if name != "__main__":
                importlib.reload(sys.modules[name])
        program = _collect(modules)
        waiting = list(program.outdated)
    return program
