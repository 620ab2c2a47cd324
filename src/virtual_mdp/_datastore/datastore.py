"""An opened datastore, which is a Plan together with where it came from."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeAlias

from .._config.loading import Config
from .._config.mdp_config import MdpConfig
from .._config.virtual_config import BaseReference, VirtualConfig
from .._core.digests import digest
from .._core.errors import listing, warn
from .._formats.base_kind import OpenedBase
from .._plan.notes import LINEAGE_ATTRIBUTE
from .._plan.plan import Plan
from .._plan.statistic_origins import Caveat
from .._statistics.suitability import caveats, recompute_key
from .build_directory import POINTER, Build
from .manifest import LineageEntry

DatastoreKind: TypeAlias = Literal["dataset", "view", "derived", "direct"]


@dataclass(frozen=True, eq=False)
class Datastore:
    """What opening gives. Its kind decides which of the optional parts it has.

    - A `dataset` holds its own values. It has `dataset`, and `config` if an mdp config led to it.
    - A `view` is a virtual config that needs no build. It has `config` and `bases`.
    - A `derived` one is a virtual config that needs a build. It has `config`, `bases` and, unless
      it was opened only for its grid, `build`.
    - A `direct` one is an mdp config whose sources are read in place. It has `config` and `build`.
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
    #: Caveats about the statistics that a config has accepted, and whether they still deserve a warning.
    accepted: Mapping[Caveat, bool] = field(default_factory=dict)

    def family(self) -> Iterator["Datastore"]:
        """Yield this datastore and all that it is made from, each once."""
        seen, waiting = {self}, [self]
        while waiting:
            current = waiting.pop()
            yield current
            waiting += [base for base in current.bases if base not in seen]
            seen.update(current.bases)

    @property
    def graph_home(self) -> Path:
        return self.graph_path or self.home or Path.cwd()

    @cached_property
    def revision(self) -> str:
        """A hash that changes when a dataset's metadata is written or a build is replaced.

        It says nothing of the values, which may be the same afterwards.
        """
        root = self.dataset.root_stamp if self.dataset else None
        stamp = root and (root.size, root.version, root.inode)
        build = self.build.directory.name if self.build else None
        return digest(self.fingerprint, stamp, build, [base.revision for base in self.bases])

    @property
    def described_plan(self) -> Plan:
        """The Plan with the lineage among its attributes."""
        coords = self.plan.coords.assign_attrs({LINEAGE_ATTRIBUTE: json.dumps(self.lineage)})
        return replace(self.plan, coords=coords)

    @property
    def lender(self) -> str | None:
        """The datastore whose statistics it takes on purpose, by its own `statistics.from` or a base's."""
        config = self.config
        if not isinstance(config, VirtualConfig) or config.recomputes_statistics:
            return None
        return (
            config.statistics.name if isinstance(config.statistics, BaseReference) else self.bases[0].lender
        )

    @property
    def statistics_remedy(self) -> str:
        """Every message about unsuitable statistics ends in this, so that none undoes another's advice."""
        recompute = f"`statistics: {recompute_key(self.plan)}` and run `vmdp build`"
        if self.lender:
            return f"A checkpoint from {self.lender} needs them even so. For a new model, set {recompute}."
        borrow = "`statistics: {from: <the config it was trained on>}`"
        return f"Set {recompute}. To fine-tune a checkpoint, set {borrow}."

    def caveats(self) -> list[Caveat]:
        """Return the doubts about its statistics that deserve a warning."""
        return [caveat for caveat in caveats(self.plan) if self.accepted.get(caveat, True)]

    def warnings(self) -> list[str]:
        messages = []
        if doubts := self.caveats():
            messages.append(
                f"{self.name}: the inherited statistics no longer describe the data: "
                f"{'; '.join(caveat.text for caveat in doubts)}. {self.statistics_remedy}"
            )
        messages += filter(None, (member._hidden_build_warning for member in self.family()))
        if gaps := self.plan.gap_texts():
            messages.append(
                f"{self.name} has {'a gap' if len(gaps) == 1 else f'{len(gaps)} gaps'} in time: "
                f"{listing(gaps, most=5)}. "
                "Recomputed statistics and `vmdp lam train_model` never step across one; other readers may."
            )
        return messages

    @property
    def _hidden_build_warning(self) -> str | None:
        """An mdp config that has both a copy and a build opens as the copy, which may be a surprise."""
        config = self.config
        if not (self.dataset and isinstance(config, MdpConfig) and (config.build_path / POINTER).exists()):
            return None
        return (
            f"{self.name}: {self.dataset.store.name} is opened in place of the direct datastore "
            f"{config.build_path}, whose values and statistics may differ. Move or delete one of the two."
        )

    def warn(self) -> "Datastore":
        """Give its warnings, and return it."""
        for message in self.warnings():
            warn(message)
        return self
