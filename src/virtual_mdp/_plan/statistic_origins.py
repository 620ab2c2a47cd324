"""What statistics were asked for, and what data the ones at hand describe."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

METHOD_ATTRIBUTE = "virtual_mdp_method"
ORDER_ATTRIBUTE = "virtual_mdp_difference_order"


class StatisticsRequest(NamedTuple):
    """mdp's `compute_statistics` of one split."""

    ops: tuple[str, ...]
    dims: tuple[str, ...]

    def differenced(self, like_mdp: bool) -> Iterator[tuple[str, str, int]]:
        """Each op, its reduction, and how often the data is differenced in time before that.

        In mdp 0.7 each `diff_` op differences the data again, for itself and for all later ops.
        """
        order = 0
        for op in self.ops:
            order = op.startswith("diff_") + (order if like_mdp else 0)
            yield op, op.removeprefix("diff_"), order

    @property
    def mdp_differs(self) -> bool:
        return list(self.differenced(True)) != list(self.differenced(False))


class Period(NamedTuple):
    first: float
    last: float
    steps: int


class Caveat(NamedTuple):
    """A way in which statistics do not describe the data that they come with."""

    text: str
    serious: bool  # training on them would be wrong, not just a little off


@dataclass(frozen=True, eq=False)
class Origin:
    """The data that some features' statistics were taken from."""

    source: str
    keys: frozenset[str]  # `<split>__<op>`
    like_mdp: bool  # some op is of a higher difference than its name says
    time_step: int | None
    periods: Mapping[str, Period]  # of every split, with statistics or without
    labels: Mapping[str, str]  # a hash per other dimension
    caveats: tuple[Caveat, ...] = ()  # that they already had there
