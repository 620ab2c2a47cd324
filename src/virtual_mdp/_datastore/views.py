"""Drafting a virtual datastore: applying its steps, and settling where its statistics come from."""

from collections.abc import Mapping
from dataclasses import replace

from .._config.references import BASE
from .._core.errors import ConfigError
from .._plan.features import GRID, Category
from .._plan.plan import Plan
from .._plan.statistic_origins import StatisticsRequest
from .._statistics.borrowed import borrow
from .._statistics.inheritance import keep_misfits, withhold_misfits
from .._statistics.wanted import check_requests
from .._views.steps import splitting, statistics_source
from .._views.table import apply_steps
from .._views.virtual_config import VirtualConfig
from .builds.geometry_files import GeometryFiles
from .datastore import Datastore
from .drafts import Draft

_USUAL_OPS = ("mean", "std", "diff_mean", "diff_std")


def draft(
    config: VirtualConfig, bases: Mapping[str, Datastore], geometry: GeometryFiles | None = None
) -> Draft:
    """`bases` are the opened datastores of `config.references`, under the same keys."""
    geometry = geometry or GeometryFiles(config.build_path)
    plan = apply_steps(config.context({key: base.plan for key, base in bases.items()}, geometry))
    if config.recomputes_statistics:
        like_mdp = config.statistics == "recompute_like_mdp"
        return Draft(config, bases, _with_requests(plan), all_columns(plan), like_mdp)
    requested_splits = _splits_with_requests(config)
    check_requests(replace(plan, requests={split: plan.requests[split] for split in requested_splits}))
    if lender := bases.get(statistics_source.FROM):
        lender.require_statistics(f"{config.entry}: {statistics_source.FROM}")
        plan = borrow(plan, lender.plan)
    unmeasured = {
        name: columns
        for name, category in plan.categories.items()
        if (columns := _unmeasured_columns(category))
    }
    # New statistics follow the convention of those beside them, which a model weighs them against.
    like_mdp = has_statistics_like_mdp(bases[BASE].plan)
    if config.statistics == statistics_source.THOSE_THAT_FIT:
        plan, withheld = withhold_misfits(plan, like_mdp, requested_splits)
        return Draft(config, bases, plan, unmeasured, like_mdp, withheld=withheld)
    plan, overruled = keep_misfits(plan)
    return Draft(config, bases, plan, unmeasured, like_mdp, overruled=overruled)


def _splits_with_requests(config: VirtualConfig) -> list[str]:
    """List the splits that have `compute_statistics`, in a config that does not recompute them all."""
    splits = keys.splits if (keys := splitting.STEP.value(config.keys)) else {}
    requested = [name for name, split in splits.items() if split.compute_statistics]
    if requested and config.statistics != statistics_source.THOSE_THAT_FIT:
        stated = "inherit" if config.statistics == "inherit" else "{from: ...}"
        raise ConfigError(
            f"splitting.splits.{requested[0]}.compute_statistics asks for statistics of this data, "
            f"and `statistics: {stated}` for those of another datastore.",
            "Remove one of the two.",
        )
    return requested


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
    """Return the positions of the features that lack a statistic which the others have.

    One that a base only withholds is for that base's build to compute.
    """
    keys = {key for key in category.statistics if not key.is_of_statistics}
    origins = (feature.origin for feature in category.features)
    return [
        column
        for column, origin in enumerate(origins)
        if (keys - origin.keys - origin.absent.keys() if origin else keys)
    ]
