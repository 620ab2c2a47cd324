"""Refusing a derived feature whose value at a point depends on what is read along with it."""

from dataclasses import replace

import numpy as np

from .._core.errors import ConfigError
from .._integrity.chunks.chunk import ChunkChecksums
from .._plan.features import Stored
from .reader import Reader


def check_pointwise(reader: Reader, checksums_read: list[ChunkChecksums] | None = None) -> None:
    """Compute a small block and then its middle alone, and raise ConfigError if they differ."""
    computed = tuple(
        feature for feature in reader.features if not all(isinstance(run, Stored) for run in feature.runs)
    )
    if not computed:
        return
    reader = replace(reader, features=computed)
    *leading, field_dim = reader.sizes
    block = {dim: np.arange(min(reader.sizes[dim], 3)) for dim in leading}
    block[field_dim] = np.unique(np.linspace(0, reader.sizes[field_dim] - 1, 16).astype(int))
    middle = {dim: slice(len(indices) // 2, len(indices) // 2 + 1) for dim, indices in block.items()}
    middle[field_dim] = slice(len(block[field_dim]) // 2, None, 2)
    together = reader.read(block, checksums_read=checksums_read)[tuple(middle.values())]
    alone = reader.read(
        {dim: block[dim][part] for dim, part in middle.items()}, checksums_read=checksums_read
    )
    for column, feature in enumerate(computed):
        if not np.allclose(together[..., column], alone[..., column], rtol=1e-6, atol=0, equal_nan=True):
            raise ConfigError(
                f"the derived feature {feature.name} changes with the points and times that are read "
                "along with it.",
                "Its function must work point by point: no means, differences or filters over time or space.",
            )
