"""The lines about a datastore's statistics that end what `build`, `info` and `verify` print."""

from ..._core.errors import BuildNeededError, UnsuitableStatisticsError
from ..._datastore.datastore import Datastore
from ..._plan.statistic_origins import TRAIN
from ..._statistics.suitability import difference_orders, difference_text


def absence_lines(datastore: Datastore) -> list[str]:
    """Say which statistics are withheld, and how to get them."""
    try:
        datastore.require_statistics()
    except (BuildNeededError, UnsuitableStatisticsError) as error:
        return [str(error)]
    return []


def origin_lines(datastore: Datastore) -> list[str]:
    """Say how inherited statistics differ from the data's own, where no warning does."""
    doubts = datastore.unintended_doubts()
    texts = [caveat.text for caveat in datastore.caveats() if caveat not in doubts]
    return [f"Its statistics are inherited: {'; '.join(texts)}."] if texts else []


def convention_lines(datastore: Datastore) -> list[str]:
    """Say which difference in time `diff_std` is of, if mdp's would be of another."""
    request = datastore.plan.requests.get(TRAIN)
    orders = set(difference_orders(datastore.plan).values())
    of_mdp = {order for op, _, order in request.differenced(True) if op == "diff_std"} if request else set()
    if not (orders and of_mdp) or orders == of_mdp:
        return []
    return [
        f"diff_std is of the {difference_text(orders)} in time. mdp 0.7 takes the {difference_text(of_mdp)}, "
        "as `statistics: recompute_like_mdp` does."
    ]
