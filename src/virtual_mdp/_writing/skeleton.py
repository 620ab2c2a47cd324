"""A zarr dataset with all but the chunks of its data arrays."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numcodecs
import xarray as xr
import zarr
from zarr.codecs import BloscCodec

from .._core.errors import quiet_libraries
from .._core.text import jsonable
from .._plan.notes import NOTES_ATTRIBUTE, Notes
from .._plan.plan import Plan
from .._reading.lazy_dataset import small_variables
from .._storage.urls import redact, without_secrets
from .layout import Layout


def notes_of(plan: Plan, content: str, **more: Any) -> Notes:
    origins = [feature.origin for _, feature in plan.features() if feature.origin]
    like_mdp = any(origin.like_mdp for origin in origins)
    extra, more = without_secrets(plan.extra), {"caveats": (), **more}
    return Notes(
        content, plan.time_dim, plan.time_step, plan.grid_axes, extra, plan.requests, like_mdp, **more
    )


def write_skeleton(
    plan: Plan, notes: Notes, path: Path, layouts: Mapping[str, Layout] | None, zarr_format: int = 3
) -> None:
    """Without `layouts` the data arrays are left out, so that nobody can read them as NaN."""
    if layouts is None:
        absent = {
            name: {
                "dims": (*one.dims, one.feature_dim),
                "feature_dim": one.feature_dim,
                "dtype": one.dtype.name,
                "attrs": one.attrs,
            }
            for name, one in plan.categories.items()
        }
        notes = replace(notes, absent_arrays=jsonable(absent))
    dataset = small_variables(plan).assign_attrs({NOTES_ATTRIBUTE: notes.to_json()})
    if "creation_config" in dataset.attrs:
        # mdp records its inputs' URLs as they were given.
        dataset.attrs["creation_config"] = redact(str(dataset.attrs["creation_config"]))
    write_small(dataset, path, zarr_format, consolidate=False)
    for name, layout in (layouts or {}).items():
        layout.create(path / name, plan.categories[name].attrs)
    _consolidate(path, zarr_format)


def write_small(dataset: xr.Dataset, path: Path, zarr_format: Any = 3, consolidate: bool = True) -> None:
    dataset = dataset.drop_encoding()
    # Shuffled, a grid's coordinates shrink to a fraction.
    if zarr_format == 3:
        compressor: Any = BloscCodec(cname="zstd", clevel=3, shuffle="shuffle")
    else:
        compressor = numcodecs.Blosc("zstd", 3, numcodecs.Blosc.SHUFFLE)
    encoding = {
        name: {"chunks": tuple(max(size, 1) for size in one.shape), "compressors": [compressor]}
        for name, one in dataset.variables.items()
        if one.ndim
    }
    with quiet_libraries():
        dataset.to_zarr(
            path,
            mode="w-",
            zarr_format=zarr_format,
            consolidated=False,
            encoding=encoding,
            write_empty_chunks=True,
        )
    if consolidate:
        _consolidate(path, zarr_format)


def _consolidate(path: Path, zarr_format: Any) -> None:
    with quiet_libraries():
        zarr.consolidate_metadata(zarr.storage.LocalStore(path), zarr_format=zarr_format)
