"""`vmdp audit`: the findings as a table or as JSON, and the lines that avoid or mend them.

`audit` gives what `vmdp audit --json` prints, so its keys must stay as they are.
"""

import pprint
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._auditing import measuring
from ..._auditing.findings import FeatureReport
from ..._auditing.gaps import Gap, gaps_in_the_data
from ..._auditing.proposal_lines import TransformEdit, transform_edit
from ..._auditing.proposals import is_static_with_a_mask, proposals_for
from ..._config.yaml_values import YamlValue, plain
from ..._config.yaml_writing import inline_yaml
from ..._core.arrays import Array, stretches
from ..._core.errors import listing
from ..._core.text import is_a_mapping, table_text
from ..._core.type_aliases import JsonObject
from ..._datastore.datastore import Datastore
from ..._datastore.opening import open_for_its_values
from ..._datastore.write_protection import refuse_overlap
from ..._plan.plan import Plan
from ..._statistics.suitability import recompute_key
from ..._writing.pictures import check_picture_name
from .audit_picture import draw_audit
from .report import Report

_MOST_ROWS_OF_A_KIND = 10  # for one feature


def audit(given: object, picture: Path | None, scheduler: object) -> Report:
    """Return the findings, notes, the keys of a view without the bad fields, and a transform for the rest."""
    datastore = open_for_its_values(given)
    plan = datastore.plan
    # A pass may take hours, so a bad name for the picture is refused first.
    if picture:
        check_picture_name(picture)
        refuse_overlap(picture, datastore, "The picture")
    reports = measuring.audit(plan, measuring.cache_directories(datastore), scheduler)
    gaps = gaps_in_the_data(datastore)
    if picture:
        draw_audit(picture, Path(datastore.name).name, plan, reports)
    findings = [finding for report in reports for finding in _findings_of(plan, report)]
    findings += map(_finding_of_gap, gaps)
    found = {"name": datastore.name, "findings": findings, **_advice(datastore, reports)}
    return Report(found, _audit_text(found))


def _advice(datastore: Datastore, reports: Sequence[FeatureReport]) -> JsonObject:
    plan, to_drop = datastore.plan, _ToDrop.of(reports)
    obstacle = to_drop.obstacle(plan)
    view = {} if obstacle else to_drop.view(plan)
    proposals = proposals_for(plan, reports, drops_bad_fields=bool(view))
    notes = [proposal.text for proposal in proposals]
    if obstacle:
        notes.append(
            f"no list to drop is given, since that would leave {obstacle}. Where the same points are bad "
            "throughout, leave them out with `mask`."
        )
    elif lost := to_drop.lost_splits(plan):
        notes.append(f"the list below leaves no step of {listing(lost)}, so set another `splitting` too.")
    if view and any(report.later_steps and report.findings for report in reports):
        notes.append(
            "a transform meets the bad fields before a view can drop them. If it fails on them, or takes "
            "their mean, put the list under `subsetting` in the config that has the transform."
        )
    notes += _notes_of_transformed(reports)
    # In the view, a `fill: mean` is taken without the bad fields.
    edit = transform_edit(datastore, proposals, in_a_view=bool(view))
    return {"notes": notes, "view": view, "transform": edit and edit._asdict()}


def _notes_of_transformed(reports: Sequence[FeatureReport]) -> Iterator[str]:
    if names := [report.feature.name for report in reports if report.feature.transform]:
        yield (
            f"only NaN and infinities were looked for in {listing(names)}, whose physical values are not at "
            "hand. For the rest, audit the datastore that has the transform."
        )


def _findings_of(plan: Plan, report: FeatureReport) -> list[JsonObject]:
    along = report.feature.along
    return [
        {
            "kind": finding.kind,
            "category": report.category,
            "feature": report.feature.name,
            "start": plan.axis(along).text(finding.steps[0]) if along else None,
            "end": plan.axis(along).text(finding.steps[-1]) if along else None,
            "steps": len(finding.steps),
            "detail": finding.detail,
        }
        for finding in report.findings
    ]


def _finding_of_gap(gap: Gap) -> JsonObject:
    when = {"start": gap.start, "end": gap.end, "steps": gap.step_count}
    return {"kind": "gap", "category": None, "feature": None, **when, "detail": "these steps are missing"}


class _ToDrop(NamedTuple):
    """The features that are bad more often than not, and the time steps at which any other is bad."""

    features: dict[str, list[str]]  # by category
    steps: Array

    @classmethod
    def of(cls, reports: Sequence[FeatureReport]) -> "_ToDrop":
        features, steps = dict[str, list[str]](), [np.empty(0, int)]
        for report in (report for report in reports if not is_static_with_a_mask(report)):
            if report.is_mostly_bad:
                features.setdefault(report.category, []).append(report.feature.name)
            else:
                steps.append(np.flatnonzero(report.is_bad))
        return cls(features, np.unique(np.concatenate(steps)))

    def obstacle(self, plan: Plan) -> str | None:
        if "state" in self.features and self.features["state"] == plan.categories["state"].names:
            return "no state feature"
        return "no time step" if plan.time_dim and len(self.steps) == plan.size(plan.time_dim) else None

    def lost_splits(self, plan: Plan) -> list[str]:
        return [split for split in plan.splits if np.isin(plan.split_steps(split), self.steps).all()]

    def view(self, plan: Plan) -> dict[str, YamlValue]:
        subsetting: dict[str, YamlValue] = {
            plan.categories[category].feature_dim: {"drop": names}
            for category, names in self.features.items()
        }
        if not len(self.steps):
            return {"subsetting": subsetting} if subsetting else {}
        axis = plan.axis(str(plan.time_dim))
        ends = ((axis.text(stretch[0]), axis.text(stretch[-1])) for stretch in stretches(self.steps))
        subsetting[axis.name] = {
            "drop": [start if start == end else {"start": start, "end": end} for start, end in ends]
        }
        # The statistics at hand were taken with the bad fields.
        statistics = {"statistics": recompute_key(plan)} if "train" in plan.splits else {}
        return {"subsetting": subsetting, **statistics}


def _audit_text(info: JsonObject) -> str:
    count = len(info["findings"])
    parts = [f"{info['name']}: {count or 'no'} finding{'' if count == 1 else 's'}"]
    if count:
        parts.append(table_text(_rows(info["findings"]), indent=2))
    parts += [f"note: {note}" for note in info["notes"]]
    if is_a_mapping(info["name"]):
        return "\n".join([*parts, *_python_lines(info["view"], info["transform"])])
    if info["view"]:
        parts += ["\nTo leave out the bad fields, put this in a view of it:\n", *_view_lines(info["view"])]
    if info["transform"]:
        edit = TransformEdit(**info["transform"])
        parts += [*([] if info["view"] else [f"\n{edit.instruction}:\n"]), *edit.lines]
    return "\n".join(parts)


def _python_lines(view: JsonObject, transform: JsonObject | None) -> Iterator[str]:
    """Write the mapping that follows the advice, in terms of the `config` that was audited."""
    keys = {**view, **({"transform": transform["steps"]} if transform else {})}
    if not keys:
        return
    is_a_view = transform is None or transform["in_a_view"]
    yield "\nTo mend that, build and use this in its place:\n"
    yield "{'base_datastore_config_path': config," if is_a_view else "{**config,"
    yield " " + pprint.pformat(plain(keys), width=100, sort_dicts=False).removeprefix("{")
    if transform and transform["also_needs"]:
        yield f"# {transform['also_needs']}"


def _rows(findings: Sequence[JsonObject]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [("kind", "feature", "when", "steps", "")]
    counts = Counter[tuple[str, str]]()
    for finding in findings:
        feature = f"{finding['category']} {finding['feature']}" if finding["feature"] else "all"
        counts[finding["kind"], feature] += 1
        if counts[finding["kind"], feature] <= _MOST_ROWS_OF_A_KIND:
            when = " to ".join(dict.fromkeys(filter(None, [finding["start"], finding["end"]])))
            steps = f"{finding['steps']:,}" if when else ""
            rows.append((finding["kind"], feature, when or "always", steps, finding["detail"]))
    return rows + [
        (
            kind,
            feature,
            f"and {count - _MOST_ROWS_OF_A_KIND:,} more times",
            "",
            "--json or `.findings` lists them all",
        )
        for (kind, feature), count in counts.items()
        if count > _MOST_ROWS_OF_A_KIND
    ]


def _view_lines(view: dict[str, YamlValue]) -> list[str]:
    lines = ["subsetting:"]
    for dim, selection in view["subsetting"].items():
        lines += [f"  {inline_yaml(dim)}:", "    drop:"]
        lines += [f"      - {inline_yaml(entry)}" for entry in selection["drop"]]
    return [*lines, f"statistics: {view['statistics']}"] if "statistics" in view else lines
