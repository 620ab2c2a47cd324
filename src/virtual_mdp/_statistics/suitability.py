"""The caveats of inherited statistics, and which difference in time their `diff_std` is of."""

from collections.abc import Iterable, Iterator

from .._plan.features import GRID, Category, Feature
from .._plan.plan import Plan
from .._plan.statistic_origins import TRAIN, Caveat, Origin, StatisticKey
from .misfits import is_differenced

_ORDINALS = {1: "first", 2: "second", 3: "third"}


def has_statistics_like_mdp(plan: Plan) -> bool:
    """Tell whether any statistic repeats mdp's fault, by which a second `diff_` op differences twice."""
    return any(feature.origin.like_mdp for _, feature in plan.features() if feature.origin)


def recompute_key(plan: Plan) -> str:
    """The value of `statistics:` to recommend: it keeps the meaning that `diff_std` has in `plan`.

    neural-lam scales its loss by `diff_std`, so runs are comparable only under one convention.
    """
    return "recompute_like_mdp" if has_statistics_like_mdp(plan) else "recompute"


def difference_orders(plan: Plan) -> dict[str, int]:
    """By state feature, how often the data was differenced in time for the train split's `diff_std`."""
    request = plan.requests.get(TRAIN)
    orders_like_mdp = {op: order for op, _, order in request.differenced(like_mdp=True)} if request else {}
    return {
        feature.name: orders_like_mdp.get("diff_std", 2) if feature.origin.like_mdp else 1
        for feature in (plan.categories["state"].features if "state" in plan.categories else ())
        if feature.origin and StatisticKey(TRAIN, "diff_std") in feature.origin.keys
    }


def known_mean(plan: Plan, category: Category, feature: Feature) -> float | None:
    """Return a feature's mean over the train split, if the Plan has that as a single number."""
    key, origin = StatisticKey(TRAIN, "mean"), feature.origin
    if not (origin and key in origin.keys & category.statistics.keys()) or is_differenced(plan, origin, key):
        return None
    means = category.statistics[key]
    return float(means[category.names.index(feature.name)]) if means.dims == (category.feature_dim,) else None


def difference_text(orders: Iterable[int]) -> str:
    return " or ".join(_ORDINALS.get(order, f"{order}th") for order in sorted(orders)) + " difference"


def caveats(plan: Plan) -> list[Caveat]:
    """List the ways in which the Plan's data differs from the data that its statistics were taken from."""
    found = [
        caveat
        for category in plan.categories.values()
        for origin in _origins(category)
        for caveat in (*origin.caveats, *_compare(plan, category, origin))
    ]
    return list(dict.fromkeys([*found, *mixed_conventions(plan)]))


def mixed_conventions(plan: Plan) -> Iterator[Caveat]:
    for name, category in plan.categories.items():
        origins = (each for each in _origins(category) if any(key.is_of_differences for key in each.keys))
        if len({origin.like_mdp for origin in origins}) > 1:
            text = f"the diff_* statistics of {name} are of the first difference for some features only"
            yield Caveat(text, False)


def _origins(category: Category) -> list[Origin]:
    return [origin for origin in category.origins if origin.keys]


def _compare(plan: Plan, category: Category, origin: Origin) -> Iterator[Caveat]:
    keys = origin.keys & category.statistics.keys()
    for dim in category.dims:
        reduced = any(dim not in category.statistics[key].dims for key in keys)
        if reduced and dim != plan.time_dim and origin.labels.get(dim) != plan.label_digest(dim):
            yield Caveat(f"they cover other {'grid points' if dim == GRID else f'{dim} labels'}", False)
    if plan.time_dim not in category.dims:
        return
    for split in sorted({key.split for key in keys}):
        if split in origin.periods and origin.periods[split] != plan.period(split):
            yield Caveat(f"they cover other time steps than the {split} split now has", False)
