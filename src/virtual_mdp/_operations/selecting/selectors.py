"""What a selection asks for along one dimension, free of the way in which a config spells it.

Labels stay text here, because only the axis can tell whether `2018` is a year, a number or a name.
"""

from dataclasses import dataclass
from typing import TypeAlias

from ..._core.arrays import Array


@dataclass(frozen=True)
class LabelRange:
    """Keep the labels from `start` to `end`, both included. An end that is None is open.

    At most one of `step` and `stride` thins them out. A step is a distance, and a stride counts labels.
    """

    start: str | None = None
    end: str | None = None
    step: str | None = None
    stride: int | None = None


@dataclass(frozen=True, eq=False)
class LabelFile:
    """The labels that a file lists, as texts or as numbers."""

    name: str
    labels: tuple[str, ...] | Array


ListEntry: TypeAlias = str | LabelRange | LabelFile


@dataclass(frozen=True)
class Keep:
    """Keep these labels, in this order. Names may be globs."""

    labels: tuple[ListEntry, ...]


@dataclass(frozen=True)
class Drop:
    """Keep all labels but these. Names may be globs."""

    labels: tuple[ListEntry, ...]


@dataclass(frozen=True)
class Filtered:
    """Keep those labels of a range or a list that pass some filters. An empty filter lets all pass."""

    among: Keep | LabelRange
    drop: tuple[ListEntry, ...] = ()
    months: tuple[int, ...] = ()
    hours: tuple[int, ...] = ()


LabelList: TypeAlias = Keep | Drop
LabelSelector: TypeAlias = Keep | Drop | LabelRange | Filtered
