"""Trying a virtual config before its file is written or built, as `vmdp ablate` does with a variant."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from .._plan.plan import Plan
from .._plan.statistic_origins import TRAIN, StatisticKey
from .._statistics.compute import with_statistics, with_withheld
from .._views.virtual_config import Config, VirtualConfig
from .base_walk import Chain
from .datastore import Datastore
from .opening import OpeningWalk
from .unbuilt import Unbuilt, apply_config
from .virtual_opening import open_virtual


def open_unbuilt(config: VirtualConfig) -> Unbuilt:
    """Open a config's bases and apply it to them, without looking at the builds of its own file.

    Statistics that the build of an inline config would compute have their origins, but not their values.
    """
    return apply_config(config, _TrialWalk().bases(config, ()))


class _TrialWalk(OpeningWalk):
    def open_base(self, config: Config, chain: Chain) -> Datastore:
        if not (isinstance(config, VirtualConfig) and all(link.inline for link in chain)):
            return super().open_base(config, chain)
        with config.locating_errors():
            unbuilt = apply_config(config, self.bases(config, chain))
            return open_virtual(replace(unbuilt, plan=_as_if_measured(unbuilt)), only_grid=True)


def _as_if_measured(unbuilt: Unbuilt) -> Plan:
    categories = unbuilt.plan.categories

    def stand_in(name: str, columns: Sequence[int]) -> xr.Variable:
        return xr.Variable(categories[name].feature_dim, np.zeros(len(columns)))

    def keys_of(name: str) -> list[StatisticKey]:
        dim, statistics = categories[name].feature_dim, categories[name].statistics
        return [key for key in statistics if dim in statistics[key].dims] or [StatisticKey(TRAIN, "mean")]

    computed = {
        name: dict.fromkeys(keys_of(name), stand_in(name, columns))
        for name, columns in unbuilt.unmeasured.items()
    }
    withheld = {
        name: {key: stand_in(name, columns) for key, columns in by_key.items()}
        for name, by_key in unbuilt.withheld.items()
    }
    plan = with_statistics(unbuilt.plan, computed, unbuilt.unmeasured, unbuilt.like_mdp)
    return with_withheld(plan, withheld, unbuilt.withheld)
