"""The kind of a feature, which decides how its values may be combined in space and time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

#: `amount` and `angle` are what the units show where nothing says more. `CHOICES` has what each may be.
KindName: TypeAlias = Literal[
    "plain", "direction", "code", "total", "running_total", "clock", "amount", "angle"
]
CHOICES: Mapping[KindName | None, tuple[KindName, ...]] = {
    "amount": ("total", "running_total", "plain"),
    "angle": ("direction", "plain"),
}
#: The kinds that may add up over time.
AMOUNTS = ("total", "running_total", "amount")
#: A vector's components lie along the grid's axes, or towards the east and the north.
Frame: TypeAlias = Literal["grid", "earth"]
#: A length of time means just after each multiple of it from midnight, as in a window's `resets`.
Resets: TypeAlias = int | Literal["never", "irregularly"]
Coordinate: TypeAlias = Literal["time", "latitude", "longitude"]
#: The partner of a half that can never be turned, as is true of its maximum.
NO_PARTNER = ""


@dataclass(frozen=True)
class Component:
    """One component, or *half*, of a horizontal vector. A field that is None is not known."""

    axis: Literal["x", "y"]
    frame: Frame | None = None
    partner: str | None = None  # the name of the other half


@dataclass(frozen=True)
class Formula:
    """How to compute a feature from nothing but the time and the place."""

    function: str
    inputs: "dict[str, Coordinate | Formula]"  # by the function's argument
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Kind:
    """All that is known of what a feature is. Exports and builds store these fields as JSON."""

    #: None until `settling` has looked at the feature's units and names.
    name: KindName | None = None
    #: Words that the source has for it besides its long name, such as its standard name.
    clue: str = ""
    #: In ticks, the time that each value covers if it is a total. By default, the step of its source.
    period: int | None = None
    #: A source may date a total by the middle or the start of its period.
    ends_at_its_time: bool = True
    #: When it starts again if it is a running total. None if that is not known.
    resets: Resets | None = None
    #: It stands beside the name, since a stress that is summed up over time is a vector and a total.
    component: Component | None = None
    #: Of a clock feature, if it can be computed for other times.
    formula: Formula | None = None
    #: Whether a clock feature of a forecast is of the valid time, or of the run's start. None if not known.
    is_of_valid_time: bool | None = None
    #: After a step such as a logarithm, a total no longer adds up, nor does a vector turn or an angle wrap.
    is_distorted: bool = False

    def with_partner(self, name: str | None) -> "Kind":
        """Name the vector's other component. With None it is later found by name, once it exists."""
        if self.component is None or self.component.partner == NO_PARTNER:
            return self
        return replace(self, component=replace(self.component, partner=name))

    @property
    def is_undecided(self) -> bool:
        return self.name in CHOICES or (self.component is not None and self.component.frame is None)

    @property
    def text(self) -> str:
        """The kind as a config spells it."""
        if self.is_undecided:
            return "unknown"
        if self.component is None:
            return str(self.name)
        vector = f"{self.component.frame}_vector"
        return vector if self.name == "plain" else f"{self.name}, {vector}"
