"""Which time steps of a run are made from which time steps of its operands."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..._core.arrays import Indices, as_array, spans_spelled_out

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class StepLinks(NamedTuple):
    """Pairs of time steps: step `users[i]` is made from step `used[i]`. `users` is sorted."""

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
        """Chain two sets of links: if a is made from b, and b from c, then a is made from c."""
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
