"""Laying out an array of a `copy` export, in the chunks, shards and codec that the user chose."""

from collections.abc import Mapping

import numpy as np

from ..._core.errors import ConfigError, suggest
from ..._plan.features import Category
from ..._plan.plan import Plan
from ..._writing.layout import DEFAULT_CODEC, WHOLE_DIMENSION, new_layout, training_layout
from .alignment import Arrangement


def arrange_copy(
    plan: Plan,
    category: Category,
    chunks: Mapping[str, int] | None,
    shards: Mapping[str, int] | None,
    codec: str | None,
) -> Arrangement:
    """Return an arrangement that refers to nothing, so that every feature and time step is copied."""
    _check_sizes(plan, "chunks", chunks or {})
    _check_sizes(plan, "shards", shards or {})
    codec = codec or DEFAULT_CODEC
    if shards is None:
        layout = training_layout(plan, category, chunks, codec)
    else:
        layout = new_layout(plan, category, chunks=chunks, shards=shards, codec=codec)
    columns = np.arange(len(category.features))
    steps = np.arange(plan.size(plan.time_dim) if plan.time_dim in category.dims else 1)
    return Arrangement(layout, cut=[(columns, steps)])


def _check_sizes(plan: Plan, option: str, sizes: Mapping[str, int]) -> None:
    dims = plan.array_dims
    for dim, size in sizes.items():
        if dim not in dims:
            raise ConfigError(f"{option} names '{dim}', which is not a dimension.", suggest(dim, dims))
        if not isinstance(size, int) or (size < 1 and size != WHOLE_DIMENSION):
            raise ConfigError(
                f"{option} gives {dim} the size {size}.", "Use a whole number from 1 up, or -1 for all."
            )
