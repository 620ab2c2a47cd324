"""Getting at a transformed feature's physical values, which are what an audit judges.

So a transform neither hides a bad field nor makes a sound one look odd, and an audit needs no build.
"""

from typing import NamedTuple

from .._operations.values.fills import before_the_steps, last_steps
from .._plan.features import Feature
from .._plan.runs.transformed_run import Transformed
from .._plan.transforms.arithmetic import TransformStep


class Audited(NamedTuple):
    #: It still has a `transform` if that came before another key, such as `coarsen`, or is part of a copy.
    feature: Feature
    later_steps: tuple[TransformStep, ...] = ()  # from its values to the datastore's


def before_its_transform(feature: Feature) -> Audited:
    later_steps: tuple[TransformStep, ...] = ()
    while (steps := last_steps(feature)) and all(
        isinstance(run, Transformed) and run.steps == steps for run in feature.runs
    ):
        feature, later_steps = before_the_steps(feature), (*steps, *later_steps)
    return Audited(feature, later_steps)
