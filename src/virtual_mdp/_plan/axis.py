"""The labels along one dimension, and how a config's values compare with them."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core import times
from .._core.arrays import Array
from .._core.errors import ConfigError


@dataclass(frozen=True, eq=False)
class Axis:
    name: str
    values: Array

    @property
    def is_temporal(self) -> bool:
        return times.is_temporal(self.values)

    @property
    def is_ordered(self) -> bool:
        return self.is_temporal or self.values.dtype.kind in "iuf"

    @cached_property
    def numbers(self) -> Array:
        """The labels, with dates and durations as ticks."""
        return times.ticks(self.values) if self.is_temporal else self.values

    @property
    def comparable(self) -> Array:
        """Like `numbers`, but with times rounded to whole seconds, as float units leave microseconds."""
        return times.whole_seconds(self.numbers) if self.is_temporal else self.values

    def text(self, position: int) -> str:
        return times.label_text(self.values, position)

    @property
    def span_text(self) -> str:
        return f"{self.text(int(self.numbers.argmin()))} to {self.text(int(self.numbers.argmax()))}"

    def bounds(self, text: str, key: str) -> tuple[float, float]:
        """Return the lowest and the highest of `numbers` that `text` can mean."""
        if times.is_dates(self.values):
            return times.period(text, times.calendar_of(self.values), key)
        if self.is_temporal:
            length = self.step(text, key)
            return length, length
        low, high = self._with_slack(np.array(as_number(text, key)))
        return float(low), float(high)

    def bounds_of_each(self, labels: Sequence[str] | Array, key: str) -> tuple[Array, Array]:
        """Work like `bounds`, but quickly on many labels. An array holds numbers."""
        if not self.is_temporal:
            with contextlib.suppress(ValueError):
                numbers = labels if isinstance(labels, np.ndarray) else np.fromiter(map(float, labels), float)
                if not np.isnan(numbers).any():
                    return self._with_slack(numbers)
        # This also names a label that is no number.
        lows, highs = np.array([self.bounds(str(label), key) for label in labels]).reshape(-1, 2).T
        return lows, highs

    def _with_slack(self, numbers: Array) -> tuple[Array, Array]:
        """Return tight bounds on each number, so that 55.1 finds its label in float32 or after `arange`."""
        exact = numbers.astype(np.float64)
        if self.values.dtype.kind != "f":
            return exact, exact
        dtypes = (dtype for dtype in (self.values.dtype, numbers.dtype) if dtype.kind == "f")
        precision = max(1e-12, *(float(np.finfo(dtype).eps) for dtype in dtypes))
        slack = np.where(np.isfinite(exact), np.abs(exact) * precision + 1e-12 * self._magnitude, 0)
        return exact - slack, exact + slack

    def step(self, text: str, key: str) -> float:
        """Parse a distance along the axis, in the units of `numbers`."""
        if self.is_temporal:
            return 0 if text == "0" else times.duration(text, key)
        return as_number(text, key)

    @cached_property
    def _magnitude(self) -> float:
        return float(np.nanmax(np.abs(self.values), initial=0))


def as_number(text: str | float, key: str) -> float:
    try:
        number = float(text)
    except (TypeError, ValueError):
        number = float("nan")
    if number != number or isinstance(text, bool):
        raise ConfigError(f"{key} is '{text}', which is not a number.", "Write it as in 55.5 or -1.0e+6.")
    return number
