"""What the group's attributes tell anemoi about a datastore and its variables."""

import uuid

import numpy as np

from .._core import times
from .._core.type_aliases import JsonObject
from .._datastore.datastore import Datastore
from .._plan.features import Feature
from .._plan.kinds.settling import with_periods
from .._plan.plan import all_features
from .._plan.statistic_origins import TRAIN
from .anemoi_layout import MISSING, AnemoiLayout

SECONDS_BY_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def step_text(seconds: int) -> str:
    """Write a length of time as anemoi does, in the largest unit that divides it."""
    return next(f"{seconds // size}{unit}" for unit, size in SECONDS_BY_UNIT.items() if seconds % size == 0)


def group_attributes(datastore: Datastore, layout: AnemoiLayout) -> JsonObject:
    plan = with_periods(datastore.plan)
    features = dict(zip(layout.variables, all_features(plan), strict=True))
    train = plan.split_steps(TRAIN) if TRAIN in plan.splits else ()
    dates = layout.dates[layout.steps != MISSING]
    period = {"start": train[0], "end": train[-1]} if train else {}
    return {
        "layout": "gridded",
        "description": f"{datastore.name}, as virtual-mdp presents it",
        "uuid": str(uuid.uuid5(uuid.NAMESPACE_URL, f"vmdp://{datastore.fingerprint}")),
        "frequency": step_text(layout.seconds),
        "start_date": str(dates[0]),
        "end_date": str(dates[-1]),
        "missing_dates": np.datetime_as_string(layout.dates[layout.steps == MISSING]).tolist(),
        **{f"statistics_{end}_date": str(dates[step]) for end, step in period.items()},
        # anemoi wants the key, and only shows it.
        "resolution": "unknown",
        "field_shape": list(layout.field_shape),
        "variables": layout.variables,
        "variables_metadata": {name: _described(feature) for name, feature in features.items()},
        "constant_fields": [name for name, feature in features.items() if feature.along is None],
    }


def _described(feature: Feature) -> JsonObject:
    """Nothing is marked `computed_forcing`, or anemoi-inference would compute it by its name alone."""
    described: dict[str, object] = {key: text for key, text in feature.attrs.items() if text}
    if feature.along is None:
        described["constant_in_time"] = True
    if level := feature.level:
        keys = {"param": level.variable, "levtype": level.type, "levelist": level.value}
        described["mars"] = {key: value for key, value in keys.items() if value is not None}
    if feature.kind.name == "total" and feature.kind.period and not feature.is_distorted:
        described |= {
            "process": "accumulation",
            "period": ["0h", step_text(feature.kind.period // times.SECOND)],
        }
    return described
