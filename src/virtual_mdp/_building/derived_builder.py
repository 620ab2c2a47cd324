"""Building a virtual config: computing its statistics, storing features and checking transforms."""

import json
from collections.abc import Mapping
from pathlib import Path

import xarray as xr

from .._core.errors import ConfigError
from .._core.tasks import Runner
from .._datastore.builds.build_directory import LEDGER, STATISTICS
from .._datastore.builds.manifest import BaseEntries, BuildContent
from .._datastore.builds.recorded_fills import as_variables
from .._datastore.builds.recorded_samples import missing_sample_records, sample_records
from .._datastore.builds.stored_features import with_stored
from .._datastore.datastore import Datastore
from .._datastore.unbuilt import Unbuilt
from .._datastore.virtual_opening import open_virtual
from .._datastore.write_protection import refuse_overlapping_build
from .._formats.zarr.zarr_group import open_small
from .._integrity.chunks.plan_checksums import file_list_checksum
from .._operations.values.fills import with_fillings
from .._plan.notes import LINEAGE_ATTRIBUTE
from .._plan.plan import Plan, all_features
from .._reading.lazy_dataset import small_variables
from .._statistics.compute import with_computed
from .._statistics.transform_checks import check_every_value, measured_fillings
from .._storage.disk.cache import Cache
from .._writing.skeleton import write_small
from .builder import Builder, libraries
from .feature_storing import store_features
from .publishing import Workplace


class DerivedBuilder(Builder):
    def __init__(self, unbuilt: Unbuilt, cache: Cache, runner: Runner) -> None:
        super().__init__(cache, runner)
        self._unbuilt = unbuilt

    @property
    def is_needed(self) -> bool:
        return self._unbuilt.kind == "derived"

    @property
    def is_optional(self) -> bool:
        """Whether its build would only add statistics."""
        return self._unbuilt.needed_for is None and not self._unbuilt.plan.newly_transformed

    def open(self) -> Datastore:
        return open_virtual(self._unbuilt)

    def open_if_current(self) -> Datastore | None:
        datastore = self.open()
        if datastore.build is None:
            return None
        plan = self._unbuilt.plan
        renewed = {**self._base_entries(), **missing_sample_records(datastore.build, plan)}
        is_current = self._confirm(datastore.build, all_features(plan), renewed)
        return datastore if is_current else None

    def _base_entries(self) -> BaseEntries:
        """Return the manifest's entries about the bases, passed through JSON to compare with stored ones."""
        unbuilt = self._unbuilt
        entries = BaseEntries(
            made_from=unbuilt.made_from,
            lineage=list(unbuilt.lineage),
            revisions=unbuilt.base_stamp_hashes,
        )
        as_read_back: BaseEntries = json.loads(json.dumps(entries))
        return as_read_back

    def check(self) -> None:
        unbuilt = self._unbuilt
        refuse_overlapping_build(unbuilt.config, unbuilt.bases.values())
        empty_splits = [split for split in unbuilt.plan.requests if split not in unbuilt.plan.splits]
        if unbuilt.unmeasured and empty_splits:
            raise ConfigError(
                f"needs {unbuilt.needed_for} over the {empty_splits[0]} split, which has no time step here.",
                "Derive or transform the features in a datastore that has it, and make this one a view of "
                "that. Or borrow statistics, with `statistics: {from: ...}`.",
            )

    def write(self, workplace: Workplace) -> BuildContent:
        unbuilt, directory = self._unbuilt, workplace.directory
        features = all_features(unbuilt.plan)
        ledger = self._working_ledger(features, workplace.previous)
        fillings = measured_fillings(unbuilt.plan, ledger)
        plan = with_fillings(unbuilt.plan, fillings)
        stored_entries, stored = store_features(plan, workplace, ledger)
        plan = with_stored(plan, stored)
        measured = with_computed(plan, unbuilt.unmeasured, unbuilt.like_mdp, ledger, unbuilt.withheld)
        check_every_value(plan, ledger)
        ledger.write(directory / LEDGER)
        self._write_statistics(measured, as_variables(plan, fillings), directory / STATISTICS)
        _, checksum = open_small(directory / STATISTICS)
        base_entries = self._base_entries()
        return {
            "made_from": base_entries["made_from"],
            "lineage": base_entries["lineage"],
            "revisions": base_entries["revisions"],
            "outline": unbuilt.plan_checksum,
            "files_outline": file_list_checksum(features),
            "libraries": libraries(features, ledger),
            "samples": sample_records(unbuilt.plan),
            "stored": stored_entries,
            "checksum": checksum,
        }

    def _write_statistics(self, plan: Plan, of_fills: Mapping[str, xr.Variable], path: Path) -> None:
        # Write every statistic, also one that is withheld for other features: a base may supply those later.
        dataset = small_variables(plan).assign(
            {
                key.variable_name(name): variable
                for name, category in plan.categories.items()
                for key, variable in category.statistics.items()
            }
        )
        names = [name for name in dataset.data_vars if name not in plan.coords]
        statistics = dataset[names].reset_coords(drop=True).assign(of_fills)
        write_small(statistics.assign_attrs({LINEAGE_ATTRIBUTE: json.dumps(self._unbuilt.lineage)}), path)
