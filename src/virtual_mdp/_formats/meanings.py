"""What CF's attributes and bounds say that a variable's values are. Two files of a series have to agree."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import xarray as xr

from .._core import times
from .._plan.geography import is_geographic
from .forecast_names import is_lead

_ATTRIBUTES = ("standard_name", "cell_methods", "positive", "flag_values", "flag_masks", "flag_meanings")
# Those of a grid mapping that are not numbers only name it or repeat it.
_WORDS_OF_A_MAPPING = ("grid_mapping_name", "sweep_angle_axis")
_MOST_LEVELS = 256


def meaning_of(raw: xr.Dataset, variable: xr.Variable, labels: Mapping[str, xr.Variable]) -> dict[str, str]:
    """Return its statements by their subjects. `labels` are its decoded coordinates."""
    stated = {key: variable.attrs[key] for key in _ATTRIBUTES if key in variable.attrs}
    statements = {**stated, **dict(_projection(raw, variable)), **dict(_layers(raw, labels))}
    texts = {subject: _text(value) for subject, value in statements.items()}
    if "cell_methods" in texts:
        # What stands in brackets says how often it was sampled, or is a comment.
        texts["cell_methods"] = _text(re.sub(r"\(.*?\)", "", texts["cell_methods"]).replace(":", ": "))
    return {subject: text for subject, text in texts.items() if text not in ("", "unknown")}


def _text(value: object) -> str:
    numbers = np.ravel(np.asarray(value))
    if numbers.dtype.kind in "iuf":
        # Six digits are what a float32 shares with a float64.
        return ", ".join(f"{number + 0.0:.6g}" for number in numbers.tolist())
    return " ".join(str(value).lower().split())


def _projection(raw: xr.Dataset, variable: xr.Variable) -> Iterator[tuple[str, object]]:
    mapping = raw.variables.get(str(variable.attrs.get("grid_mapping")).partition(":")[0].strip())
    for key, value in mapping.attrs.items() if mapping is not None else ():
        if key in _WORDS_OF_A_MAPPING or (np.asarray(value).dtype.kind in "iuf" and not key.startswith("_")):
            yield f"{key} in its grid_mapping", value


def _layers(raw: xr.Dataset, labels: Mapping[str, xr.Variable]) -> Iterator[tuple[str, object]]:
    for name, levels in labels.items():
        bounds = raw.variables.get(levels.attrs.get("bounds"))
        is_of_time = times.is_temporal(levels.values) or is_lead(name, levels)
        if bounds is None or bounds.shape != (*levels.shape, 2) or is_of_time or is_geographic(name, levels):
            continue
        if levels.size <= _MOST_LEVELS:
            for level, ends in zip(levels.values.ravel(), bounds.values.reshape(-1, 2), strict=True):
                yield f"the bounds of {name} {_text(level)}", np.sort(ends)
