"""Transforms as coordinates of an xarray Dataset, so that they survive `sel`, `isel` and a copy on disk.

    state_feature_transform  (state_feature)  each feature's record as JSON, or "" for none
    was_nan_3fa9c1d2         (grid_index)     the points that some `fill` filled in every field

A Plan has the records on its features, and only the masks among its coordinates.
"""

import json
from collections.abc import Sequence

import numpy as np
import xarray as xr

from .transform import Transform

MASK_PREFIX = "was_nan_"


def record_name(feature_dim: str) -> str:
    return f"{feature_dim}_transform"


def as_coordinates(transforms: Sequence[Transform | None], feature_dim: str) -> dict[str, xr.Variable]:
    """Return the coordinate with a category's transforms, or none if it has no transform."""
    if not any(transforms):
        return {}
    texts = [json.dumps(transform.to_json()) if transform else "" for transform in transforms]
    return {record_name(feature_dim): xr.Variable(feature_dim, np.array(texts))}


def transforms_in(data: xr.Dataset | xr.DataArray, feature_dim: str) -> dict[str, Transform]:
    """Return the transforms of the features along `feature_dim` that have one, by their names."""
    if record_name(feature_dim) not in data.coords:
        return {}
    # Selecting a single feature leaves its labels without a dimension.
    names, texts = (np.atleast_1d(data[name].values) for name in (feature_dim, record_name(feature_dim)))
    return {
        str(name): Transform.from_json(_parsed(str(text)))
        for name, text in zip(names, texts, strict=True)
        if text
    }


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text


def masks_in(data: xr.Dataset | xr.DataArray) -> dict[str, xr.Variable]:
    """Return the masks for `Transform.undo`, each over `grid_index`."""
    return {
        str(name): mask for name, mask in data.coords.variables.items() if str(name).startswith(MASK_PREFIX)
    }
