"""What every kind of run offers.

A run is a stretch of a feature's time steps whose values all come about in one way. `Stored` runs are the
leaves, and read chunks. Every other kind is made from *operands*, which are features themselves.

To add a kind, write one class that satisfies `Run`. Reading, subsetting, statistics, staleness and `verify`
know a run only through these methods, and an export copies whatever is not `Stored`. Only a kind that an mdp
config can ask for also needs a record in `_direct/run_index.py`.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import numpy as np
import xarray as xr

from ..._core.arrays import Array, Indices, as_array, spans_spelled_out

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from ..features import Feature, IndexMap
    from .cutting import Cutter
    from .stored_run import Stored
    from .weights import Weights

#: The positions that are wanted along each dimension.
Selection: TypeAlias = Mapping[str, Indices]


class Computation(NamedTuple):
    """How to get one selection of a run that is made from operands."""

    #: What has to be read of each operand, in that operand's own positions.
    needs: Mapping[str, Selection]
    #: Takes the values of those needs and returns the run's. It may leave out dimensions, to be broadcast.
    compute: Callable[[Mapping[str, Array]], xr.Variable]


class StepLinks(NamedTuple):
    """Which time steps are made from which: step `users[i]` depends on step `used[i]`. `users` never fall."""

    users: Indices
    used: Indices

    @classmethod
    def step_for_step(cls, length: int) -> "StepLinks":
        return cls(range(length), range(length))

    def within(self, start: int, length: int) -> "StepLinks":
        """Keep the links to a stretch of the used steps, and count those from its start."""
        used = as_array(self.used)
        is_kept = (used >= start) & (used < start + length)
        return StepLinks(as_array(self.users)[is_kept], used[is_kept] - start)

    def followed_by(self, further: "StepLinks") -> "StepLinks":
        """Link each user to all that its used steps depend on in turn."""
        if isinstance(self.used, range) or isinstance(further.used, range) or not len(further.used):
            first, stop = (
                np.searchsorted(as_array(further.users), self.used, side) for side in ("left", "right")
            )
            rows = spans_spelled_out(first, stop - first)
            return StepLinks(np.repeat(self.users, stop - first), as_array(further.used)[rows])
        # Through stacked windows, many ways lead to one step. A product of matrices lists it once.
        between = int(max(np.max(self.used), np.max(further.users))) + 1
        linked = self._matrix(int(np.max(self.users)) + 1, between) @ further._matrix(
            between, int(np.max(further.used)) + 1
        )
        linked.sort_indices()
        users, used = linked.nonzero()
        return StepLinks(users.astype(np.int64), used.astype(np.int64))

    def _matrix(self, rows: int, columns: int) -> "csr_array":
        from scipy.sparse import csr_array

        return csr_array((np.ones(len(self.used), bool), (self.users, self.used)), shape=(rows, columns))


class FieldIds(NamedTuple):
    """A number for each of some fields, which follows from the stored bytes and the code behind it."""

    ids: Array  # shaped to broadcast to (time, other leading dimensions...)
    is_known: Array  # by time step; an id is void while the checksums behind it are not known


class Describer(Protocol):
    """Turns the large parts of a recipe into JSON. It chooses how much of them counts."""

    def feature(self, feature: "Feature") -> object: ...

    def index_map(self, index_map: "IndexMap") -> object: ...

    def coordinate(self, variable: xr.Variable) -> object: ...

    def weights(self, weights: "Weights") -> object: ...


class FieldNamer(Protocol):
    """Gives the ids of what a run is made from, at some rising time steps."""

    #: The dimensions of the ids: that of the runs (None without one), then any others.
    leading: tuple[str | None, ...]

    def of_stored(self, run: "Stored", steps: Array) -> FieldIds: ...

    def of_feature(self, feature: "Feature", steps: Array) -> FieldIds: ...

    def of_coordinate(self, variable: xr.Variable, steps: Array) -> Array: ...


class BreakFinder(Protocol):
    """Gives the breaks of what a run is made from. A feature without time has one."""

    def of_stored(self, run: "Stored") -> Array: ...

    def of_feature(self, feature: "Feature") -> Array: ...


class Run(Protocol):
    """An immutable value that pickles, and is hashed by its identity."""

    @property
    def length(self) -> int:
        """The number of its time steps, or 1 in a feature without time."""

    @property
    def operands(self) -> Mapping[str, "Feature"]:
        """The features that it is made from, by a name of its own choice."""

    @property
    def library(self) -> str:
        """The versions of the packages that compute its values, if others might give other values."""

    # How it is cut

    def cut(self, cutter: "Cutter", indices: Indices, length: int) -> "Run":
        """Keep `indices` of the cutter's dimension. The result has `length` time steps."""

    def map_stored(self, change: "Callable[[Stored], Stored]") -> "Run":
        """Return the same run, with `change` applied to every stored run beneath it."""

    # What it needs

    def work_for(self, selection: Selection) -> "Stored | Computation":
        """Say how to get a selection, whose time steps count from the start of the run."""

    def step_links(self, operand: str) -> StepLinks:
        """Link each of its time steps to those of an operand that it is made from."""

    # Its identity

    def recipe(self, describer: Describer) -> list[object]:
        """List, as JSON, all that decides its values other than the stored bytes. Builds store its hash."""

    def field_ids(self, namer: FieldNamer, steps: Array) -> FieldIds:
        """Tell its fields apart. Two with the same recipe and id must have the same values."""

    # Where its chunks break

    def breaks(self, finder: BreakFinder) -> Array:
        """Say for each time step whether a read can start there without decoding a chunk twice."""
