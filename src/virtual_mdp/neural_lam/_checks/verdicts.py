"""The result of one check before training: a line of text, and how serious it is."""

from typing import Literal, NamedTuple, TypeAlias

from ..._core.errors import VirtualMDPError

Level: TypeAlias = Literal["ok", "note", "warning", "error"]


class Finding(NamedTuple):
    level: Level
    text: str


def error_finding(error: VirtualMDPError) -> Finding:
    return Finding("error", f"{error.finding}. {error.remedy}".rstrip())
