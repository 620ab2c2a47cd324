"""Opening a virtual config: adding its build, if it needs one, to what the config makes of its bases."""

from collections.abc import Sequence
from dataclasses import replace

import xarray as xr

from .._config.references import Use
from .._core.errors import BuildNeededError, DataError, StaleBuildError, listing
from .._formats.zarr.zarr_group import open_small
from .._integrity.chunks.ledger_checks import first_known_change, plan_with_ledger
from .._integrity.chunks.plan_checksums import file_list_checksum
from .._operations.values.fills import with_fillings
from .._plan.features import Category
from .._plan.plan import Plan, all_features
from .._plan.statistic_origins import statistics_in
from .._statistics.compute import with_statistics, with_withheld
from .._views.steps import categories
from .builds.build_directory import STATISTICS, Build, damaged, fresh_build, stale
from .builds.recorded_fills import fillings_in
from .builds.recorded_samples import refuse_other_results
from .builds.stored_features import open_stored, with_stored
from .datastore import Datastore, series_among
from .unbuilt import Unbuilt
from .version_0_1.derived_checks import refuse_known_faults, why_plans_differ
from .version_0_1.lost_chunks import refuse_if_built_from_lost_chunks


def open_virtual(unbuilt: Unbuilt, only_grid: bool = False) -> Datastore:
    """Return the datastore. Raises BuildNeededError if it needs a build and none fits.

    With `only_grid`, no build is needed. One that is needed only for withheld statistics, or to check
    transforms, may be absent or stale too, and the datastore then opens without it.
    """
    config, base = unbuilt.config, unbuilt.base
    unbuilt = replace(unbuilt, plan=replace(unbuilt.plan, name=config.name))
    plan, build, staleness = unbuilt.plan, None, None
    if unbuilt.kind == "derived" and not only_grid:
        try:
            plan, build = _built(unbuilt)
        except BuildNeededError as error:
            if unbuilt.needed_for:
                raise
            staleness = error if isinstance(error, StaleBuildError) else None
    if build is None and not only_grid and (choices := categories.STEP.value(config.keys)):
        for part in series_among(unbuilt.bases):
            categories.refuse_known_changes(part, choices)
    shares_graphs = base.home is not None and plan.grid.checksum == base.plan.grid.checksum
    stated_boundary = config.keys.n_boundary_points
    return Datastore(
        name=config.name,
        kind=unbuilt.kind,
        plan=plan,
        fingerprint=unbuilt.fingerprint,
        lineage=unbuilt.lineage,
        home=base.home if shares_graphs else config.path.parent,
        own_grid=base.own_grid or not shares_graphs,
        graph_path=config.graph_path or base.graph_path,
        n_boundary_points=base.n_boundary_points if stated_boundary is None else stated_boundary,
        config=config,
        bases=tuple(unbuilt.bases.values()),
        build=build,
        staleness=staleness,
        overruled=unbuilt.overruled.union(*(each.overruled for each in unbuilt.bases.values())),
    )


def _built(unbuilt: Unbuilt) -> tuple[Plan, Build]:
    config = unbuilt.config
    build = fresh_build(
        config.build_path, config.entry, unbuilt.made_from, unbuilt.needed_for or "statistics", config.section
    )
    refuse_known_faults(unbuilt, build)
    try:
        return _with_build(unbuilt, build), build
    except (DataError, KeyError) as error:
        raise damaged(config.entry, error) from error


def _with_build(unbuilt: Unbuilt, build: Build) -> Plan:
    """Return the config's Plan with the build's ledger, stored features and statistics."""
    plan = unbuilt.plan
    if build.ledger is not None:
        plan = plan_with_ledger(plan, build.ledger)
        _refuse_known_change(unbuilt, build, plan)
        refuse_if_built_from_lost_chunks(unbuilt.config.entry, build, plan)
    refuse_other_results(build, plan)
    dataset, checksum = open_small(build.directory / STATISTICS)
    if checksum != build.manifest["checksum"]:
        raise DataError(f"{build.directory / STATISTICS} was altered")
    computed = {
        name: {
            key: _of_columns(array, plan.categories[name], columns)
            for key, array in statistics_in(dataset, name).items()
        }
        for name, columns in unbuilt.unmeasured.items()
    }
    withheld = {
        name: {
            key: _of_columns(dataset[key.variable_name(name)], plan.categories[name], columns)
            for key, columns in by_key.items()
        }
        for name, by_key in unbuilt.withheld.items()
    }
    plan = with_fillings(plan, fillings_in(dataset, plan))
    plan = with_stored(plan, open_stored(build.root, build.manifest["stored"], build.ledger))
    plan = with_statistics(plan, computed, unbuilt.unmeasured, unbuilt.like_mdp)
    return with_withheld(plan, withheld, unbuilt.withheld)


def _of_columns(array: xr.DataArray, category: Category, columns: Sequence[int]) -> xr.Variable:
    if category.feature_dim not in array.dims:
        return array.variable
    return array.sel({category.feature_dim: [category.features[column].name for column in columns]}).variable


def _refuse_known_change(unbuilt: Unbuilt, build: Build, with_ledger: Plan) -> None:
    """Raise StaleBuildError if it shows, without a read of the data, that the build does not fit."""
    config, manifest = unbuilt.config.entry, build.manifest
    revised = [
        key
        for key, stamp_hash in unbuilt.base_stamp_hashes.items()
        if manifest["revisions"].get(key) != stamp_hash
    ]
    base_changed = f"the base ({listing(revised)}) changed"
    if manifest["outline"] != unbuilt.plan_checksum:
        recorded, present = manifest["made_from"].get("bases", {}), unbuilt.made_from["bases"]
        if recorded == present and (error := why_plans_differ(unbuilt, build)):
            raise error
        if revised:
            raise stale(config, base_changed)
        for_the_grid = (key for key, named in unbuilt.config.references.items() if named.use is Use.GRID)
        if grids := [key for key in for_the_grid if recorded.get(key) != present.get(key)]:
            raise stale(config, f"the grid of {listing(grids)} changed")
        if unbuilt.made_from["functions"]:
            raise stale(config, "the code of a derived feature changed")
        raise stale(config, "what it selects or inherits from its base changed")
    if revised:
        features = all_features(with_ledger)
        if manifest["files_outline"] != file_list_checksum(features):
            raise stale(config, base_changed)
        if place := first_known_change(features):
            raise stale(config, f"{base_changed}, in {place}")
