"""From a dataset laid out as mllam-data-prep writes it to a Plan."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from .._config.mdp_config import entries, lookup, stacked_dims
from .._config.schema import as_list
from .._config.yaml_text import parse_yaml, plain
from .._core.digests import digest
from .._core.errors import ConfigError, DataError
from .._plan.features import Category, Feature, IndexMap, feature_attrs, ordered_dims
from .._plan.grid import find_axes
from .._plan.notes import NOTES_ATTRIBUTE, Notes
from .._plan.plan import Plan, time_step_of
from .._plan.statistic_origins import Caveat, StatisticKey, StatisticsRequest, statistics_in
from .._plan.stored_run import Stored
from .._storage.pins import Pin
from .._storage.stores import Store
from .zarr_group import ZarrGroup, open_group

_REMEDY = "Restore it or correct its path. If it is rebuilt on purpose, open the datastore again afterwards."
_USUAL_CATEGORIES = ("state", "forcing", "static")


class NotMdpDatasetError(DataError):
    """It is a zarr dataset, but not in mdp's layout."""


@dataclass(frozen=True)
class MdpDataset:
    plan: Plan  # its features have no runs if the dataset holds only coordinates and statistics
    fingerprint: str
    notes: Notes | None
    group: ZarrGroup


def open_mdp_dataset(
    store: Store,
    config: Mapping[str, Any] | None = None,
    fill_missing: bool = False,
    place: str | None = None,
) -> MdpDataset:
    """`config` is the mdp config beside it, for what a dataset older than mdp 0.6 does not say itself.

    `place` stands for the dataset's real path in the seals of its chunks.
    """
    group = open_group(store)
    notes = Notes.read(group.raw.attrs, store.name)
    fill_missing |= bool(notes and notes.fill_missing)
    arrays = _feature_dims(group.raw)
    if not arrays and not (notes and notes.absent_arrays):
        raise NotMdpDatasetError(
            f"{store.name} has no array like `state`, with a `state_feature` dimension, "
            "so it is not an mdp dataset.",
            "To use it as a source, name it as an input of an mdp config and run `vmdp build` on that.",
        )
    others = [str(name) for name in group.raw.variables if name not in arrays]
    if not fill_missing:
        group.require_chunks(name for name in others if notes or not _may_be_all_nan(name, group.raw))
    small = sorted(filter(group.is_small, others))
    group.load(small)
    fingerprint, dataset = _fingerprint(group.raw, small), group.decoded()
    pins = group.pins(group.beginning(small, arrays), arrays, _REMEDY)
    referenced = _pins_of_referenced(notes, store)

    made_by = {} if notes else _creation_config(dataset.attrs) or config or {}
    layouts: Mapping[str, Mapping[str, Any]] = {
        name: {"dims": one.dims, "feature_dim": dim, "dtype": one.dtype.name, "attrs": one.attrs}
        for name, dim in arrays.items()
        for one in [dataset.variables[name]]
    } or (notes.absent_arrays if notes else {})
    statistics = {name: statistics_in(dataset, name) for name in layouts}
    statistic_names = [key.variable_name(name) for name, arrays in statistics.items() for key in arrays]
    sizes = {dim: dataset.sizes[dim] for layout in layouts.values() for dim in layout["dims"]}
    plan = _frame(dataset.drop_vars([*arrays, *statistic_names]), store.name, sizes, made_by, notes)

    maps = {dim: IndexMap(dim, range(size)) for dim, size in sizes.items()}
    for name, layout in layouts.items():
        variables = {key: _bare(array) for key, array in statistics[name].items()}
        category = _category(plan, name, layout, variables)
        if name in arrays:
            array, features = group.array(name, dataset, (*pins[name], *referenced), plan.time_dim, place), []
            for number, feature in enumerate(category.features):
                axes = tuple(number if dim == category.feature_dim else maps[dim] for dim in layout["dims"])
                run = Stored(plan.size(feature.along) if feature.along else 1, array, axes, fill_missing)
                features.append(replace(feature, runs=(run,)))
            category = replace(category, features=tuple(features))
        plan = plan.with_category(category)
    return MdpDataset(_with_origins(plan, made_by, notes), fingerprint, notes, group)


def _may_be_all_nan(name: str, raw: xr.Dataset) -> bool:
    """mdp writes no chunk for the differences of too short a split, nor for times outside the split."""
    statistic = StatisticKey.of_variable(name)
    keeps_time = not {"time", "analysis_time"}.isdisjoint(raw[name].dims)
    return statistic is not None and (statistic[1].is_of_differences or keeps_time)


def _bare(array: xr.DataArray) -> xr.Variable:
    return xr.Variable(array.dims, array.values, array.attrs)


def _feature_dims(raw: xr.Dataset) -> dict[str, str]:
    found = {}
    for name in dict.fromkeys((*_USUAL_CATEGORIES, *sorted(map(str, raw.variables)))):
        variable = raw.variables.get(name)
        if variable is not None and variable.ndim > 1 and not StatisticKey.of_variable(name):
            for dim in (f"{name}_feature", variable.attrs.get("variables_mapping_dim")):
                if dim in variable.dims:
                    found[name] = str(dim)
    return found


def _fingerprint(raw: xr.Dataset, small: list[str]) -> str:
    """Users pin it in their configs, so it must never change. Hence values as stored, not as decoded."""
    layout = {
        str(name): [
            one.dims,
            one.shape,
            f"{one.dtype.kind}{one.dtype.itemsize}" if one.dtype.kind in "biuf" else "",
        ]
        for name, one in raw.variables.items()
    }
    values = [
        part
        for name in small
        for part in (raw.variables[name].values, raw.variables[name].attrs.get("units"))
    ]
    return f"v1-{digest(raw.attrs.get('created_on'), raw.attrs.get(NOTES_ATTRIBUTE), layout, *values)[:16]}"


def _creation_config(attrs: Mapping[Any, Any]) -> Mapping[str, Any]:
    try:
        return parse_yaml(str(attrs.get("creation_config", "")))
    except ConfigError:
        return {}


def _frame(
    coords: xr.Dataset, name: str, sizes: Mapping[str, int], made_by: Any, notes: Notes | None
) -> Plan:
    """The Plan without its categories."""
    splits = {}
    if "splits" in coords:
        bounds = (
            coords["splits"].transpose("split_name", ...).sel(split_part=["start", "end"]).values.tolist()
        )
        for split, (start, end) in zip(coords["split_name"].values.tolist(), bounds, strict=True):
            splits[str(split)] = str(start), str(end)
        coords = coords.drop_vars(["splits", "split_name", "split_part"])
    coords = coords.assign_coords(
        {dim: np.arange(size) for dim, size in sizes.items() if dim not in coords.variables}
    )
    coords = coords.drop_encoding()
    coords.attrs = {key: value for key, value in coords.attrs.items() if key != NOTES_ATTRIBUTE}
    if notes:
        return Plan(
            name,
            {},
            coords,
            notes.time_dim,
            notes.time_step,
            tuple(notes.grid_axes),
            splits,
            extra=notes.extra,
        )

    stated = lookup(made_by, "output", "splitting", "dim")
    time_dim = next((str(dim) for dim in (stated, "time", "analysis_time") if dim in sizes), None)
    time_step = time_step_of(coords[time_dim].values) if time_dim else None
    axes = find_axes(coords, stacked_dims(made_by) if entries(made_by, "inputs") else None)
    plan = Plan(name, {}, coords, time_dim, time_step, axes, splits, extra=plain(entries(made_by, "extra")))
    if time_dim and not (plan.axis(time_dim).numbers[1:] > plan.axis(time_dim).numbers[:-1]).all():
        raise DataError(
            f"{name}/{time_dim} does not rise from step to step: it is unsorted, repeats a time, "
            "or is damaged.",
            "Restore the dataset, or rebuild it from sorted sources.",
        )
    return plan


def _category(
    plan: Plan, name: str, layout: Mapping[str, Any], statistics: Mapping[StatisticKey, xr.Variable]
) -> Category:
    feature_dim, dtype = layout["feature_dim"], np.dtype(layout["dtype"])
    dims = ordered_dims([dim for dim in layout["dims"] if dim != feature_dim], plan.time_dim)
    along = plan.time_dim if plan.time_dim in dims else None
    names = [str(label) for label in plan.coords[feature_dim].values]
    if len(set(names)) < len(names) or "" in names:
        raise DataError(
            f"{plan.name}/{feature_dim} repeats a name or is damaged.", "Restore or rebuild the dataset."
        )
    features = tuple(
        Feature(feature, dims, dtype, along, (), feature_attrs(plan.coords, feature_dim, number))
        for number, feature in enumerate(names)
    )
    return Category(name, dims, feature_dim, dtype, features, dict(layout["attrs"]), statistics)


def _requests(plan: Plan, made_by: Any) -> dict[str, StatisticsRequest]:
    """What the statistics were asked to be: from the config or, without one, from the variables."""
    found: dict[str, dict[str, list[str]]] = {}
    for category in reversed(list(plan.categories.values())):
        for key, variable in category.statistics.items():
            if not key.is_of_statistics:
                reduced = [dim for dim in category.dims if dim not in variable.dims]
                found.setdefault(key.split, {})[key.op] = reduced
    requests = {}
    for split, dims_by_op in found.items():
        stated = entries(made_by, "output", "splitting", "splits", split, "compute_statistics")
        ops = stated.get("ops") or sorted(
            dims_by_op, key=lambda op: (op.startswith("diff_"), "mean" not in op, op)
        )
        dims = stated.get("dims") or max(dims_by_op.values(), key=len)
        requests[split] = StatisticsRequest(tuple(map(str, as_list(ops))), tuple(map(str, as_list(dims))))
    return requests


def _with_origins(plan: Plan, made_by: Any, notes: Notes | None) -> Plan:
    if notes:
        requests = {
            split: StatisticsRequest(tuple(ops), tuple(dims)) for split, (ops, dims) in notes.requests.items()
        }
        origin = plan.origin((), notes.like_mdp, tuple(Caveat(*caveat) for caveat in notes.caveats))
    else:
        requests = _requests(plan, made_by)
        origin = plan.origin((), any(request.mdp_differs for request in requests.values()))
    for category in plan.categories.values():
        own = replace(origin, keys=frozenset(category.statistics))
        features = tuple(replace(feature, origin=own) for feature in category.features)
        plan = plan.with_category(replace(category, features=features))
    return replace(plan, requests=requests)


def _pins_of_referenced(notes: Notes | None, store: Store) -> list[Pin]:
    """An export of references lists the files that show whether its data is still the same."""
    remedy = f"The export {store.name} refers to it. Restore it, or export again."
    pins = [Pin.from_json(entry, store.data_options, remedy) for entry in (notes.refers_to if notes else ())]
    for pin in pins:
        pin.check()
    # Source files, of which there may be thousands, are checked this once; a dataset on every read.
    return [pin for pin in pins if pin.digest]
