"""One run of `vmdp build`: building a config and its bases, each only if its build is missing or stale."""

import contextlib
import sys
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

from .._anemoi.anemoi_statistics import view_to_build
from .._config.mdp_config import MdpConfig
from .._config.references import Use
from .._core import settings
from .._core.errors import BuildNeededError, ConfigError, DataError, VirtualMDPError, warn
from .._core.tasks import Runner, open_runner
from .._datastore.base_walk import Chain, Walk
from .._datastore.builds.build_directory import usable_build
from .._datastore.builds.geometry_files import GeometryFiles
from .._datastore.config_loading import load_config, reference_to
from .._datastore.copies import existing_copy
from .._datastore.datastore import Datastore, uses_statistics_of
from .._datastore.direct_opening import open_direct
from .._datastore.opening import OpeningWalk, gives_only_its_grid, open_datastore
from .._datastore.unbuilt import Unbuilt, apply_config
from .._datastore.write_protection import refuse_overlapping_build
from .._integrity.chunks.damage import DamageSearch
from .._plan.plan import all_features
from .._storage.disk.cache import Cache, open_cache
from .._views.virtual_config import Config, VirtualConfig
from . import publishing
from .builder import Builder
from .constancy import check_constancy
from .derived_builder import DerivedBuilder
from .direct_builder import DirectBuilder


class Outcome(NamedTuple):
    datastore: Datastore
    built: bool  # False if there was nothing to do
    for_anemoi: Path | None = None  # where it has put anemoi's statistics, if it had to compute them


def build(given: object, scheduler: object = None, force: bool = False, for_anemoi: bool = False) -> Outcome:
    """Bring the config `given` up to date, with its bases. `force` reaches the bases too.

    `for_anemoi` allows it to compute anemoi's statistics as well, for this config alone.
    """
    reference = reference_to(given)
    if reference.config is None:
        raise ConfigError(
            f"{reference.name} is a dataset, and only a config can be built.",
            "`vmdp init` writes one for it.",
        )
    config = load_config(reference.config, reference.document)
    if isinstance(config, MdpConfig) and config.path != reference.config and existing_copy(config):
        # A build would take the copy's place with other numbers, so only the mdp config itself asks for one.
        return Outcome(open_datastore(given), built=False)
    with open_runner(scheduler) as runner, contextlib.ExitStack() as stack:
        session = _Session(runner, force, stack)
        outcome = session.build(config)
        if for_anemoi:
            with _only_heard_if_asked_for(config):
                return outcome._replace(for_anemoi=session.build_for_anemoi(outcome.datastore))
        return outcome


@contextlib.contextmanager
def _only_heard_if_asked_for(config: Config) -> Iterator[None]:
    """Keep trouble with anemoi's statistics from failing a build, and from those who did not ask for them."""
    if settings.builds_for_anemoi():
        try:
            yield
        except VirtualMDPError as error:
            warn(f"{config.entry} gets no statistics for anemoi: {error}")
    else:
        with contextlib.suppress(Exception):
            yield


class _Session(Walk):
    """A walk from one config down to its data, which brings each base up to date before what rests on it."""

    def __init__(self, runner: Runner, force: bool, stack: contextlib.ExitStack) -> None:
        super().__init__()
        self._runner, self._force, self._stack = runner, force, stack
        self._caches: dict[Path, Cache] = {}
        self._grids = OpeningWalk()  # for the bases that only give their grid
        self._prepared: set[Hashable] = set()  # the inline ones among those
        self._changed_files: set[Path] = set()  # for which it has published a build

    def build(self, config: Config) -> Outcome:
        with config.locating_errors():
            if isinstance(config, MdpConfig):
                datastore = self._update(config, self._direct_builder(config))
            else:
                datastore = self._update(config, self._derived_builder(config, ()))
        self._withdraw_old_inline_builds(datastore)
        return Outcome(datastore, built=config.entry in self._changed_files)

    def build_for_anemoi(self, datastore: Datastore) -> Path | None:
        """Bring its statistics for anemoi up to date, if they are wanted. Return their directory if new."""
        if (view := view_to_build(datastore)) is None:
            return None
        config = view.config
        before = usable_build(config.build_path, config.entry)
        notice = (
            f"{datastore.name} is ready. Only anemoi needs the statistics that come next, which may take a "
            "pass over all its data. VMDP_ANEMOI=0 skips them."
        )
        built = self._update(
            config, DerivedBuilder(view, self._cache_for(config), self._runner), notice
        ).build
        return None if built and before and built.directory == before.directory else config.build_path

    def _withdraw_old_inline_builds(self, top: Datastore) -> None:
        """Like other old builds, they go only as new ones come, so an idle `vmdp build` harms no job."""
        for config in (member.config for member in top.family()):
            if (
                isinstance(config, VirtualConfig)
                and not config.section
                and config.entry in self._changed_files
            ):
                in_use = [each.build_path for each in config.with_those_inline()]
                publishing.withdraw_inline_builds(config.build_root, config.entry, in_use)

    def _direct_builder(self, config: MdpConfig) -> Builder:
        return DirectBuilder(config, self._cache_for(config), self._runner)

    def _derived_builder(self, config: VirtualConfig, chain: Chain) -> DerivedBuilder:
        """Bring the config's bases up to date, and apply it to them."""
        cache = self._cache_for(config)
        bases = self.bases(config, chain)
        geometry = GeometryFiles(config.build_path, is_trusted=not self._force)
        unbuilt = apply_config(config, bases, geometry)
        # The builder cannot do this: it has to run for a view too, and also when the build is current.
        if not gives_only_its_grid(chain):
            check_constancy(unbuilt, geometry, self._runner)
        _save_geometry(unbuilt, geometry)
        return DerivedBuilder(unbuilt, cache, self._runner)

    def _cache_for(self, config: Config) -> Cache:
        directory = settings.cache_directory(config.entry)
        if directory not in self._caches:
            self._caches[directory] = self._stack.enter_context(open_cache(directory, not self._force))
        return self._caches[directory]

    def base(self, chain: Chain) -> Datastore:
        """Build and open a base. One that only gives its grid is just opened."""
        if not gives_only_its_grid(chain):
            return super().base(chain)
        link = chain[-1]
        # Nobody else could keep the geometry of an inline config, or build a lender that stands in it.
        if link.inline and link.identity not in self._prepared:
            self._prepared.add(link.identity)
            with link.inline.locating_errors():
                if isinstance(link.inline, MdpConfig):
                    self._update(link.inline, self._direct_builder(link.inline))
                else:
                    self._derived_builder(link.inline, chain)
        return self._grids.base(chain)

    def may_lack_its_build(self, chain: Chain) -> bool:
        """Tell whether a base may stay unbuilt, since neither a borrower nor the top uses its statistics."""
        for link in reversed(chain):
            if link.reference.use is Use.STATISTICS:
                return False
            if not uses_statistics_of(link.config, link.key):
                return True
        return False

    def open_base(self, config: Config, chain: Chain) -> Datastore:
        with config.locating_errors():
            if isinstance(config, MdpConfig):
                if config.entry == chain[0].config.entry:
                    return self._update(config, self._direct_builder(config))
                # Making this builder looks for the sources, which may already fail.
                return _or_last_build(
                    config,
                    update=lambda: self._update(config, self._direct_builder(config)),
                    open_last=lambda: open_direct(config),
                )
            # This stays outside `_or_last_build`, since each of its own bases has had that fallback.
            builder = self._derived_builder(config, chain)
            if builder.is_optional and self.may_lack_its_build(chain):
                # Nothing would use what a first build computes, and that may take a pass over far more data.
                unbuilt = builder.open()
                # No command but this could mend the stale build of an inline config.
                if unbuilt.build is None and not (config.section and unbuilt.staleness):
                    return unbuilt
            if config.entry == chain[0].config.entry:
                return self._update(config, builder)
            return _or_last_build(
                config, update=lambda: self._update(config, builder), open_last=builder.open
            )

    def _update(self, config: Config, builder: Builder, notice: str = "") -> Datastore:
        """Build one config, unless it needs no build or its build is current. `notice` is shown first."""
        if not builder.is_needed:
            return builder.open()
        root = config.build_path
        build_before_lock = usable_build(root, config.entry)
        if datastore := self._open_if_current(builder):
            return datastore
        builder.check()
        with publishing.writer_lock(config.build_root):
            # Another process may have built it while this one waited.
            was_replaced = usable_build(root, config.entry) != build_before_lock
            if was_replaced and (datastore := self._open_if_current(builder)):
                return datastore
            if notice:
                print(notice, file=sys.stderr)
            publishing.publish_new_build(root, config.entry, builder.write)
            self._changed_files.add(config.entry)
            self._grids = OpeningWalk()
            return builder.open()

    def _open_if_current(self, builder: Builder) -> Datastore | None:
        if self._force:
            return None
        try:
            return builder.open_if_current()
        except (BuildNeededError, DataError):
            # If the damage is in the data and not in the build, building runs into it again and names it.
            return None


def _save_geometry(unbuilt: Unbuilt, geometry: GeometryFiles) -> None:
    """Store the geometry that was worked out. It only speeds up opening, so failing to is just a warning."""
    if not geometry.unsaved:
        return
    config = unbuilt.config
    refuse_overlapping_build(config, unbuilt.bases.values())
    try:
        with publishing.writer_lock(config.build_root):
            geometry.save()
    except VirtualMDPError as error:
        warn(f"{config.name} will work out its geometry at every opening: {error}")


def _or_last_build(
    config: Config, update: Callable[[], Datastore], open_last: Callable[[], Datastore]
) -> Datastore:
    """Update a base or, if that fails, use its last build with a warning, provided that it is sound.

    A base may be a colleague's, or have sources that are out of reach from here.
    """
    try:
        return update()
    except VirtualMDPError as error:
        datastore = _open_if_sound(open_last)
        if datastore is None:
            raise
        warn(f"{config.entry} is used as it was last built, since it cannot be built again: {error}")
        return datastore


def _open_if_sound(open_last: Callable[[], Datastore]) -> Datastore | None:
    with contextlib.suppress(VirtualMDPError):
        datastore = open_last()
        has_its_build = datastore.build or datastore.kind == "view"
        if has_its_build and not any(DamageSearch("stamps").damage(all_features(datastore.plan))):
            return datastore
    return None
