"""The record of what was done to a feature's physical values. It is None for a feature without transforms."""

import functools
import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pydantic

from ..._core.arrays import Array
from ..._core.errors import DataError
from ..._core.type_aliases import JsonObject
from ..._core.units import same_units
from ..kinds.kind import Kind
from .arithmetic import Clip, Convert, Fill, Scale, TransformStep


@dataclass(frozen=True)
class Transform:
    #: Of the *physical* values, which are those before the first step.
    units: str
    #: Those of a base come before those of its views.
    steps: tuple[Annotated[TransformStep, pydantic.Field(discriminator="name")], ...]

    @property
    def text(self) -> str:
        """The steps as a config spells them."""
        return f"[{', '.join(step.text for step in self.steps)}]"

    @property
    def fills(self) -> dict[int, Fill]:
        """Each `fill`, by its position among the steps."""
        return {position: step for position, step in enumerate(self.steps) if isinstance(step, Fill)}

    @property
    def means(self) -> list[float | None]:
        """The value of each `fill: mean`."""
        return [fill.mean for fill in self.fills.values() if fill.is_by_mean]

    @property
    def masks(self) -> list[str]:
        """The names of the coordinates that mark where `undo` puts NaN back."""
        return [fill.mask for fill in self.fills.values() if fill.mask]

    def with_fill(self, position: int, fill: Fill) -> "Transform":
        return replace(self, steps=(*self.steps[:position], fill, *self.steps[position + 1 :]))

    def with_masks(self, kept: Container[str]) -> "Transform":
        """Forget all masks but those that are `kept`."""
        steps = (
            replace(step, mask=None) if isinstance(step, Fill) and str(step.mask) not in kept else step
            for step in self.steps
        )
        return replace(self, steps=tuple(steps))

    def undo(self, values: Array, masks: Mapping[str, Array] | None = None) -> Array:
        """Return the physical values, as floats. Each of the `masks` must broadcast to `values`.

        A mask that is not among them puts no NaN back.
        """
        result = np.array(values, np.float64)
        with np.errstate(all="ignore"):
            for step in reversed(self.steps):
                result = step.undo(result)
            for name in self.masks:
                if masks and name in masks:
                    result = np.where(masks[name], np.nan, result)
            return np.asarray(result, np.result_type(values.dtype, np.float32))

    def to_json(self) -> JsonObject:
        record: JsonObject = _adapter().dump_python(self, mode="json", exclude_none=True)
        return record

    @classmethod
    def from_json(cls, record: object) -> "Transform":
        try:
            return _adapter().validate_python(record)
        except pydantic.ValidationError as error:
            raise DataError(
                "The record of a transform is damaged, or was written by a later virtual-mdp.",
                "Write the file again, or upgrade virtual-mdp.",
            ) from error


@functools.cache
def _adapter() -> pydantic.TypeAdapter[Transform]:
    return pydantic.TypeAdapter(Transform)


def distort(steps: Iterable[TransformStep], kind: Kind) -> bool:
    """Tell whether the steps spoil a kind, so that totals do not add up, vectors turn or angles wrap."""

    def is_harmless(step: TransformStep) -> bool:
        if isinstance(step, Convert):
            return not step.offset
        if isinstance(step, Scale):
            return not step.offset and kind.name != "direction"
        return isinstance(step, Fill) or (step == Clip(min=0) and kind.component is None)

    return not all(map(is_harmless, steps))


def transform_text(transform: Transform | None) -> str:
    """Describe a transform for a message that compares two, with all that `same_transform` looks at."""
    if transform is None:
        return "no transform"
    means = ", ".join(f"{mean:.9g}" for mean in transform.means if mean is not None)
    return f"{transform.text} of '{transform.units}'" + (f" with the mean {means}" if means else "")


def same_steps(first: Transform | None, second: Transform | None) -> bool:
    """Tell whether both do the same to the same physical units, but for the values of `fill: mean`."""
    if first is None or second is None:
        return first is second
    is_alike = len(first.steps) == len(second.steps) and all(map(_same_step, first.steps, second.steps))
    return is_alike and same_units(first.units, second.units)


def same_transform(first: Transform | None, second: Transform | None) -> bool:
    """Tell whether both give the same values. Where their NaN were does not count."""
    if first is None or second is None:
        return first is second
    return same_steps(first, second) and first.means == second.means


def _same_step(first: TransformStep, second: TransformStep) -> bool:
    if isinstance(first, Convert) and isinstance(second, Convert):
        return math.isclose(first.by, second.by) and math.isclose(first.offset, second.offset, abs_tol=1e-9)
    if isinstance(first, Fill) and isinstance(second, Fill):
        return first.source == second.source
    return first == second
