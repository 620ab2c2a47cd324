"""What CF's attributes and bounds say that a variable's values are, as texts by which to compare files."""

import functools
import re
from collections.abc import Iterator, Mapping

import numpy as np
import xarray as xr

from ..._core import times
from ..._core.type_aliases import JsonObject
from ..._core.warning_filters import quiet_libraries
from ..._plan.geography import is_geographic
from .forecast_names import is_lead

#: The ending of those keys of a meaning that describe the projection.
OF_THE_PROJECTION = " in its grid_mapping"
_ATTRIBUTES = (
    *("standard_name", "cell_methods", "positive", "flag_values", "flag_masks", "flag_meanings"),
    # A file that was converted from GRIB has these in place of CF's.
    *("GRIB_stepType", "GRIB_typeOfLevel"),
)
# Those of a grid mapping that are not numbers only name it or repeat it.
_WORDS_OF_A_MAPPING = ("grid_mapping_name", "sweep_angle_axis")
_TEXTS_OF_A_MAPPING = ("crs_wkt", "spatial_ref", "proj4", "proj4_params", "proj4text", "epsg_code")
_MOST_LEVELS = 256


def meaning_of(raw: xr.Dataset, variable: xr.Variable, labels: Mapping[str, xr.Variable]) -> dict[str, str]:
    """Describe a variable by texts such as {"cell_methods": "time: mean"}. `labels` are its coordinates."""
    stated = {key: variable.attrs[key] for key in _ATTRIBUTES if key in variable.attrs}
    statements = {**stated, **dict(_projection(raw, variable)), **dict(_levels(raw, labels))}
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
    stated: JsonObject = {} if mapping is None else mapping.attrs
    if "grid_mapping_name" not in stated and (text := projection_text(stated)):
        stated = {**_as_cf_attributes(text), **stated}
    for key, value in stated.items():
        if key in _WORDS_OF_A_MAPPING:
            yield key + OF_THE_PROJECTION, value
        elif np.asarray(value).dtype.kind in "iuf" and not key.startswith("_"):
            # A standard parallel may be given twice, and a meridian as east or west.
            numbers = np.unique(value).astype(float)
            is_meridian = "longitude" in key
            yield key + OF_THE_PROJECTION, np.round(numbers, 3) % 360 if is_meridian else numbers


def projection_text(mapping: JsonObject) -> str | None:
    """Return a grid mapping's WKT, PROJ parameters or EPSG code, which is all that some have."""
    return next((str(mapping[key]) for key in _TEXTS_OF_A_MAPPING if key in mapping), None)


@functools.lru_cache(maxsize=16)
def _as_cf_attributes(text: str) -> JsonObject:
    import pyproj

    try:
        with quiet_libraries():
            return {"grid_mapping_name": text, **pyproj.CRS(text).to_cf()}
    except (pyproj.exceptions.CRSError, KeyError):
        return {"grid_mapping_name": text}


def _levels(raw: xr.Dataset, labels: Mapping[str, xr.Variable]) -> Iterator[tuple[str, object]]:
    """Yield what the file says about each level: its direction, its bounds and its hybrid coefficients."""
    for name, levels in labels.items():
        is_of_time = times.is_temporal(levels.values) or is_lead(name, levels)
        if is_of_time or is_geographic(name, levels) or levels.size > _MOST_LEVELS:
            continue
        for key in ("standard_name", "positive"):
            if key in levels.attrs:
                yield f"{key} of {name}", levels.attrs[key]
        texts = list(map(_text, levels.values.ravel()))
        bounds = raw.variables.get(levels.attrs.get("bounds"))
        if bounds is not None and bounds.shape == (*levels.shape, 2):
            for level, ends in zip(texts, bounds.values.reshape(-1, 2), strict=True):
                yield f"the bounds of {name} {level}", np.sort(ends)
        # The coefficients of hybrid levels say at what pressure or height those lie.
        for term, source in re.findall(r"(\w+): *(\S+)", str(levels.attrs.get("formula_terms", ""))):
            if levels.ndim and source in raw.variables and raw.variables[source].dims == levels.dims:
                for level, number in zip(texts, raw.variables[source].values.ravel(), strict=True):
                    yield f"the term {term} of {name} {level}", number
