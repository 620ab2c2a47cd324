"""Opening any config or dataset, with all the bases below it. Nothing is written."""

from collections.abc import Hashable

from .._config.loading import Config, reference_to
from .._config.mdp_config import MdpConfig
from .._config.virtual_config import FOR_THE_GRID, WITHOUT_DATA
from .._core.errors import in_file
from . import views
from .base_links import BaseLink, Chain, follow_reference, links_of, require_data
from .datastore import Datastore
from .direct_opening import open_direct
from .virtual_opening import open_virtual


def open_datastore(given: object) -> Datastore:
    """`given` is the path of any config or dataset. The caller decides whether to call `Datastore.warn`."""
    reference = reference_to(given)
    target = follow_reference(reference)
    datastore = target if isinstance(target, Datastore) else open_config(target)
    require_data(datastore, reference)
    return datastore


def open_config(config: Config) -> Datastore:
    """Open a config that is already loaded. For an mdp config, this gives its direct datastore."""
    return _OpeningWalk().open(config, ())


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
            bases = {link.key: self.base(link, (*chain, link)) for link in links_of(config, chain)}
            return open_virtual(views.draft(config, bases), _leads_to_a_grid(chain))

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
