"""Which difference in time a base's `diff_std` is of. neural-lam scales its loss by that statistic."""

from typing import NamedTuple

from .._datastore.datastore import Datastore
from .._statistics.suitability import difference_orders, recompute_key


class DifferenceConvention(NamedTuple):
    datastore_name: str
    orders: frozenset[int]  # 1 for the first difference in time, 2 for the second
    recompute_key: str  # the value of `statistics:` that follows this convention


def base_convention(datastore: Datastore) -> DifferenceConvention | None:
    """Return the convention of the lowest base with a `diff_std`, as a view above it may have changed it."""
    for base in reversed(list(datastore.ancestors())):
        if orders := frozenset(difference_orders(base.plan).values()):
            return DifferenceConvention(base.name, orders, recompute_key(base.plan))
    return None
