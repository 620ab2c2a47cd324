"""The kinds of a Plan's features as JSON, which exports and direct builds store."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

import pydantic

from ..._core.errors import DataError
from ..._core.function_lookup import is_built_in
from ..._core.type_aliases import JsonObject
from ..features import Category, Feature
from ..plan import Plan
from .kind import Formula, Kind

#: By category and feature.
KindRecords: TypeAlias = Mapping[str, Mapping[str, JsonObject]]
_Kinds: TypeAlias = dict[str, dict[str, Kind]]


@functools.cache
def _adapter() -> pydantic.TypeAdapter[_Kinds]:
    return pydantic.TypeAdapter(_Kinds)


def kind_records(plan: Plan) -> KindRecords:
    kinds = {
        name: {
            feature.name: _without_user_code(feature.kind)
            for feature in category.features
            if feature.kind != Kind()
        }
        for name, category in plan.categories.items()
    }
    records: KindRecords = _adapter().dump_python(kinds, mode="json", exclude_defaults=True)
    return records


def with_recorded_kinds(plan: Plan, records: KindRecords) -> Plan:
    if not any(records.values()):
        return plan
    try:
        kinds = _adapter().validate_python(records)
    except pydantic.ValidationError as error:
        raise DataError(f"{plan.name} has a damaged record of its kinds.", "Write it again.") from error

    def recorded(category: Category, feature: Feature) -> Feature:
        kind = kinds.get(category.name, {}).get(feature.name, feature.kind)
        return replace(feature, kind=_without_user_code(kind))

    return plan.map_with_category(recorded)


def _without_user_code(kind: Kind) -> Kind:
    """Drop a formula that calls a user's function. Only a config may name one, never stored data."""
    return kind if kind.formula is None or _is_built_in(kind.formula) else replace(kind, formula=None)


def _is_built_in(formula: Formula) -> bool:
    nested = [given for given in formula.inputs.values() if isinstance(given, Formula)]
    return is_built_in(formula.function) and all(map(_is_built_in, nested))
