"""What a `window` means for each kind of field: how it is taken, and of what kind the result is."""

from dataclasses import replace
from typing import NamedTuple

from .._core import times
from .._core.errors import ConfigError
from .._plan.features import Feature
from .._plan.kinds.blends import Blend, SmallestTurn, WithoutReset
from .._plan.kinds.kind import AMOUNTS, NO_PARTNER, Kind
from .._plan.kinds.periods import resets_text
from .asking import refuse_undecided
from .reshaping import blend_of_means, full_turn_of
from .selecting.selectors import Window

_MEANINGLESS = {
    "direction": ("sum", "min", "max"),
    "code": ("sum", "difference"),
    "running_total": ("sum",),
}


class WindowMethod(NamedTuple):
    window: Window  # with the resets that the source knows of
    blend: Blend | None
    kind: Kind  # of the result


def method_for(source: Feature, window: Window, step: int, key: str) -> WindowMethod:
    """`step` is that of the axis along which the window runs."""
    kind = source.kind
    if window.op != "lag":
        refuse_undecided([source], "angle", key)
    if window.op in _MEANINGLESS.get(str(kind.name), ()):
        raise ConfigError(
            f"{key}.op is {window.op}, which has no meaning for {source.name}, a {kind.text}.",
            "Choose another op. To treat its values as numbers even so, list it under `kinds.plain`.",
        )
    blend = blend_of_means(source) if window.op == "mean" else None
    if window.op == "sum" and kind.name in AMOUNTS and kind.period not in (None, step):
        _refuse_other_period(source, step, key)
    if window.op == "difference" and kind.name == "direction":
        blend = SmallestTurn(full_turn_of(source))
    if window.op == "difference" and kind.name in ("running_total", "amount") and window.resets is None:
        window, blend = _across_resets(source, window, key)
    return WindowMethod(window, blend, _result(kind, window))


def _refuse_other_period(source: Feature, step: int, key: str) -> None:
    refuse_undecided([source], "amount", key)
    raise ConfigError(
        f"{key} cannot add up {source.name}: each value is the amount in "
        f"{times.duration_text(source.kind.period or 0)}, but the step is {times.duration_text(step)}.",
        "Take the window where the steps are as far apart as that, and select other steps after it.",
    )


def _across_resets(source: Feature, window: Window, key: str) -> tuple[Window, Blend | None]:
    """A difference across a reset has to add the total that the reset closes."""
    resets = source.kind.resets
    if resets == "never":
        return window, None
    if resets is None:
        remedy = f"Say when it does, with `resets` under {key}."
        return window, WithoutReset(source.name, remedy)
    refuse_undecided([source], "amount", key)
    if isinstance(resets, int):
        return replace(window, resets=resets), None
    raise ConfigError(
        f"{key} cannot take the running total {source.name} apart, which starts again {resets_text(resets)}.",
        "Take the difference before those are strung together: in the config that has `valid_times`, or "
        "in a view of each entry.",
    )


def _result(kind: Kind, window: Window) -> Kind:
    kind = replace(kind.with_partner(NO_PARTNER if window.op in ("min", "max") else None), formula=None)
    if kind.name == "direction" and window.op == "difference":
        return Kind("plain")
    if kind.name not in AMOUNTS:
        return kind
    if window.op == "lag":
        return replace(kind, resets=kind.resets if kind.resets in (None, "never") else "irregularly")
    is_total = (
        kind.name == "total" if window.op == "sum" else window.op == "difference" and kind.name != "total"
    )
    period = window.over if window.op in ("sum", "difference") else kind.period
    return replace(kind, name="total" if is_total else "amount", period=period, resets=None)
