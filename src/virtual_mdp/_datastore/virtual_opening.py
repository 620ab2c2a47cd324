"""Opening a virtual config: from its draft, and its build if it needs one, to a datastore."""

from dataclasses import replace

from .._config.virtual_config import FOR_THE_GRID, BaseReference
from .._core.errors import DataError, listing
from .._evidence.guards import first_known_change, guard_plan
from .._evidence.outline import all_features, files_outline
from .._formats.zarr_group import open_small
from .._plan.plan import Plan
from .._plan.statistic_origins import Caveat, statistics_in
from .._statistics.compute import with_statistics
from .._statistics.suitability import caveats
from .build_directory import STATISTICS, Build, damaged, fresh_build, stale
from .datastore import Datastore
from .drafts import Draft
from .stored_features import open_stored, with_stored


def open_virtual(draft: Draft, only_grid: bool = False) -> Datastore:
    """Raises BuildNeededError if the draft needs a build and none fits it, unless `only_grid` is wanted."""
    config, base = draft.config, draft.base
    draft = replace(draft, plan=replace(draft.plan, name=str(config.entry)))
    plan, build = draft.plan, None
    if draft.needed_for and not only_grid:
        build = fresh_build(config.build_path, config.entry, draft.made_from, draft.needed_for)
        try:
            plan = _with_build(draft, build)
        except (DataError, KeyError) as error:
            raise damaged(config.entry, error) from error
    shares_graphs = base.home is not None and plan.grid.checksum == base.plan.grid.checksum
    stated_boundary = config.keys.n_boundary_points
    return Datastore(
        name=str(config.entry),
        kind=draft.kind,
        plan=plan,
        fingerprint=draft.fingerprint,
        lineage=draft.lineage,
        home=base.home if shares_graphs else config.path.parent,
        own_grid=base.own_grid or not shares_graphs,
        graph_path=config.graph_path or base.graph_path,
        n_boundary_points=base.n_boundary_points if stated_boundary is None else stated_boundary,
        config=config,
        bases=tuple(draft.bases.values()),
        build=build,
        accepted=_accepted_caveats(draft, plan),
    )


def _accepted_caveats(draft: Draft, plan: Plan) -> dict[Caveat, bool]:
    """Return the caveats that this config or a base has accepted, and whether each still gets a warning."""
    accepted = {caveat: warns for base in draft.bases.values() for caveat, warns in base.accepted.items()}
    if draft.config.statistics == "inherit":
        accepted |= dict.fromkeys(caveats(plan), True)
    elif isinstance(draft.config.statistics, BaseReference):
        # Whoever borrows statistics knows that they are of other data.
        accepted |= {caveat: caveat.serious for caveat in caveats(plan)}
    return accepted


def _with_build(draft: Draft, build: Build) -> Plan:
    """Return the draft's Plan with the build's ledger, stored features and statistics."""
    plan = draft.plan
    if build.ledger is not None:
        plan = guard_plan(plan, build.ledger)
        _refuse_known_change(draft, build, plan)
    dataset, checksum = open_small(build.directory / STATISTICS)
    if checksum != build.manifest["checksum"]:
        raise DataError(f"{build.directory / STATISTICS} was altered")
    computed = {}
    for name, columns in draft.unmeasured.items():
        category = draft.plan.categories[name]
        features = {category.feature_dim: [category.features[column].name for column in columns]}
        computed[name] = {
            key: (array.sel(features) if category.feature_dim in array.dims else array).variable
            for key, array in statistics_in(dataset, name).items()
        }
    plan = with_stored(plan, open_stored(build.root, build.manifest["stored"], build.ledger))
    return with_statistics(plan, computed, draft.unmeasured, draft.like_mdp)


def _refuse_known_change(draft: Draft, build: Build, guarded: Plan) -> None:
    """Raise StaleBuildError if it shows, without a read of the data, that the build does not fit."""
    config, manifest = draft.config.entry, build.manifest
    revised = [key for key, revision in draft.revisions.items() if manifest["revisions"].get(key) != revision]
    base_changed = f"the base ({listing(revised)}) changed"
    if manifest["outline"] != draft.outline:
        if revised:
            raise stale(config, base_changed)
        recorded, present = manifest["made_from"].get("bases", {}), draft.made_from["bases"]
        if grids := [key for key in FOR_THE_GRID if recorded.get(key) != present.get(key)]:
            raise stale(config, f"the grid of {listing(grids)} changed")
        if draft.made_from["functions"]:
            raise stale(config, "the code of a derived feature changed")
        raise stale(config, "what it selects from its base changed")
    if revised:
        features = all_features(guarded)
        if manifest["files_outline"] != files_outline(features):
            raise stale(config, base_changed)
        if place := first_known_change(features):
            raise stale(config, f"{base_changed}, in {place}")
