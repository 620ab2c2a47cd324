"""Reading a feature as though no config had a `transform`."""

from dataclasses import replace

from ..._plan.features import Feature, Run
from ..._plan.runs.transformed_run import Transformed
from ..._plan.runs.unknown_run import Unknown
from ..._plan.runs.weighted_run import Weighted


def before_transforms(feature: Feature) -> Feature | None:
    """Return the feature with its physical values, or None if only the results are stored, as in a copy.

    Unlike undoing the steps, this brings back what a `clip` or a `fill` has replaced.
    """
    if feature.transform is None:
        return feature
    runs: list[Run] = []
    for run in feature.runs:
        if isinstance(run, Transformed) and (source := before_transforms(run.inputs[0])):
            runs += source.runs
        # A view may have regridded or interpolated the transformed values.
        elif isinstance(run, Weighted) and (inputs := _inputs_before_transforms(run)):
            runs.append(replace(run, inputs=inputs))
        elif isinstance(run, Unknown):
            runs.append(run)
        else:
            return None
    attrs = {**feature.attrs, "units": feature.transform.units}
    return replace(feature, runs=tuple(runs), attrs=attrs, transform=None, origin=None)


def is_weighted_after_transform(feature: Feature) -> bool:
    """Tell whether a view has made new points or time steps from transformed values."""
    return feature.transform is not None and any(
        is_weighted_after_transform(run.inputs[0])
        if isinstance(run, Transformed)
        else isinstance(run, Weighted)
        for run in feature.runs
    )


def _inputs_before_transforms(run: Weighted) -> tuple[Feature, ...] | None:
    inputs = tuple(found for one in run.inputs if one.transform and (found := before_transforms(one)))
    return inputs if len(inputs) == len(run.inputs) else None
