"""Finding the feature and the time at which a transform has met a value that it has no result for."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from .._core.errors import BadValueError
from .._plan.runs.transformed_run import Transformed
from .._plan.transforms.arithmetic import OutsideDomainError
from .requests import ReadRequest

#: Reads a request, and returns the error that this meets, if any.
Attempt = Callable[[ReadRequest], OutsideDomainError | None]


def explain_bad_value(
    error: OutsideDomainError,
    requests: Iterable[ReadRequest],
    attempt: Attempt,
    category: str,
    time_text: Callable[[int], str],
) -> BadValueError:
    """Read ever smaller parts again. That spares the reads which succeed from keeping track of anything."""
    singles = (
        ReadRequest([feature], request.selection)
        for request in requests
        for feature in request.features
        if any(isinstance(run, Transformed) for run in feature.all_runs())
    )
    subject = category
    if request := next(filter(attempt, singles), None):
        feature = request.features[0]
        subject += f" {feature.name}"
        if feature.along:
            request = _first_bad_step(request, feature.along, attempt)
            subject += f" at {time_text(int(request.selection[feature.along][0]))}"
        error = attempt(request) or error
    return BadValueError(f"Cannot transform {subject}: {error.finding}.", error.remedy)


def _first_bad_step(request: ReadRequest, along: str, attempt: Attempt) -> ReadRequest:
    while len(steps := request.selection[along]) > 1:
        first, second = (
            replace(request, selection={**request.selection, along: half})
            for half in (steps[: len(steps) // 2], steps[len(steps) // 2 :])
        )
        request = first if attempt(first) else second
    return request
