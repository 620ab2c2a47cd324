"""What an operation is asked to do, free of the way in which a config spells it.

Labels stay text here, because only the axis can tell whether `2018` is a year, a number or a name.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from .._core.arrays import Array
from .._plan.kinds.kind import Frame, KindName
from .._plan.statistic_origins import StatisticsRequest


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


@dataclass(frozen=True)
class FeatureName:
    """A feature together with its category, as in `state.u10m`. The first dot parts the two."""

    text: str

    @property
    def category(self) -> str:
        return self.text.partition(".")[0]

    @property
    def feature(self) -> str:
        return self.text.partition(".")[2]


@dataclass(frozen=True)
class CoordinateName:
    """A coordinate that a derived feature takes as an input."""

    name: str

    @property
    def text(self) -> str:
        return f"coords.{self.name}"


@dataclass(frozen=True)
class FeatureSelector:
    """Select among the features of one category."""

    category: str
    names: LabelList


@dataclass(frozen=True)
class DimensionSelector:
    """Select along a dimension of the data, such as `time`, `ensemble_member` or `grid_index`."""

    dim: str
    labels: LabelSelector


@dataclass(frozen=True)
class GridAxisSelector:
    """Select grid points by one of the axes that were stacked into `grid_index`."""

    axis: str
    labels: LabelSelector


@dataclass(frozen=True)
class Area:
    """Select the grid points within a box of latitudes and longitudes."""

    north: str
    west: str
    south: str
    east: str


@dataclass(frozen=True)
class Mask:
    """Select the grid points at which a static feature lies within two bounds, both included."""

    feature: FeatureName
    minimum: float
    maximum: float


@dataclass(frozen=True)
class TrimEdge:
    """Select the grid points that are left when this many go from each side of both axes."""

    width: int


Selector: TypeAlias = FeatureSelector | DimensionSelector | GridAxisSelector | Area | Mask | TrimEdge


@dataclass(frozen=True)
class CategoryChoice:
    """Put some features into a category, from whichever they are in."""

    category: str
    patterns: tuple[str, ...]  # names and globs, each of which may start with a category

    @property
    def key(self) -> str:
        return f"categories.{self.category}"


@dataclass(frozen=True)
class KindChoice:
    """Say what kind the features are of that a name or a glob matches."""

    name: KindName
    pattern: str

    @property
    def key(self) -> str:
        return f"kinds.{self.name}"


@dataclass(frozen=True)
class PairChoice:
    """Say that features are the two halves of vectors. Globs pair where their starred parts are equal."""

    frame: Frame
    patterns: tuple[str, str]

    @property
    def key(self) -> str:
        return f"kinds.{self.frame}_vector"


@dataclass(frozen=True)
class Renaming:
    """Give some features of a category other names."""

    category: str
    new_names: Mapping[str, str]  # by old name


@dataclass(frozen=True)
class Split:
    """A period of time, and the statistics that are wanted of it."""

    start: str
    end: str
    statistics: StatisticsRequest | None


@dataclass(frozen=True)
class Splitting:
    """The splits that take the place of a Plan's own."""

    dim: str | None  # None stands for the Plan's time dimension.
    splits: Mapping[str, Split]


WindowOp: TypeAlias = Literal["sum", "mean", "min", "max", "difference", "lag"]


@dataclass(frozen=True)
class Window:
    """Combine the steps within a length of time before each. The lengths are in ticks."""

    op: WindowOp
    over: int
    resets: int | None  # the period after which totals start again


@dataclass(frozen=True)
class Interpolation:
    """Add steps between those that there are. The lengths are in ticks."""

    step: int | None
    max_gap: int | None


@dataclass(frozen=True)
class Ring:
    """Keep the points that are within a margin around another grid, and perhaps those inside it."""

    margin_degrees: float
    with_interior: bool


@dataclass(frozen=True)
class DerivedFeature:
    """A feature that is made from others: point by point by a function, or along time by a window."""

    name: str
    category: str
    method: str | Window  # a function's dotted name, or a window
    inputs: Mapping[str, FeatureName | CoordinateName]  # by the function's argument
    kwargs: Mapping[str, object]
    attrs: Mapping[str, str]
    replace: bool  # It takes the place of the feature that has this name.
    store: bool  # A build stores its values.

    @property
    def key(self) -> str:
        return f"derived_features.{self.name}"
