"""The steps of a transform that mend what a feature has throughout. `audit` and `lam check` propose them.

No step is proposed for a bad field: a `clip` or a `fill` would only hide it. Nor is one proposed for a heavy
tail, since whether to take a logarithm depends on the model.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._config.yaml_values import YamlValue
from .._plan.kinds.settling import settled
from .._plan.plan import Plan
from .._plan.statistic_origins import TRAIN
from .._plan.transforms.arithmetic import Clip
from .findings import FeatureReport
from .precipitation import largest_trace

#: The square of this is close to the largest float32.
OVERFLOWING = 1e18


class Proposal(NamedTuple):
    category: str
    feature: str
    text: str  # what was found, and what to do
    #: As a config spells it. None while it would hide bad fields.
    step: YamlValue
    spoils_training: bool = True
    #: Whether it is meant for the physical values, and so goes before the feature's other steps.
    goes_first: bool = False


def proposals_for(
    plan: Plan, reports: Sequence[FeatureReport], drops_bad_fields: bool = False
) -> list[Proposal]:
    """With `drops_bad_fields`, the steps are for a view that also leaves out every field with a finding."""
    proposals = []
    for report in reports:
        has_bad_fields, doubt = report.findings and not is_static_with_a_mask(report), ""
        if has_bad_fields and (report.is_mostly_bad or not report.is_sound.any()):
            continue
        if len(report.steps) < report.feature.length:
            doubt = "First run `vmdp audit`, since a transform may hide bad fields."
        elif has_bad_fields and not drops_bad_fields:
            doubt = "First drop its bad fields, which a transform may hide."
        for proposal in (*_fill(plan, report), *_clip(report), *_scale(report)):
            text = f"{report.category} {report.feature.name} {proposal.text} {doubt}".rstrip()
            proposals.append(proposal._replace(text=text, step=None if doubt else proposal.step))
    return proposals


def is_static_with_a_mask(report: FeatureReport) -> bool:
    """Tell whether all that is wrong with a static field is NaN at some points. It has no other field."""
    has_only_nan = {finding.kind for finding in report.findings} == {"nan"}
    return report.feature.along is None and has_only_nan and bool(np.isfinite(report.means).all())


def _fill(plan: Plan, report: FeatureReport) -> Iterator[Proposal]:
    if report.masked_points:
        points = plan.size(report.feature.dims[-1])
        found = f"is NaN over the same {report.masked_points:,} of {points:,} points throughout"
    elif is_static_with_a_mask(report):
        found = "is NaN at some points"
    else:
        return
    text = f"{found}. To train on it, `fill` them, or leave them out with `mask`."
    yield Proposal(report.category, report.feature.name, text, {"fill": _filler(plan, report)})


def _filler(plan: Plan, report: FeatureReport) -> YamlValue:
    """The mean of classes is no class, so they get a new one. That of angles is no direction."""
    category = settled(plan).categories[report.category]
    kind = category.features[category.names.index(report.feature.name)].kind.name
    rows = report.is_sound if report.feature.along else slice(None)
    if kind == "code":
        return int(report.lowest[rows].min()) - 1
    if kind in ("direction", "angle"):
        return 0
    return "mean" if TRAIN in plan.splits else float(f"{report.means[rows].mean():.4g}")


def _clip(report: FeatureReport) -> Iterator[Proposal]:
    feature, is_sound = report.feature, report.is_sound
    is_clipped = any(isinstance(step, Clip) and step.min is not None for step in report.later_steps)
    lowest = report.lowest[is_sound].min(initial=0)
    if not is_clipped and 0 < -lowest <= largest_trace(feature, report.highest[is_sound]):
        text = f"falls just below zero, to {lowest:.3g}. `clip` that, above all before `log` or `sqrt`."
        step = {"clip": {"min": 0}}
        yield Proposal(report.category, feature.name, text, step, spoils_training=False, goes_first=True)


def _scale(report: FeatureReport) -> Iterator[Proposal]:
    """Numbers of molecules are huge in all fields. Unlike a fill value, they are never twice the same."""
    peaks = report.transformed_peaks(report.is_sound)
    peaks = peaks[np.isfinite(peaks)]
    if len(np.unique(peaks)) > max(3, len(peaks) / 2) and (usual := np.median(peaks)) >= OVERFLOWING:
        text = f"reaches {usual:.3g} in most fields, whose square overflows in training. `scale` it."
        step = {"scale": {"by": float(f"1e-{int(np.log10(usual))}")}}
        yield Proposal(report.category, report.feature.name, text, step)
