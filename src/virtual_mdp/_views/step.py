"""What a key of a virtual config consists of: its schema, its paths, its recipe, and its effect on a Plan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from .._config.references import Use
from .._config.schema import Keys
from .._config.yaml_values import YamlMapping, YamlValue, plain
from .._operations.spatial.placing import Geometry
from .._plan.plan import Plan

Value = TypeVar("Value")


class NamesDatastores(NamedTuple):
    """The key's value, or that of its inner key `under`, names another datastore."""

    use: Use
    under: str | None = None
    takes_a_list: bool = False


class NamesFile:
    """The key's value is the path of a file. The step gets its absolute path or its URL."""


class NamesLabelFiles:
    """The key's value may hold `{file: ...}` anywhere. The step gets `ListedLabels` for each path."""


Paths: TypeAlias = NamesDatastores | NamesFile | NamesLabelFiles


@dataclass(frozen=True)
class Context:
    """All that a step may need besides the Plan and its own value."""

    path: str  # of the config, for warnings; that of an inline one ends with its key
    keys: Keys  # the config's checked values, which `Step.value` reads
    storage_options: YamlMapping  # of the base
    #: The Plans of the datastores that the config names, by the keys of `VirtualConfig.references`.
    plans: Mapping[str, Plan]
    geometry: Geometry
    #: Whether a cutout is to go on for as long as its outer datastore does, as a real forecast needs.
    looks_ahead: bool = False

    def plans_under(self, key: str) -> dict[str, Plan]:
        """Return the Plans that one key of the config names, such as `concat[0]` and `concat[1]`."""
        return {name: plan for name, plan in self.plans.items() if top_key(name) == key}


def top_key(reference_key: str) -> str:
    """Return `concat` for `concat[0]`, and `regrid` for `regrid.to`."""
    return reference_key.partition("[")[0].partition(".")[0]


def as_written(value: object, written: YamlValue) -> YamlValue:
    return plain(written)


def not_in_recipe(value: object, written: YamlValue) -> None:
    """For a key that changes no value and no statistic, or that only names datastores."""


@dataclass(frozen=True)
class Step(Generic[Value]):
    """One key of a virtual config."""

    key: str
    #: The type of its value, for pydantic to check: a `Keys` class, or one such as `dict[str, Texts]`.
    schema: object
    #: Makes the next Plan. It is None for a key that is only read elsewhere.
    apply: Callable[[Plan, Value, Context], Plan] | None
    #: The value when the key is absent. If that is None, the step is skipped.
    default: Value | None = None
    #: Which of its values are paths. They are resolved, followed by `dependents`, and moved by `ablate`.
    paths: Paths | None = None
    #: What a build and the fingerprint record of it, given its checked value and the one that was written.
    #: A build is stale when this changes, so that of a released key must stay as it is.
    recipe: Callable[[Value, YamlValue], YamlValue] = as_written
    #: The keys, further down the table, whose datastores get this step just as the base does.
    also_for: tuple[str, ...] = ()

    def value(self, keys: Keys) -> Value | None:
        """Return this key's value among a config's checked ones."""
        value: Value | None = getattr(keys, self.key)
        return value

    def applied(self, plan: Plan, context: Context) -> Plan:
        value = self.value(context.keys)
        return plan if value is None or self.apply is None else self.apply(plan, value, context)
