"""Opening any config or dataset, with all the bases below it. Nothing is written."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from .._config.lam_entries import SINGLE, LamEntry, split_address
from .._config.loading import Config, reference_to, several_entries
from .._config.mdp_config import MdpConfig
from .._config.virtual_config import FOR_THE_GRID, WITHOUT_DATA, VirtualConfig
from .._core.errors import ConfigError, in_file, listing, warn
from .._statistics.inheritance import withhold_misfits
from . import views
from .base_links import BaseLink, Chain, follow_reference, links_of, require_data
from .datastore import Datastore
from .direct_opening import open_direct
from .drafts import Draft
from .virtual_opening import open_virtual


def open_datastore(given: object) -> Datastore:
    """`given` is the path of any config or dataset. The caller decides whether to call `Datastore.warn`."""
    reference = reference_to(given)
    if several := several_entries(reference):
        entry, datastore = open_interior(several)
        others = listing(f"{other.key} ({other.address})" for other in several if other is not entry)
        warn(f"{reference.name}: this is only {entry.key}, which has the state, and not {others}.")
        return datastore
    target = follow_reference(reference)
    datastore = target if isinstance(target, Datastore) else open_config(target)
    require_data(datastore, reference)
    if datastore.dataset and datastore.dataset.notes:
        # An export of virtual-mdp 0.1 may hold statistics that do not fit. A view settles those itself.
        plan = datastore.plan
        return replace(datastore, plan=withhold_misfits(plan, views.has_statistics_like_mdp(plan)).plan)
    return datastore


def open_interior(entries: Sequence[LamEntry]) -> tuple[LamEntry, Datastore]:
    """Open the one among a neural-lam config's datastores that is not a boundary."""
    if len(entries) == 1 or entries[0].key == SINGLE:
        return entries[0], open_datastore(entries[0].address)
    opened = [(entry, open_datastore(entry.address)) for entry in entries]
    with_state = [pair for pair in opened if "state" in pair[1].plan.categories]
    if len(with_state) != 1:
        raise ConfigError(
            f"{len(with_state)} of its datastores have a state, and just one may.",
            "Move a boundary's features to `forcing` with `categories`, or choose one datastore, as "
            f"{entries[0].address.name}.",
            where=split_address(entries[0].address)[0],
        )
    return with_state[0]


def open_config(config: Config) -> Datastore:
    """Open a config that is already loaded. For an mdp config, this gives its direct datastore."""
    return _OpeningWalk().open(config, ())


def draft_config(config: VirtualConfig) -> Draft:
    """Work out all of a config but its own build. Its bases need theirs."""
    return _OpeningWalk().draft(config, ())


def open_for_its_grid(link: BaseLink, chain: Chain) -> Datastore:
    """`chain` ends in `link`. No virtual config on the way needs its build."""
    return _OpeningWalk().base(link, chain)


class _OpeningWalk:
    """A walk from one config down to its data, which opens a shared base only once."""

    def __init__(self) -> None:
        self._opened: dict[Hashable, Datastore] = {}

    def open(self, config: Config, chain: Chain) -> Datastore:
        with in_file(config.entry):
            if isinstance(config, MdpConfig):
                return open_direct(config)
            return open_virtual(self.draft(config, chain), _leads_to_a_grid(chain))

    def draft(self, config: VirtualConfig, chain: Chain) -> Draft:
        bases = {link.key: self.base(link, (*chain, link)) for link in links_of(config, chain)}
        return views.draft(config, bases)

    def base(self, link: BaseLink, chain: Chain) -> Datastore:
        identity = link.identity, _leads_to_a_grid(chain)
        if identity not in self._opened:
            # A dataset is the same whatever it is opened for.
            base = self._opened.get((link.identity, not identity[1]))
            if base is None or base.kind != "dataset":
                with link.explaining_missing_build():
                    target = link.follow()
                    base = target if isinstance(target, Datastore) else self.open(target, chain)
            self._opened[identity] = base
        return link.checked(self._opened[identity])


def _leads_to_a_grid(chain: Chain) -> bool:
    """A config that borrows statistics cannot be drafted without them, even for its grid."""
    return next((link.key in FOR_THE_GRID for link in reversed(chain) if link.key in WITHOUT_DATA), False)
