"""Finding the stored runs that features are read or computed from, and the time steps used of each."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._core.arrays import Array, as_array, distinct
from .features import Feature, Stored
from .runs.step_links import StepLinks

#: The dimensions that tell fields apart: that of the runs (None without one), then any others.
LeadingDims = tuple[str | None, ...]


def leading_dims(feature: Feature) -> LeadingDims:
    return (feature.along, *(dim for dim in feature.dims[:-1] if dim != feature.along))


class UsedRun(NamedTuple):
    """A stored run that a feature is read or made from."""

    run: Stored
    leading: LeadingDims  # of the feature that the run itself belongs to
    feature: Feature
    links: StepLinks  # from the feature's time steps to the run's

    @property
    def steps(self) -> Array:
        """Those of the run's time steps that are in use."""
        return distinct(as_array(self.links.used))


def used_runs(features: Iterable[Feature]) -> Iterator[UsedRun]:
    for feature in features:
        yield from _used_runs(feature, feature, StepLinks.step_for_step(feature.length))


def _used_runs(served: Feature, feature: Feature, links: StepLinks) -> Iterator[UsedRun]:
    for start, run in feature.runs_with_starts():
        to_run = links if len(feature.runs) == 1 else links.within(start, run.length)
        if not len(to_run.used):
            continue
        if isinstance(run, Stored):
            yield UsedRun(run, leading_dims(feature), served, to_run)
        for name, operand in run.operands.items():
            yield from _used_runs(served, operand, to_run.followed_by(run.step_links(name)))
