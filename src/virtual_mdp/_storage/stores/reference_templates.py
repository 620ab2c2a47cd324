"""The `templates` and `gen` of kerchunk's JSON, which are expressions in jinja2's language.

They come with the data, so they run in jinja2's sandbox. That keeps them from Python's internals, but not
from running for ever. So they may have no statements but `if`, and only short texts and small numbers.
"""

import functools
import inspect
import itertools
import math
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateError, nodes
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from ..._core import limits
from ..._core.type_aliases import Json, JsonObject

_OPENING = re.compile(r"\{[{%#]")
_PLACEHOLDER = re.compile(r"\{\{\s*([^{}\s]+)\s*\}\}")
# In `%` and `format` alike: a width or precision that has four digits, or that comes from an argument.
_WIDE_FIELD = re.compile(r"%(\(.*\))?[-+ #0-9.]*(\*|\d{4})|\{[^}]*(\{|\d{4})", re.DOTALL)
_ALLOWED_NODES = (nodes.Output, nodes.If, nodes.Expr, nodes.Helper)
_FILTERS = ("abs", "format", "int", "lower", "replace", "string", "trim", "upper")
_NUMBER_BITS = 128


def expand(document: JsonObject, overrides: Mapping[str, str]) -> dict[str, Json]:
    """Return the plain references that a document stands for. `overrides` replace some of its templates.

    Raises ValueError if an expression is faulty or goes too far.
    """
    generators = document.get("gen") or ()
    axes = [{name: _values(axis) for name, axis in entry["dimensions"].items()} for entry in generators]
    if (count := sum(math.prod(map(len, each.values())) for each in axes)) > limits.GENERATED_REFERENCES:
        raise ValueError(
            f"`gen` asks for {count:,} references, above the limit of {limits.GENERATED_REFERENCES:,}"
        )
    sandbox = _Sandbox({**(document.get("templates") or {}), **overrides})
    url_for = functools.cache(sandbox.render)
    references = dict(document.get("refs") or {})
    for key, reference in references.items():
        if isinstance(reference, list) and isinstance(reference[0], str) and "{{" in reference[0]:
            references[key] = [url_for(reference[0]), *reference[1:]]
    for entry, dimensions in zip(generators, axes, strict=True):
        references.update(_generated(entry, dimensions, sandbox))
    return references


def _values(axis: Json) -> Sequence[object]:
    return axis if isinstance(axis, list) else range(axis.get("start", 0), axis["stop"], axis.get("step", 1))


def _generated(
    entry: JsonObject, dimensions: Mapping[str, Sequence[object]], sandbox: "_Sandbox"
) -> Iterator[tuple[str, list[object]]]:
    window = [str(entry[key]) for key in ("offset", "length") if key in entry]
    if len(window) == 1:
        raise ValueError(f"the `gen` entry {entry['key']} needs both `offset` and `length`, or neither")
    # `product` would list a long dimension even if another is empty.
    if not all(dimensions.values()):
        return
    for values in itertools.product(*dimensions.values()):
        render = functools.partial(sandbox.render, variables=dict(zip(dimensions, values, strict=True)))
        yield render(entry["key"]), [render(entry["url"]), *(int(render(text)) for text in window)]


class _Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def __init__(self, templates: Mapping[str, str]) -> None:
        super().__init__(undefined=StrictUndefined, finalize=_small, optimized=False)
        self.filters = {name: self.filters[name] for name in _FILTERS}
        self.filters["format"] = lambda text, *values: _small(_narrow(str(text)) % tuple(map(_small, values)))
        self.filters["replace"] = lambda text, old, new: _small(str(text).replace(_small(old), _small(new)))
        self._texts: dict[str, object] = {name: text for name, text in templates.items() if "{{" not in text}
        self._functions = {
            name: self._as_function(text) for name, text in templates.items() if name not in self._texts
        }
        self.globals.clear()
        self._compiled: dict[str, Template] = {}

    def render(self, text: str, variables: dict[str, object] | None = None) -> str:
        known = ChainMap(variables or {}, self._texts)
        # Plain names need no compiling, and kerchunk makes up some that jinja2 reserves, such as `if`.
        names = _PLACEHOLDER.findall(text)
        try:
            if len(names) == len(_OPENING.findall(text)) and all(name in known for name in names):
                return str(_small(_PLACEHOLDER.sub(lambda match: str(_small(known[match[1]])), _small(text))))
            return str(_small(self._template(text).render({**self._functions, **known})))
        except (TemplateError, ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise ValueError(f"{text[:100]!r} cannot be evaluated: {error}") from None

    def _template(self, text: str) -> Template:
        if text not in self._compiled:
            tree = self.parse(_small(text))
            if not all(isinstance(node, _ALLOWED_NODES) for node in tree.find_all(nodes.Node)):
                raise ValueError("only expressions and `if` are allowed")
            self._compiled[text] = self.from_string(tree)
        return self._compiled[text]

    def _as_function(self, text: str) -> Callable[..., str]:
        # It is given no other function, so that none can call itself.
        return lambda **arguments: str(_small(self._template(text).render({**self._texts, **arguments})))

    def wrap_str_format(self, value: Any) -> Any:
        if formatter := super().wrap_str_format(value):
            _narrow(value.__self__)
        return formatter

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        given = [_small(argument) for argument in (*arguments, *keywords.values())]
        if inspect.isbuiltin(function):
            # To a method such as `zfill`, a number is a length.
            _small(function.__self__)
            _refuse_above(limits.TEMPLATE_CHARACTERS, *given)
        return _small(super().call(context, function, *arguments, **keywords))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            return self.filters["format"](left, *(right if isinstance(right, tuple) else [right]))
        left, right = _small(left), _small(right)
        if operator == "**":
            _refuse_above(_NUMBER_BITS, right)
        elif operator == "*" and (isinstance(left, str) or isinstance(right, str)):
            _refuse_above(limits.TEMPLATE_CHARACTERS, left, right)
        return _small(super().call_binop(context, operator, left, right))


def _narrow(pattern: str) -> str:
    """Return a pattern for `%` or `format`, unless it has a wide field."""
    if _WIDE_FIELD.search(_small(pattern)):
        raise _too_large()
    return pattern


def _refuse_above(limit: int, *values: object) -> None:
    if any(isinstance(value, int | float) and abs(value) > limit for value in values):
        raise _too_large()


def _small(value: Any) -> Any:
    """Return a text or a number that is within the limits, and refuse anything else."""
    if isinstance(value, StrictUndefined):
        return str(value)  # This raises an error that names it.
    if not isinstance(value, str | int | float):
        raise ValueError("it gives something other than a text or a number")
    if isinstance(value, str) and len(value) > limits.TEMPLATE_CHARACTERS:
        raise _too_large()
    if isinstance(value, int) and value.bit_length() > _NUMBER_BITS:
        raise _too_large()
    return value


def _too_large() -> ValueError:
    return ValueError(
        f"it goes above the limit of {limits.TEMPLATE_CHARACTERS:,} characters or {_NUMBER_BITS} bits"
    )
