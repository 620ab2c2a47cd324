"""A view from Python keywords, whose slices, datetimes and arrays become what a config would hold."""

import datetime
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._core import times
from .loading import view_of
from .virtual_config import BaseReference, VirtualConfig


def view_from_python(base: BaseReference, subsetting: Mapping[str, Any]) -> VirtualConfig:
    def as_in_yaml(value: Any) -> Any:
        if isinstance(value, slice):
            value = {
                "start": value.start,
                "end": value.stop,
                "stride" if isinstance(value.step, int) else "step": value.step,
            }
        if isinstance(value, Mapping):
            return {key: as_in_yaml(item) for key, item in value.items()}
        if isinstance(value, np.timedelta64 | datetime.timedelta):
            return times.duration_text(pd.Timedelta(value).value // 1000)
        if isinstance(value, np.datetime64) or hasattr(value, "isoformat"):
            return str(value)
        if hasattr(value, "dims"):
            return as_in_yaml(value.values[()])
        if isinstance(value, np.generic):
            return value.item()
        return (
            [as_in_yaml(item) for item in value]
            if isinstance(value, Iterable) and not isinstance(value, str)
            else value
        )

    return view_of(base, as_in_yaml(subsetting), Path(f"the subset of {base.name}"))
