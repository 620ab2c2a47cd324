"""`vmdp --help` lists the commands by task."""

from typing import Any

from typer.core import TyperGroup

COMMANDS_BY_TASK = {
    "Make a datastore": ("demo", "init", "build"),
    "Look at it": ("info", "plot", "audit", "diff", "verify"),
    "Run a study with neural-lam": ("ablate", "lam"),
    "Share it, and reclaim space": ("export", "dedupe", "dependents"),
}


class GroupedByTask(TyperGroup):
    """typer groups commands only when it prints with rich, whose import would slow `--help`."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, names in COMMANDS_BY_TASK.items():
            with formatter.section(task):
                formatter.write_dl(
                    [(name.ljust(width), self.commands[name].get_short_help_str(100)) for name in names]
                )
