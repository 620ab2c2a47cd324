"""Building an mdp config. The build holds references, coordinates and statistics, and no copy."""

import contextlib
import datetime
import gc
import importlib.metadata
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property

from .._config.mdp_config import MdpConfig
from .._core.digests import digest
from .._core.errors import BuildNeededError, ConfigError, VirtualMDPError, listing, warn
from .._core.tasks import Runner
from .._core.waiting import looking_at
from .._datastore.builds.build_directory import (
    DATASET,
    INDEX,
    LEDGER,
    Build,
    open_build_dataset,
    usable_build,
)
from .._datastore.builds.manifest import BuildContent, StoredEntry, Surroundings
from .._datastore.builds.recorded_samples import missing_sample_records, sample_records
from .._datastore.builds.stored_features import with_stored
from .._datastore.builds.unwritten_values import series_to_mask
from .._datastore.datastore import Datastore
from .._datastore.direct_opening import code_of, expanded_paths, made_from, open_direct
from .._datastore.interiors import crop, interior_config, interior_plan
from .._datastore.version_0_1.direct_checks import FOUND_RIGHT, is_in_doubt, keep_earlier_points
from .._datastore.write_protection import refuse_overlap_with, refuse_overlapping_build
from .._direct.assemble import assemble, temporary_plan
from .._direct.build_index import write_runs
from .._direct.parsed_config import parse, refuse_idle_keys
from .._direct.range_selection import input_ranges
from .._direct.sources.points_file import adopted_points
from .._direct.sources.scanning import Scanner, renewed_scan_checksum
from .._direct.sources.source_files import FoundFile, files_by_input, knowing_stamps
from .._formats.file_series import FileList, SeriesName, SourceFile
from .._integrity.chunks.working_ledger import WorkingLedger
from .._integrity.fingerprints import as_fingerprint
from .._plan.kinds.records import kind_records
from .._plan.plan import Plan, all_features
from .._statistics.compute import all_columns, with_computed, with_statistics
from .._statistics.wanted import check_requests
from .._storage.disk.build_files import read_build_file
from .._storage.disk.cache import Cache
from .._storage.urls import without_secrets
from .._writing.skeleton import notes_of, write_skeleton
from .builder import Builder, libraries
from .feature_storing import store_features
from .moved_sources import content_digest, is_of_the_same_data
from .publishing import Workplace

_MANY_FILES = 256


class DirectBuilder(Builder):
    def __init__(self, config: MdpConfig, cache: Cache, runner: Runner) -> None:
        """Check the config and look for its source files, either of which may raise."""
        super().__init__(cache, runner)
        self._config = config
        self._parsed = parse(config)
        self._files = files_by_input(config)
        self._interior = interior_config(config, self._parsed)
        self._scanner = Scanner(cache, runner)

    def open(self) -> Datastore:
        return open_direct(self._config, self._scanner)

    def open_if_current(self) -> Datastore | None:
        datastore = self.open()
        build = datastore.build
        assert build is not None
        if build.ledger is None or not build.records(self._surroundings):
            return None
        if not self._confirm_index(build):
            return None
        # The statistics are of the grid before cropping, so the ledger covers all of that.
        measured = build.index(self._config).with_runs(datastore.plan, uncropped=True)
        renewed = self._findings_on_earlier(build) if is_in_doubt(build) else {}
        if renewed is None:
            return None
        renewed |= missing_sample_records(build, measured)
        if not self._confirm(build, all_features(measured), renewed):
            return None
        return self.open() if renewed else datastore

    def _findings_on_earlier(self, build: Build) -> dict[str, object] | None:
        """Scan for what a build of 0.1 lacks. Return its new manifest entries, or None if it is wrong."""
        with temporary_plan(self._config, self._parsed, self._files, self._scanner) as whole:
            if series_to_mask(whole, self._working_ledger(all_features(whole), build)):
                return None
        return {**FOUND_RIGHT, "kinds": kind_records(whole)}

    def _confirm_index(self, build: Build) -> bool:
        """Tell whether a new scan would give the build's index. If so, write the present stamps into it."""
        file_lists = build.index(self._config).file_lists()
        renewed = {name: _renewed_records(file_lists[name], found) for name, found in self._files.items()}
        if None in renewed.values():
            return False
        # Reading a file of the index raises if it is damaged.
        for file_name in build.manifest["index"]:
            read_build_file(build.directory / INDEX / file_name, self._config.entry)
        for name, records in renewed.items():
            if records and records != file_lists[name].records:
                # If this user may not write the build, it stays usable as it is.
                with contextlib.suppress(OSError):
                    file_lists[name].write(records)
        return True

    @cached_property
    def _interior_plan(self) -> Plan | None:
        return interior_plan(self._interior, self._scanner) if self._interior else None

    @cached_property
    def _surroundings(self) -> Surroundings:
        by_input = (adopted_points(self._config, name, self._scanner) for name in self._files)
        adopted = [
            labels.values for points in by_input if points for labels in points.coords.values() if labels.ndim
        ]
        return {
            "interior": digest(self._interior.recipe) if self._interior else None,
            "interior_grid": self._interior_plan.grid.digest if self._interior_plan else None,
            "mdp": importlib.metadata.version("mllam-data-prep"),
            "coords_from": digest(*adopted) if adopted else None,
        }

    def _previous_records(self, previous: Build | None) -> dict[str, list[SourceFile]]:
        """Return the files of `previous` by input, or nothing unless it was built from this very config."""
        if previous is None or digest(previous.manifest["made_from"]) != digest(made_from(self._config)):
            return {}
        try:
            return {
                name: listed.records for name, listed in previous.index(self._config).file_lists().items()
            }
        except VirtualMDPError:
            return {}

    def _corrections(self, masked: Collection[SeriesName]) -> list[str]:
        """Name what version 0.1 did otherwise for this config. Its results must not share their name."""
        parsed = self._parsed
        keys = {
            key
            for given in parsed.inputs.values()
            for stated in input_ranges(given, parsed.output).values()
            for key, _ in stated
            if not key.startswith("coord_ranges.")
        }
        return sorted([*keys, *(series.variable for series in masked), *(["ring"] if self._interior else [])])

    def _opens(self) -> bool:
        try:
            self.open()
        except BuildNeededError:
            return False
        return True

    def _fingerprint(
        self, workplace: Workplace, plan: Plan, masked: Collection[SeriesName], content: str
    ) -> str:
        """Return the previous fingerprint if the content or the stamps are the same, else a new one."""
        previous = workplace.previous
        # The previous build has no fingerprint if the config was a virtual one then.
        if (
            previous is None
            or "fingerprint" not in previous.manifest
            or (is_in_doubt(previous) and self._corrections(masked) and (masked or not self._opens()))
        ):
            return as_fingerprint(content)
        manifest, old_records = previous.manifest, self._previous_records(previous)
        has_the_same_stamps = old_records and all(
            _same_files(old_records[name], [file.record for file in found])
            for name, found in self._files.items()
        )
        is_placed_alike = (
            manifest["interior"] == self._surroundings["interior"]
            and manifest.get("coords_from") == self._surroundings["coords_from"]
        )
        if has_the_same_stamps and is_placed_alike:
            is_kept = True
        elif "content" in manifest:
            is_kept = manifest["content"] == content
        else:
            is_kept = is_placed_alike and is_of_the_same_data(
                previous, made_from(self._config), plan, workplace.directory
            )
        return str(manifest["fingerprint"]) if is_kept else as_fingerprint(content)

    def check(self) -> None:
        config = self._config
        sources = (file.location for found in self._files.values() for file in found)
        refuse_overlap_with([config.build_path], sources, "build_path")
        refuse_overlapping_build(config, bases=())
        refuse_idle_keys(self._parsed, config)
        for name, gone in self._vanished_sources().items():
            if not config.input_keys(name).virtual:
                raise ConfigError(
                    f"sources of inputs.{name} are gone, and a new build would delete the values that the "
                    f"present one stores of them: {listing(gone, most=5)}.",
                    f"Restore them, or keep that build. To do without them, delete {config.build_path}.",
                )
            warn(
                f"{config.name}: sources of the previous build are gone, and left out: "
                f"{listing(gone, most=5)}."
            )

    def _vanished_sources(self) -> dict[str, list[str]]:
        """Return the files of the previous build that are no longer among the sources, by input."""
        previous = usable_build(self._config.build_path, self._config.entry)
        vanished = {}
        for name, records in self._previous_records(previous).items():
            present = {file.record.path for file in self._files[name]}
            if gone := [record.path for record in records if record.path not in present]:
                vanished[name] = gone
        return vanished

    def write(self, workplace: Workplace) -> BuildContent:
        has_many_files = sum(map(len, self._files.values())) >= _MANY_FILES
        with _older_objects_left_alone() if has_many_files else contextlib.nullcontext():
            return self._write(workplace)

    def _write(self, workplace: Workplace) -> BuildContent:
        config, directory = self._config, workplace.directory
        whole = assemble(config, self._parsed, self._files, self._scanner, directory / INDEX)
        check_requests(whole)
        ledger = self._working_ledger(all_features(whole), workplace.previous)
        if masked := series_to_mask(whole, ledger):
            whole = assemble(config, self._parsed, self._files, self._scanner, directory / INDEX, masked)
            ledger = self._working_ledger(all_features(whole), workplace.previous)
        if workplace.previous:
            keep_earlier_points(workplace.previous)
        plan, stored_entries = self._measure_and_store(whole, workplace, ledger)
        ledger.write(directory / LEDGER)
        plan = replace(plan, coords=plan.coords.assign_attrs(self._dataset_attrs()))
        content = digest(
            content_digest(made_from(config), whole, ledger), self._surroundings["interior_grid"]
        )
        fingerprint = self._fingerprint(workplace, plan, masked, content)
        write_runs(plan, whole if self._interior else None, directory / INDEX)
        write_skeleton(plan, notes_of(plan, fingerprint), directory / DATASET, None)
        return {
            "made_from": made_from(config),
            "fingerprint": fingerprint,
            "content": content,
            "source_files": {name: len(found) for name, found in self._files.items()},
            "interior": self._surroundings["interior"],
            "interior_grid": self._surroundings["interior_grid"],
            "mdp": self._surroundings["mdp"],
            "coords_from": self._surroundings["coords_from"],
            "code": code_of(config),
            "samples": sample_records(whole),
            "expanded_paths": expanded_paths(config),
            "libraries": libraries(all_features(whole), ledger),
            "index": sorted(path.name for path in (directory / INDEX).iterdir()),
            "stored": stored_entries,
            "checksum": open_build_dataset(directory).fingerprint,
        }

    def _measure_and_store(
        self, whole: Plan, workplace: Workplace, ledger: WorkingLedger
    ) -> tuple[Plan, dict[str, StoredEntry]]:
        """Return the Plan, cropped and with its statistics, and the entries of its stored features."""
        like_mdp = self._config.keys.statistics == "recompute_like_mdp"
        if self._interior_plan:
            # As in mdp, the statistics are of the whole grid.
            measured = with_computed(whole, all_columns(whole), like_mdp, ledger)
            cropped, warnings = crop(measured, self._interior_plan, self._parsed.output.domain_cropping)
            for message in warnings:
                warn(f"{self._config.name}: {message}")
            stored_entries, _ = store_features(cropped, workplace, ledger)
            return cropped, stored_entries
        # Storing comes first, so that the statistics read the stored values and nothing is computed twice.
        stored_entries, stored = store_features(whole, workplace, ledger)
        measured = with_computed(with_stored(whole, stored), all_columns(whole), like_mdp, ledger)
        statistics = {name: category.statistics for name, category in measured.categories.items()}
        return with_statistics(whole, statistics, all_columns(whole), like_mdp), stored_entries

    def _dataset_attrs(self) -> dict[str, str]:
        """Return the attributes that mdp gives its datasets."""
        import mllam_data_prep

        parsed = self._parsed
        return {
            "schema_version": parsed.schema_version,
            "dataset_version": parsed.dataset_version,
            "created_on": datetime.datetime.now().replace(microsecond=0).isoformat(),
            "created_with": "virtual-mdp, as a direct datastore",
            "mdp_version": f"v{mllam_data_prep.__version__}",
            "creation_config": replace(parsed, extra=without_secrets(parsed.extra)).to_yaml(),
        }


@contextlib.contextmanager
def _older_objects_left_alone() -> Iterator[None]:
    """Have the garbage collector look only at what is made from now on, unless the caller has seen to that.

    The records of many files set it off again and again, and each time it would go through all libraries.
    """
    # Some versions of Python begin with a few hundred frozen objects.
    if gc.get_freeze_count() > 1000:
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _renewed_records(listed: FileList, found: list[FoundFile]) -> list[SourceFile] | None:
    """Return a build's records with the files' present stamps, or None if a new scan might differ."""
    listed_names = [(record.path, record.metadata_key) for record in listed.records]
    if listed_names != [(file.record.path, file.record.metadata_key) for file in found]:
        return None

    def renew(number: int) -> SourceFile | None:
        scan_checksum = renewed_scan_checksum(
            listed[number].scan_checksum or {}, found[number], listed.options
        )
        return found[number].record._replace(scan_checksum=scan_checksum) if scan_checksum else None

    records = []
    with knowing_stamps((file.location for file in found), listed.options):
        for record in looking_at(renew, range(len(found))):
            if record is None:
                return None
            records.append(record)
    return records


def _same_files(old_records: list[SourceFile], records: list[SourceFile]) -> bool:
    return len(old_records) == len(records) and all(
        old.path == new.path and old.stamp.matches(new.stamp)
        for old, new in zip(old_records, records, strict=True)
    )
