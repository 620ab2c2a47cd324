"""What the statistics in an mdp dataset were asked to be, and which data they were taken from."""

from dataclasses import replace

from ..._config.mdp_config import entries
from ..._config.schema import as_list
from ..._core.type_aliases import JsonObject
from ..._plan.features import Category
from ..._plan.notes import Notes
from ..._plan.plan import Plan
from ..._plan.statistic_origins import Caveat, Origin, StatisticsRequest


def with_statistic_origins(plan: Plan, creation_config: JsonObject, notes: Notes | None) -> Plan:
    """Give the Plan the `compute_statistics` of its splits, and the origin of its statistics."""
    if notes:
        requests = {
            split: StatisticsRequest(tuple(ops), tuple(dims)) for split, (ops, dims) in notes.requests.items()
        }
        origin = plan.origin(notes.like_mdp, tuple(Caveat(*caveat) for caveat in notes.caveats))
    else:
        requests = _requests(plan, creation_config)
        origin = plan.origin(any(request.mdp_differs for request in requests.values()))
    return replace(with_origin(plan, origin), requests=requests)


def with_origin(plan: Plan, origin: Origin) -> Plan:
    """Record that all statistics were taken from `origin`, so that a view can tell when they stop fitting."""

    def described(category: Category) -> Category:
        own = replace(origin, keys=frozenset(category.statistics))
        features = tuple(replace(feature, origin=own) for feature in category.features)
        return replace(category, features=features)

    return replace(
        plan,
        categories={name: described(category) for name, category in plan.categories.items()},
        static_as_stored=plan.static_as_stored and described(plan.static_as_stored),
    )


def _requests(plan: Plan, creation_config: JsonObject) -> dict[str, StatisticsRequest]:
    """Take each split's request from the config or, where that is silent, infer it from the statistics."""
    requests = {}
    for split, dims_by_op in _reduced_dims(plan).items():
        stated = entries(creation_config, "output", "splitting", "splits", split, "compute_statistics")
        ops = stated.get("ops") or sorted(dims_by_op, key=_usual_order)
        dims = stated.get("dims") or max(dims_by_op.values(), key=len)
        requests[split] = StatisticsRequest(tuple(map(str, as_list(ops))), tuple(map(str, as_list(dims))))
    return requests


def _reduced_dims(plan: Plan) -> dict[str, dict[str, list[str]]]:
    """Find the dimensions that each statistic was taken over, by split and op. The first category decides."""
    reduced: dict[str, dict[str, list[str]]] = {}
    for category in reversed(list(plan.categories.values())):
        for key, variable in category.statistics.items():
            if not key.is_of_statistics:
                dims = [dim for dim in category.dims if dim not in variable.dims]
                reduced.setdefault(key.split, {})[key.op] = dims
    return reduced


def _usual_order(op: str) -> tuple[bool, bool, str]:
    """Sort as mdp's examples do: mean, std, diff_mean, diff_std."""
    return op.startswith("diff_"), "mean" not in op, op
