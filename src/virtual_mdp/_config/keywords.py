"""Making a view's config from Python keywords."""

import datetime
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from .._core import times
from .label_files import with_absolute_files
from .loading import view_of
from .virtual_config import BaseReference, VirtualConfig
from .yaml_values import YamlValue


def view_from_python(base: BaseReference, subsetting: Mapping[str, object]) -> VirtualConfig:
    selectors = with_absolute_files(_as_in_yaml(subsetting), Path.cwd() / "the keywords")
    return view_of(base, selectors, Path(f"the subset of {base.name}"))


def _as_in_yaml(value: object) -> YamlValue:
    """Turn slices, datetimes and arrays into what a config would hold in their place."""
    if isinstance(value, slice):
        step_key = "stride" if isinstance(value.step, int) else "step"
        return _as_in_yaml({"start": value.start, "end": value.stop, step_key: value.step})
    if isinstance(value, Mapping):
        return {key: _as_in_yaml(item) for key, item in value.items()}
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        microseconds = pd.Timedelta(value).value // 1000
        return times.duration_text(microseconds)
    if isinstance(value, np.datetime64) or hasattr(value, "isoformat"):
        return str(value)
    if hasattr(value, "dims") and hasattr(value, "values"):
        # This is one of xarray's arrays. The empty index makes a scalar of one that has no dimensions.
        return _as_in_yaml(value.values[()])
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_as_in_yaml(item) for item in value]
    return value
