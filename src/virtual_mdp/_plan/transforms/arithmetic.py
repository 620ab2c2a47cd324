"""The steps of a transform. Checkpoints and exports store their fields as JSON.

Each has `apply`, which changes an array of floats in place, and `undo`, which returns a new array. NaN stays
NaN. A model may put out a value that a step never gives, and `undo` takes that for the nearest one it does.
"""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from ..._core.arrays import Array
from ..._core.text import units_text
from ..statistic_origins import Period


class OutsideDomainError(Exception):
    """A step has met a value that it has no result for. The reader adds the feature and the time."""

    def __init__(self, finding: str, remedy: str) -> None:
        super().__init__(finding, remedy)
        self.finding, self.remedy = finding, remedy


def _number_text(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def _arguments_text(name: str, **numbers: float | None) -> str:
    given = [f"{key}: {_number_text(number)}" for key, number in numbers.items() if number is not None]
    return f"{{{name}: {{{', '.join(given)}}}}}" if given else name


def _least(values: Array) -> float:
    return float(np.fmin.reduce(values, axis=None, initial=math.inf))


@dataclass(frozen=True)
class Scale:
    """x * by + offset."""

    by: float = 1.0
    offset: float = 0.0
    name: Literal["scale"] = "scale"

    @property
    def text(self) -> str:
        return _arguments_text("scale", by=self.by, offset=self.offset or None)

    def apply(self, values: Array) -> None:
        _rescale(values, self.by, self.offset)

    def undo(self, values: Array) -> Array:
        return (values - self.offset) / self.by


@dataclass(frozen=True)
class Convert:
    """To other units, by x * by + offset."""

    to: str
    by: float
    offset: float
    name: Literal["units"] = "units"

    @property
    def text(self) -> str:
        return f"{{units: {units_text(self.to)}}}"

    def apply(self, values: Array) -> None:
        _rescale(values, self.by, self.offset)

    def undo(self, values: Array) -> Array:
        return (values - self.offset) / self.by


def _rescale(values: Array, by: float, offset: float) -> None:
    if by != 1:
        values *= by
    if offset:
        values += offset


@dataclass(frozen=True)
class Clip:
    min: float | None = None
    max: float | None = None
    name: Literal["clip"] = "clip"

    @property
    def text(self) -> str:
        return _arguments_text("clip", min=self.min, max=self.max)

    def apply(self, values: Array) -> None:
        np.clip(values, self.min, self.max, out=values)

    def undo(self, values: Array) -> Array:
        return np.asarray(np.clip(values, self.min, self.max))


@dataclass(frozen=True)
class Log:
    """ln(x + offset)."""

    offset: float = 0.0
    name: Literal["log"] = "log"

    @property
    def text(self) -> str:
        return _arguments_text("log", offset=self.offset or None)

    def apply(self, values: Array) -> None:
        _rescale(values, 1, self.offset)
        if (least := _least(values)) <= 0:
            raise OutsideDomainError(
                f"`{self.text}` needs values above {0 - self.offset:g}, and meets {least - self.offset:g}",
                "If values below zero are noise, use `{clip: {min: 0}}, {log: {offset: 0.1}}`, with an "
                "offset that is small for this feature. Otherwise give a larger offset.",
            )
        np.log(values, out=values)

    def undo(self, values: Array) -> Array:
        return np.asarray(np.exp(values) - self.offset)


@dataclass(frozen=True)
class Power:
    """x ** exponent. Only an odd whole exponent takes negative values, since no other could be undone."""

    exponent: float
    name: Literal["power"] = "power"

    @property
    def text(self) -> str:
        return "sqrt" if self.exponent == 0.5 else f"{{power: {_number_text(self.exponent)}}}"

    @property
    def _keeps_the_sign(self) -> bool:
        return self.exponent > 0 and self.exponent % 2 == 1

    def apply(self, values: Array) -> None:
        least = math.inf if self._keeps_the_sign else _least(values)
        if least < 0 or (least == 0 and self.exponent < 0):
            bound, lowest = ("above 0", 0.001) if self.exponent < 0 else ("of at least 0", 0)
            raise OutsideDomainError(
                f"`{self.text}` needs values {bound}, and meets {least:g}",
                f"If those are noise, put `{{clip: {{min: {lowest}}}}}` before it. Otherwise shift them, "
                "with `{scale: {offset: ...}}`.",
            )
        if self.exponent == 0.5:
            np.sqrt(values, out=values)
        else:
            np.power(values, self.exponent, out=values)

    def undo(self, values: Array) -> Array:
        if self._keeps_the_sign:
            return np.asarray(np.sign(values) * np.abs(values) ** (1 / self.exponent))
        return np.asarray(np.maximum(values, 0) ** (1 / self.exponent))


@dataclass(frozen=True)
class Logit:
    """ln(x / (1 - x))."""

    name: Literal["logit"] = "logit"

    @property
    def text(self) -> str:
        return "logit"

    def apply(self, values: Array) -> None:
        rest = 1 - values
        if (least := _least(values)) <= 0 or _least(rest) <= 0:
            worst = least if least <= 0 else 1 - _least(rest)
            raise OutsideDomainError(
                f"`logit` needs values between 0 and 1, and meets {worst:g}",
                "Put `{clip: {min: 0.001, max: 0.999}}` before it, and for percentages `{units: '1'}` "
                "before that.",
            )
        values /= rest
        np.log(values, out=values)

    def undo(self, values: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-values)))


@dataclass(frozen=True)
class Fill:
    """Replaces NaN by a number, by the train split's mean, or by the values of another feature."""

    #: The number, "mean", or a feature such as "state.skt".
    source: float | str
    #: The mean, once a build has computed it or the lender of the statistics has lent it.
    mean: float | None = None
    #: If the NaN are at the same points in every field, the name of the coordinate that marks those.
    mask: str | None = None
    #: The time steps that the mean was taken over. A static feature has none.
    period: Period | None = None
    name: Literal["fill"] = "fill"

    @property
    def text(self) -> str:
        return f"{{fill: {self.source if isinstance(self.source, str) else _number_text(self.source)}}}"

    @property
    def is_by_mean(self) -> bool:
        return self.source == "mean"

    @property
    def is_by_feature(self) -> bool:
        return isinstance(self.source, str) and not self.is_by_mean

    def apply(self, values: Array) -> None:
        """Fill in a number or the mean. The run has filled from a feature, so that is only checked."""
        if self.is_by_feature:
            if np.isnan(values).any():
                raise OutsideDomainError(
                    f"`{self.text}` leaves NaN, since {self.source} has NaN there too",
                    "Fill from another feature, or add `{fill: mean}` or a number after it for the rest.",
                )
            return
        number = self.mean if isinstance(self.source, str) else self.source
        if number is None:
            raise OutsideDomainError(f"`{self.text}` has no value yet", "Run `vmdp build`.")
        np.copyto(values, number, where=np.isnan(values))

    def undo(self, values: Array) -> Array:
        """Leave the values as they are. `Transform.undo` has the mask."""
        return values


TransformStep: TypeAlias = Convert | Scale | Clip | Log | Power | Logit | Fill
