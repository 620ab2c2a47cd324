"""Dimensions that an input lists in `dims` and does not map, such as the height of a 2 m temperature.

As in mdp they stay, if all variables agree in them. If not, those of length one are dropped.
"""

from pathlib import Path
from typing import TypeAlias

import xarray as xr

from .._core.errors import warn
from .._operations.label_arrays import same_labels

#: For each variable of each target, its labels along such dimensions.
UnmappedLabels: TypeAlias = dict[str, list[dict[str, xr.DataArray]]]


def differ_in_unmapped_dims(unmapped: UnmappedLabels) -> bool:
    first: dict[str, xr.DataArray] = {}
    return any(
        variable.keys() != variables[0].keys()
        or not all(same_labels(first.setdefault(dim, labels), labels) for dim, labels in variable.items())
        for variables in unmapped.values()
        for variable in variables
    )


def warn_of_unmapped_dims(config: Path, unmapped: UnmappedLabels, drops_unmapped: bool) -> None:
    for target, variables in unmapped.items():
        for dim, labels in variables[0].items():
            if labels.size > 1 or not drops_unmapped:
                selecting = "select one label with `coord_ranges`, and " if labels.size > 1 else ""
                warn(
                    f"{config}: {dim} is not mapped, so it stays a dimension of {target}, which neural-lam "
                    f"cannot use. To drop it, {selecting}remove it from the input's `dims`."
                )
