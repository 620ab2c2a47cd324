"""Finding the levels of an mdp dataset's features, from their names and its config, or from its notes."""

import re
from dataclasses import replace

from ..._config.mdp_config import entries, lookup
from ..._config.schema import as_list
from ..._config.yaml_values import text_of
from ..._core.type_aliases import JsonObject
from ..._plan.features import Category, Feature, Level
from ..._plan.notes import Notes
from ..._plan.plan import Plan

_VERTICAL = re.compile("lev|pres|isobaric|height|altitude|depth|hybrid", re.IGNORECASE)
_PER_HECTOPASCAL = {"hPa": 1, "mb": 1, "mbar": 1, "millibar": 1, "millibars": 1, "Pa": 100}
# cfgrib's names for a dimension tell its units.
_UNITS_BY_DIM = {"isobaricInhPa": "hPa", "isobaricInPa": "Pa"}


def with_levels(plan: Plan, creation_config: JsonObject) -> Plan:
    sources = entries(creation_config, "inputs")
    for category in plan.categories.values():
        inputs = plan.coords.variables.get(f"{category.feature_dim}_source_dataset")
        if inputs is not None and inputs.dims == (category.feature_dim,):
            features = tuple(
                replace(feature, level=_level(feature.name, sources.get(name), category.feature_dim))
                for feature, name in zip(category.features, inputs.values.tolist(), strict=True)
            )
            plan = plan.with_category(replace(category, features=features))
    return plan


def with_recorded_levels(plan: Plan, notes: Notes) -> Plan:
    def recorded(category: Category, feature: Feature) -> Feature:
        fields = notes.levels.get(category.name, {}).get(feature.name)
        return replace(feature, level=Level(*fields)) if fields else feature

    return plan.map_with_category(recorded)


def _level(name: str, source: object, feature_dim: str) -> Level | None:
    """Read a name backwards by its input's `name_format`. One with several readings has no level."""
    mapping = entries(source, "dim_mapping", feature_dim)
    dims = as_list(mapping.get("dims") or [])
    if len(dims) != 1:
        return None
    dim, name_format = text_of(dims[0]), str(lookup(mapping, "name_format"))
    variables = lookup(source, "variables") or []
    readings = [
        (variable, float(found[1]))
        for variable in map(text_of, variables if isinstance(variables, dict) else as_list(variables))
        if variable in name and (found := re.fullmatch(_pattern(name_format, variable, dim), name))
        if found.lastindex
    ]
    if len(readings) != 1:
        return None
    variable, value = readings[0]
    units = str(lookup(variables, variable, dim, "units") or _UNITS_BY_DIM.get(dim))
    if units not in _PER_HECTOPASCAL and not _VERTICAL.search(dim):
        return None
    value /= _PER_HECTOPASCAL.get(units, 1)
    return Level(
        variable, "pl" if units in _PER_HECTOPASCAL else None, int(value) if value % 1 == 0 else value
    )


def _pattern(name_format: str, variable: str, dim: str) -> str:
    around_levels = re.split(rf"\{{{re.escape(dim)}(?::[^}}]*)?\}}", name_format)
    return r"(-?\d+(?:\.\d+)?)".join(
        re.escape(part.replace("{var_name}", variable)) for part in around_levels
    )
