"""Text that describes a function or a constant as it is in memory, equally in every process.

The fingerprint of a function without a file is a hash of this text, so its form must not change.
"""

import bisect
import contextlib
import dis
import functools
import importlib
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np

from ..digests import digest
from .module_source import has_no_file, is_users_file

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype)
# These come and go with the layout, and with whether an import stands in the same notebook cell.
_PADDING = {"NOP", "EXTENDED_ARG", "PUSH_NULL"}


def is_constant(value: object) -> bool:
    return all(map(is_constant, value)) if isinstance(value, tuple) else isinstance(value, _SCALARS)


class Description:
    """Describes constants by their value, and functions by their code and the globals that they read.

    Of dicts, arrays and other objects only the type counts, since a function may keep its state in them.
    """

    def __init__(self, value: object) -> None:
        #: The user's modules with files that the value refers to. They count by their sources.
        self.modules: set[str] = set()
        self._ids_in_progress: set[int] = set()
        self.text = self._of(value)

    def _of(self, value: object) -> str:
        if isinstance(value, _SCALARS):
            return repr(value)
        if id(value) in self._ids_in_progress:
            return "itself"
        self._ids_in_progress.add(id(value))
        text = self._of_compound(value)
        self._ids_in_progress.remove(id(value))
        return text

    def _of_compound(self, value: object) -> str:
        match value:
            case tuple():
                return type(value).__name__ + self._of_each(*value)
            case ModuleType():
                self._note(value.__name__)
                return value.__name__
            case FunctionType():
                return self._of_function(value)
            case type() if has_no_file(value.__module__):
                members = vars(value).items()
                own = {name: each for name, each in members if name[:2] != "__" or callable(each)}
                return self._of_each(*value.__bases__) + self._of_names(own)
            case type():
                self._note(value.__module__)
                return f"{value.__module__}.{value.__qualname__}"
            case MethodType():
                return self._of_each(value.__func__, value.__self__)
            case functools.partial():
                return f"({self._of(value.func)},{self._of(value.args)},{self._of_names(value.keywords)})"
            case np.vectorize():
                return self._of_each(value.pyfunc, value.otypes)
        return self._of(getattr(value, "__wrapped__", type(value)) if callable(value) else type(value))

    def _of_function(self, function: FunctionType) -> str:
        # A decorator gives its wrapper the `__module__` of what it wraps, but not the globals.
        module, code = function.__globals__.get("__name__", ""), function.__code__
        if not (has_no_file(module) or self._note(module)):
            return f"{module}.{code.co_qualname}{self._of(getattr(function, '__wrapped__', None))}"
        keywords = self._of_names(function.__kwdefaults__) if function.__kwdefaults__ else "None"
        defaults = f"tuple({self._of(function.__defaults__)},{keywords})"
        enclosed = self._of_each(*_enclosed_values(function))
        used = self._of_names(_globals_used(function) if has_no_file(module) else {})
        return f"{_bytecode_digest(code)}({defaults},list{enclosed},{used})"

    def _note(self, module: str) -> bool:
        """Add a module to `modules` if it is a file of the user's, and tell whether it is."""
        if is_users_file(module):
            self.modules.add(module)
        return module in self.modules

    def _of_names(self, values: Mapping[str, object]) -> str:
        return f"dict{self._of_each(*values)}{self._of_each(*values.values())}"

    def _of_each(self, *values: object) -> str:
        return f"({','.join(map(self._of, values))})"


def _enclosed_values(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The cell is still empty.
            yield cell.cell_contents


def _globals_used(function: FunctionType) -> dict[str, object]:
    """Return the globals that a function reads and never assigns, and the modules that it imports."""
    code, namespace = function.__code__, function.__globals__
    read = set(_names_under(code, "LOAD_GLOBAL", "LOAD_NAME")) - set(_names_under(code, "STORE_GLOBAL"))
    used = {name: namespace[name] for name in sorted(read) if name in namespace}
    for name in filter(None, _names_under(code, "IMPORT_NAME")):
        with contextlib.suppress(ImportError):
            used[f"import {name}"] = importlib.import_module(name)
    return used


@functools.lru_cache(maxsize=1024)
def _names_under(code: CodeType, *operations: str) -> tuple[str, ...]:
    """List the names to which the code, or a function within it, applies one of these operations."""
    names = [step.argval for step in dis.get_instructions(code) if step.opname in operations]
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return (*names, *(name for part in nested for name in _names_under(part, *operations)))


@functools.lru_cache(maxsize=1024)
def _bytecode_digest(code: CodeType) -> str:
    """Digest the instructions, whatever their lines. A jump counts by the position of its target."""
    instructions = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    offsets = [instruction.offset for instruction in instructions]
    steps: list[tuple[str, object]] = []
    for instruction in instructions:
        argument = instruction.argval
        if instruction.opcode in dis.hasjrel:
            argument = bisect.bisect_left(offsets, argument)
        elif argument == "__firstlineno__":
            steps.pop()  # From Python 3.13 on, a class stores the number of its line.
        steps.append((instruction.opname.replace("LOAD_METHOD", "LOAD_ATTR"), _argument_text(argument)))
    argument_counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
    return digest(steps, argument_counts, code.co_varnames)


def _argument_text(argument: object) -> str:
    if isinstance(argument, CodeType):
        return _bytecode_digest(argument)
    if isinstance(argument, frozenset):
        # The order of a set differs between processes.
        return repr(sorted(map(_argument_text, argument)))
    return repr(argument)
