"""Applying a virtual config's keys to its opened bases."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from .._config.virtual_config import BaseReference, VirtualConfig
from .._core.digests import digest
from .._core.errors import ConfigError, DataError, listing, warn
from .._core.function_lookup import code_digest
from .._evidence.guards import first_known_change, guard_plan
from .._evidence.outline import all_features, files_outline, plan_outline
from .._formats.zarr_group import open_small
from .._plan.features import GRID
from .._plan.plan import Plan
from .._plan.statistic_origins import StatisticsRequest, statistics_in
from .._statistics.borrowed import borrow
from .._statistics.compute import with_statistics
from .._statistics.suitability import caveats, recompute_key
from .._statistics.wanted import check_requests
from .._storage.urls import without_secrets
from .build_directory import Build, damaged, fresh_build, stale
from .datastore import Datastore
from .steps import apply_steps
from .stored_features import open_stored, with_stored

STATISTICS = "statistics.zarr"
_USUAL_OPS = ("mean", "std", "diff_mean", "diff_std")


@dataclass(frozen=True)
class Draft:
    """A virtual datastore, short of what its build adds."""

    config: VirtualConfig
    bases: Mapping[str, Datastore]  # by config key; the base itself first
    plan: Plan
    unknown: Mapping[str, list[int]]  # by category: the features whose statistics the build computes
    like_mdp: bool

    @property
    def made_from(self) -> dict[str, Any]:
        functions = (keys.function for keys in self.config.keys.derived_features.values())
        return {
            "config": self.config.recipe,
            "bases": {key: base.fingerprint for key, base in self.bases.items()},
            "functions": {name: code for name in functions if (code := code_digest(name))},
        }

    @cached_property
    def outline(self) -> str:
        """A hash of what the build has to read and compute."""
        return digest(plan_outline(self.plan), self.unknown, self.like_mdp and bool(self.unknown))

    @property
    def revisions(self) -> dict[str, str]:
        return {key: base.revision for key, base in self.bases.items() if key != "statistics.from"}

    @property
    def needed_for(self) -> str | None:
        """Why it needs a build; None for a view."""
        if self.config.statistics in ("recompute", "recompute_like_mdp"):
            return f"`statistics: {self.config.statistics}`"
        if self.unknown:
            names = (
                self.plan.categories[name].names[column]
                for name, own in self.unknown.items()
                for column in own
            )
            return f"the statistics of {listing(names)}"
        stored = [feature.name for _, feature in self.plan.features() if feature.store]
        return f"storing {listing(stored)}" if stored else None

    @property
    def fingerprint(self) -> str:
        return f"v1-{digest(self.made_from)[:16]}"

    @property
    def lineage(self) -> tuple[Mapping[str, Any], ...]:
        earlier = {digest(entry): entry for base in self.bases.values() for entry in base.lineage}
        own = {"kind": self.kind, "config": str(self.config.entry), "fingerprint": self.fingerprint}
        return (
            *earlier.values(),
            {**own, "bases": self.made_from["bases"], **without_secrets(self.config.recipe)},
        )

    @property
    def kind(self) -> str:
        return "derived" if self.needed_for else "view"


def draft(config: VirtualConfig, bases: Mapping[str, Datastore]) -> Draft:
    plan = apply_steps(config, {key: base.plan for key, base in bases.items()})
    inherited = bases["base"].plan.requests
    if config.statistics in ("recompute", "recompute_like_mdp"):
        unknown = {name: list(range(len(category.features))) for name, category in plan.categories.items()}
        return Draft(config, bases, _with_requests(plan), unknown, config.statistics == "recompute_like_mdp")
    if any(plan.requests[name] != inherited.get(name) for name in plan.requests):
        warn(
            f"{config.path}: `compute_statistics` has no effect on inherited statistics. "
            f"Set `statistics: {recompute_key(plan)}`."
        )
    plan = replace(plan, requests=inherited)
    plan = borrow(plan, bases["statistics.from"].plan) if "statistics.from" in bases else plan
    unknown = {}
    for name, category in plan.categories.items():
        if lacking := {
            column
            for key in category.statistics
            if not key.is_of_statistics
            for column in category.lacking(key)
        }:
            unknown[name] = sorted(lacking)
    # New features follow the convention of those beside them, which a model weighs them against.
    like_mdp = any(feature.origin.like_mdp for _, feature in bases["base"].plan.features() if feature.origin)
    return Draft(config, bases, plan, unknown, like_mdp)


def _with_requests(plan: Plan) -> Plan:
    requests = {name: request for name, request in plan.requests.items() if name in plan.splits}
    if not requests:
        if "train" not in plan.splits:
            raise ConfigError(
                "statistics are to be recomputed, but no `train` split has any time step.",
                "Define one under `splitting`, or use `statistics: inherit`.",
            )
        requests = {
            "train": StatisticsRequest(
                _USUAL_OPS, tuple(dim for dim in (GRID, plan.time_dim) if dim in plan.dims)
            )
        }
    plan = replace(plan, requests=requests)
    check_requests(plan)
    return plan


def finish(draft: Draft) -> Datastore:
    draft = replace(draft, plan=replace(draft.plan, name=str(draft.config.entry)))
    config, plan, base, build = draft.config, draft.plan, draft.bases["base"], None
    if draft.needed_for:
        build = fresh_build(config.build_path, config.entry, draft.made_from, draft.needed_for)
        try:
            plan = _with_build(draft, build)
        except (DataError, KeyError) as error:
            raise damaged(config.entry, error) from error
    accepted = {caveat: loud for one in draft.bases.values() for caveat, loud in one.accepted.items()}
    if config.statistics == "inherit" or isinstance(config.statistics, BaseReference):
        # Whoever borrows statistics knows that they are of other data.
        accepted |= {caveat: caveat.serious or config.statistics == "inherit" for caveat in caveats(plan)}
    same_grid = base.home is not None and plan.grid.digest == base.plan.grid.digest
    boundary = config.keys.n_boundary_points
    return Datastore(
        name=str(config.entry),
        kind=draft.kind,
        plan=plan,
        fingerprint=draft.fingerprint,
        lineage=draft.lineage,
        home=base.home if same_grid else config.path.parent,
        own_grid=base.own_grid or not same_grid,
        n_boundary_points=base.n_boundary_points if boundary is None else boundary,
        config=config,
        bases=tuple(draft.bases.values()),
        build=build,
        accepted=accepted,
    )


def _guarded_plan(draft: Draft, build: Build) -> Plan:
    """The draft's Plan with the build's ledger on it, unless the build is already known not to fit it."""
    if build.ledger is None:
        return draft.plan
    config, manifest, plan = draft.config.entry, build.manifest, guard_plan(draft.plan, build.ledger)
    changed = [key for key, revision in draft.revisions.items() if manifest["revisions"].get(key) != revision]
    bases = f"the base ({listing(changed)})"
    if manifest["outline"] != draft.outline:
        has_code = bool(draft.made_from["functions"])
        code = "the code of a derived feature" if has_code else "what it selects from its base"
        raise stale(config, f"{bases if changed else code} changed")
    if changed:
        features = all_features(plan)
        if manifest["files_outline"] != files_outline(features):
            raise stale(config, f"{bases} changed")
        if change := first_known_change(features):
            raise stale(config, f"{bases} changed, in {change}")
    return plan


def _with_build(draft: Draft, build: Build) -> Plan:
    plan = _guarded_plan(draft, build)
    dataset, checksum = open_small(build.directory / STATISTICS)
    if checksum != build.manifest["checksum"]:
        raise DataError(f"{build.directory / STATISTICS} was altered")
    computed = {}
    for name, columns in draft.unknown.items():
        category = draft.plan.categories[name]
        order = {category.feature_dim: [category.names[column] for column in columns]}
        computed[name] = {
            key: (array.sel(order) if category.feature_dim in array.dims else array).variable
            for key, array in statistics_in(dataset, name).items()
        }
    plan = with_stored(plan, open_stored(build.root, build.manifest["stored"], build.ledger))
    return with_statistics(plan, computed, draft.unknown, draft.like_mdp)
