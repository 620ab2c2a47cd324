"""Checking the variables that an anemoi dataset calls constant, since only those that are can be static.

anemoi looks only at its statistics period, which leaves out the last years, or at a few dates.
"""

import numpy as np

from ..._plan.chunking.stated_constants import StatedConstants
from ..._plan.chunking.stored_arrays import ChunkedArray
from .anemoi_metadata import AnemoiMetadata

# What opening may cost, as dates and as decoded bytes of each variable.
_OPENING_BUDGET = 16, 2**22


def stated_constants(metadata: AnemoiMetadata, array: ChunkedArray) -> StatedConstants:
    """List the variables that are called constant and have no tendency, with the dates left to check."""
    tendencies = [values for op, values in metadata.statistics.items() if op.startswith("diff_")]
    names = {
        number: variable.name
        for number, variable in enumerate(metadata.variables)
        if variable.is_constant and not any(abs(values[number]) > 0 for values in tendencies)
    }
    is_doubtful = ~metadata.is_missing
    if tendencies and all(values[number] == 0 for values in tendencies for number in names):
        # They vouch for each date of the period that follows another, but not for its first.
        is_doubtful[1:] &= ~(metadata.is_measured[1:] & metadata.is_measured[:-1])
    first = int(np.argmin(metadata.is_missing))
    return StatedConstants(array, names, metadata.dates, first, np.flatnonzero(is_doubtful))


def seen_to_change(constants: StatedConstants, metadata: AnemoiMetadata) -> list[int]:
    """Return the numbers of the stated constants that differ between a few dates.

    The end of the statistics period is compared with later dates or, if there are none, with any others.
    """
    end = int(np.flatnonzero(metadata.is_measured)[-1])
    later = constants.doubtful[constants.doubtful > end]
    dates = constants.affordable(later if len(later) else constants.doubtful, *_OPENING_BUDGET)
    return sorted({number for number, _ in constants.changes(sorted(constants.names), end, dates)})
