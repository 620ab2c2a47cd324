"""The statistics that anemoi needs, which are more than most datastores have.

They are those of one more view of the datastore, which no file spells out: it recomputes them all over the
train split. Its build lies among the datastore's own, and is written and checked like any other.
"""

import importlib.metadata
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from .._config.mdp_config import Builds
from .._config.references import BASE
from .._core import settings
from .._core.arrays import Array
from .._core.errors import BuildNeededError, ConfigError, StaleBuildError, VirtualMDPError, in_file
from .._core.text import command_text, is_a_mapping
from .._datastore.builds.build_directory import FOR_ANEMOI, POINTER
from .._datastore.datastore import Datastore
from .._datastore.unbuilt import Unbuilt
from .._datastore.virtual_opening import open_virtual
from .._plan.features import Category
from .._plan.plan import Plan
from .._plan.statistic_origins import TRAIN, StatisticKey, StatisticsRequest
from .._reading.reader import Reader
from .._reading.schedule import Schedule
from .._statistics.compute import all_columns
from .._statistics.misfits import is_differenced
from .._statistics.passes import unbroken_steps
from .._views.virtual_config import VirtualConfig, virtual_config
from .anemoi_layout import anemoi_layout

#: mdp's op for each of anemoi's arrays. That of its tendencies has `diff_` before it.
OPS = {"mean": "mean", "stdev": "std", "minimum": "min", "maximum": "max"}
_ALL_OPS = (*OPS.values(), *(f"diff_{op}" for op in OPS.values()))
#: Ends the URL of a group that is to have no tendencies.
WITHOUT_TENDENCIES = "?tendencies=none"
# A pass over this much takes a few seconds at most.
_SMALL_BYTES, _FEW_FIELDS = 2**30, 10_000

#: By op, a number for each variable, or else the error that reading them gives.
Statistics: TypeAlias = Mapping[str, Array | VirtualMDPError]


class Measured(NamedTuple):
    plan: Plan  # whose reads fail if the data is not what the statistics were taken from
    statistics: Statistics


def measuring_view(datastore: Datastore) -> Unbuilt:
    """Return the view whose build has anemoi's statistics. Raises if the datastore can have none."""
    config, plan = datastore.config, datastore.plan
    if config is None or datastore.kind == "dataset":
        raise BuildNeededError(
            "it lacks statistics that anemoi needs, and a dataset has no build to hold them.",
            f"Write a view of it with {command_text('vmdp', 'init', datastore.file)}, run `vmdp build` on "
            "that, and give anemoi the view.",
            where=datastore.name,
        )
    if plan.period(TRAIN) is None:
        raise ConfigError(
            "anemoi's statistics are of the train split, which has no time step here.",
            "Define one under `splitting` and run `vmdp build`, or name another dataset under anemoi's "
            "`statistics`.",
            where=datastore.name,
        )
    # The base is open already, so its path is never followed.
    document = {"base_datastore_config_path": "base.yaml", "statistics": "recompute"}
    view = virtual_config(document, config.path, config.entry)
    requests = {TRAIN: StatisticsRequest(_ALL_OPS, tuple(plan.dims))}
    return Unbuilt(
        replace(view, builds=Builds(config.entry, config.build_root, config.build_path / FOR_ANEMOI)),
        {BASE: datastore},
        replace(plan, requests=requests, newly_transformed=frozenset()),
        all_columns(plan),
        like_mdp=False,
    )


def view_to_build(datastore: Datastore) -> Unbuilt | None:
    """Return the `measuring_view`, if `vmdp build` is to build it along with the datastore."""
    if datastore.config and is_a_mapping(datastore.config.path):
        # No URL can name it.
        return None
    try:
        view = measuring_view(datastore)
        anemoi_layout(datastore.plan)
    except VirtualMDPError:
        # Whoever opens it for anemoi is told why.
        return None
    return view if _is_wanted(view) else None


def _is_wanted(view: Unbuilt) -> bool:
    """It may take a pass over all the data, which those who do not use anemoi must hardly notice."""
    if (stated := settings.builds_for_anemoi()) is not None:
        return stated
    is_installed = any(importlib.metadata.distributions(name="anemoi-datasets"))
    return is_installed or (view.config.build_path / POINTER).exists() or _is_small_and_local(view.plan)


def _is_small_and_local(plan: Plan) -> bool:
    fields = sum(math.prod(plan.shape(each)) for each in plan.categories.values()) // plan.grid.size
    if fields > _FEW_FIELDS or plan.nbytes > _SMALL_BYTES:
        return False
    # A crop or a coarser grid may be small, and still be made from terabytes.
    readers = (Reader.of(plan, name) for name, each in plan.categories.items() if each.features)
    arrays = [job.array for reader in readers for job in Schedule(reader.request()).jobs]
    is_small = sum(array.chunk_bytes for array in arrays) <= _SMALL_BYTES
    return is_small and not any(array.has_remote_chunks for array in arrays)


def measured(datastore: Datastore) -> Measured:
    """Find the statistics, without reading data. Whether there is a build changes none of the numbers."""
    try:
        plan = _built_plan(datastore)
        built: Statistics = {op: values for op in _ALL_OPS if (values := _by_variable(plan, op)) is not None}
    except VirtualMDPError as error:
        plan, built = datastore.plan, dict.fromkeys(_ALL_OPS, error)
    return Measured(plan, {**built, **_kept(datastore), **_impossible_tendencies(datastore)})


def _built_plan(datastore: Datastore) -> Plan:
    view = measuring_view(datastore)
    try:
        with in_file(datastore.name):
            return open_virtual(view).plan
    except BuildNeededError as error:
        command = command_text("vmdp", "build", datastore.file)
        if _is_wanted(view):
            remedy = f"Run {command} to compute them. If it does not, VMDP_ANEMOI=1 makes it say why."
        else:
            remedy = f"Run `VMDP_ANEMOI=1 {command[1:]} to compute them."
        if isinstance(error, StaleBuildError):
            cause = "its statistics for anemoi are out of date, or damaged."
            raise StaleBuildError(cause, remedy, where=datastore.name) from error
        cause = "it lacks statistics that anemoi needs, such as minima, maxima and first differences."
        raise BuildNeededError(cause, remedy, where=datastore.name) from None


def _kept(datastore: Datastore) -> Statistics:
    """Return the datastore's own mean, deviation and extremes, if they count in place of a build's.

    They come all together or not at all, since the mean of one area may lie beyond the extremes of another.
    Only a config that spells out whose statistics it wants has them mixed.
    """
    own = {op: values for op in OPS.values() if (values := _by_variable(datastore.plan, op)) is not None}
    if not _keeps_others(datastore):
        return own if len(own) == len(OPS) else {}
    error = ConfigError(
        "`statistics` keeps those of another datastore, which are not one mean and one std for each feature "
        "over all times, members and points, as anemoi needs them.",
        "Set `statistics: recompute`, and run `vmdp build`.",
        where=datastore.name,
    )
    return {"mean": error, "std": error, **own}


def _impossible_tendencies(datastore: Datastore) -> Statistics:
    """With no difference to take they would be NaN, and anemoi's loss with them."""
    plan = datastore.plan
    if plan.period(TRAIN) is None or unbroken_steps(plan, plan.time_dim)[plan.split_steps(TRAIN)[1:]].any():
        return {}
    error = ConfigError(
        "anemoi's tendencies are of the train split, which has no two time steps in a row.",
        "Widen it under `splitting`, and run `vmdp build`. "
        f"If the training uses no tendencies, end the URL with `{WITHOUT_TENDENCIES}` instead.",
        where=datastore.name,
    )
    return {f"diff_{op}": error for op in OPS.values()}


def _keeps_others(datastore: Datastore) -> bool:
    configs = (each.config for each in (datastore, *datastore.statistics_sources()))
    return any(isinstance(each, VirtualConfig) and each.statistics in ("inherit", "from") for each in configs)


def _by_variable(plan: Plan, op: str) -> Array | None:
    parts = [_by_feature(plan, each, StatisticKey(TRAIN, op)) for each in plan.categories.values()]
    found = [part for part in parts if part is not None]
    return np.concatenate(found, dtype=float) if len(found) == len(parts) else None


def _by_feature(plan: Plan, category: Category, key: StatisticKey) -> Array | None:
    """Return a statistic if it is one number for each feature, and what its name says."""
    if not category.features or (key.is_of_differences and plan.time_dim not in category.dims):
        return np.zeros(len(category.features))
    statistic = category.statistics.get(key)
    if statistic is None or statistic.dims != (category.feature_dim,) or category.lacking(key):
        return None
    # In mdp, a `max` that comes after a `diff_` op is of the differences too.
    is_misnamed = any(is_differenced(plan, each, key) != key.is_of_differences for each in category.origins)
    return None if is_misnamed else statistic.values
