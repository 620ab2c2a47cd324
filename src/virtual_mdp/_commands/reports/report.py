"""The result of a command that Python's users can ask for too."""

import json
from typing import Any

from ..._core.text import printable
from ..._core.type_aliases import JsonObject


class Report(dict[str, Any]):
    """A dict of what the command prints with `--json`, which itself prints as the command does without.

    Its keys are attributes too, and `dict(report)` is plain data.
    """

    def __init__(self, content: JsonObject, text: str) -> None:
        super().__init__(json.loads(json.dumps(content)))
        self._text = printable(text, keep_lines=True)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The report has no '{name}', but only {', '.join(self)}.")
        return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __repr__(self) -> str:
        return self._text
