"""`vmdp diff`: a table of how two datastores differ."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain

from ..._core.errors import listing
from ..._core.tasks import open_runner
from ..._core.text import table_text, under_heading
from ..._datastore.opening import open_datastore
from ..._operations.take import take
from ..._plan.features import GRID
from ..._plan.plan import Plan
from ..reports.verify import Verdict
from . import label_differences
from .label_differences import Match
from .value_differences import Comparison, Differences


class _Table:
    def __init__(self) -> None:
        self.rows: list[tuple[str, str]] = []
        self.has_difference = False

    def add(self, heading: str, differences: Iterable[str], otherwise: str = "the same") -> None:
        texts = list(differences)
        self.has_difference |= bool(texts)
        self.rows += under_heading(heading, texts or [otherwise])


def diff(first_path: object, second_path: object, with_values: bool) -> Verdict:
    """Compare two datastores. The verdict is sound if no difference is found."""
    datastores = open_datastore(first_path), open_datastore(second_path)
    first, second = (datastore.plan for datastore in datastores)
    matches = {dim: Match.along(dim, first, second) for dim in first.dims if dim in second.dims}
    table = _Table()
    for name in dict.fromkeys([*first.categories, *second.categories]):
        table.add(name, label_differences.in_features(first, second, name))
    for dim in dict.fromkeys([*first.dims, *second.dims]):
        if dim not in matches:
            table.add(dim, [f"only in {'A' if dim in first.dims else 'B'}"])
        elif dim == GRID:
            widths = datastores[0].n_boundary_points, datastores[1].n_boundary_points
            of_points = label_differences.in_labels(first, second, dim, matches[dim])
            of_places = label_differences.in_places(first, second, matches[dim])
            of_boundary = label_differences.in_boundary(widths, first, second)
            table.add("grid", chain(of_points, of_places, of_boundary))
        else:
            table.add(dim, label_differences.in_labels(first, second, dim, matches[dim]))
    table.add("splits", label_differences.in_splits(first, second))
    common = _common_parts(first, second, matches)
    _add_statistics(table, *common)
    table.add("convention", label_differences.in_convention(first, second))
    _add_values(table, common[0], list(_comparisons(*common, matches)), with_values)
    names = [("A", datastores[0].name), ("B", datastores[1].name)]
    return Verdict(f"{table_text(names)}\n{table_text(table.rows, indent=2)}", not table.has_difference)


def _common_parts(first: Plan, second: Plan, matches: dict[str, Match]) -> tuple[Plan, Plan]:
    """Cut both Plans to the labels that they share. A dimension with no shared label stays as it is."""
    for dim, found in matches.items():
        if len(found.first):
            first, second = take(first, dim, found.first), take(second, dim, found.second)
    return first, second


def _add_statistics(table: _Table, first: Plan, second: Plan) -> None:
    names = [name for name in first.categories if name in second.categories]
    are_equal = not any(
        any(label_differences.in_statistics(first, second, name, tolerance=0)) for name in names
    )
    table.add(
        "statistics",
        chain(*(label_differences.in_statistics(first, second, name) for name in names)),
        otherwise="the same" if are_equal else "the same, but for rounding",
    )


def _comparisons(first: Plan, second: Plan, matches: dict[str, Match]) -> Iterator[Comparison]:
    """Yield a comparison for each category of which both Plans have some fields."""
    for name, category in first.categories.items():
        other = second.categories.get(name)
        if other is None or other.dims != category.dims:
            continue
        names = [feature for feature in category.names if feature in other.names]
        if names and all(len(matches[dim].first) for dim in category.dims):
            yield Comparison.by_value(first, second, name, names)


def _add_values(table: _Table, plan: Plan, comparisons: list[Comparison], with_values: bool) -> None:
    if not comparisons:
        table.rows.append(("values", "not compared, since no field is in both"))
        return
    scope = f" for {listing(each.readers[0].category for each in comparisons)}, where both have one"
    scope = scope if table.has_difference else ""
    if not any(comparison.is_in_doubt.any() for comparison in comparisons):
        table.rows.append(("values", f"the same{scope}: they refer to the same bytes, so none was read"))
    elif not with_values:
        table.rows.append(
            ("values", "not compared: they are not known to be the same bytes, so pass --values to read them")
        )
    else:
        with open_runner() as runner:
            found = [(comparison, comparison.differences(runner)) for comparison in comparisons]
        texts = [text for comparison, each in found if each for text in _texts(plan, comparison, each)]
        table.add("values", texts, otherwise=f"the same{scope}")


def _texts(plan: Plan, comparison: Comparison, found: Differences) -> list[str]:
    reader = comparison.readers[0]
    names = listing(reader.features[column].name for column in sorted(found.columns))
    size = found.largest.size
    first, largest = (
        f"{comparison.place_text(plan, one, plan.grid.axes)}: {one.texts[0]} in A, {one.texts[1]} in B"
        for one in (found.first, found.largest)
    )
    return [
        f"{reader.category}: {found.value_count:,} differ, in {names}",
        f"first: {first}",
        f"largest{f', by {size:.6g}' if math.isfinite(size) else ''}: {largest}",
    ]
