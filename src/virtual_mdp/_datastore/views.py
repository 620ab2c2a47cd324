"""Drafting a virtual datastore: applying its steps, and settling where its statistics come from."""

from collections.abc import Mapping
from dataclasses import replace

from .._config.virtual_config import BASE, STATISTICS_FROM, VirtualConfig
from .._core.errors import ConfigError, warn
from .._plan.features import GRID, Category
from .._plan.plan import Plan
from .._plan.statistic_origins import StatisticsRequest
from .._statistics.borrowed import borrow
from .._statistics.suitability import recompute_key
from .._statistics.wanted import check_requests
from .datastore import Datastore
from .drafts import Draft
from .geometry_files import GeometryFiles
from .steps import apply_steps

_USUAL_OPS = ("mean", "std", "diff_mean", "diff_std")


def draft(
    config: VirtualConfig, bases: Mapping[str, Datastore], geometry: GeometryFiles | None = None
) -> Draft:
    """`bases` are the opened datastores of `config.references`, under the same keys."""
    geometry = geometry or GeometryFiles(config.build_path)
    plan = apply_steps(config, {key: base.plan for key, base in bases.items()}, geometry)
    if config.recomputes_statistics:
        like_mdp = config.statistics == "recompute_like_mdp"
        return Draft(config, bases, _with_requests(plan), all_columns(plan), like_mdp)
    if plan.requests != bases[BASE].plan.requests and config.keys.splitting:
        warn(
            f"{config.path}: `compute_statistics` has no effect on inherited statistics. "
            f"Set `statistics: {recompute_key(plan)}`."
        )
        plan = replace(plan, requests=bases[BASE].plan.requests)
    if STATISTICS_FROM in bases:
        plan = borrow(plan, bases[STATISTICS_FROM].plan)
    unmeasured = {
        name: columns
        for name, category in plan.categories.items()
        if (columns := _unmeasured_columns(category))
    }
    # New features follow the convention of those beside them, which a model weighs them against.
    return Draft(config, bases, plan, unmeasured, has_statistics_like_mdp(bases[BASE].plan))


def all_columns(plan: Plan) -> dict[str, list[int]]:
    """Return the positions of all the features, by category."""
    return {name: list(range(len(category.features))) for name, category in plan.categories.items()}


def has_statistics_like_mdp(plan: Plan) -> bool:
    return any(feature.origin.like_mdp for _, feature in plan.features() if feature.origin)


def _with_requests(plan: Plan) -> Plan:
    """Keep the requests of the splits that are left. If there is none, ask the usual of `train`."""
    requests = {split: request for split, request in plan.requests.items() if split in plan.splits}
    if not requests:
        if "train" not in plan.splits:
            raise ConfigError(
                "statistics are to be recomputed, but no `train` split has any time step.",
                "Define one under `splitting`, or use `statistics: inherit`.",
            )
        dims = tuple(dim for dim in (GRID, plan.time_dim) if dim in plan.dims)
        requests = {"train": StatisticsRequest(_USUAL_OPS, dims)}
    plan = replace(plan, requests=requests)
    check_requests(plan)
    return plan


def _unmeasured_columns(category: Category) -> list[int]:
    """Return the positions of the features that lack a statistic which the others have."""
    keys = [key for key in category.statistics if not key.is_of_statistics]
    return sorted({column for key in keys for column in category.lacking(key)})
