"""Building an mdp config: references, coordinates and statistics, and no copy."""

import datetime
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._config.loading import load_config
from .._config.mdp import MdpConfig, entries
from .._core import settings
from .._core.arrays import digest
from .._core.errors import ConfigError, in_file, listing, warn
from .._core.tasks import Runner
from .._direct.assemble import assemble, file_list
from .._direct.config import parse
from .._direct.cropping import crop
from .._direct.files import FoundFile, find_files, find_one
from .._direct.references import write_runs
from .._direct.scanning import Scanner
from .._plan.plan import Plan
from .._sources.mdp_dataset import open_mdp_dataset
from .._sources.series import verify_index
from .._statistics.cache import MomentsCache
from .._statistics.compute import warn_of_first_difference, with_computed
from .._statistics.wanted import check_requests
from .._storage.opening import open_store
from .._storage.stores import DirectoryStore
from .._storage.urls import without_secrets
from .._writing.dataset import notes_of, write_skeleton
from .builds import stale
from .datastore import Datastore
from .direct import DATASET, INDEX, made_from, open_direct
from .guard import refuse_overlap_with
from .stored import require_whole, store_features, with_stored


class DirectBuilder:
    def __init__(self, config: MdpConfig) -> None:
        self._config = config
        self._parsed = parse(config)
        self._files = _files_of(config)
        self._interior = _interior_config(config, self._parsed)
        self._gone: list[str] = []

    def open(self) -> Datastore:
        """The current build, if it is also up to date with the sources."""
        config, datastore = self._config, open_direct(self._config)
        build = datastore.build
        assert build is not None
        self._gone = []
        changed = build.manifest["interior"] != self._interior_digest
        for name, found in self._files.items():
            listed = file_list(config, name, build.directory / INDEX)
            known = {listed[number].path: listed[number].stamp for number in range(len(listed))}
            now = {file.record.path: file.record.stamp for file in found}
            self._gone += [path for path in known if path not in now]
            changed |= known.keys() != now.keys() or any(not known[path].matches(now[path]) for path in now)
        if changed:
            raise stale(config.path, "its sources changed")
        verify_index(build.directory / INDEX, build.manifest["index"], config.path)
        require_whole(build, config.path)
        return datastore

    def check(self) -> None:
        config = self._config
        sources = (file.location for found in self._files.values() for file in found)
        refuse_overlap_with(config.build_path, sources, "build_path")
        if self._gone:
            warn(
                f"{config.path}: sources of the previous build are gone, and left out: "
                f"{listing(dict.fromkeys(self._gone), most=5)}."
            )
        if copy := next((path for path in config.dataset_paths if path.exists()), None):
            warn(f"{config.path}: {copy} exists, and is what opens until it is moved or deleted.")

    def write(self, directory: Path, runner: Runner) -> dict[str, Any]:
        import mllam_data_prep

        config, parsed = self._config, self._parsed
        cache = settings.cache_directory(config.path)
        scanner = Scanner(cache, runner)
        whole = assemble(config, parsed, self._files, scanner, directory / INDEX)
        check_requests(whole)
        like_mdp = config.keys.statistics == "recompute_like_mdp"
        if "statistics" not in config.document and any(
            request.mdp_differs for request in whole.requests.values()
        ):
            warn_of_first_difference(config.path, "mdp's")
        columns = {name: list(range(len(category.features))) for name, category in whole.categories.items()}
        if self._interior:
            # As in mdp, the statistics are of the whole grid.
            whole = with_computed(whole, columns, like_mdp, MomentsCache(cache), runner)
            plan = crop(whole, _plan_of(self._interior, scanner), parsed.output.domain_cropping)
            stored = store_features(plan, directory.parent, runner)
        else:
            stored = store_features(whole, directory.parent, runner)
            measured = with_computed(
                with_stored(whole, directory.parent, stored), columns, like_mdp, MomentsCache(cache), runner
            )
            plan = _with_statistics_of(whole, measured)
        attrs = {
            "schema_version": parsed.schema_version,
            "dataset_version": parsed.dataset_version,
            "created_on": datetime.datetime.now().replace(microsecond=0).isoformat(),
            "created_with": "virtual-mdp, as a direct datastore",
            "mdp_version": f"v{mllam_data_prep.__version__}",
            "creation_config": replace(parsed, extra=without_secrets(parsed.extra)).to_yaml(),
        }
        plan = replace(plan, coords=plan.coords.assign_attrs(attrs))
        files = {name: [file.record[:-1] for file in found] for name, found in self._files.items()}
        fingerprint = f"v1-{digest(made_from(config), files, self._interior_digest)[:16]}"
        write_runs(plan, directory / INDEX)
        write_skeleton(plan, notes_of(plan, fingerprint), directory / DATASET, None)
        return {
            "made_from": made_from(config),
            "fingerprint": fingerprint,
            "source_files": {name: len(found) for name, found in self._files.items()},
            "interior": self._interior_digest,
            "index": sorted(path.name for path in (directory / INDEX).iterdir()),
            "stored": stored,
            "checksum": open_mdp_dataset(DirectoryStore(str(directory / DATASET), {})).fingerprint,
        }

    @property
    def _interior_digest(self) -> str | None:
        return digest(self._interior.recipe) if self._interior else None


def _with_statistics_of(plan: Plan, measured: Plan) -> Plan:
    for name, category in plan.categories.items():
        other = measured.categories[name]
        features = tuple(
            replace(one, origin=twin.origin)
            for one, twin in zip(category.features, other.features, strict=True)
        )
        plan = plan.with_category(replace(category, features=features, statistics=other.statistics))
    return plan


def _files_of(config: MdpConfig) -> dict[str, list[FoundFile]]:
    return {name: find_files(config, name) for name in entries(config.document, "inputs")}


def _interior_config(config: MdpConfig, parsed: Any) -> MdpConfig | None:
    if parsed.output.domain_cropping is None:
        return None
    key = "output.domain_cropping.interior_dataset_config_path"
    interior = load_config(
        Path(find_one(parsed.output.domain_cropping.interior_dataset_config_path, config, key))
    )
    if not isinstance(interior, MdpConfig):
        raise ConfigError(
            f"{key} is {interior.path}, which is not an mdp config.\nName the interior dataset's."
        )
    return interior


def _plan_of(config: MdpConfig, scanner: Scanner, chain: tuple[Path, ...] = ()) -> Plan:
    """An interior dataset, of which only the grid matters. It needs no build and no copy."""
    with in_file(config.path):
        if copy := next((path for path in config.dataset_paths if path.exists()), None):
            return open_mdp_dataset(open_store(str(copy), {}), config.document).plan
        if config.path.resolve() in chain:
            raise ConfigError(
                "output.domain_cropping leads back to this file, in a cycle.\nName another interior dataset."
            )
        parsed = parse(config)
        with tempfile.TemporaryDirectory() as directory:
            plan = assemble(config, parsed, _files_of(config), scanner, Path(directory))
        if interior := _interior_config(config, parsed):
            plan = crop(
                plan,
                _plan_of(interior, scanner, (*chain, config.path.resolve())),
                parsed.output.domain_cropping,
            )
        return plan
