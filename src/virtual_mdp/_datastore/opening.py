"""Opening any config or dataset, with all the bases below it. Nothing is written."""

from collections.abc import Sequence
from dataclasses import replace

from .._config.lam_entries import SINGLE, LamEntry, split_address
from .._config.mdp_config import MdpConfig
from .._config.references import Use
from .._core.errors import BuildNeededError, ConfigError, listing, warn
from .._statistics.inheritance import withhold_misfits
from .._statistics.suitability import has_statistics_like_mdp
from .._views.virtual_config import Config
from .base_walk import Chain, Walk, follow_reference, require_data
from .config_loading import document_of, reference_to, several_entries
from .datastore import Datastore
from .direct_opening import open_direct
from .unbuilt import apply_config
from .virtual_opening import open_virtual


def open_datastore(given: object, walk: Walk | None = None) -> Datastore:
    """Open a config, a dataset or a mapping. Most warnings are left to `Datastore.warn`."""
    reference = reference_to(given)
    document = document_of(reference)
    if several := several_entries(reference, document):
        entry, datastore = open_interior(several)
        others = listing(f"{other.key} ({other.address})" for other in several if other is not entry)
        warn(f"{reference.name}: this is only {entry.key}, which has the state, and not {others}.")
        return datastore
    target = follow_reference(reference, document=document)
    datastore = target if isinstance(target, Datastore) else (walk or OpeningWalk()).open_base(target, ())
    require_data(datastore, reference)
    if datastore.dataset and datastore.dataset.notes:
        # An export of virtual-mdp 0.1 may hold statistics that do not fit. A view settles those itself.
        plan = datastore.plan
        return replace(datastore, plan=withhold_misfits(plan, has_statistics_like_mdp(plan)).plan)
    return datastore


def open_for_its_values(given: object) -> Datastore:
    """Open it even if a virtual config is not built yet. It then lacks what that build would compute."""
    try:
        return open_datastore(given)
    except BuildNeededError:
        return open_datastore(given, _WalkWithoutBuilds())


def open_interior(entries: Sequence[LamEntry]) -> tuple[LamEntry, Datastore]:
    """Open the datastore of a neural-lam config that has the state, as opposed to its boundaries."""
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
    return OpeningWalk().open_base(config, ())


class OpeningWalk(Walk):
    """Opens each base as it was last built."""

    def open_base(self, config: Config, chain: Chain) -> Datastore:
        with config.locating_errors():
            if isinstance(config, MdpConfig):
                return open_direct(config)
            unbuilt = apply_config(config, self.bases(config, chain))
            return open_virtual(unbuilt, only_grid=self.may_lack_its_build(chain))

    def may_lack_its_build(self, chain: Chain) -> bool:
        return gives_only_its_grid(chain)


class _WalkWithoutBuilds(OpeningWalk):
    def may_lack_its_build(self, chain: Chain) -> bool:
        return True


def gives_only_its_grid(chain: Chain) -> bool:
    """Tell that of the base at the end of `chain`. A config that borrows statistics always needs those."""
    uses = (link.reference.use for link in reversed(chain))
    return next((use is Use.GRID for use in uses if Use.VALUES not in use), False)
