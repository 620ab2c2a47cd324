"""From the pieces of all inputs to one Plan."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from .._core import times
from .._core.errors import ConfigError, listing
from .._operations.combine import same_labels, side_by_side
from .._plan.axis import Axis
from .._plan.features import GRID, Category
from .._plan.grid import Grid, find_axes
from .._plan.plan import Plan, time_step_of
from .._plan.statistic_origins import StatisticsRequest
from .inputs import Piece


def merge(
    name: str,
    by_target: Mapping[str, Sequence[Piece]],
    parsed: Any,
    time_dim: str | None,
    stacked: tuple[str, ...],
) -> Plan:
    pieces = [piece for own in by_target.values() for piece in own]
    _check_labels(pieces, stacked)
    categories: dict[str, Category] = {}
    coords: dict[Any, xr.Variable | None] = {}
    for target, own in by_target.items():
        categories[target] = _category(target, own, categories)
        for label, variable in _coordinates(own).items():
            # Where targets disagree on a coordinate, it describes neither.
            coords[label] = (
                coords.get(label, variable) if same_labels(coords.get(label, variable), variable) else None
            )
    dataset = xr.Dataset(coords={label: one for label, one in coords.items() if one is not None})
    step = time_step_of(dataset[time_dim].values) if time_dim in dataset.dims else None
    stated = (parsed.output.coord_ranges or {}).get(time_dim)
    if step and stated and stated.step:
        step = times.duration(str(stated.step), f"output.coord_ranges.{time_dim}.step")
    splits = parsed.output.splitting.splits if parsed.output.splitting else {}
    plan = Plan(
        name,
        categories,
        dataset,
        time_dim if time_dim in dataset.dims else None,
        step,
        find_axes(dataset, stacked),
        {split: (one.start, one.end) for split, one in splits.items()},
        {
            split: StatisticsRequest(tuple(one.compute_statistics.ops), tuple(one.compute_statistics.dims))
            for split, one in splits.items()
            if one.compute_statistics
        },
        parsed.extra,
    )
    for split in splits:
        if plan.time_dim is None or (not plan.split_steps(split) and split in plan.requests):
            span = f" ({plan.axis(plan.time_dim).span_text})" if plan.time_dim else ""
            raise ConfigError(
                f"output.splitting.splits.{split} selects nothing, so it has no statistics.",
                f"Move it into the data{span}.",
            )
    return plan


def _check_labels(pieces: Sequence[Piece], stacked: tuple[str, ...]) -> None:
    """mdp would fill differing labels with NaN, or pair the points of two grids by their number."""
    seen: dict[Any, Piece] = {}
    for piece in pieces:
        on_grid = (
            Grid(piece.coords, find_axes(piece.coords, stacked)).identifying
            if GRID in piece.coords.dims
            else []
        )
        for label in (*(dim for dim in piece.coords.dims if dim != piece.feature_dim), *on_grid):
            first = seen.setdefault(label, piece)
            if not same_labels(first.coords[label], piece.coords[label]):
                what = f"another grid (in {label})" if label in (GRID, *on_grid) else f"other {label} labels"
                extents = [_extent(one.coords[label]) for one in (piece, first)]
                raise ConfigError(
                    f"{piece.key} has {what} than {first.key}: {extents[0]}, against {extents[1]}.",
                    "Cut both to what they share with `coord_ranges`, "
                    "and stack their grids in the same order.",
                )


def _extent(labels: xr.DataArray) -> str:
    axis = Axis(str(labels.name), labels.values)
    return f"{labels.size:,} from {axis.span_text}" if axis.is_ordered else listing(labels.values)


def _category(target: str, pieces: Sequence[Piece], earlier: Mapping[str, Category]) -> Category:
    first, dim = pieces[0], pieces[0].feature_dim
    dims = first.features[0].dims
    for piece in pieces:
        if piece.feature_dim != dim or set(piece.features[0].dims) != set(dims):
            raise ConfigError(
                f"{piece.key} gives {target} the dimensions {listing(piece.coords.dims)}, "
                f"but {first.key} gives it "
                f"{listing(first.coords.dims)}.",
                "Map both to the same dimensions.",
            )
    if any(category.feature_dim == dim for category in earlier.values()):
        raise ConfigError(
            f"{dim} is the feature dimension of two outputs.", f"Name that of {target} `{target}_feature`."
        )
    dtype = np.result_type(*{feature.dtype for piece in pieces for feature in piece.features})
    features = tuple(
        replace(feature, dtype=dtype, dims=dims) for piece in pieces for feature in piece.features
    )
    if repeated := [
        name for name, count in Counter(feature.name for feature in features).items() if count > 1
    ]:
        raise ConfigError(
            f"{target} would have {listing(repeated)} twice.", "Give the inputs different `name_format`s."
        )
    return Category(target, dims, dim, dtype, features, {**first.attrs, "variables_mapping_dim": dim})


def _coordinates(pieces: Sequence[Piece]) -> dict[Any, xr.Variable]:
    """As xarray's concat gives them: one that differs between features gains their dimension."""
    dim, counts = pieces[0].feature_dim, [len(piece.features) for piece in pieces]
    merged = {}
    for label in dict.fromkeys(label for piece in pieces for label in piece.coords.variables):
        parts = [piece.coords.variables.get(label) for piece in pieces]
        given = [part for part in parts if part is not None]
        if any(dim in part.dims or not same_labels(given[0], part) for part in given):
            merged[label] = side_by_side(parts, dim, counts)
        else:
            merged[label] = given[0].to_base_variable()
    return merged
