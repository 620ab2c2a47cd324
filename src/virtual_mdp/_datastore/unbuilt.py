"""Applying a virtual config to its opened bases, and settling where its statistics are to come from.

The result is `Unbuilt`: all of a virtual datastore but what `vmdp build` adds to it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from .._config.key_paths import key_path
from .._config.references import BASE, Use
from .._core.digests import digest
from .._core.errors import ConfigError, listing
from .._core.function_lookup import code_digest
from .._integrity.chunks.plan_checksums import plan_checksum
from .._integrity.fingerprints import as_fingerprint
from .._operations.values.fills import has_fill
from .._plan.features import GRID, Category
from .._plan.plan import Plan
from .._plan.statistic_origins import TRAIN, Caveat, StatisticsRequest
from .._statistics.borrowed import borrow
from .._statistics.compute import all_columns
from .._statistics.inheritance import Withheld, keep_misfits, withhold_misfits
from .._statistics.misfits import refuse_leaking_means
from .._statistics.suitability import has_statistics_like_mdp
from .._statistics.transform_checks import newly_transformed
from .._statistics.wanted import check_requests
from .._storage.urls import without_secrets
from .._views.steps import derived_features, splitting, statistics_source
from .._views.table import apply_steps
from .._views.virtual_config import VirtualConfig
from .builds.geometry_files import GeometryFiles
from .builds.manifest import LineageEntry, MadeFrom
from .datastore import Datastore, DatastoreKind

_USUAL_OPS = ("mean", "std", "diff_mean", "diff_std")


@dataclass(frozen=True)
class Unbuilt:
    """All that is known of a virtual config without its build. Opening and building both start from it."""

    config: VirtualConfig
    bases: Mapping[str, Datastore]  # by config key, with the base itself first
    plan: Plan
    #: By category, the positions of the features whose statistics the build has to compute.
    unmeasured: Mapping[str, list[int]]
    #: Whether those statistics take differences in time as mdp does.
    like_mdp: bool
    #: The statistics that it does not inherit. A build computes them, but opening can do without.
    withheld: Withheld = field(default_factory=dict)
    #: The caveats of statistics that the config keeps on purpose, by `statistics: inherit`.
    overruled: frozenset[Caveat] = frozenset()

    @property
    def base(self) -> Datastore:
        return self.bases[BASE]

    @property
    def made_from(self) -> MadeFrom:
        """What its build and its fingerprint depend on: the config, its bases and the user's functions."""
        derived = derived_features.STEP.value(self.config.keys) or {}
        functions = (keys.function for keys in derived.values() if keys.function)
        return {
            "config": self.config.recipe,
            "bases": self._base_fingerprints,
            "functions": {name: code for name in functions if (code := code_digest(name))},
        }

    @property
    def _base_fingerprints(self) -> dict[str, str]:
        return {key: base.fingerprint for key, base in self.bases.items()}

    @cached_property
    def plan_checksum(self) -> str:
        """A hash of what the build has to read and compute."""
        parts = [plan_checksum(self.plan), self.unmeasured, self.like_mdp and bool(self.unmeasured)]
        # The recipe is the same with `statistics: inherit` as without, so only this tells their builds apart.
        withheld = {
            key.variable_name(name): list(columns)
            for name, by_key in self.withheld.items()
            for key, columns in by_key.items()
        }
        if fills := self.fills:
            parts += [fills, self.plan.period(TRAIN)]
        return digest(*parts, withheld, self.like_mdp) if withheld else digest(*parts)

    @property
    def base_stamp_hashes(self) -> dict[str, str]:
        """The stamp hashes of the bases whose data it reads."""
        return {key: self.bases[key].stamp_hash for key in self.config.keys_for(Use.VALUES)}

    @property
    def fills(self) -> list[str]:
        """The features that its `transform` fills. A build finds their masks and their means."""
        return [name for (_, name), feature in newly_transformed(self.plan).items() if has_fill(feature)]

    @property
    def needed_for(self) -> str | None:
        """Why it cannot be opened without a build, in words for a message. None if it can."""
        if self.config.recomputes_statistics:
            return f"`statistics: {self.config.statistics}`"
        if self.unmeasured:
            names = (
                self.plan.categories[category].features[column].name
                for category, columns in self.unmeasured.items()
                for column in columns
            )
            return f"the statistics of {listing(names)}"
        if self.fills:
            return f"the `fill` of {listing(self.fills)}"
        stored = [feature.name for _, feature in self.plan.features() if feature.store]
        return f"storing {listing(stored)}" if stored else None

    @property
    def kind(self) -> DatastoreKind:
        return "derived" if self.needed_for or self.withheld or self.plan.newly_transformed else "view"

    @property
    def fingerprint(self) -> str:
        return as_fingerprint(digest(self.made_from))

    @property
    def lineage(self) -> tuple[LineageEntry, ...]:
        """The entries of its bases, with a shared one only once, and then its own."""
        earlier = {digest(entry): entry for base in self.bases.values() for entry in base.lineage}
        entry = {
            "kind": self.kind,
            "config": str(self.config.entry),
            **({"inline": self.config.section} if self.config.section else {}),
            "fingerprint": self.fingerprint,
            "bases": self._base_fingerprints,
            **without_secrets(self.config.recipe),
        }
        return (*earlier.values(), entry)


def apply_config(
    config: VirtualConfig, bases: Mapping[str, Datastore], geometry: GeometryFiles | None = None
) -> Unbuilt:
    """Apply a config's steps, and find the statistics that a build has to compute.

    `bases` are the opened datastores of `config.references`, under the same keys.
    """
    geometry = geometry or GeometryFiles(config.build_path)
    plan = apply_steps(config.context({key: base.plan for key, base in bases.items()}, geometry))
    if config.recomputes_statistics or config.statistics == statistics_source.THOSE_THAT_FIT:
        for key in config.keys_for(Use.VALUES):
            refuse_leaking_means(plan, bases[key].plan)
    if config.recomputes_statistics:
        like_mdp = config.statistics == "recompute_like_mdp"
        return Unbuilt(config, bases, _with_requests(plan), all_columns(plan), like_mdp)
    requested_splits = _splits_with_requests(config)
    check_requests(replace(plan, requests={split: plan.requests[split] for split in requested_splits}))
    if lender := bases.get(statistics_source.FROM):
        lender.require_statistics(f"{config.entry}: {key_path(config.section, statistics_source.FROM)}")
        plan = borrow(plan, lender.plan)
    unmeasured = {
        name: columns
        for name, category in plan.categories.items()
        if (columns := _unmeasured_columns(category))
    }
    # New statistics follow the convention of those beside them, which a model weighs them against.
    like_mdp = has_statistics_like_mdp(bases[BASE].plan)
    if config.statistics == statistics_source.THOSE_THAT_FIT:
        plan, withheld = withhold_misfits(plan, like_mdp, requested_splits)
        return Unbuilt(config, bases, plan, unmeasured, like_mdp, withheld=withheld)
    plan, overruled = keep_misfits(plan)
    return Unbuilt(config, bases, plan, unmeasured, like_mdp, overruled=overruled)


def _splits_with_requests(config: VirtualConfig) -> list[str]:
    """List the splits that have `compute_statistics`, in a config that does not recompute them all."""
    splits = keys.splits if (keys := splitting.STEP.value(config.keys)) else {}
    requested = [name for name, split in splits.items() if split.compute_statistics]
    if requested and config.statistics != statistics_source.THOSE_THAT_FIT:
        stated = "inherit" if config.statistics == "inherit" else "{from: ...}"
        raise ConfigError(
            f"splitting.splits.{requested[0]}.compute_statistics asks for statistics of this data, "
            f"and `statistics: {stated}` for those of another datastore.",
            "Remove one of the two.",
        )
    return requested


def _with_requests(plan: Plan) -> Plan:
    """Say which statistics to recompute: those asked of the remaining splits, or the usual of `train`."""
    requests = {split: request for split, request in plan.requests.items() if split in plan.splits}
    if not requests:
        if "train" not in plan.splits:
            raise ConfigError(
                "statistics are to be recomputed, but no `train` split has any time step.",
                "Define one under `splitting`, or use `statistics: inherit`.",
            )
        dims = tuple(dim for dim in (GRID, plan.time_dim) if dim in plan.dims)
        requests = {"train": StatisticsRequest(_USUAL_OPS, dims)}
    plan = replace(plan, requests=requests)
    check_requests(plan)
    return plan


def _unmeasured_columns(category: Category) -> list[int]:
    """Return the positions of the features that lack a statistic which the others have.

    One that a base only withholds is for that base's build to compute.
    """
    keys = {key for key in category.statistics if not key.is_of_statistics}
    origins = (feature.origin for feature in category.features)
    return [
        column
        for column, origin in enumerate(origins)
        if (keys - origin.keys - origin.absent.keys() if origin else keys)
    ]
