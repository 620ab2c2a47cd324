"""Finding the clock features of a dataset that mdp wrote, from the config that it records."""

import fnmatch
import re
from collections.abc import Iterator
from dataclasses import replace

from ..._config.mdp_config import entries, lookup
from ..._config.yaml_values import text_of
from ..._core.function_lookup import is_built_in
from ..._core.type_aliases import JsonObject
from ..._plan.features import GRID, Category, Feature
from ..._plan.kinds.kind import Coordinate, Formula, Kind
from ..._plan.plan import Plan
from ..cf.forecast_names import VALID_TIME

_FROM_THE_INPUT = "ds_input."
_COORDINATE_BY_ARGUMENT: dict[str, Coordinate] = {"time": "time", "lat": "latitude", "lon": "longitude"}


def with_clocks(plan: Plan, creation_config: JsonObject) -> Plan:
    """Give the kind `clock` to the derived variables that depend only on time and place."""
    for input_name, source in entries(creation_config, "inputs").items():
        category = plan.categories.get(str(lookup(source, "target_output_variable")))
        if category is None:
            continue
        for name, derived in entries(source, "derived_variables").items():
            if kind := _clock_kind(plan, source, derived):
                category = plan.categories[category.name]
                own = set(_features_of(plan, category, source, str(input_name), str(name)))
                features = (replace(one, kind=kind) if one in own else one for one in category.features)
                plan = plan.with_category(replace(category, features=tuple(features)))
    return plan


def _features_of(
    plan: Plan, category: Category, source: object, input_name: str, variable: str
) -> Iterator[Feature]:
    """Yield the features that a variable of an input became: one, or one for each level."""
    name_format = str(lookup(source, "dim_mapping", category.feature_dim, "name_format"))
    pattern = re.sub(r"\{.*?\}", "*", name_format.replace("{var_name}", variable))
    inputs = plan.coords.variables.get(f"{category.feature_dim}_source_dataset")
    for column, feature in enumerate(category.features):
        if fnmatch.fnmatchcase(feature.name, pattern) and (
            inputs is None or inputs.values[column] == input_name
        ):
            yield feature


def _clock_kind(plan: Plan, source: object, derived: object) -> Kind | None:
    """Return the kind of a derived variable that takes only times and places from its input, or else None."""
    kwargs = {str(argument): text_of(value) for argument, value in entries(derived, "kwargs").items()}
    taken = {
        argument: text.rpartition(".")[2]
        for argument, text in kwargs.items()
        if text.startswith(_FROM_THE_INPUT)
    }
    starts, leads = (lookup(source, "dim_mapping", str(dim), "dim") for dim in (plan.time_dim, plan.lead_dim))
    of_time = {starts, leads, VALID_TIME}.intersection(taken.values())
    of_place = {name for name, variable in plan.coords.variables.items() if variable.dims == (GRID,)}
    function = str(lookup(derived, "function"))
    is_ours = is_built_in(function) and "time" in taken and taken.keys() <= _COORDINATE_BY_ARGUMENT.keys()
    if not is_ours and not (of_time and of_time.union(of_place).issuperset(taken.values())):
        return None
    formula = None
    # A time that is none of the dataset's own, such as a local one, cannot be had for new steps.
    if is_ours and taken["time"] in of_time:
        literals = {argument: text for argument, text in kwargs.items() if argument not in taken}
        formula = Formula(
            function, {argument: _COORDINATE_BY_ARGUMENT[argument] for argument in taken}, literals
        )
    return Kind("clock", formula=formula, is_of_valid_time=of_time != {starts})
