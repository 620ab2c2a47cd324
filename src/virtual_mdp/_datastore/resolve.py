"""Opening any config or dataset, with all the bases below it. Nothing is written."""

from collections.abc import Hashable

from .._config.loading import Config, reference_to
from .._config.mdp_config import MdpConfig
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


class _OpeningWalk:
    """A walk from one config down to its data, which opens a shared base only once."""

    def __init__(self) -> None:
        self._opened: dict[Hashable, Datastore] = {}

    def open(self, config: Config, chain: Chain) -> Datastore:
        with in_file(config.entry):
            if isinstance(config, MdpConfig):
                return open_direct(config)
            bases = {link.key: self._base(link, (*chain, link)) for link in links_of(config, chain)}
            return open_virtual(views.draft(config, bases))

    def _base(self, link: BaseLink, chain: Chain) -> Datastore:
        if link.identity not in self._opened:
            with link.explaining_missing_build():
                target = link.follow()
                base = target if isinstance(target, Datastore) else self.open(target, chain)
            self._opened[link.identity] = base
        return link.checked(self._opened[link.identity])
