"""The samples of users' functions that a build keeps, and the check that they still give those results."""

from ..._core.function_lookup import as_imported
from ..._plan.plan import Plan
from ..._plan.runs.computed_run import Computed
from ..._plan.runs.function_sample import FunctionSample
from .build_directory import Build, stale


def sample_records(plan: Plan) -> dict[str, str]:
    """Return a manifest's `samples` for a build of this Plan."""
    return {sample.key: sample.as_text() for sample in _samples(plan)}


def missing_sample_records(build: Build, plan: Plan) -> dict[str, object]:
    """Return the manifest entries that complete a fresh build which lacks samples, as those of 0.1 do."""
    recorded, present = build.manifest.get("samples", {}), sample_records(plan)
    return {"samples": present | recorded} if present.keys() - recorded.keys() else {}


def refuse_other_results(build: Build, plan: Plan) -> None:
    """Raise StaleBuildError if a user's function gives other results than it did for the build.

    Where the build has no sample, its results are taken to be those of the function as it is imported.
    """
    recorded = build.manifest.get("samples", {})
    for sample in _samples(plan):
        if sample.key in recorded:
            is_same = sample.fits_text(recorded[sample.key])
        else:
            function = as_imported(sample.function)
            is_same = function is not None and sample.fits(function)
        if not is_same:
            raise stale(build.config, f"the code of {sample.function}, or something that it reads, changed")


def _samples(plan: Plan) -> list[FunctionSample]:
    by_key = {run.sample.key: run.sample for run in plan.runs() if isinstance(run, Computed) and run.sample}
    return list(by_key.values())
