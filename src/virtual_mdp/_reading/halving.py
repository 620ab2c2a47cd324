"""Splitting a read whose operands would take too much memory, such as many years of a coarsened grid."""

from collections.abc import Iterator

from .requests import Outputs, ReadRequest
from .schedule import Schedule

MOST_OPERAND_BYTES = 2**30
# The halves of a few steps of a long window would each need nearly all of its inputs.
_LARGEST_USEFUL_SHARE = 0.75


def halves_of(wanted: Outputs, schedule: Schedule) -> list[Outputs]:
    """Return two reads to make in place of this one, or none if it is small or splitting would not help.

    The cut is between times or between features, whichever decodes less twice.
    """
    if (whole := _operand_bytes(schedule)) <= MOST_OPERAND_BYTES:
        return []
    choices = []
    for halves in _ways_to_halve(wanted):
        schedules = [Schedule(*half) for half in halves]
        if max(map(_operand_bytes, schedules)) <= _LARGEST_USEFUL_SHARE * whole:
            choices.append((sum(job.decoded_bytes() for each in schedules for job in each.jobs), halves))
    return min(choices, key=lambda choice: choice[0])[1] if choices else []


def _operand_bytes(schedule: Schedule) -> int:
    return sum(operand.nbytes for operand in schedule.operands)


def _ways_to_halve(wanted: Outputs) -> Iterator[list[Outputs]]:
    items = list(wanted.items())
    first, out = items[0]
    if len(items) > 1:
        yield [dict(items[part]) for part in _two_parts(len(items))]
    elif first.features[0].along and len(out) > 1:
        yield [{_at_times(first, part): out[part]} for part in _two_parts(len(out))]
    if all(len(request.features) == len(first.features) > 1 for request in wanted):
        yield [
            {ReadRequest(request.features[part], request.selection): out[..., part] for request, out in items}
            for part in _two_parts(len(first.features))
        ]


def _two_parts(length: int) -> tuple[slice, slice]:
    return slice(length // 2), slice(length // 2, None)


def _at_times(request: ReadRequest, part: slice) -> ReadRequest:
    dim = request.dims[0]
    return ReadRequest(request.features, {**request.selection, dim: request.selection[dim][part]})
