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
from .evaluated_runs import Results, Row, Run, read_results

_MARKERS = "osD^vP"


def results(runs: Sequence[Path], output: Path | None, metric: str, baseline: Path | None) -> str:
    """Return the table as text, and write it to `output` in the form that its suffix names."""
    is_csv = output is not None and output.suffix.lower() == ".csv"
    if output and not is_csv:
        check_picture_name(output, "End it in .csv, .png, .pdf or .svg.")
    if output and output.match("test_*.csv"):
        raise ConfigError(f"{output} is named like one of neural-lam's own results.", "Choose another name.")
    found = read_results(runs, metric, baseline)
    if output and is_csv:
        with writing_to(output):
            # The mark at the start has spreadsheets take it for UTF-8.
            write_file(output, _csv_text(found).encode("utf-8-sig"))
    elif output:
        _draw(found, output)
    return _text(found) + (f"\nWrote {output}" if output else "")


def _text(found: Results) -> str:
    def cell(run: Run, row: Row) -> str:
        change = None if run is found.runs[0] else found.change(run, row)
        error = f"{run.errors[row]:.4g}" if row in run.errors else "-"
        return error if change is None else f"{error} ({change:+.1f}%)"

    rows = [["feature", "units", "lead", *(run.name for run in found.runs)]]
    rows += [
        [row.feature, row.units, f"{row.lead_hours:g} h", *(cell(run, row) for run in found.runs)]
        for row in found.rows
    ]
    against = f", and its change against {printable(found.runs[0].name)}" if len(found.runs) > 1 else ""
    return f"{found.title}{against}:\n{table_text(rows, indent=2)}"


def _csv_text(found: Results) -> str:
    text, (baseline, *others) = io.StringIO(), found.runs
    writer = csv.writer(text)
    headings = [heading for run in others for heading in (run.name, f"{run.name} change %")]
    writer.writerow(map(_as_text, ["feature", "units", "lead_hours", baseline.name, *headings]))
    for row in found.rows:
        numbers = [number for run in others for number in (run.errors.get(row), found.change(run, row))]
        cells = [
            "" if number is None else f"{number:.8g}"
            for number in (row.lead_hours, baseline.errors.get(row), *numbers)
        ]
        writer.writerow([_as_text(row.feature), _as_text(row.units), *cells])
    return text.getvalue()


def _as_text(name: str) -> str:
    """Quote a name that a spreadsheet would take for a formula (`=a`), a number (`1e5`) or a date (`1-2`)."""
    could_be_a_value = name[:1] in tuple("=+-@") or name[:1].isspace() or _is_number_or_date(name)
    return f"'{name}" if could_be_a_value else name


def _is_number_or_date(name: str) -> bool:
    return any(char.isdigit() for char in name) and set(name) <= set("0123456789.,:/-+eE% ")


def _draw(found: Results, output: Path) -> None:
    rows_by_feature: dict[tuple[str, str], list[Row]] = {}
    for row in found.rows:
        rows_by_feature.setdefault((row.feature, row.units), []).append(row)
    columns = math.ceil(math.sqrt(len(rows_by_feature)))
    lines, legend_columns = math.ceil(len(rows_by_feature) / columns), min(len(found.runs), max(2, columns))
    height = 0.8 + 2.4 * lines + 0.25 * math.ceil(len(found.runs) / legend_columns)
    with picture(output, max(7, 3.4 * columns), height) as figure:
        handles = {}
        for place, ((feature, units), rows) in enumerate(rows_by_feature.items(), 1):
            axes = figure.add_subplot(lines, columns, place)
            axes.set(title=feature, xlabel="lead time (h)", ylabel=units)
            for number, run in enumerate(found.runs):
                if shown := [row for row in rows if row in run.errors]:
                    hours = [row.lead_hours for row in shown]
                    errors = [run.errors[row] for row in shown]
                    (handles[number],) = axes.plot(hours, errors, markersize=4, **_style(number))
            if len(rows) <= 8:
                axes.set_xticks([row.lead_hours for row in rows])
        figure.suptitle(found.title)
        in_order = [handles[number] for number in sorted(handles)]
        names = [found.runs[number].name for number in sorted(handles)]
        figure.legend(in_order, names, loc="outside lower center", ncols=legend_columns, frameon=False)


def _style(number: int) -> dict[str, Any]:
    """Tell the runs apart by colour and marker. The baseline, which is number 0, is dashed and on top."""
    if number == 0:
        return {"color": COLOURS[-1], "marker": ".", "linestyle": "--", "zorder": 3}
    marker = _MARKERS[(number + (number - 1) // len(_MARKERS)) % len(_MARKERS)]
    return {"color": COLOURS[(number - 1) % (len(COLOURS) - 1)], "marker": marker}
