"""Runs side by side: as text, as CSV, or as a picture."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..._core.errors import ConfigError
from ..._core.text import printable, table_text
from ..._storage.disk.atomic import write_file, writing_to
from ..._writing.pictures import COLOURS, check_picture_name, picture
from .comparison import Results, Series, compare
from .evaluated_runs import Row, read_runs
from .old_persistence import PersistenceScorer

_MARKERS = "osD^vP"
_LINE_WIDTH = 120
#: By whether a change lies within the spread.
_MARKS = {True: " ~", False: "", None: " ?"}
_ANSWERS = {True: "yes", False: "no", None: ""}
_WITH_SPREAD = """\
Figures are the mean ± the sample standard deviation over the finished seeds.
~ marks a change within the spread: it is at most the sum of the two standard deviations.
A change without it may still be noise, above all with two or three seeds."""
_WITH_SOME_SPREAD = "? marks a change with a single seed on one side, which cannot be told from noise."
_WITHOUT_SPREAD = (
    "With a single seed, no change can be told from noise. `vmdp ablate --seeds 3` gives a spread."
)


def results(
    runs: Sequence[Path],
    output: Path | None,
    metric: str,
    baseline: Path | None,
    score_persistence: PersistenceScorer,
) -> str:
    """Return the table as text, and write it to `output` in the form that its suffix names."""
    is_csv = output is not None and output.suffix.lower() == ".csv"
    if output and not is_csv:
        check_picture_name(output, "End it in .csv, .png, .pdf or .svg.")
    if output and output.match("test_*.csv"):
        raise ConfigError(f"{output} is named like one of neural-lam's own results.", "Choose another name.")
    found = compare(read_runs(runs, metric, baseline), metric, score_persistence)
    if output and is_csv:
        with writing_to(output):
            # The mark at the start has spreadsheets take it for UTF-8.
            write_file(output, _csv_text(found).encode("utf-8-sig"))
    elif output:
        _draw(found, output)
    return _text(found) + (f"\nWrote {output}" if output else "")


def _text(found: Results) -> str:
    blocks = [_block(found, rows) for rows in found.rows_by_feature.values()]
    title = f"{found.title} in physical units, and its change against {printable(found.baseline.name)}:"
    lines = [title, table_text(_folded(blocks, 2 if found.has_spread else 1), indent=2), ""]
    lines.append(_WITH_SPREAD if found.has_spread else _WITHOUT_SPREAD)
    if found.has_spread and any(series.seeds == 1 for series in found.configs):
        lines.append(_WITH_SOME_SPREAD)
    return "\n".join([*lines, *map(printable, found.notes)])


def _block(found: Results, rows: Sequence[Row]) -> list[list[str]]:
    """Return one feature's cells: a line for each series that has it, and a column for each lead time."""
    heading = f"{rows[0].feature} ({rows[0].units})" if rows[0].units else rows[0].feature
    lines = [[heading, "seeds", *(f"{row.lead_hours:g} h" for row in rows)]]
    lines += [
        [f"  {series.name}", str(series.seeds or ""), *(_cell(found, series, row) for row in rows)]
        for series in found.series
        if series is found.persistence[0] or series.scores.keys() & rows
    ]
    return lines if found.has_spread else [[name, *cells] for name, _, *cells in lines]


def _cell(found: Results, series: Series, row: Row) -> str:
    if (score := series.scores.get(row)) is None:
        return "-"
    text = f"{score.mean:.4g}"
    if series.seeds and score.spread is not None:
        text += f" ± {score.spread:.2g}"
    if change := found.change(series, row):
        text += f" ({change.per_cent:+.1f}%{_MARKS[change.is_within_spread] if found.has_spread else ''})"
    return text


def _folded(blocks: Sequence[list[list[str]]], labels: int) -> list[list[str]]:
    """Join blocks into one table. Lead times that would not fit go below, after the `labels` again."""
    lines = [line for block in blocks for line in block]
    room = _LINE_WIDTH - sum(2 + max(len(line[column]) for line in lines) for column in range(labels))
    count = max(1, room // (2 + max(len(cell) for line in lines for cell in line[labels:])))
    folded = [
        [*line[:labels], *line[start : start + count]]
        for block in blocks
        for start in range(labels, len(block[0]), count)
        for line in [[], *block]
    ]
    return [line + [""] * (labels + count - len(line)) for line in folded]


def _csv_text(found: Results) -> str:
    """Give a line for each feature and lead time. Programs count on the order of the first columns."""
    lines = [_csv_line(found, row) for rows in found.rows_by_feature.values() for row in rows]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_as_text(heading) for heading, _ in lines[0])
    writer.writerows((_csv_cell(value) for _, value in line) for line in lines)
    return text.getvalue()


def _csv_line(found: Results, row: Row) -> list[tuple[str, str | float | None]]:
    """Return each column's heading and value."""
    line: list[tuple[str, str | float | None]] = list(row._asdict().items())
    of_seeds: list[tuple[str, str | float | None]] = []
    for series in found.series:
        name, score, change = series.name, series.scores.get(row), found.change(series, row)
        line.append((name, score.mean if score else None))
        if series.seeds:
            of_seeds += [(f"{name} seeds", series.seeds), (f"{name} spread", score.spread if score else None)]
        if series is not found.baseline:
            line.append((f"{name} change %", change.per_cent if change else None))
            of_seeds.append((f"{name} within spread", _ANSWERS[change.is_within_spread if change else None]))
    return line + of_seeds if found.has_spread else line


def _csv_cell(value: str | float | None) -> str:
    return "" if value is None else _as_text(value) if isinstance(value, str) else f"{value:.8g}"


def _as_text(name: str) -> str:
    """Quote a name that a spreadsheet would take for a formula (`=a`), a number (`1e5`) or a date (`1-2`)."""
    could_be_a_value = name[:1] in tuple("=+-@") or name[:1].isspace() or _is_number_or_date(name)
    return f"'{name}" if could_be_a_value else name


def _is_number_or_date(name: str) -> bool:
    return any(char.isdigit() for char in name) and set(name) <= set("0123456789.,:/-+eE% ")


def _draw(found: Results, output: Path) -> None:
    rows_by_feature, count = found.rows_by_feature, len(found.series)
    columns = math.ceil(math.sqrt(len(rows_by_feature)))
    lines, legend_columns = math.ceil(len(rows_by_feature) / columns), min(count, max(2, columns))
    height = 0.8 + 2.4 * lines + 0.25 * math.ceil(count / legend_columns)
    with picture(output, max(7, 3.4 * columns), height) as figure:
        handles: dict[int, Any] = {}
        for place, ((feature, units), rows) in enumerate(rows_by_feature.items(), 1):
            axes = figure.add_subplot(lines, columns, place)
            axes.set(title=feature, xlabel="lead time (h)", ylabel=units)
            for number, series in enumerate(found.series):
                if shown := {row.lead_hours: series.scores[row] for row in rows if row in series.scores}:
                    means, spreads = zip(*shown.values(), strict=True)
                    bars = spreads if any(spreads) else None
                    style = _style(number, series)
                    handles[number] = axes.errorbar(list(shown), means, bars, markersize=4, **style)
            if len(rows) <= 8:
                axes.set_xticks([row.lead_hours for row in rows])
        figure.suptitle(found.title + (": mean ± standard deviation over seeds" if found.has_spread else ""))
        in_order = [handles[number] for number in sorted(handles)]
        names = [found.series[number].name for number in sorted(handles)]
        figure.legend(in_order, names, loc="outside lower center", ncols=legend_columns, frameon=False)


def _style(number: int, series: Series) -> dict[str, Any]:
    """Tell the series apart by colour and marker. The baseline, which is number 0, is dashed and on top."""
    if number == 0:
        return {"color": COLOURS[-1], "marker": ".", "linestyle": "--", "zorder": 3}
    marker = _MARKERS[(number + (number - 1) // len(_MARKERS)) % len(_MARKERS)]
    if series.seeds is None:
        return {"color": "grey", "marker": marker, "linestyle": ":"}
    return {"color": COLOURS[(number - 1) % (len(COLOURS) - 1)], "marker": marker}
