"""Describing a function as it is in memory, for one that has no file to be judged by."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Mapping
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Literal, TypeAlias

import numpy as np
import xxhash

from .bytecode import bytecode_digest, globals_read, modules_imported
from .module_source import file_of, is_installed

_Home: TypeAlias = Literal["library", "file", "memory"]

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype)
_CONTAINERS = (list, tuple, set, frozenset)


class LiveDescription:
    """Text for a value and all that it uses, which is equal wherever the same definitions were run."""

    def __init__(self, value: object) -> None:
        #: The user's modules with files that the value refers to. They count by their sources.
        self.modules: set[str] = set()
        self._ids_in_progress: set[int] = set()
        self.text = self._describe(value)

    def _describe(self, value: object) -> str:
        if isinstance(value, _SCALARS):
            return repr(value)
        if id(value) in self._ids_in_progress:
            return "itself"
        self._ids_in_progress.add(id(value))
        text = (
            self._describe_data(value)
            or self._describe_code(value)
            or _library_object_token(_ByIdentity(value))
        )
        self._ids_in_progress.remove(id(value))
        return text

    def _describe_data(self, value: object) -> str | None:
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject or np.ma.isMaskedArray(value):
                return self._describe(value.tolist())
            content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return f"{value.dtype}{value.shape}{xxhash.xxh3_128_hexdigest(content.data)}"
        if isinstance(value, dict):
            return f"dict{self._describe_all(*value)}{self._describe_all(*value.values())}"
        if isinstance(value, set | frozenset):
            return f"set{sorted(map(self._describe, value))}"
        if isinstance(value, list | tuple):
            return type(value).__name__ + self._describe_all(*value)
        return None

    def _describe_code(self, value: object) -> str | None:
        if isinstance(value, ModuleType):
            return self._describe_module(value)
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(value, MethodType):
            return self._describe_all(value.__func__, value.__self__)
        if isinstance(value, functools.partial):
            return self._describe_all(value.func, value.args, value.keywords)
        if isinstance(value, property):
            return self._describe(value.fget)
        if isinstance(value, np.vectorize):
            return self._describe_all(value.pyfunc, value.otypes)
        if callable(value) and hasattr(value, "__wrapped__"):
            return self._describe(value.__wrapped__)
        is_namespace = type(value).__name__ in ("SimpleNamespace", "Namespace")
        if (is_namespace or _home(type(value).__module__) != "library") and hasattr(value, "__dict__"):
            return self._describe_all(type(value), vars(value))
        return None

    def _describe_module(self, module: ModuleType) -> str:
        home = _home(module.__name__)
        if home == "file":
            self.modules.add(module.__name__)
        return self._describe_members(vars(module)) if home == "memory" else module.__name__

    def _describe_function(self, function: FunctionType) -> str:
        # A decorator gives its wrapper the `__module__` of what it wraps, but not the globals.
        module, code = function.__globals__.get("__name__", ""), function.__code__
        home = _home(module)
        if home == "library":
            return f"{module}.{code.co_qualname}{self._describe(getattr(function, '__wrapped__', None))}"
        if home == "file":
            self.modules.add(module)
        names = globals_read(code) if home == "memory" else ()
        used_globals = {name: function.__globals__[name] for name in names if name in function.__globals__}
        if home == "memory":
            used_globals |= _imported_by(code)
        enclosed = [_cell_content(cell) for cell in function.__closure__ or ()]
        defaults = (function.__defaults__, function.__kwdefaults__)
        return bytecode_digest(code) + self._describe_all(defaults, enclosed, used_globals)

    def _describe_class(self, kind: type) -> str:
        home = _home(kind.__module__)
        if home == "file":
            self.modules.add(kind.__module__)
        if home == "memory":
            return self._describe_all(*kind.__bases__) + self._describe_members(vars(kind))
        return f"{kind.__module__}.{kind.__qualname__}"

    def _describe_members(self, namespace: Mapping[str, object]) -> str:
        """Python's own entries, such as `__doc__`, are left out; methods such as `__call__` are not."""
        members = namespace.items()
        return self._describe(
            {name: value for name, value in members if name[:2] != "__" or isinstance(value, FunctionType)}
        )

    def _describe_all(self, *values: object) -> str:
        return f"({','.join(map(self._describe, values))})"


def is_plain(value: object) -> bool:
    """Tell whether a value is a number, text or an array, or a container of those."""
    if isinstance(value, dict):
        return all(map(is_plain, value.items()))
    if isinstance(value, _CONTAINERS):
        return all(map(is_plain, value))
    return isinstance(value, (*_SCALARS, np.ndarray))


def _home(name: str) -> _Home:
    """Tell whether a module is a library, a file of the user's, or only in memory."""
    package = name.partition(".")[0]
    if package in sys.builtin_module_names or package == "virtual_mdp":
        return "library"
    if name == "__main__":
        # A script's globals change as it runs, so its file does not say what they are now.
        return "memory"
    module = sys.modules.get(name)
    return _home_of(module, getattr(module, "__dict__", {}).get("__file__"))


@functools.lru_cache(maxsize=1024)
def _home_of(module: ModuleType | None, file_name: str | None) -> _Home:
    path = file_of(module) if file_name else None
    if path is None:
        # A namespace package has no file either.
        return "library" if hasattr(module, "__path__") else "memory"
    if is_installed(path):
        return "library"
    # A module inside a zip archive has a path, but no file.
    return "file" if path.parent.is_dir() else "memory"


def _imported_by(code: CodeType) -> dict[str, ModuleType]:
    """A function's own imports are made now, so that its description is the same before and after a call."""
    modules = {}
    for name in modules_imported(code):
        with contextlib.suppress(ImportError):
            modules[f"import {name}"] = sys.modules.get(name) or importlib.import_module(name)
    return modules


def _cell_content(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


class _ByIdentity:
    """A wrapper that lets any object be a key of a cache."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.value is self.value


def forget_library_objects() -> None:
    """Have them hashed again, since they may have been edited in place."""
    _library_object_token.cache_clear()


@functools.lru_cache(maxsize=128)
def _library_object_token(key: _ByIdentity) -> str:
    """A library's object, such as a DataArray, is not hashed for every read, because that can be slow."""
    from dask.base import tokenize

    try:
        return str(tokenize(key.value, ensure_deterministic=True))
    except Exception:
        # The object is a lock, an open file or the like, and pickling those fails in many ways.
        return type(key.value).__qualname__
