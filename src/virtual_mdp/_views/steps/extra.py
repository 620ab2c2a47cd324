"""`extra`: free-form values, such as the projection, whose top-level keys replace the base's."""

from collections.abc import Mapping
from dataclasses import replace

from ..._config.schema import Literals
from ..._config.yaml_values import YamlValue
from ..._plan.plan import Plan
from ..step import Context, Step, not_in_recipe


def _apply(plan: Plan, extra: Mapping[str, YamlValue], context: Context) -> Plan:
    return replace(plan, extra={**plan.extra, **extra})


STEP = Step("extra", Literals, _apply, recipe=not_in_recipe)
