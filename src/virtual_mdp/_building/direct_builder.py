"""Building an mdp config: references, coordinates and statistics, and no copy."""

import contextlib
import datetime
import importlib.metadata
import itertools
import tempfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .._config.loading import load_config
from .._config.mdp_config import MdpConfig, entries
from .._core.digests import digest
from .._core.errors import ConfigError, VirtualMDPError, in_file, listing, warn
from .._core.process import looking_at
from .._core.tasks import Runner
from .._datastore.build_directory import INDEX, LEDGER, Build, usable_build
from .._datastore.datastore import Datastore
from .._datastore.direct_opening import DATASET, code_of, existing_copy, made_from, open_direct
from .._datastore.stored_features import with_stored
from .._datastore.write_protection import refuse_overlap_with
from .._direct.assemble import assemble, file_list
from .._direct.cropping import crop
from .._direct.parsed_config import parse
from .._direct.run_index import read_runs, write_runs
from .._direct.scanning import Scanner, renewed_testimony
from .._direct.source_files import FoundFile, find_files, find_one
from .._evidence.outline import all_features
from .._formats.file_series import FileList, SourceFile
from .._formats.mdp_dataset import open_mdp_dataset
from .._plan.plan import Plan
from .._statistics.compute import warn_of_first_difference, with_computed
from .._statistics.wanted import check_requests
from .._storage.build_files import read_build_file
from .._storage.cache import Cache
from .._storage.store_kinds import open_store
from .._storage.stores import DirectoryStore
from .._storage.urls import without_secrets
from .._writing.skeleton import notes_of, write_skeleton
from .builder import Builder, libraries
from .feature_storing import store_features
from .publishing import Workplace


class DirectBuilder(Builder):
    def __init__(self, config: MdpConfig, cache: Cache, runner: Runner) -> None:
        super().__init__(cache, runner)
        self._config = config
        self._parsed = parse(config)
        self._files = _files_of(config)
        self._interior = _interior_config(config, self._parsed)
        self._scanner = Scanner(cache, runner)

    def open(self) -> Datastore:
        return open_direct(self._config)

    def open_if_current(self) -> Datastore | None:
        config, datastore = self._config, self.open()
        build = datastore.build
        assert build is not None
        if build.ledger is None or any(
            build.manifest[key] != value for key, value in self._surroundings.items()
        ):
            return None
        lists = self._file_lists(build)
        renewed = {name: self._renewed_records(lists[name], found) for name, found in self._files.items()}
        if None in renewed.values():
            return None
        for name in build.manifest["index"]:
            read_build_file(build.directory / INDEX / name, config.path)
        for name, records in renewed.items():
            if records and records != lists[name].records:
                with contextlib.suppress(OSError):
                    lists[name].write(records)
        measured = read_runs(datastore.plan, config, build.directory / INDEX, uncropped=True)
        return datastore if self._confirm(build, all_features(measured), {}) else None

    def _file_lists(self, build: Build) -> dict[str, FileList]:
        return {name: file_list(self._config, name, build.directory / INDEX) for name in self._files}

    def _renewed_records(self, listed: FileList, found: list[FoundFile]) -> list[SourceFile] | None:
        """The build's records with the files' present stamps; None if a new scan might differ."""
        if [record[:2] for record in listed.records] != [file.record[:2] for file in found]:
            return None

        def renewed(number: int) -> SourceFile | None:
            testimony = renewed_testimony(listed[number].testimony or {}, found[number], listed.options)
            return found[number].record._replace(testimony=testimony) if testimony else None

        records = list(itertools.takewhile(bool, looking_at(renewed, range(len(found)))))
        return [record for record in records if record] if len(records) == len(found) else None

    @cached_property
    def _interior_plan(self) -> Plan | None:
        return _plan_of(self._interior, self._scanner) if self._interior else None

    @property
    def _surroundings(self) -> dict[str, Any]:
        """What the result depends on besides the config, the sources and the code of its functions."""
        interior = self._interior_plan
        return {
            "interior": self._interior and digest(self._interior.recipe),
            "interior_grid": interior and interior.grid.digest,
            "mdp": importlib.metadata.version("mllam-data-prep"),
        }

    def _previous_records(self, previous: Build | None) -> dict[str, list[SourceFile]]:
        """By input, the files of a previous build of this very config."""
        if previous is None or digest(previous.manifest["made_from"]) != digest(made_from(self._config)):
            return {}
        try:
            return {name: listed.records for name, listed in self._file_lists(previous).items()}
        except VirtualMDPError:
            return {}

    def _fingerprint(self, previous: Build | None) -> str:
        """It follows from the config and the sources' stamps, and stays while the previous build's fit."""
        interior, then = self._surroundings["interior"], self._previous_records(previous)
        now = {name: [file.record for file in found] for name, found in self._files.items()}
        if previous and then and previous.manifest["interior"] == interior:
            pairs = (pair for name in now for pair in itertools.zip_longest(then[name], now[name]))
            if all(
                old and new and old.path == new.path and old.stamp.matches(new.stamp) for old, new in pairs
            ):
                return str(previous.manifest["fingerprint"])
        files = {name: [record[:4] for record in records] for name, records in now.items()}
        return f"v1-{digest(made_from(self._config), files, interior)[:16]}"

    def check(self) -> None:
        config = self._config
        sources = (file.location for found in self._files.values() for file in found)
        refuse_overlap_with(config.build_path, sources, "build_path")
        then = self._previous_records(usable_build(config.build_path, config.path))
        found = {name: {file.record.path for file in files} for name, files in self._files.items()}
        if gone := [record.path for name in then for record in then[name] if record.path not in found[name]]:
            warn(
                f"{config.path}: sources of the previous build are gone, and left out: "
                f"{listing(dict.fromkeys(gone), most=5)}."
            )
        if copy := existing_copy(config):
            warn(f"{config.path}: {copy} exists, and is what opens until it is moved or deleted.")

    def write(self, workplace: Workplace) -> dict[str, Any]:
        import mllam_data_prep

        config, parsed, directory = self._config, self._parsed, workplace.directory
        whole = assemble(config, parsed, self._files, self._scanner, directory / INDEX)
        check_requests(whole)
        like_mdp = config.keys.statistics == "recompute_like_mdp"
        if "statistics" not in config.document and any(
            request.mdp_differs for request in whole.requests.values()
        ):
            warn_of_first_difference(config.path, "mdp's")
        columns = {name: list(range(len(category.features))) for name, category in whole.categories.items()}
        survey = self._survey(all_features(whole), workplace.previous)
        if self._interior_plan:
            # As in mdp, the statistics are of the whole grid.
            measured = with_computed(whole, columns, like_mdp, survey)
            plan = crop(measured, self._interior_plan, parsed.output.domain_cropping)
            stored_entries, _ = store_features(plan, workplace, survey)
        else:
            stored_entries, stored = store_features(whole, workplace, survey)
            plan = _with_statistics_of(
                whole, with_computed(with_stored(whole, stored), columns, like_mdp, survey)
            )
        survey.write_ledger(directory / LEDGER)
        attrs = {
            "schema_version": parsed.schema_version,
            "dataset_version": parsed.dataset_version,
            "created_on": datetime.datetime.now().replace(microsecond=0).isoformat(),
            "created_with": "virtual-mdp, as a direct datastore",
            "mdp_version": f"v{mllam_data_prep.__version__}",
            "creation_config": replace(parsed, extra=without_secrets(parsed.extra)).to_yaml(),
        }
        plan = replace(plan, coords=plan.coords.assign_attrs(attrs))
        fingerprint = self._fingerprint(workplace.previous)
        write_runs(plan, whole if self._interior else None, directory / INDEX)
        write_skeleton(plan, notes_of(plan, fingerprint), directory / DATASET, None)
        return {
            "made_from": made_from(config),
            "fingerprint": fingerprint,
            "source_files": {name: len(found) for name, found in self._files.items()},
            **self._surroundings,
            "code": code_of(config),
            "libraries": libraries(all_features(whole), survey),
            "index": sorted(path.name for path in (directory / INDEX).iterdir()),
            "stored": stored_entries,
            "checksum": open_mdp_dataset(DirectoryStore(str(directory / DATASET), {})).fingerprint,
        }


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
            f"{key} is {interior.path}, which is not an mdp config.", "Name the interior dataset's."
        )
    return interior


def _plan_of(config: MdpConfig, scanner: Scanner, chain: tuple[Path, ...] = ()) -> Plan:
    """An interior dataset, of which only the grid matters. It needs no build and no copy."""
    with in_file(config.path):
        if copy := existing_copy(config):
            return open_mdp_dataset(open_store(str(copy), {}), config.document).plan
        if config.path.resolve() in chain:
            raise ConfigError(
                "output.domain_cropping leads back to this file, in a cycle.",
                "Name another interior dataset.",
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
