"""The run whose values lie in chunks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from ..._core.arrays import Array, Indices
from ..chunking.stored_arrays import ChunkedArray, Source
from ..features import Feature, IndexMap
from ..ledger import Guard
from .cutting import Cutter
from .run import BreakFinder, Describer, FieldIds, FieldNamer, Selection, StepLinks


@dataclass(frozen=True, eq=False)
class Stored:
    """A source, and for each of its axes either a map from a dimension of the Plan or one fixed index.

    A feature of a source `t(time, level, y, x)`, at its third level and every second time step:

        the Plan's dimension      the source's axis    axes[i]
        time        ------------> 0  time              IndexMap("time", range(0, 8, 2))
                                  1  level             2
        grid_index  --+---------> 2  y                 IndexMap("grid_index", [0, 1, 0, 1, 0, 1])
                      +---------> 3  x                 IndexMap("grid_index", [0, 0, 1, 1, 2, 2])
    """

    length: int
    source: Source
    axes: tuple[IndexMap | int, ...]
    fill_missing: bool = False
    guards: tuple[Guard, ...] = ()  # one for each build that was made from these values, the oldest first
    #: If a build stored these values, what it computed or copied them from. It spans just this run.
    made_from: Feature | None = None

    @property
    def operands(self) -> Mapping[str, Feature]:
        return {}

    @property
    def library(self) -> str:
        return ""

    @property
    def shared_axes(self) -> tuple[IndexMap | int | None, ...]:
        """Its axes without the fixed indices that only pick a feature. Runs that agree are read together."""
        return tuple(
            index if isinstance(index, IndexMap) or axis in self.source.series_axes else None
            for axis, index in enumerate(self.axes)
        )

    def cut(self, cutter: Cutter, indices: Indices, length: int) -> "Stored":
        axes = tuple(
            cutter.index_map(index, indices) if isinstance(index, IndexMap) else index for index in self.axes
        )
        made_from = self.made_from and cutter.feature(self.made_from, indices)
        return replace(self, length=length, axes=axes, made_from=made_from)

    def map_stored(self, change: Callable[["Stored"], "Stored"]) -> "Stored":
        return change(self)

    def work_for(self, selection: Selection) -> "Stored":
        return self

    def step_links(self, operand: str) -> StepLinks:
        raise KeyError(operand)

    def recipe(self, describer: Describer) -> list[object]:
        """Which files of a series it reads is left out, since only the series' index can tell."""
        source = self.source
        axes = [describer.index_map(index) if isinstance(index, IndexMap) else index for index in self.axes]
        for axis in source.series_axes:
            axes[axis] = None
        decoding = source.decoding if isinstance(source, ChunkedArray) else None
        return [source.variable_name, decoding, axes, self.fill_missing]

    def field_ids(self, namer: FieldNamer, steps: Array) -> FieldIds:
        return namer.of_stored(self, steps)

    def breaks(self, finder: BreakFinder) -> Array:
        return finder.of_stored(self)


def stored_runs(features: Iterable[Feature]) -> Iterator[Stored]:
    """Yield every stored run that the features are read or made from, depth first."""
    return (run for feature in features for run in feature.all_runs() if isinstance(run, Stored))
