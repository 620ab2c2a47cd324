"""Which difference in time a base's `diff_std` is of. neural-lam scales its loss by that statistic."""

from collections.abc import Iterable
from typing import NamedTuple

from .._datastore.datastore import Datastore
from .._statistics.suitability import difference_orders, recompute_key

_ORDINALS = {1: "first", 2: "second", 3: "third"}


class Convention(NamedTuple):
    name: str  # of the datastore that has it
    orders: frozenset[int]
    key: str  # the value of `statistics:` that follows it


def base_convention(datastore: Datastore) -> Convention | None:
    """That of the lowest base with a `diff_std`, since a view in between may already have changed it."""
    convention = None
    while datastore.bases:
        datastore = datastore.bases[0]
        if orders := frozenset(difference_orders(datastore.plan).values()):
            convention = Convention(datastore.name, orders, recompute_key(datastore.plan))
    return convention


def difference_text(orders: Iterable[int]) -> str:
    return " or ".join(_ORDINALS.get(order, f"{order}th") for order in sorted(orders)) + " difference"
