"""An opened datastore: its Plan, and where that came from."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .._config.loading import Config
from .._config.mdp_config import MdpConfig
from .._core.digests import digest
from .._core.errors import listing, warn
from .._formats.mdp_dataset import MdpDataset
from .._plan.notes import LINEAGE_ATTRIBUTE
from .._plan.plan import Plan
from .._plan.statistic_origins import Caveat
from .._statistics.suitability import caveats, recompute_key
from .build_directory import POINTER, Build


@dataclass(frozen=True, eq=False)
class Datastore:
    name: str  # of its config, or else of its data
    kind: str  # dataset, view, derived or direct
    plan: Plan
    fingerprint: str
    lineage: tuple[Mapping[str, Any], ...]  # the oldest first, itself last
    home: Path | None  # the directory in which its grid was last changed; graphs go there
    own_grid: bool = False  # not the grid of the graphs that lie in `home` itself
    n_boundary_points: int | None = None
    config: Config | None = None
    bases: tuple["Datastore", ...] = ()
    dataset: MdpDataset | None = None
    build: Build | None = None
    #: Caveats about the statistics that a config has accepted, and whether they still deserve a warning.
    accepted: Mapping[Caveat, bool] = field(default_factory=dict)

    def family(self) -> Iterator["Datastore"]:
        """Itself and all that it is made from, each once."""
        seen, waiting = {self}, [self]
        while waiting:
            yield (current := waiting.pop())
            waiting += [base for base in current.bases if base not in seen]
            seen.update(current.bases)

    @cached_property
    def revision(self) -> str:
        """Changes when a dataset's metadata is written or a build is replaced, whatever the values."""
        anchor = self.dataset and self.dataset.group.anchor
        stamp = anchor and anchor[1][:3]
        build = self.build and self.build.directory.name
        return digest(self.fingerprint, stamp, build, [base.revision for base in self.bases])

    @property
    def described_plan(self) -> Plan:
        """The Plan with the lineage among its attributes."""
        coords = self.plan.coords.assign_attrs({LINEAGE_ATTRIBUTE: json.dumps(self.lineage)})
        return replace(self.plan, coords=coords)

    def caveats(self) -> list[Caveat]:
        return [caveat for caveat in caveats(self.plan) if self.accepted.get(caveat, True)]

    def warnings(self) -> list[str]:
        found = []
        if own := self.caveats():
            found.append(
                f"{self.name}: the inherited statistics no longer describe the data: "
                f"{'; '.join(caveat.text for caveat in own)}. "
                f"Set `statistics: {recompute_key(self.plan)}` and run `vmdp build`."
            )
        found += filter(None, (member._shadowing for member in self.family()))
        if gaps := self.plan.gap_texts():
            found.append(
                f"{self.name} has {'a gap' if len(gaps) == 1 else f'{len(gaps)} gaps'} in time: "
                f"{listing(gaps, most=5)}. "
                "Recomputed statistics and `vmdp lam train_model` never step across one; other readers may."
            )
        return found

    @property
    def _shadowing(self) -> str | None:
        config = self.config
        if not (self.dataset and isinstance(config, MdpConfig) and (config.build_path / POINTER).exists()):
            return None
        return (
            f"{self.name}: {self.dataset.group.store.name} is opened in place of the direct datastore "
            f"{config.build_path}, whose values and statistics may differ. Move or delete one of the two."
        )

    def warn(self) -> "Datastore":
        for message in self.warnings():
            warn(message)
        return self
