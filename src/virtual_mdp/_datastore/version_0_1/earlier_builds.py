"""The rules for builds of version 0.1, which have format 1 or 2 and may hold wrong numbers.

Opening compares such a direct build with a new scan of its own files, so that one that is right stays in
use. `vmdp build` replaces a wrong one, and marks a right one, which is then spared all this.
"""

import contextlib
import io
import math
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..._config.mdp_config import MdpConfig, lookup, section
from ..._config.schema import as_list
from ..._core import times
from ..._core.errors import DataError, StaleBuildError, VirtualMDPError, VirtualMDPWarning, listing
from ..._core.function_lookup import MDP_FUNCTIONS
from ..._core.tasks import open_runner
from ..._direct.assemble import assemble, file_list
from ..._direct.parsed_config import parse
from ..._direct.sources.scanning import Scanner
from ..._direct.sources.source_files import FoundFile
from ..._formats.bases.mdp_dataset import open_mdp_dataset
from ..._formats.cf.default_fill import default_fill
from ..._formats.file_series import FileList, FileSeries
from ..._operations.label_arrays import nearly_same, same_labels
from ..._plan.chunking.stored_arrays import ChunkedArray
from ..._plan.features import GRID
from ..._plan.geography import is_in_radians
from ..._plan.plan import Plan, all_features
from ..._plan.runs.computed_run import Computed
from ..._storage.disk.atomic import write_file
from ..._storage.disk.cache import open_cache
from ..._storage.stores.kerchunk_store import ReferenceStore
from ..._storage.stores.store import DirectoryStore
from ..builds.build_directory import DATASET, INDEX, Build, stale
from ..builds.unwritten_values import (
    doubtful_series,
    file_series_of,
    holds_default_fill,
    refusing_default_fill,
)
from ..datastore import Datastore
from ..interiors import crop, interior_config, interior_plan

#: What `vmdp build` adds to the manifest of a build that it has found right.
FOUND_RIGHT = {"found_right_by": "0.2"}
#: The file, in `<name>.vmdp/`, in which `vmdp build` leaves the points of a ring that it replaces.
EARLIER_POINTS = "points-of-0.1.npy"
UNWRITTEN_VALUES = "values that are invalid or were never written were read as data"

# Opening scans no more than this. A larger archive is left to `vmdp build`, which shows its progress.
_MOST_FILES_TO_SCAN, _MOST_GRIB_BYTES_TO_SCAN = 1000, 2**30
# Opening looks for unwritten or invalid values among this many. More are checked as they are read.
_MOST_VALUES_TO_READ = 2**26
# A single default fill value among floats lifts a standard deviation above this.
_LARGEST_TRUE_STATISTIC = 1e30


def is_in_doubt(build: Build) -> bool:
    return build.is_of_version_0_1 and not build.records(FOUND_RIGHT)


def checked_plan(config: MdpConfig, build: Build, plan: Plan, scanner: Scanner | None = None) -> Plan:
    """Raise StaleBuildError for a direct build that shows to be wrong. Else return the Plan to read it by.

    `vmdp build` gives its `scanner`, and then no archive is too large.
    """
    if not is_in_doubt(build):
        return plan
    if build.ledger is None:
        _refuse(config, radians_taken_for_degrees(plan, config.document))
    _refuse(config, _unwritten_coordinates(plan))
    lists = {name: file_list(config, name, build.directory / INDEX) for name in config.document["inputs"]}
    selections = _doubtful_selections(config, build, plan)
    # Stored features do without their sources, and a read names any other file that is gone.
    if not (selections or _are_all_there(lists)):
        _refuse(config, [UNWRITTEN_VALUES] if _has_absurd_statistics(plan) else [])
        return plan
    if scanner is None and not _is_quick_to_scan(plan, lists):
        raise _unchecked(config)
    with contextlib.ExitStack() as stack:
        try:
            whole, rescanned = stack.enter_context(_rescanned(config, lists, scanner))
            faults = _other_labels(plan, rescanned, selections) or list(
                _misread(plan, rescanned, lists, is_format_1=build.ledger is None)
            )
        except VirtualMDPError as error:
            faults = [*selections, error.finding]
        _refuse(config, faults)
        _refuse(config, [UNWRITTEN_VALUES] if _has_absurd_statistics(plan) else [])
        if _count_of_values(whole) <= _MOST_VALUES_TO_READ:
            # A read names any damage.
            with contextlib.suppress(DataError):
                _refuse(config, [UNWRITTEN_VALUES] if holds_default_fill(whole) else [])
                return plan
        if scanner is None and build.manifest["stored"] and doubtful_series(whole):
            raise _unchecked(config)
        return refusing_default_fill(plan, whole)


def check_all_values(datastore: Datastore) -> None:
    """Read the values that opening has left to be checked by reads, and raise if any is unwritten."""
    config, build = datastore.config, datastore.build
    if isinstance(config, MdpConfig) and build and is_in_doubt(build) and holds_default_fill(datastore.plan):
        _refuse(config, [UNWRITTEN_VALUES])


def _unchecked(config: MdpConfig) -> StaleBuildError:
    cause = "virtual-mdp 0.1 misread some archives, and this one is too large to check on opening"
    return stale(config.path, f"{cause}. A build checks it once, and keeps it if it is right")


def _refuse(config: MdpConfig, faults: list[str]) -> None:
    if faults:
        raise stale(config.path, f"virtual-mdp 0.1 got this wrong: {listing(dict.fromkeys(faults), most=5)}")


def keep_earlier_points(build: Build) -> None:
    """Before a ring of 0.1 is replaced, save its `grid_index`, which a model that was trained on it needs."""
    if not (is_in_doubt(build) and build.manifest.get("interior")):
        return
    try:
        dataset = open_mdp_dataset(DirectoryStore(str(build.directory / DATASET), {}))
    except DataError:
        return
    content = io.BytesIO()
    np.save(content, dataset.plan.coords[GRID].values)
    write_file(build.root / EARLIER_POINTS, content.getbuffer())


def radians_taken_for_degrees(plan: Plan, document: object) -> list[str]:
    """List the faults of a build of format 1, direct or derived, whose grid is in radians."""
    faults = []
    selects_by_place = lookup(document, "subsetting", "area") or lookup(document, "output", "domain_cropping")
    if selects_by_place and any(is_in_radians(plan.coords[name]) for name in plan.grid.lat_lon or ()):
        faults.append("its points were chosen by radians that were taken for degrees")
    for run in plan.runs():
        is_of_mdp = isinstance(run, Computed) and run.function.startswith(MDP_FUNCTIONS)
        latitudes = run.inputs.get("lat") if isinstance(run, Computed) and is_of_mdp else None
        if latitudes is not None and is_in_radians(latitudes):
            faults.append("its statistics are of radiation computed from radians that were taken for degrees")
    return faults


# NetCDF's default fill value


def _unwritten_coordinates(plan: Plan) -> list[str]:
    """Only floats show it beyond doubt, as the build does not say which file a coordinate came from."""
    return [
        f"values of {name} that were never written were read as data"
        for name, labels in plan.coords.variables.items()
        if labels.dtype.kind == "f" and labels.ndim and (labels.values == default_fill(labels.dtype)).any()
    ]


def _has_absurd_statistics(plan: Plan) -> bool:
    statistics = (values for category in plan.categories.values() for values in category.statistics.values())
    return any((np.abs(variable.values) > _LARGEST_TRUE_STATISTIC).any() for variable in statistics)


def _count_of_values(plan: Plan) -> int:
    return sum(math.prod(map(plan.size, feature.dims)) for feature in all_features(plan))


# What a new scan shows


def _is_quick_to_scan(plan: Plan, lists: Mapping[str, FileList]) -> bool:
    """A scan reads the headers of other formats, but all of a GRIB file."""
    grib_lists = {series.files for series in file_series_of(plan) if series.layouts()[0]["format"] == "grib"}
    grib_bytes = sum(file.size for listed in grib_lists for file in listed.records)
    return sum(map(len, lists.values())) <= _MOST_FILES_TO_SCAN and grib_bytes <= _MOST_GRIB_BYTES_TO_SCAN


def _doubtful_selections(config: MdpConfig, build: Build, plan: Plan) -> list[str]:
    """Describe what went wrong with each key of the config that may select otherwise now."""
    output = section(config.document, "output")
    output_dims = {
        dim for dims in section(output, "variables").values() if isinstance(dims, list) for dim in dims
    }
    ignored = [
        f"output.coord_ranges.{name}" for name in section(output, "coord_ranges") if name not in output_dims
    ]
    ignored += [
        f"inputs.{name}.dim_mapping.{dim}.coord_ranges"
        for name, given in section(config.document, "inputs").items()
        for dim, mapping in section(given, "dim_mapping").items()
        if section(mapping, "coord_ranges")
    ]
    # A range for a coordinate that only describes levels, such as their height, was ignored too.
    feature_dims = {category.feature_dim for category in plan.categories.values()}
    ignored += [
        f"inputs.{name}.coord_ranges.{label}"
        for name, given in section(config.document, "inputs").items()
        for label in section(given, "coord_ranges")
        if label in plan.coords
        and not feature_dims.isdisjoint(plan.coords[label].dims)
        and label not in as_list(lookup(given, "dims"))
    ]
    faults = [f"{key} was ignored" for key in ignored]
    for dim in filter(None, (plan.time_dim, plan.lead_dim)):
        labels = plan.coords[dim].values
        if times.is_temporal(labels) and (times.ticks(labels) % (60 * times.SECOND)).any():
            faults.append(f"{dim} was not rounded to the precision that its files have")
    if section(output, "domain_cropping"):
        faults.append(
            "output.domain_cropping kept other points, by a margin with latitude and longitude swapped "
            f"(for a model that needs those, the next build saves them as {build.root / EARLIER_POINTS})"
        )
    return faults


@contextlib.contextmanager
def _rescanned(
    config: MdpConfig, lists: Mapping[str, FileList], scanner: Scanner | None
) -> Iterator[tuple[Plan, Plan]]:
    """Give the Plan that today's rules make of the build's own files, before and after any cropping."""
    files = {
        name: [FoundFile(listed.location(number), listed[number]) for number in range(len(listed))]
        for name, listed in lists.items()
    }
    with (
        tempfile.TemporaryDirectory(prefix="vmdp-") as directory,
        open_runner() as runner,
        open_cache(Path(directory)) as cache,
        warnings.catch_warnings(action="ignore", category=VirtualMDPWarning),
    ):
        parsed, scanner = parse(config), scanner or Scanner(cache, runner, shows_progress=False)
        whole = plan = assemble(config, parsed, files, scanner, Path(directory, INDEX))
        if interior := interior_config(config, parsed):
            plan = crop(whole, interior_plan(interior, scanner), parsed.output.domain_cropping).plan
        yield whole, plan


def _other_labels(built: Plan, rescanned: Plan, selections: list[str]) -> list[str]:
    """Time steps may have been appended to a source since."""
    if _feature_names(built) != _feature_names(rescanned):
        return selections or ["its features have other names, as where levels were cut to whole hectopascals"]
    for dim in built.dims:
        then, now = built.coords[dim], rescanned.coords.get(dim)
        if now is None or not same_labels(then, now[: then.size] if dim == built.time_dim else now):
            return selections or [f"its {dim} labels are not exactly those of its files"]
    return []


def _feature_names(plan: Plan) -> list[str]:
    """A level such as 0.9949999999999999 was ugly, but right."""
    names = (feature.name for feature in all_features(plan))
    return [re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):.6g}", name) for name in names]


def _are_all_there(lists: Mapping[str, FileList]) -> bool:
    try:
        for listed in lists.values():
            for number in range(len(listed)):
                listed.open(number).check.run()
    except VirtualMDPError:
        return False
    return True


def _misread(built: Plan, rescanned: Plan, lists: Mapping[str, FileList], is_format_1: bool) -> Iterator[str]:
    for name in set(built.grid.lat_lon or ()) & set(rescanned.grid.identifying):
        found = built.coords.variables[name]
        if found.ndim == 1 and not nearly_same(found, rescanned.coords.variables[name]):
            yield f"its values lie at the wrong {name}"
    known = {series.name: series for series in file_series_of(built)}
    by_index = {listed.index.name: listed for listed in lists.values()}
    for series in file_series_of(rescanned):
        listed = by_index[series.files.index.name]
        # Format 1 names no series for a stored feature, but has its index all the same.
        unnamed = FileSeries(listed, listed.index.with_name(series.index.name), series.variable, series.dims)
        earlier = known.get(series.name, unnamed)
        arrays = dict(earlier.arrays()) if earlier.index.exists() else {}
        members = list(series.arrays())
        if len({array.name for _, array in members}) < len(members):
            yield "fields of one time were read from the wrong run of a GRIB file"
        for number, array in dict(members).items():
            source = listed.open(number).source
            if isinstance(source, ReferenceStore) and source.generates_references and is_format_1:
                yield f"{array.name.shown}: its generated references were read as fill values"
            elif is_format_1 and number in arrays and (fault := _difference(arrays[number], array)):
                yield f"{array.name.shown}: {fault}"


def _difference(earlier: ChunkedArray, array: ChunkedArray) -> str | None:
    if earlier.packing != array.packing:
        return "its sign or its fill value was not applied"
    if earlier.codec.description != array.codec.description:
        return "its values were put at the wrong points, or did not decode"
    if replace(earlier, chunks=array.chunks, order=array.order).decoding != array.decoding:
        return "chunks that were never written were read as values"
    return None
