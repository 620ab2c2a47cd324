"""Checking the numbers that training would meet: the statistics, and the fields whose moments are known."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..._auditing.audited_values import before_its_transform
from ..._auditing.findings import FeatureReport
from ..._auditing.measuring import audit_what_is_cached
from ..._auditing.proposal_lines import transform_edit
from ..._auditing.proposals import OVERFLOWING, proposals_for
from ..._core.errors import listing
from ..._core.text import command_text
from ..._datastore.opening import open_for_its_values
from ..._plan.plan import Plan
from ..._statistics.suitability import recompute_key
from .._lam_datastore import DatastoreInternals, VirtualMDPDatastore, internals_of, scaling_statistics
from .verdicts import Finding, Level

# A rare fill value such as 1e20 makes a std this large, and many times the mean. Counts of molecules do not.
_ABSURD, _TIMES_THE_MEAN = 1e14, 10
# A std below this share of the mean is the rounding of a constant in float32.
_ROUNDING = 1e-7
_MOST_FINDINGS = 10


def check_statistics(datastore: VirtualMDPDatastore) -> Iterator[Finding]:
    internals = internals_of(datastore)
    findings = [
        finding
        for category in ("state", "forcing", "static")
        for finding in _unusable_statistics(datastore, internals, category)
    ]
    whose = "are inherited" if internals.caveats else "describe this data"
    whose = f"are those of {internals.lender}" if internals.lender else whose
    yield from findings or [Finding("ok", f"statistics: they {whose}, and none is zero, NaN or absurd")]
    for caveat in internals.caveats:
        level: Level = "warning" if caveat in internals.doubts else "note"
        yield Finding(level, f"the statistics were taken from other data: {caveat.text}")


def _unusable_statistics(
    datastore: VirtualMDPDatastore, internals: DatastoreInternals, category: str
) -> Iterator[Finding]:
    """Yield an error for means and deviations that neural-lam could not standardise a category with."""
    names = np.array(datastore.get_vars_names(category))
    if not len(names):
        return
    datastore.get_standardization_dataarray(category)  # This raises if a statistic is missing.
    statistics = {op: internals.dataset[name] for op, name in scaling_statistics(category).items()}
    recompute = f"`statistics: {recompute_key(internals.plan)}`"
    if unreduced := {
        dim for each in statistics.values() for dim in each.dims if dim != f"{category}_feature"
    }:
        yield Finding(
            "error",
            f"the {category} statistics are per {listing(sorted(map(str, unreduced)))}. "
            f"Add that to their `dims` under `splitting`, and set {recompute}.",
        )
        return
    values = {op: np.broadcast_to(statistic.values, names.shape) for op, statistic in statistics.items()}
    limits = np.where(values["std"] / _TIMES_THE_MEAN <= np.abs(values["mean"]), OVERFLOWING, _ABSURD)
    for op, numbers in values.items():
        is_unusable = np.zeros(len(names), bool)
        if op.endswith("std"):
            is_unusable = ~(numbers > (_ROUNDING * np.abs(values["mean"]) if op == "std" else 0))
            is_unusable &= ~(np.abs(values["mean"]) >= limits)
        if is_unusable.any():
            yield Finding(
                "error",
                f"{op} is zero or NaN for the {category} features {listing(names[is_unusable])}. Drop them, "
                "or widen the train split.",
            )
        if (is_absurd := ~(np.abs(numbers) < limits) & ~is_unusable).any():
            found = listing(
                f"{number:.3g} for {name}"
                for name, number in zip(names[is_absurd], numbers[is_absurd], strict=True)
            )
            yield Finding(
                "error",
                f"the {op} of {category} is {found}, so it was taken over fill values or NaN. "
                f"Drop what {_audit_command(datastore)} lists, and set {recompute}. "
                "If the values are true, `scale` them under `transform`.",
            )


def _audit_command(datastore: VirtualMDPDatastore) -> str:
    return command_text("vmdp", "audit", datastore.config["config_path"])


def check_fields(datastore: VirtualMDPDatastore, splits: Sequence[str]) -> Iterator[Finding]:
    """Report the bad fields that cached moments show.

    One that lies in `splits` and would make the loss NaN is an error. Any other is a warning.
    """
    internals = internals_of(datastore)
    plan, audit = internals.plan, _audit_command(datastore)
    # A subclass may have replaced the values, and the moments then say nothing of them.
    reports = list(audit_what_is_cached(plan, internals.caches)) if internals.reads_the_plan else []
    yield from _proposals(datastore, reports)
    findings = [finding for report in reports for finding in _of_feature(plan, report, splits)]
    findings.sort(key=lambda finding: finding.level != "error")
    yield from findings[:_MOST_FINDINGS]
    if findings:
        left_out = len(findings) - _MOST_FINDINGS
        more = f"{left_out:,} more are left out. " if left_out > 0 else ""
        yield Finding(findings[0].level, f"fields: {more}{audit} lists them all, with what to drop.")
        return
    known = sum(len(report.steps) for report in reports)
    total = sum(each.length for _, each in plan.features())
    unjudged = [each.feature.name for each in reports if before_its_transform(each.feature).later_steps]
    if known == total and unjudged:
        yield Finding(
            "note", f"fields: none is NaN or infinite. To judge {listing(unjudged)} in full, run {audit}."
        )
    elif known == total:
        yield Finding("ok", f"fields: none of the {total:,} is bad, by their cached moments")
    else:
        yield Finding(
            "note", f"fields: {total - known:,} of {total:,} were never measured. To do so, run {audit}."
        )


def _proposals(datastore: VirtualMDPDatastore, reports: Sequence[FeatureReport]) -> Iterator[Finding]:
    proposals = proposals_for(internals_of(datastore).plan, reports)
    for proposal in proposals:
        yield Finding("error" if proposal.spoils_training else "note", proposal.text)
    if proposals and (
        edit := transform_edit(open_for_its_values(datastore.config["config_path"]), proposals)
    ):
        then = ". Then name it as the `config_path`" if edit.in_a_view else ""
        yield Finding("note", f"{edit.instruction}{then}:", tuple(edit.lines))


def _of_feature(plan: Plan, report: FeatureReport, splits: Sequence[str]) -> Iterator[Finding]:
    name, along = f"{report.category} {report.feature.name}", report.feature.along
    used = [plan.split_steps(split) for split in splits if split in plan.splits]
    for kind, steps, detail in report.findings:
        is_used = not along or any(steps.start < each.stop and each.start < steps.stop for each in used)
        rows = slice(*np.searchsorted(report.steps, [steps.start, steps.stop]))
        overflows = (report.transformed_peaks(rows) >= OVERFLOWING).any()
        gives_nan = overflows or (kind == "nan" and not report.is_filled)
        level: Level = "error" if is_used and gives_nan else "warning"
        ends = dict.fromkeys(plan.axis(along).text(steps[end]) for end in (0, -1)) if along else {}
        yield Finding(level, f"{name}{' at ' if along else ''}{' to '.join(ends)}: {kind}, {detail}")
