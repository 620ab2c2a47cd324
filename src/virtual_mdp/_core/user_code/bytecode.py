"""What compiled code does, apart from where its lines stand."""

import bisect
import dis
import functools
from collections.abc import Iterator
from types import CodeType

from ..digests import digest

# These come and go with the layout, and with whether an import stands in the same notebook cell.
_PADDING = {"NOP", "EXTENDED_ARG", "PUSH_NULL"}
_CHANGING_METHODS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}


@functools.lru_cache(maxsize=1024)
def bytecode_digest(code: CodeType) -> str:
    """Digest the instructions. A jump counts by the position of its target, and not by a byte offset."""
    instructions = _instructions(code)
    offsets = [instruction.offset for instruction in instructions]
    steps: list[tuple[str, object]] = []
    for instruction in instructions:
        argument = instruction.argval
        if instruction.opcode in dis.hasjrel:
            argument = bisect.bisect_left(offsets, argument)
        elif argument == "__firstlineno__":
            steps.pop()  # From Python 3.13 on, a class stores the number of its line.
        steps.append((instruction.opname.replace("LOAD_METHOD", "LOAD_ATTR"), _constant_text(argument)))
    argument_counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
    return digest(steps, argument_counts, code.co_varnames)


def with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


@functools.lru_cache(maxsize=1024)
def globals_read(code: CodeType) -> tuple[str, ...]:
    """Name the globals that the code reads and does not itself change."""
    names = {
        instruction.argval
        for part in with_nested(code)
        for instruction in _instructions(part)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    return tuple(sorted(names - globals_changed(code)))


@functools.lru_cache(maxsize=1024)
def modules_imported(code: CodeType) -> tuple[str, ...]:
    instructions = (instruction for part in with_nested(code) for instruction in _instructions(part))
    names = (instruction.argval for instruction in instructions if instruction.opname == "IMPORT_NAME")
    return tuple(filter(None, names))


def globals_changed(code: CodeType) -> set[str]:
    """Name the globals that the code keeps its own state in, such as a counter or a cache."""
    names = set()
    for part in with_nested(code):
        instructions = _instructions(part)
        for position, instruction in enumerate(instructions):
            is_loaded = instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
            if instruction.opname == "STORE_GLOBAL" or (
                is_loaded and _changes_container(instructions[position + 1 : position + 3])
            ):
                names.add(instruction.argval)
    return names


def _changes_container(following: list[dis.Instruction]) -> bool:
    """Tell whether the instructions after a name spell `.append(...)`, `[key] = ...` or `[key] += ...`."""
    if len(following) < 2:
        return False
    first, second = following
    if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return first.argval in _CHANGING_METHODS
    return second.opname == "STORE_SUBSCR" or (second.opname, second.arg) == ("COPY", 2)


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [instruction for instruction in dis.get_instructions(code) if instruction.opname not in _PADDING]


def _constant_text(constant: object) -> str:
    if isinstance(constant, CodeType):
        return bytecode_digest(constant)
    if isinstance(constant, frozenset):
        # The order of a set differs between processes.
        return repr(sorted(map(_constant_text, constant)))
    return repr(constant)
