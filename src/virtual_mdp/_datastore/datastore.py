"""An opened datastore, which is a Plan together with where it came from."""

import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from .._config.references import BASE, Use
from .._core.arrays import Array
from .._core.digests import digest
from .._core.errors import BuildNeededError, StaleBuildError, UnsuitableStatisticsError, listing, warn
from .._core.text import build_text, command_text, jsonable
from .._formats.bases.base_kind import OpenedBase
from .._plan.gap_spans import gap_spans, overlap, spans_between
from .._plan.notes import GRID_ATTRIBUTE, LINEAGE_ATTRIBUTE
from .._plan.plan import Plan
from .._plan.statistic_origins import Caveat
from .._statistics.inheritance import absences
from .._statistics.suitability import caveats, mixed_conventions, recompute_key
from .._storage.urls import without_secrets
from .._views.step import top_key
from .._views.virtual_config import Config, VirtualConfig
from .builds.build_directory import Build
from .builds.manifest import LineageEntry

DatastoreKind: TypeAlias = Literal["dataset", "view", "derived", "direct", "checkpoint"]


@dataclass(frozen=True, eq=False)
class Datastore:
    """What opening gives. Its kind decides which of the optional parts it has.

    - A `dataset` holds its own values. It has `dataset`, and `config` if an mdp config led to it.
    - A `view` is a virtual config that needs no build. It has `config` and `bases`.
    - A `derived` one is a virtual config that has work for a build. It has `config` and `bases`. It has
      `build` too, unless it was opened only for its grid, or without the statistics that it withholds.
    - A `direct` one is an mdp config whose sources are read in place. It has `config` and `build`.
    - A `checkpoint` only lends its statistics, and has no optional part.
    """

    name: str  # the path of its config, or else of its data
    kind: DatastoreKind
    plan: Plan
    fingerprint: str
    lineage: tuple[LineageEntry, ...]  # from the oldest to itself
    #: The directory in which its grid was last changed. neural-lam's graphs go there.
    home: Path | None
    #: Whether its grid differs from that of the graphs that lie in `home` itself.
    own_grid: bool = False
    #: The `graph_path` of its config or of a base's, which takes the place of `home`.
    graph_path: Path | None = None
    n_boundary_points: int | None = None
    config: Config | None = None
    bases: tuple["Datastore", ...] = ()
    dataset: OpenedBase | None = None
    build: Build | None = None
    #: If it has a stale build, which it can do without, the error that says why.
    staleness: StaleBuildError | None = None
    #: What speaks against the statistics that its config, or a base's, keeps on purpose.
    overruled: frozenset[Caveat] = frozenset()

    def family(self, use: Use | None = None) -> Iterator["Datastore"]:
        """Yield this datastore and its bases at any depth, each once. With `use`, those that give it that."""
        seen, waiting = {self}, [self]
        while waiting:
            current = waiting.pop()
            yield current
            bases = current.bases_by_key(use).values()
            waiting += [base for base in bases if base not in seen]
            seen.update(bases)

    @property
    def own_builds(self) -> list[Build]:
        """Its build, and those of the configs that stand inline in its own."""
        entry = self.config and self.config.entry
        return [each.build for each in self.family() if each.build and each.build.config == entry]

    @property
    def file(self) -> str:
        """What to give to a command. For an inline config, that is the file which holds it."""
        return str(self.config.entry) if self.config else self.name

    def ancestors(self) -> Iterator["Datastore"]:
        """Yield its first base, that one's first base, and so on down to the datastore that has none."""
        if self.bases:
            yield self.bases[0]
            yield from self.bases[0].ancestors()

    def bases_by_key(self, use: Use | None = None) -> dict[str, "Datastore"]:
        """Return its bases by their keys in its config. With `use`, only those that give it that."""
        references = self.config.references if isinstance(self.config, VirtualConfig) else {}
        pairs = zip(references.items(), self.bases, strict=True)
        return {key: base for (key, reference), base in pairs if use is None or use in reference.use}

    @property
    def graph_home(self) -> Path:
        return self.graph_path or self.home or Path.cwd()

    @cached_property
    def stamp_hash(self) -> str:
        """A hash that changes when a dataset's metadata is written or a build is replaced.

        It says nothing of the values, which may be the same afterwards.
        """
        root = self.dataset.root_stamp if self.dataset else None
        stamp = root and (root.size, root.version, root.inode)
        build = self.build.directory.name if self.build else None
        return digest(self.fingerprint, stamp, build, [base.stamp_hash for base in self.bases])

    @property
    def described_plan(self) -> Plan:
        """The Plan with the lineage, and the grid's axes and projection, among its attributes."""
        grid = {"axes": self.plan.grid_axes, "projection": self.plan.extra.get("projection")}
        described = {LINEAGE_ATTRIBUTE: self.lineage, GRID_ATTRIBUTE: jsonable(without_secrets(grid))}
        coords = self.plan.coords.assign_attrs({key: json.dumps(value) for key, value in described.items()})
        return replace(self.plan, coords=coords)

    @property
    def lender(self) -> str | None:
        """The name of the datastore whose statistics it borrows, by its own `statistics.from` or a base's."""
        config = self.config
        if not isinstance(config, VirtualConfig) or config.recomputes_statistics:
            return None
        return config.lender.name if config.lender else self.bases[0].lender

    def statistics_sources(self) -> Iterator["Datastore"]:
        """Yield the datastores below it from which it inherits or borrows statistics, at any depth."""
        if isinstance(self.config, VirtualConfig):
            for key, base in self.bases_by_key().items():
                if uses_statistics_of(self.config, key):
                    yield base
                    yield from base.statistics_sources()

    @property
    def statistics_remedy(self) -> str:
        build = build_text(self.file)
        return f"For statistics of this data, set `statistics: {recompute_key(self.plan)}` and run {build}."

    def require_statistics(self, where: object = "") -> None:
        """Raise if some statistics are withheld. Whatever passes them on, or trains with them, calls this."""
        absent = absences(self.plan)
        if not absent:
            return
        reasons = "; ".join(dict.fromkeys(absence.reason for absence in absent.values()))
        cause = f"{self.name} has no {listing(absent, most=4)}, since {reasons}."
        keep = "To keep the base's statistics all the same, spell out `statistics: inherit`."
        if not all(absence.is_computable for absence in absent.values()):
            raise UnsuitableStatisticsError(
                f"{cause} With no time step in a train split, no build can compute them.",
                f"Define one under `splitting`, or borrow them with `statistics: {{from: ...}}`. {keep}",
                where=where,
            )
        if self.kind == "dataset":
            remedy = f"Write a view of it with `vmdp init`, and run `vmdp build` on that. {keep}"
            raise BuildNeededError(cause, remedy, where=where)
        for member in (self, *self.statistics_sources()):
            cause += f" {member.staleness.finding}." if member.staleness else ""
        remedy = f"Run {command_text('vmdp', 'build', self.file)} to compute them. {keep}"
        raise BuildNeededError(cause, remedy, where=where)

    def refuse_misleading_statistics(self) -> None:
        if refused := [caveat.text for caveat in self.caveats() if caveat.serious]:
            raise UnsuitableStatisticsError(
                f"the inherited statistics would mislead the training: {'; '.join(refused)}.",
                f"{self.statistics_remedy} To train with them all the same, spell out `statistics: inherit`. "
                "Each of these goes in a virtual config.",
                where=self.name,
            )

    def caveats(self) -> list[Caveat]:
        """Return the ways in which its statistics differ from those of its own data."""
        # Whoever borrows statistics knows that they are of other data.
        return [caveat for caveat in caveats(self.plan) if not self.lender or caveat in self.overruled]

    def doubts(self) -> list[Caveat]:
        """Return the caveats that deserve a warning. Statistics of just another area or period do not."""
        surprising = {*self.overruled, *mixed_conventions(self.plan)}
        return [caveat for caveat in self.caveats() if caveat.serious or caveat in surprising]

    def unintended_doubts(self) -> list[Caveat]:
        """Return the doubts that no config has accepted by spelling out its `statistics`."""
        return [caveat for caveat in self.doubts() if caveat not in self.overruled]

    @cached_property
    def is_gap_unintended(self) -> Array:
        """For each gap in time, whether it deserves a warning.

        It does not if `subsetting` made it, or if the dataset lists those time steps as missing.
        """
        config, spans = self.config, gap_spans(self.plan)
        if not isinstance(config, VirtualConfig) or not len(spans):
            return np.full(len(spans), not (self.dataset and self.dataset.declares_gaps))
        bases = self.bases_by_key(Use.VALUES)
        with_data = bases.values()
        inherited = [gap_spans(base.plan)[base.is_gap_unintended] for base in with_data]
        seams = spans_between(series_among(bases))
        is_unintended = overlap(spans, [*inherited, seams])
        if self.plan.time_dim in config.recipe.get("subsetting", ()) and "valid_times" not in config.recipe:
            return is_unintended
        # Any gap that no base has comes from another step.
        return np.asarray(is_unintended | ~overlap(spans, [gap_spans(base.plan) for base in with_data]))

    def warnings(self) -> list[str]:
        """List the warnings about its statistics and gaps, also about statistics that a config asks for."""
        return [*self._statistics_warnings(self.doubts()), *self._gap_warnings()]

    def warn(self, of_gaps: bool = True) -> "Datastore":
        """Warn of doubtful statistics and gaps that no config asks for. Return the datastore."""
        messages = self._statistics_warnings(self.unintended_doubts())
        for message in (*messages, *(self._gap_warnings() if of_gaps else ())):
            warn(message)
        return self

    def _statistics_warnings(self, doubts: list[Caveat]) -> Iterator[str]:
        if doubts:
            yield (
                f"{self.name}: the inherited statistics no longer describe the data: "
                f"{'; '.join(caveat.text for caveat in doubts)}. {self.statistics_remedy}"
            )

    def _gap_warnings(self) -> Iterator[str]:
        if gaps := list(itertools.compress(self.plan.gap_texts(), self.is_gap_unintended)):
            yield (
                f"{self.name} has {'a gap' if len(gaps) == 1 else f'{len(gaps)} gaps'} in time: "
                f"{listing(gaps, most=5)}. "
                "Recomputed statistics and `vmdp lam train_model` never step across one; other readers may."
            )


def series_among(bases: Mapping[str, Datastore]) -> list[Plan]:
    """Return the Plans of the base and of all that `concat` adds to it. `bases` come by their keys."""
    return [base.plan for key, base in bases.items() if top_key(key) in (BASE, "concat")]


def uses_statistics_of(config: VirtualConfig, key: str) -> bool:
    """Tell whether a config serves statistics of the datastore that it names under `key`."""
    reference = config.references[key]
    if config.lender:
        return reference is config.lender
    return Use.STATISTICS in reference.use and not config.recomputes_statistics
