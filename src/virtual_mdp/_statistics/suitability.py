"""Whether statistics that were taken from other data still describe this data."""

from collections.abc import Iterable, Iterator

from .._core import times
from .._plan.features import GRID, Category
from .._plan.plan import Plan
from .._plan.statistic_origins import Caveat, Origin, StatisticKey

_ORDINALS = {1: "first", 2: "second", 3: "third"}


def recompute_key(plan: Plan) -> str:
    """The value of `statistics:` to recommend: it keeps the meaning that `diff_std` has in `plan`.

    neural-lam scales its loss by `diff_std`, so runs are comparable only under one convention.
    """
    is_like_mdp = any(feature.origin and feature.origin.like_mdp for _, feature in plan.features())
    return "recompute_like_mdp" if is_like_mdp else "recompute"


def difference_orders(plan: Plan) -> dict[str, int]:
    """By state feature, how often the data was differenced in time for the train split's `diff_std`."""
    request = plan.requests.get("train")
    orders_like_mdp = {op: order for op, _, order in request.differenced(like_mdp=True)} if request else {}
    return {
        feature.name: orders_like_mdp.get("diff_std", 2) if feature.origin.like_mdp else 1
        for feature in (plan.categories["state"].features if "state" in plan.categories else ())
        if feature.origin and StatisticKey("train", "diff_std") in feature.origin.keys
    }


def difference_text(orders: Iterable[int]) -> str:
    return " or ".join(_ORDINALS.get(order, f"{order}th") for order in sorted(orders)) + " difference"


def caveats(plan: Plan) -> list[Caveat]:
    found: dict[Caveat, None] = {}
    for category in plan.categories.values():
        origins = list(
            dict.fromkeys(
                feature.origin for feature in category.features if feature.origin and feature.origin.keys
            )
        )
        for origin in origins:
            found.update(dict.fromkeys((*origin.caveats, *_compare(plan, category, origin))))
        if (
            len({origin.like_mdp for origin in origins if any(key.is_of_differences for key in origin.keys)})
            > 1
        ):
            text = (
                f"the diff_* statistics of {category.name} are of the first difference for some features only"
            )
            found[Caveat(text, False)] = None
    return list(found)


def _compare(plan: Plan, category: Category, origin: Origin) -> Iterator[Caveat]:
    keys = origin.keys & category.statistics.keys()
    for dim in category.dims:
        reduced = any(dim not in category.statistics[key].dims for key in keys)
        if reduced and dim != plan.time_dim and origin.labels.get(dim) != plan.label_digest(dim):
            yield Caveat(f"they cover other {'grid points' if dim == GRID else f'{dim} labels'}", False)
    if plan.time_dim not in category.dims:
        return
    old, new = origin.time_step, plan.time_step
    if old and new and old != new and any(key.is_of_differences for key in keys):
        yield Caveat(f"the diff_* statistics are for a time step of {_step(old)}, not {_step(new)}", True)
    for split in sorted({key.split for key in keys}):
        if split in origin.periods and origin.periods[split] != plan.period(split):
            yield Caveat(f"they cover other time steps than the {split} split now has", False)
    if "train" in origin.periods and any(key.split == "train" for key in keys):
        trained = set(plan.steps_between(*origin.periods["train"][:2]))
        for split in plan.splits:
            # mdp's own splits often touch or overlap; only what a view added counts.
            before = plan.steps_between(*origin.periods[split][:2]) if split in origin.periods else range(0)
            if split != "train" and any(
                step in trained and step not in before for step in plan.split_steps(split)
            ):
                yield Caveat(f"their period overlaps the redefined {split} split", True)


def _step(length: int) -> str:
    hours = length / (3600 * times.SECOND)
    return f"{hours:g} h ({times.duration_text(length)})" if hours >= 1 else times.duration_text(length)
