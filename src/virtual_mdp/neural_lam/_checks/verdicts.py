"""What a check before training gives."""

from typing import Literal, NamedTuple, TypeAlias

from ..._core.errors import VirtualMDPError

Level: TypeAlias = Literal["ok", "note", "warning", "error"]


class Finding(NamedTuple):
    level: Level
    text: str


def error_finding(error: VirtualMDPError) -> Finding:
    return Finding("error", f"{error.finding}. {error.remedy}".rstrip())
