"""`vmdp audit --plot`: each feature's range over time, with the findings marked."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._auditing.findings import KINDS, FeatureReport
from ..._core.arrays import Array
from ..._plan.plan import Plan
from ..._writing.pictures import COLOURS, picture

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KIND_COLOURS = dict(
    zip(KINDS, ("#d55e00", "#000000", "#cc79a7", "#e69f00", "#009e73", "#7b3294"), strict=True)
)
_MARKERS = dict(zip(KINDS, "XPDvso", strict=True))
_GAP_COLOUR = "0.88"
# A panel is a few hundred pixels wide, so more steps than this are drawn in groups.
_MOST_STEPS = 1000


def draw_audit(output: Path, title: str, plan: Plan, reports: Sequence[FeatureReport]) -> None:
    columns = min(max(1, round(math.sqrt(len(reports) / 2))), 6)
    rows = max(1, math.ceil(len(reports) / columns))
    with picture(output, max(8, 4.5 * columns), 0.9 + 1.35 * rows) as figure:
        figure.suptitle(f"{title}: lowest, mean and highest value of each field")
        for number, report in enumerate(reports):
            axes = figure.add_subplot(rows, columns, number + 1)
            units = report.feature.attrs.get("units")
            label = f"{report.category} {report.feature.name}" + (f" ({units})" if units else "")
            axes.set_title(label, loc="left", fontsize=9, weight="bold" if report.findings else "normal")
            axes.tick_params(labelsize=7)
            if report.feature.along:
                _draw_over_time(axes, plan, report)
            else:
                _draw_static(axes, report)
        handles = {
            label: handle
            for axes in figure.axes
            for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        if handles:
            figure.legend(
                handles.values(), handles, loc="outside lower center", ncols=len(handles), frameon=False
            )


def _draw_over_time(axes: "Axes", plan: Plan, report: FeatureReport) -> None:
    axis = plan.axis(str(report.feature.along))
    positions = axis.numbers.astype(float) if axis.is_ordered else np.arange(len(axis.values), dtype=float)
    half_step = (plan.time_step or 1) / 2
    # A sentinel would flatten all the rest, so the sound fields set the scale.
    is_shown = ~report.is_bad if not report.is_bad.all() else np.isfinite(report.means)
    for steps in np.split(np.arange(len(positions)), plan.gaps + 1):
        _draw_range(axes, positions, report, steps[is_shown[steps]], math.ceil(len(positions) / _MOST_STEPS))
    for before in plan.gaps.tolist():
        axes.axvspan(
            positions[before] + half_step, positions[before + 1] - half_step, color=_GAP_COLOUR, label="gap"
        )
    for kind in KINDS:
        found = [finding.steps for finding in report.findings if finding.kind == kind]
        if found:
            starts, ends = (positions[[steps[end] for steps in found]] for end in (0, -1))
            bars = list(zip(starts - half_step, ends - starts + 2 * half_step, strict=True))
            style: dict[str, Any] = {"color": _KIND_COLOURS[kind], "transform": axes.get_xaxis_transform()}
            axes.broken_barh(bars, (0, 1), alpha=0.3, **style)
            axes.plot((starts + ends) / 2, [0.9] * len(found), _MARKERS[kind], label=kind, **style)
    marks = np.unique(np.linspace(0, len(positions) - 1, 3).astype(int))
    axes.set_xticks(positions[marks], [axis.text(mark) for mark in marks.tolist()])
    axes.set_xlim(positions[0] - half_step, positions[-1] + half_step)


def _draw_range(axes: "Axes", positions: Array, report: FeatureReport, steps: Array, group: int) -> None:
    if not len(steps):
        return
    starts = np.arange(0, len(steps), group)
    lowest = np.fmin.reduceat(report.lowest[steps], starts)
    highest = np.fmax.reduceat(report.highest[steps], starts)
    means = np.add.reduceat(report.means[steps], starts) / np.diff(starts, append=len(steps))
    places = positions[steps[starts]]
    axes.fill_between(places, lowest, highest, color=COLOURS[0], alpha=0.25, linewidth=0.5)
    axes.plot(places, means, "." if len(places) == 1 else "-", color=COLOURS[0], linewidth=0.8)


def _draw_static(axes: "Axes", report: FeatureReport) -> None:
    lines = [f"{report.lowest[0]:.6g} to {report.highest[0]:.6g}, mean {report.means[0]:.6g}"]
    lines += [f"{finding.kind}: {finding.detail}" for finding in report.findings]
    colour = _KIND_COLOURS[report.findings[0].kind] if report.findings else COLOURS[0]
    axes.text(0.5, 0.5, "\n".join(lines), color=colour, ha="center", va="center", fontsize=9)
    axes.set(xticks=[], yticks=[])
