"""Reading the arguments of `Samples` that name datastores and steps."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from .._config.lam_entries import is_lam_config
from .._core.errors import ConfigError, VirtualMDPError, listing, suggest
from .._datastore.opening import open_datastore
from .._operations.time_axis import with_leads_as_durations
from .._plan.plan import Plan
from .scaling import lacks_scaling

#: The keys that lead to something in a batch. A single datastore has none, and an array one more.
Keys: TypeAlias = tuple[str, ...]
#: A batch has these beside its data.
OWN_KEYS = ("time", "patch", "member")
_KEYS_OF_A_CONFIG = {"base_datastore_config_path", "base_dataset_path", "schema_version"}


def open_plans(configs: object, standardize: bool) -> dict[Keys, Plan]:
    """Open one config, or a mapping of names to configs. Each Plan is named as messages should call it."""
    if not isinstance(configs, Mapping) or _KEYS_OF_A_CONFIG.intersection(configs) or is_lam_config(configs):
        return {(): _open((), configs, standardize)}
    if not configs:
        raise ConfigError(
            "The mapping of datastores is empty.", "Give a config, or names with a config each."
        )
    for name in configs:
        if name in OWN_KEYS or not isinstance(name, str):
            raise ConfigError(
                f"A datastore cannot be named {name!r}.",
                f"Name it with a text other than {listing(OWN_KEYS)}, which a batch has for itself.",
            )
    return {(name,): _open((name,), config, standardize) for name, config in configs.items()}


def _open(keys: Keys, config: object, standardize: bool) -> Plan:
    try:
        opened = open_datastore(config)
    except VirtualMDPError as error:
        raise error.within(keys[0]) if keys else error from error.__cause__
    plan = with_leads_as_durations(opened.described_plan)
    categories = {name: category for name, category in plan.categories.items() if category.features}
    if standardize:
        if any(map(lacks_scaling, categories.values())):
            opened.require_statistics()
        opened.refuse_misleading_statistics()
        opened.warn(of_gaps=False)
    return replace(plan, name=f"{keys[0]} ({opened.name})" if keys else opened.name, categories=categories)


def offsets_by_array(steps: object, arrays: Sequence[Keys], above: Keys = ()) -> dict[Keys, list[int]]:
    """Give each of the `arrays` its offsets. `steps` is a list for all, or is nested as a batch is."""
    place = "steps" + "".join(f"[{key!r}]" for key in above)
    if not isinstance(steps, Mapping) or above in arrays:
        return dict.fromkeys(arrays, _offsets(steps, place))
    names = list(dict.fromkeys(keys[len(above)] for keys in arrays))
    for name in steps:
        if name not in names:
            raise ConfigError(
                f"{place} has {name!r}, which names nothing with time steps.", suggest(name, names)
            )
    if lacking := [name for name in names if name not in steps]:
        raise ConfigError(f"{place} lacks {listing(lacking)}.", f"Give offsets for each of {listing(names)}.")
    found: dict[Keys, list[int]] = {}
    for name in names:
        own = [keys for keys in arrays if keys[len(above)] == name]
        found |= offsets_by_array(steps[name], own, (*above, name))
    return found


def _offsets(given: object, place: str) -> list[int]:
    # Arrays and tensors give plain numbers.
    plain = given.tolist() if hasattr(given, "tolist") else given
    offsets = list(plain) if isinstance(plain, Iterable) and not isinstance(plain, set | Mapping) else []
    if not offsets or any(
        isinstance(each, bool) or not isinstance(each, numbers.Integral) for each in offsets
    ):
        raise ConfigError(
            f"{place} is {given!r}.", "Give a list of whole numbers of time steps, such as [0] or [-1, 0, 1]."
        )
    return [int(offset) for offset in offsets]
