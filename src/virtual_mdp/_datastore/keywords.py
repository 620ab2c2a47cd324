"""Making a view's config from the keywords of `load_virtual_dataset_subset`."""

import datetime
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from .._config.label_files import with_absolute_files
from .._config.references import BaseReference
from .._config.yaml_values import YamlValue
from .._core import times
from .._core.errors import ConfigError
from .._views.virtual_config import VirtualConfig
from .config_loading import view_of


def view_from_python(base: BaseReference, subsetting: Mapping[str, object]) -> VirtualConfig:
    selectors = with_absolute_files(_as_in_yaml(subsetting), Path.cwd() / "the keywords")
    return view_of(base, selectors, Path(f"the subset of {base.name}"))


def _as_in_yaml(value: object) -> YamlValue:
    """Turn slices, datetimes and arrays into what a config would hold in their place.

    numpy's scalars and any library's arrays come out just as Python's numbers and lists do.
    """
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        # The empty index makes a scalar of an array that has no dimensions.
        value = np.asarray(value)[()]
    if isinstance(value, slice):
        start, end, step = map(_as_in_yaml, (value.start, value.stop, value.step))
        return {"start": start, "end": end, "stride" if isinstance(step, int) else "step": step}
    if isinstance(value, Mapping):
        return {_as_in_yaml(key): _as_in_yaml(item) for key, item in value.items()}
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        return _duration_text(value)
    if isinstance(value, np.datetime64) or hasattr(value, "isoformat"):
        return str(value)
    if isinstance(value, np.floating):
        # A float32 of 55.1 means 55.1, and not the 55.099998 that it widens to.
        return float(str(value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_as_in_yaml(item) for item in value]
    return value


def _duration_text(value: np.timedelta64 | datetime.timedelta) -> str:
    if isinstance(value, np.timedelta64) and (
        np.isnat(value) or np.datetime_data(value.dtype)[0] in ("Y", "M", "generic")
    ):
        raise ConfigError(
            f"{value!r} is no fixed length of time.",
            "Give it in weeks, days or a smaller unit, or list the times that you want.",
        )
    return times.duration_text(pd.Timedelta(value).value // 1000)
