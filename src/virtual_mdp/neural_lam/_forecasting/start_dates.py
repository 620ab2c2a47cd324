"""From `--start` and `--end` to the starts of the forecasts, or to an error with the dates that work."""

import contextlib
from collections.abc import Sequence

import numpy as np

from ..._core.errors import ConfigError, DataError, listing
from ..._core.progress import progress_bar
from .model_inputs import ModelInputs

# Finding a start that works takes reading its fields, so only this many of the nearest are tried.
_MOST_TRIED = 50


def wanted_starts(inputs: ModelInputs, start: str, end: str | None) -> list[int]:
    first = int(inputs.time.bounds(start, "--start")[0])
    last = first if end is None else int(inputs.time.bounds(end, "--end")[1])
    if last < first:
        raise ConfigError(f"--end is {end}, which is before --start.", "Give a later one, or leave it out.")
    # If more are asked for than the datastore has, one of these fails.
    return list(range(first, last + 1, inputs.spacing)[: len(inputs.starts) + 1])


def check_starts(inputs: ModelInputs, starts: Sequence[int]) -> None:
    """Read all that the forecasts need, so that no long run fails at its end."""
    faults = {}
    with progress_bar("Checking", len(starts), "dates") as advance:
        for each in starts:
            if fault := inputs.fault(each):
                faults[each] = fault
            advance(1)
    if not faults:
        return
    failing, fault = next(iter(faults.items()))
    working = [each for each in starts if each not in faults]
    remedy = (
        f"Of these starts, {_stretches(inputs, working)} would work."
        if working
        else _others(inputs, starts[0])
    )
    raise ConfigError(f"A forecast from {inputs.date(failing)} {fault}.", remedy)


def _others(inputs: ModelInputs, wanted: int) -> str:
    """Say which other starts would work."""
    complete = [start for start in inputs.starts.tolist() if not inputs.lack(start)]
    if not complete:
        return (
            f"No start has all its time steps within {inputs.time.span_text}. Lower --steps, or add time "
            "steps. After the start, they need values only in the forcing and at the boundary."
        )
    text = f"The datastore has the time steps for starts at {_stretches(inputs, complete)}."
    nearest = sorted(complete, key=lambda start: abs(start - wanted))[:_MOST_TRIED]
    for start in nearest:
        with contextlib.suppress(DataError):
            if not inputs.fault(start):
                return f"{text} The nearest that works is --start {inputs.date(start)}."
    return (
        f"{text} But none of the {len(nearest)} nearest works. `vmdp audit` lists bad fields. After a "
        "lasting change, such as another land-sea mask, fine-tune the model first."
    )


def _stretches(inputs: ModelInputs, starts: Sequence[int]) -> str:
    stretches = np.split(np.array(starts), np.flatnonzero(np.diff(starts) != inputs.spacing) + 1)
    ends = (dict.fromkeys(map(inputs.date, stretch[[0, -1]].tolist())) for stretch in stretches)
    return listing((" to ".join(dates) for dates in ends), most=8)
