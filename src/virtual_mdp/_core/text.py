"""Wording shared by messages and reports."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def size_text(count: float) -> str:
    """Write a number of bytes in decimal units, as in `1.5 GB`."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    return f"{count:.0f} {unit}" if unit == "B" or count >= 100 else f"{count:.1f} {unit}"


def mapping_name(identifier: str) -> str:
    """Return the file name that stands for a config which was given as a mapping."""
    return f"<mapping {identifier}>" if identifier else "<mapping>"


def is_a_mapping(config: object) -> bool:
    """Tell whether the path or the name of a config ends in a `mapping_name`."""
    return re.search(r"/<mapping( [0-9a-f]+)?>$", str(config)) is not None


def command_text(*words: object) -> str:
    """Quote a command, within backticks, so that it can be pasted into a shell.

    No command can be given a mapping, so for one of those it is the function of the same name.
    """
    if words[0] == "vmdp" and is_a_mapping(words[-1]):
        return f"`virtual_mdp.{words[1]}(config)`"
    return f"`{shlex.join(str(word) for word in words)}`"


def build_text(config: object) -> str:
    """Name what builds a config, in a message that has named the config already."""
    return command_text("vmdp", "build", *([config] if is_a_mapping(config) else []))


def yaml_name(name: str) -> str:
    """Quote a name, unless it can stand as it is in a list in a config."""
    return name if re.fullmatch(r"\w[\w.-]*", name) and name.lower() != "null" else json.dumps(name)


def units_text(units: str) -> str:
    """Quote units, unless they can stand as they are in a mapping in a config."""
    return units if re.fullmatch(r"[a-zA-Z][\w*/^. -]*\w", units) else yaml_name(units)


def jsonable(value: object) -> Any:
    """Convert attributes or metadata to the types that JSON has. Anything unknown becomes text."""
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float | None) else str(value)


def printable(text: str, keep_lines: bool = False) -> str:
    """Escape control characters, so that a name from a file cannot steer a terminal or start a line."""
    return "".join(
        char if char.isprintable() or (keep_lines and char == "\n") else repr(char)[1:-1] for char in text
    )


def under_heading(heading: str, texts: Iterable[str]) -> list[tuple[str, str]]:
    """Make a table's row of each text, with the heading only in the first."""
    return [(heading if position == 0 else "", text) for position, text in enumerate(texts)]


def table_text(rows: Sequence[Sequence[str]], indent: int = 0) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join((" " * indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells)
