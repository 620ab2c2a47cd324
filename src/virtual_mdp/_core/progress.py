"""A progress bar on stderr that also suits the log of a batch job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LOG_LINES = 30


@contextmanager
def progress_bar(title: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
    """Show the bar, and provide a function that advances it by some units."""
    from rich import progress
    from rich.console import Console
    from rich.text import Text

    class RateColumn(progress.ProgressColumn):
        def render(self, task: progress.Task) -> Text:
            speed = task.completed / task.elapsed if task.elapsed else 0
            return Text(f"{speed:,.1f} {unit}/s")

    console = Console(stderr=True)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        RateColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        disable=total == 0,
        speed_estimate_period=600,
    )
    with bar:
        task = bar.add_task(title, total=total)
        last_logged = 0.0

        def advance(amount: int) -> None:
            nonlocal last_logged
            bar.advance(task, amount)
            # A batch job's log cannot redraw a line, so it gets a new one now and then.
            elapsed = bar.tasks[0].elapsed or 0.0
            if not console.is_terminal and elapsed - last_logged > _SECONDS_BETWEEN_LOG_LINES:
                last_logged = elapsed
                console.print(bar.make_tasks_table(bar.tasks))

        yield advance
