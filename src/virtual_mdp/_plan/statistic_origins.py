"""Names and requests of statistics, and their *origin*: a description of the data they were taken from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import xarray as xr

SEPARATOR = "__"
#: The split whose statistics scale a model. Any other is held out.
TRAIN = "train"
METHOD_ATTRIBUTE = "virtual_mdp_method"
ORDER_ATTRIBUTE = "virtual_mdp_difference_order"


class StatisticKey(NamedTuple):
    """One statistic of a category. In a dataset, its variable is named `<category>__<split>__<op>`."""

    split: str
    op: str

    @classmethod
    def of_variable(cls, name: str) -> "tuple[str, StatisticKey] | None":
        """Return the category and the key that a variable's name stands for, if it is a statistic's."""
        parts = name.split(SEPARATOR, 2)
        return (parts[0], cls(*parts[1:])) if len(parts) == 3 else None

    def variable_name(self, category: str) -> str:
        return SEPARATOR.join([category, self.split, self.op])

    @property
    def text(self) -> str:
        return SEPARATOR.join(self)

    @property
    def is_of_differences(self) -> bool:
        return any(part.startswith("diff_") for part in self.op.split(SEPARATOR))

    @property
    def is_of_statistics(self) -> bool:
        """Whether it is a statistic of a statistic, such as the `mean__val__std` that mdp writes."""
        return SEPARATOR in self.op


class StatisticsRequest(NamedTuple):
    """mdp's `compute_statistics` of one split."""

    ops: tuple[str, ...]
    dims: tuple[str, ...]

    def differenced(self, like_mdp: bool) -> Iterator[tuple[str, str, int]]:
        """Yield each op, its reduction, and how often the data is differenced in time before that.

        In mdp 0.7 each `diff_` op differences the data again, for itself and for all later ops.
        """
        order = 0
        for op in self.ops:
            if not like_mdp:
                order = 0
            if op.startswith("diff_"):
                order += 1
            yield op, op.removeprefix("diff_"), order

    @property
    def mdp_differs(self) -> bool:
        """Whether mdp 0.7 differences the data more often for some op than its name says."""
        return list(self.differenced(True)) != list(self.differenced(False))


class Period(NamedTuple):
    """The first and the last time of a split, as in `Axis.numbers`, and the number of its steps."""

    first: float
    last: float
    steps: int


class Caveat(NamedTuple):
    """A way in which statistics do not describe the data that they come with."""

    text: str
    serious: bool  # training on them would be wrong, not just a little off


#: Unlike a change of the time step, this changes the mean and the deviation too.
SPLIT_TOTALS = Caveat("they are of totals before `interpolate` split those", serious=True)


class Absence(NamedTuple):
    """Why a statistic is withheld."""

    reason: str
    is_computable: bool  # by a build. It is not if its split has no time step.


@dataclass(frozen=True, eq=False)
class Origin:
    """The data that some features' statistics were taken from."""

    source: str
    keys: frozenset[StatisticKey]
    like_mdp: bool  # some op is of a higher difference than its name says
    time_step: float | None  # in ticks, or in the labels themselves if they are plain numbers
    periods: Mapping[str, Period]  # of every split, with statistics or without
    labels: Mapping[str, str]  # a hash per other dimension
    caveats: tuple[Caveat, ...] = ()  # that they already had there
    #: The statistics that are withheld until a build has computed them. They are not among `keys`.
    absent: Mapping[StatisticKey, Absence] = field(default_factory=dict)


def statistics_in(dataset: xr.Dataset, category: str) -> dict[StatisticKey, xr.DataArray]:
    """Find a category's statistics among the variables of a dataset, in the dataset's order."""
    parsed = ((name, StatisticKey.of_variable(str(name))) for name in dataset.variables)
    return {found[1]: dataset[name] for name, found in parsed if found and found[0] == category}
