"""Writing a zarr dataset that has everything but the chunks of its data arrays."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, cast

import numcodecs
import xarray as xr
import zarr
from zarr.codecs import BloscCodec

from .._core.text import jsonable
from .._core.warning_filters import quiet_libraries
from .._plan.kinds.records import kind_records
from .._plan.kinds.settling import settled
from .._plan.notes import NOTES_ATTRIBUTE, Notes
from .._plan.plan import Plan
from .._reading.lazy_dataset import small_variables
from .._storage.urls import redact, without_secrets
from .layout import Layout


def notes_of(plan: Plan, content: str) -> Notes:
    """Return what a dataset written from `plan` says about itself. `content` identifies its values."""
    origins = [feature.origin for _, feature in plan.features() if feature.origin]
    return Notes(
        content=content,
        time_dim=plan.time_dim,
        time_step=plan.time_step,
        grid_axes=plan.grid_axes,
        extra=without_secrets(plan.extra),
        requests=plan.requests,
        like_mdp=any(origin.like_mdp for origin in origins),
        caveats=(),
    )


def write_skeleton(
    plan: Plan, notes: Notes, path: Path, layouts: Mapping[str, Layout] | None, zarr_format: int = 3
) -> None:
    """Write the small variables and the notes, and an empty data array for each of the `layouts`.

    If `layouts` is None, the data arrays are only described in the notes, so that nobody can read them as
    NaN.
    """
    if layouts is None:
        absent_arrays = {
            name: {
                "dims": category.array_dims,
                "feature_dim": category.feature_dim,
                "dtype": category.dtype.name,
                "attrs": category.attrs,
            }
            for name, category in plan.categories.items()
        }
        notes = replace(notes, absent_arrays=jsonable(absent_arrays))
    # Where values are copied, the functions that they came from no longer tell what they are.
    notes = replace(notes, kinds=kind_records(plan if layouts is None else settled(plan)))
    levels = {
        name: {feature.name: feature.level for feature in category.features if feature.level}
        for name, category in plan.categories.items()
    }
    notes = replace(notes, levels=levels)
    dataset = small_variables(plan).assign_attrs({NOTES_ATTRIBUTE: notes.to_json()})
    if "creation_config" in dataset.attrs:
        # mdp records its inputs' URLs as they were given, with any secrets in them.
        dataset.attrs["creation_config"] = redact(str(dataset.attrs["creation_config"]))
    write_small(dataset, path, zarr_format, consolidate=False)
    for name, layout in (layouts or {}).items():
        layout.create(path / name, plan.categories[name].attrs)
    with quiet_libraries():
        zarr.consolidate_metadata(zarr.storage.LocalStore(path), zarr_format=cast(Literal[2, 3], zarr_format))


def write_small(dataset: xr.Dataset, path: Path, zarr_format: int = 3, consolidate: bool = True) -> None:
    """Write a dataset that fits in memory, with one chunk for each variable."""
    dataset = dataset.drop_encoding()
    # With their bytes shuffled, a grid's coordinates shrink to a fraction of their size.
    if zarr_format == 3:
        compressor: object = BloscCodec(cname="zstd", clevel=3, shuffle="shuffle")
    else:
        compressor = numcodecs.Blosc("zstd", 3, numcodecs.Blosc.SHUFFLE)
    encoding = {
        name: {"chunks": tuple(max(size, 1) for size in variable.shape), "compressors": [compressor]}
        for name, variable in dataset.variables.items()
        if variable.ndim
    }
    with quiet_libraries():
        dataset.to_zarr(
            path,
            mode="w-",
            zarr_format=zarr_format,
            consolidated=consolidate,
            encoding=encoding,
            write_empty_chunks=True,
        )
