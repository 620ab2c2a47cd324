"""Telling whether a module that was imported before it was watched still is what its source says.

Running the source again could have side effects. So functions are compared by their bytecode, and only
harmless expressions are evaluated. Throughout, a *stated* value is the one that the source gives, and a
*live* value is the one in memory.
"""

import ast
import contextlib
import inspect
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType

from .bytecode import bytecode_digest, globals_changed, with_nested
from .live_description import LiveDescription, is_plain
from .module_source import ModuleSource, imported_from, nodes_run_on_import, package_of

_HARMLESS_CALLS = {
    *("abs", "dict", "float", "frozenset", "int", "list", "max", "min", "range", "round", "set", "tuple"),
    *("arange", "array", "asarray", "deg2rad", "float32", "float64", "linspace", "timedelta64"),
    *("cos", "exp", "log", "radians", "sin", "sqrt"),
}
#: This stands for a value that cannot be known without side effects. It agrees with any other.
_UNKNOWN = object()


def matches_source(module: ModuleType, source: ModuleSource) -> bool:
    try:
        tree = ast.parse(source.text)
        code = compile(tree, str(source.path), "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return False
    comparison = _SourceComparison(module, source, code)
    return comparison.same_functions() and comparison.same_values(tree.body, vars(module))


def stated_constants(module: ModuleType, source: ModuleSource) -> dict[str, str]:
    """Describe the numbers, texts, arrays and containers that a module's source gives for certain."""
    try:
        tree = ast.parse(source.text)
        code = compile(tree, str(source.path), "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    constants = _SourceComparison(module, source, code).settled_values(tree.body)
    return {
        name: LiveDescription(value).text
        for name, value in constants.items()
        if is_plain(value) and not _is_there_to_be_filled(value)
    }


def _is_there_to_be_filled(value: object) -> bool:
    return isinstance(value, dict | list | set) and not value


class _SourceComparison:
    def __init__(self, module: ModuleType, source: ModuleSource, code: CodeType) -> None:
        self._module, self._source, self._code = module, source, code
        self._mutable_globals = globals_changed(code)

    def same_functions(self) -> bool:
        stated = {(code.co_qualname, bytecode_digest(code)) for code in with_nested(self._code)}
        return all(
            (function.__code__.co_qualname, bytecode_digest(function.__code__)) in stated
            for function in self._functions(vars(self._module))
        )

    def _functions(self, namespace: Mapping[str, object], prefix: str = "") -> Iterator[FunctionType]:
        """Yield the functions and methods that were compiled from the module's file."""
        for name, value in list(namespace.items()):
            if isinstance(value, type):
                if (value.__module__, value.__qualname__) == (self._module.__name__, prefix + name):
                    yield from self._functions(vars(value), f"{prefix}{name}.")
                continue
            for function in _unwrapped_functions(value):
                # A dataclass's generated methods have the module's globals, but not its file.
                if function.__globals__ is vars(self._module) and function.__code__.co_filename[:1] != "<":
                    yield function

    def same_values(self, statements: list[ast.stmt], live: Mapping[str, object]) -> bool:
        """Follow a module's or a class's statements, and compare whatever they give for certain."""
        stated: dict[str, object] = {}
        last_binding = {name: statement for statement in statements for name in _bound_names(statement)}
        unsettled = self._mutable_globals | self._bound_again(statements)
        for statement in statements:
            name = getattr(statement, "name", "")
            is_final = last_binding.get(name) is statement and name not in unsettled
            if is_final and not self._same_definition(statement, live, stated):
                return False
            stated |= dict.fromkeys(_bound_names(statement), _UNKNOWN) | self._values_bound_by(
                statement, stated
            )
        return all(
            _agrees(value, live[name]) if name in live else value is _UNKNOWN or self._is_running()
            for name, value in stated.items()
            if name not in unsettled
        )

    def settled_values(self, statements: list[ast.stmt]) -> dict[str, object]:
        """Return what the statements leave in the names that the module's own functions never change."""
        stated: dict[str, object] = {}
        for statement in statements:
            stated |= dict.fromkeys(_bound_names(statement), _UNKNOWN) | self._values_bound_by(
                statement, stated
            )
        return {name: value for name, value in stated.items() if name not in self._mutable_globals}

    def _bound_again(self, statements: list[ast.stmt]) -> set[str]:
        """Name what a running script binds several times, so that any of the values may be live."""
        counts = Counter(name for statement in statements for name in _bound_names(statement))
        return {name for name, count in counts.items() if count > 1 and self._is_running()}

    def _is_running(self) -> bool:
        """A script has not yet reached the statements below the call that brought us here."""
        return self._module.__name__ == "__main__" or getattr(self._module.__spec__, "_initializing", False)

    def _same_definition(
        self, statement: ast.stmt, live: Mapping[str, object], stated: dict[str, object]
    ) -> bool:
        assert isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        if statement.name not in live:
            return self._is_running()
        value = live[statement.name]
        if isinstance(statement, ast.ClassDef):
            return not isinstance(value, type) or self.same_values(statement.body, vars(value))
        layers = [layer for layer in _unwrapped_functions(value) if layer.__code__.co_name == statement.name]
        if not layers:
            return bool(statement.decorator_list)
        if not statement.decorator_list and layers[0] is not value:
            return False
        return self._same_defaults(statement.args, layers[-1], stated)

    def _same_defaults(self, arguments: ast.arguments, live: FunctionType, stated: dict[str, object]) -> bool:
        expressions = [*arguments.defaults, *filter(None, arguments.kw_defaults)]
        values = [*(live.__defaults__ or ()), *(live.__kwdefaults__ or {}).values()]
        return len(expressions) == len(values) and all(
            _agrees(self._evaluate(expression, stated), value)
            for expression, value in zip(expressions, values, strict=True)
        )

    def _values_bound_by(self, statement: ast.stmt, stated: dict[str, object]) -> dict[str, object]:
        """Return the values that a statement binds, as far as they can be known without side effects."""
        match statement:
            case ast.ImportFrom(names=aliases):
                name = imported_from(statement, package_of(self._source.name, self._source.path))
                members = getattr(sys.modules.get(name), "__dict__", {})
                return {alias.asname or alias.name: members.get(alias.name, _UNKNOWN) for alias in aliases}
            case ast.Import(names=aliases):
                names = {alias.asname or alias.name: alias.name for alias in aliases if "." not in alias.name}
                return {bound: sys.modules.get(name, _UNKNOWN) for bound, name in names.items()}
            case ast.Assign(targets=targets, value=expression):
                value = self._evaluate(expression, stated)
                return {name: part for target in targets for name, part in _unpacked(target, value)}
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as expression):
                return {name: self._evaluate(expression, stated)}
        return {}

    def _evaluate(self, expression: ast.expr, stated: dict[str, object]) -> object:
        scope = {**vars(self._module), **stated}
        for node in ast.walk(expression):
            if isinstance(node, ast.Name) and (
                node.id in self._mutable_globals or scope.get(node.id) is _UNKNOWN
            ):
                return _UNKNOWN
            if isinstance(node, ast.Call) and not _is_harmless(node.func, scope):
                return _UNKNOWN
            if isinstance(node, ast.Attribute) and node.attr in ("environ", "argv", "path"):
                return _UNKNOWN
        with contextlib.suppress(Exception):
            return eval(compile(ast.Expression(expression), "<constant>", "eval"), scope)
        return _UNKNOWN


def _is_harmless(function: ast.expr, scope: Mapping[str, object]) -> bool:
    match function:
        case ast.Name(id=name):
            return name in _HARMLESS_CALLS and not isinstance(scope.get(name), FunctionType)
        case ast.Attribute(value=ast.Name(id=module), attr=name):
            return name in _HARMLESS_CALLS and getattr(scope.get(module), "__name__", "") in ("math", "numpy")
    return False


def _unpacked(target: ast.expr, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple) and isinstance(value, tuple) and len(value) == len(target.elts):
        for name, part in zip(target.elts, value, strict=True):
            yield from _unpacked(name, part)


def _bound_names(statement: ast.stmt) -> Iterator[str]:
    """Yield the names that a statement may bind, delete or change in place."""
    nodes = [statement] if isinstance(statement, ast.ClassDef) else nodes_run_on_import(statement)
    for node in nodes:
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.alias(name=name, asname=alias):
                yield alias or name.partition(".")[0]
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
                yield name
            case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store() | ast.Del()):
                yield name
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name)))):
                yield name


def _unwrapped_functions(value: object, depth: int = 0) -> Iterator[FunctionType]:
    """Yield a function, and then the functions that decorators have hidden in it."""
    inner = [inspect.getattr_static(value, name, None) for name in ("__wrapped__", "pyfunc")]
    if isinstance(value, staticmethod | classmethod | property):
        inner = [value.fget if isinstance(value, property) else value.__func__]
    elif isinstance(value, FunctionType):
        yield value
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):
                inner.append(cell.cell_contents)
    for hidden in inner:
        # A function can enclose itself.
        if callable(hidden) and depth < 4:
            yield from _unwrapped_functions(hidden, depth + 1)


def _agrees(stated: object, live: object) -> bool:
    """Tell whether two values are the same. Values that cannot be compared count as the same."""
    if stated is live or stated is _UNKNOWN:
        return True
    if isinstance(stated, ModuleType) and isinstance(live, ModuleType):
        return stated.__name__ == live.__name__
    if isinstance(stated, FunctionType) and isinstance(live, FunctionType):
        defaults = [(function.__defaults__, function.__kwdefaults__) for function in (stated, live)]
        return bytecode_digest(stated.__code__) == bytecode_digest(live.__code__) and _agrees(*defaults)
    if callable(stated) and callable(live) and hasattr(stated, "__name__") and hasattr(live, "__name__"):
        # Built-in functions, ufuncs and classes have no bytecode to compare.
        return bool(stated.__name__ == live.__name__)
    if not (is_plain(stated) and is_plain(live)):
        return True
    return _is_there_to_be_filled(stated) or LiveDescription(stated).text == LiveDescription(live).text
