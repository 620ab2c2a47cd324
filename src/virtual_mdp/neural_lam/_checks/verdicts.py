"""The result of one check before training: a line of text, and how serious it is."""

from typing import Literal, NamedTuple, TypeAlias

from ..._core.errors import VirtualMDPError
from ..._core.text import printable

Level: TypeAlias = Literal["ok", "note", "warning", "error"]


class Finding(NamedTuple):
    level: Level
    text: str
    to_paste: tuple[str, ...] = ()  # lines of YAML

    @property
    def printed(self) -> str:
        line = f"{self.level:8}{printable(self.text)}"
        return "\n".join([line, "", *self.to_paste, ""]) if self.to_paste else line


def error_finding(error: VirtualMDPError) -> Finding:
    return Finding("error", f"{error.finding}. {error.remedy}".rstrip())
