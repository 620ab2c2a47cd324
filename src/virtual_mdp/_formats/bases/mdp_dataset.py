"""From a dataset laid out as mllam-data-prep writes it to a Plan."""

import json
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from ..._config.mdp_config import entries, lookup, stacked_dims
from ..._config.yaml_text import parse_yaml
from ..._config.yaml_values import plain
from ..._core.digests import digest
from ..._core.errors import ConfigError, DataError
from ..._core.type_aliases import JsonObject
from ..._core.waiting import looking_at
from ..._integrity.fingerprints import as_fingerprint
from ..._integrity.metadata.metadata_checks import MetadataCheck
from ..._plan.chunking.stored_arrays import ChunkedArray
from ..._plan.features import Category, Feature, IndexMap, Stored, feature_attrs, ordered_dims
from ..._plan.grid import find_axes
from ..._plan.kinds.records import with_recorded_kinds
from ..._plan.notes import GRID_ATTRIBUTE, NOTES_ATTRIBUTE, Notes
from ..._plan.plan import Plan, time_step_of
from ..._plan.statistic_origins import StatisticKey, statistics_in
from ..._plan.transforms.in_datasets import record_name, transforms_in
from ..._storage.remote.remote_files import list_stamps
from ..._storage.stores.store import Store
from ..cf.decoding import decode
from ..zarr.zarr_checks import checks_by_array
from ..zarr.zarr_group import ZarrGroup, open_recorded_group
from .base_kind import OpenedBase
from .mdp_kinds import with_clocks
from .mdp_levels import with_levels, with_recorded_levels
from .mdp_lost_chunks import refuse_lost_small_chunks, with_expectation
from .mdp_statistics import with_statistic_origins

_REMEDY = "Restore it or correct its path. If it is rebuilt on purpose, open the datastore again afterwards."
_USUAL_CATEGORIES = ("state", "forcing", "static")


class NotMdpDatasetError(DataError):
    """A store is a zarr dataset, but not in mdp's layout."""


@dataclass(frozen=True)
class MdpDataset(OpenedBase):
    group: ZarrGroup


class _ArrayLayout(NamedTuple):
    """The form of a data array such as `state`, whether or not the dataset holds its values."""

    dims: Sequence[str]  # in the stored order, with the feature dimension
    feature_dim: str
    dtype: str
    attrs: JsonObject


def open_mdp_dataset(
    store: Store,
    config: JsonObject | None = None,
    fill_missing: bool = False,
    place: str | None = None,
    remedy: str | None = None,
) -> MdpDataset:
    """Read a dataset's metadata, coordinates and statistics. Only an absent statistic makes it read data.

    `config` is the mdp config beside it, for what a dataset older than mdp 0.6 does not say itself.
    `place` stands for the dataset's real path in the stamp hashes of its chunks. `remedy` is what a read
    advises if the dataset has gone or changed since.
    """
    with open_recorded_group(store) as (group, recording):
        notes = Notes.read(group.raw.attrs, store.name)
        fill_missing = fill_missing or bool(notes and notes.fill_missing)
        feature_dims = _feature_dims(group.raw)
        if not feature_dims and not (notes and notes.absent_arrays):
            raise NotMdpDatasetError(
                f"{store.name} has no array like `state`, with a `state_feature` dimension, "
                "so it is not an mdp dataset.",
                "To use it as a source, draft an mdp config for it with `vmdp init`, and build that.",
            )
        loaded = _load_small_arrays(group, feature_dims, notes, fill_missing)
        fingerprint, dataset = _fingerprint(group.raw, loaded), decode(group.raw)
        prefix_checksum = group.prefix_checksum(loaded, feature_dims)
    metadata_checks = checks_by_array(group, recording, prefix_checksum, feature_dims, remedy or _REMEDY)
    referenced_checks = _checks_of_referenced(notes, store)

    creation_config = {} if notes else creation_config_of(dataset) or config or {}
    layouts = _layouts(dataset, feature_dims, notes)
    statistics = {name: statistics_in(dataset, name) for name in layouts}
    statistic_names = [key.variable_name(name) for name in layouts for key in statistics[name]]
    sizes = {dim: dataset.sizes[dim] for layout in layouts.values() for dim in layout.dims}
    coords = dataset.drop_vars([*feature_dims, *statistic_names])
    frame = _plan_without_categories(coords, store.name, sizes, creation_config, notes)

    index_maps = {dim: IndexMap(dim, range(size)) for dim, size in sizes.items()}
    categories = {}
    for name, layout in layouts.items():
        array = None
        if name in feature_dims:
            array = group.array(name, (*metadata_checks[name], *referenced_checks), frame.time_dim, place)
            array = with_expectation(array, statistics[name], layout.dims, layout.feature_dim)
        categories[name] = _category(frame, name, layout, statistics[name], array, index_maps, fill_missing)
    plan = with_statistic_origins(replace(frame, categories=categories), creation_config, notes)
    plan = with_recorded_kinds(plan, notes.kinds) if notes else with_clocks(plan, creation_config)
    plan = with_recorded_levels(plan, notes) if notes else with_levels(plan, creation_config)
    plan = _with_recorded_transforms(plan)
    if not fill_missing and not notes:
        refuse_lost_small_chunks(group, dataset, plan, feature_dims)
    root_stamp = group.root.anchor.stamp if group.root.anchor else None
    return MdpDataset(plan, fingerprint, notes, store, root_stamp, group)


def _with_recorded_transforms(plan: Plan) -> Plan:
    """Move the transforms of an export, or of what xarray saved, from the coordinates to the features."""
    by_category = {
        name: transforms_in(plan.coords, each.feature_dim) for name, each in plan.categories.items()
    }
    records = [record_name(category.feature_dim) for category in plan.categories.values()]
    if plan.coords.variables.keys().isdisjoint(records):
        return plan

    def recorded(category: Category, feature: Feature) -> Feature:
        feature = replace(feature, transform=by_category[category.name].get(feature.name))
        # Features that are derived from it go by its kind, which xarray does not save.
        return replace(feature, kind=replace(feature.kind, is_distorted=feature.is_distorted))

    return replace(plan.map_with_category(recorded), coords=plan.coords.drop_vars(records, errors="ignore"))


def _load_small_arrays(
    group: ZarrGroup, data_arrays: Container[str], notes: Notes | None, fill_missing: bool
) -> list[str]:
    """Load the coordinates and statistics, except very large ones, and return their sorted names."""
    names = [str(name) for name in group.raw.variables if name not in data_arrays]
    if not fill_missing:
        # virtual-mdp writes every chunk, so only a dataset without its notes may lack some.
        never_absent = (
            name
            for name in names
            if name == "splits" or (group.fills_with_nan(name) and not _may_be_all_nan(name, group.raw))
        )
        group.require_chunks(names if notes else never_absent)
    small = sorted(filter(group.is_small, names))
    group.load(small)
    return small


def _may_be_all_nan(name: str, raw: xr.Dataset) -> bool:
    """Tell whether mdp may have left out chunks of a statistic because they are all NaN.

    It does so for the differences of too short a split, and for times outside the split.
    """
    statistic = StatisticKey.of_variable(name)
    keeps_time = not {"time", "analysis_time"}.isdisjoint(raw[name].dims)
    return statistic is not None and (statistic[1].is_of_differences or keeps_time)


def _feature_dims(raw: xr.Dataset) -> dict[str, str]:
    """Find the data arrays, and the feature dimension of each."""
    found = {}
    for name in dict.fromkeys((*_USUAL_CATEGORIES, *sorted(map(str, raw.variables)))):
        variable = raw.variables.get(name)
        if variable is not None and variable.ndim > 1 and not StatisticKey.of_variable(name):
            for dim in (f"{name}_feature", variable.attrs.get("variables_mapping_dim")):
                if dim in variable.dims:
                    found[name] = str(dim)
    return found


def _fingerprint(raw: xr.Dataset, small: list[str]) -> str:
    """Hash a dataset's layout and small arrays. Users pin this, so values count as stored, not as decoded."""
    layout = {str(name): _stored_form(variable) for name, variable in raw.variables.items()}
    values = [
        part
        for name in small
        for part in (raw.variables[name].values, raw.variables[name].attrs.get("units"))
    ]
    return as_fingerprint(
        digest(raw.attrs.get("created_on"), raw.attrs.get(NOTES_ATTRIBUTE), layout, *values)
    )


def _stored_form(variable: xr.Variable) -> list[object]:
    dtype = variable.dtype
    return [variable.dims, variable.shape, f"{dtype.kind}{dtype.itemsize}" if dtype.kind in "biuf" else ""]


def stated_grid(dataset: xr.Dataset) -> tuple[tuple[str, ...], object]:
    """Return what a dataset's attributes name as the stacked coordinates, and as its `extra.projection`."""
    if GRID_ATTRIBUTE in dataset.attrs:
        stated = json.loads(dataset.attrs[GRID_ATTRIBUTE])
        return tuple(stated["axes"]), stated["projection"]
    if notes := Notes.read(dataset.attrs, "The dataset"):
        return tuple(notes.grid_axes), notes.extra.get("projection")
    config = creation_config_of(dataset)
    return tuple(stacked_dims(config)), plain(entries(config, "extra")).get("projection")


def creation_config_of(dataset: xr.Dataset) -> JsonObject:
    try:
        return parse_yaml(str(dataset.attrs.get("creation_config", "")))
    except ConfigError:
        return {}


def _layouts(
    dataset: xr.Dataset, feature_dims: Mapping[str, str], notes: Notes | None
) -> dict[str, _ArrayLayout]:
    """Describe the data arrays. A dataset of only coordinates and statistics has them in its notes."""
    if notes and not feature_dims:
        return {
            name: _ArrayLayout(noted["dims"], noted["feature_dim"], noted["dtype"], noted["attrs"])
            for name, noted in notes.absent_arrays.items()
        }
    layouts = {}
    for name, feature_dim in feature_dims.items():
        variable = dataset.variables[name]
        dims = tuple(map(str, variable.dims))
        layouts[name] = _ArrayLayout(dims, feature_dim, variable.dtype.name, variable.attrs)
    return layouts


def _splits(dataset: xr.Dataset) -> dict[str, tuple[str, str]]:
    bounds = dataset["splits"].transpose("split_name", ...).sel(split_part=["start", "end"]).values.tolist()
    names = dataset["split_name"].values.tolist()
    return {str(name): (str(start), str(end)) for name, (start, end) in zip(names, bounds, strict=True)}


def _plan_without_categories(
    coords: xr.Dataset, name: str, sizes: Mapping[str, int], creation_config: JsonObject, notes: Notes | None
) -> Plan:
    """Work out the time axis, the grid and the splits, which all categories share."""
    splits = {}
    if "splits" in coords:
        splits = _splits(coords)
        coords = coords.drop_vars(["splits", "split_name", "split_part"])
    unlabelled = {dim: np.arange(size) for dim, size in sizes.items() if dim not in coords.variables}
    coords = coords.assign_coords(unlabelled).copy()
    # Before xarray 2025.12, `drop_encoding` reads all the values.
    coords.encoding = {}
    for variable in coords.variables.values():
        variable.encoding = {}
    coords.attrs = {key: value for key, value in coords.attrs.items() if key != NOTES_ATTRIBUTE}
    if notes:
        grid_axes = tuple(notes.grid_axes)
        return Plan(name, {}, coords, notes.time_dim, notes.time_step, grid_axes, splits, extra=notes.extra)

    splitting_dim = lookup(creation_config, "output", "splitting", "dim")
    time_dim = next((str(dim) for dim in (splitting_dim, "time", "analysis_time") if dim in sizes), None)
    time_step = time_step_of(coords[time_dim].values) if time_dim else None
    stacked = stacked_dims(creation_config) if entries(creation_config, "inputs") else None
    grid_axes = find_axes(coords, stacked)
    extra = plain(entries(creation_config, "extra"))
    plan = Plan(name, {}, coords, time_dim, time_step, grid_axes, splits, extra=extra)
    if time_dim:
        _check_rising(plan, time_dim)
    return plan


def _check_rising(plan: Plan, time_dim: str) -> None:
    times = plan.axis(time_dim).numbers
    if not (times[1:] > times[:-1]).all():
        raise DataError(
            f"{plan.name}/{time_dim} does not rise from step to step: it is unsorted, repeats a time, "
            "or is damaged.",
            "Restore the dataset, or rebuild it from sorted sources.",
        )


def _feature_names(frame: Plan, feature_dim: str) -> list[str]:
    names = [str(label) for label in frame.coords[feature_dim].values]
    if len(set(names)) < len(names) or "" in names:
        raise DataError(
            f"{frame.name}/{feature_dim} repeats a name or is damaged.", "Restore or rebuild the dataset."
        )
    return names


def _category(
    frame: Plan,
    name: str,
    layout: _ArrayLayout,
    statistics: Mapping[StatisticKey, xr.DataArray],
    array: ChunkedArray | None,
    index_maps: Mapping[str, IndexMap],
    fill_missing: bool,
) -> Category:
    """Make a data array's category. Each feature has one run over all time steps, or none without `array`."""
    feature_dim, dtype = layout.feature_dim, np.dtype(layout.dtype)
    dims = ordered_dims([dim for dim in layout.dims if dim != feature_dim], frame.time_dim)
    along = frame.time_dim if frame.time_dim in dims else None
    length = frame.size(along) if along else 1
    features = []
    for number, feature_name in enumerate(_feature_names(frame, feature_dim)):
        axes = tuple(number if dim == feature_dim else index_maps[dim] for dim in layout.dims)
        runs = () if array is None else (Stored(length, array, axes, fill_missing),)
        attrs = feature_attrs(frame.coords, feature_dim, number)
        features.append(Feature(feature_name, dims, dtype, along, runs, attrs))
    variables = {key: xr.Variable(found.dims, found.values, found.attrs) for key, found in statistics.items()}
    return Category(name, dims, feature_dim, dtype, tuple(features), dict(layout.attrs), variables)


def _checks_of_referenced(notes: Notes | None, store: Store) -> list[MetadataCheck]:
    """Check that the files behind an export of references are unchanged. Return the checks for reads."""
    remedy = f"The export {store.name} refers to it. Restore it, or export again."
    metadata_checks = [
        MetadataCheck.from_json(entry, store.data_options, remedy)
        for entry in (notes.refers_to if notes else ())
    ]
    list_stamps(check.file for check in metadata_checks)
    list(looking_at(MetadataCheck.run, metadata_checks))
    # Source files, of which there may be thousands, are checked this once; a dataset on every read.
    return [check for check in metadata_checks if check.digest]
