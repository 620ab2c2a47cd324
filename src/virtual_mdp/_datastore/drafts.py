"""A virtual datastore as its config and bases define it, before its build is looked at."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from .._config.references import BASE, Use
from .._core.digests import digest
from .._core.errors import listing
from .._core.function_lookup import code_digest
from .._evidence.outline import plan_outline
from .._plan.plan import Plan
from .._plan.statistic_origins import Caveat
from .._statistics.inheritance import Withheld
from .._storage.urls import without_secrets
from .._views.step import top_key
from .._views.steps import derived_features
from .._views.virtual_config import VirtualConfig
from .builds.manifest import LineageEntry, MadeFrom
from .datastore import Datastore, DatastoreKind


@dataclass(frozen=True)
class Draft:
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
    #: What speaks against statistics that the config keeps on purpose.
    overruled: frozenset[Caveat] = frozenset()

    @property
    def base(self) -> Datastore:
        return self.bases[BASE]

    @property
    def series(self) -> list[Plan]:
        """The Plans of the base and of all that `concat` adds to it."""
        return [base.plan for key, base in self.bases.items() if top_key(key) in (BASE, "concat")]

    @property
    def made_from(self) -> MadeFrom:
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
    def outline(self) -> str:
        """A hash of what the build has to read and compute."""
        parts = [plan_outline(self.plan), self.unmeasured, self.like_mdp and bool(self.unmeasured)]
        # The recipe is the same with `statistics: inherit` as without, so only this tells their builds apart.
        withheld = {
            key.variable_name(name): list(columns)
            for name, by_key in self.withheld.items()
            for key, columns in by_key.items()
        }
        return digest(*parts, withheld, self.like_mdp) if withheld else digest(*parts)

    @property
    def revisions(self) -> dict[str, str]:
        """The revisions of the bases whose data it reads."""
        return {key: self.bases[key].revision for key in self.config.keys_for(Use.VALUES)}

    @property
    def needed_for(self) -> str | None:
        """What it cannot be opened without a build for, in words for a message, or else None."""
        if self.config.recomputes_statistics:
            return f"`statistics: {self.config.statistics}`"
        if self.unmeasured:
            names = (
                self.plan.categories[category].features[column].name
                for category, columns in self.unmeasured.items()
                for column in columns
            )
            return f"the statistics of {listing(names)}"
        stored = [feature.name for _, feature in self.plan.features() if feature.store]
        return f"storing {listing(stored)}" if stored else None

    @property
    def kind(self) -> DatastoreKind:
        return "derived" if self.needed_for or self.withheld else "view"

    @property
    def fingerprint(self) -> str:
        return f"v1-{digest(self.made_from)[:16]}"

    @property
    def lineage(self) -> tuple[LineageEntry, ...]:
        """The entries of its bases, with a shared one only once, and then its own."""
        earlier = {digest(entry): entry for base in self.bases.values() for entry in base.lineage}
        entry = {
            "kind": self.kind,
            "config": str(self.config.entry),
            "fingerprint": self.fingerprint,
            "bases": self._base_fingerprints,
            **without_secrets(self.config.recipe),
        }
        return (*earlier.values(), entry)
