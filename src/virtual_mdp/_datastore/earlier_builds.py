"""The rules for builds of version 0.1, which have format 1 or 2 and may hold wrong numbers.

A config tells whether its build can be among those. If so, its sources are scanned again and the results
are compared, so that a build that is right stays in use. `vmdp build` replaces a wrong one, and marks a
right one, which is then spared all this.
"""

import contextlib
import io
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from .._config.mdp_config import MdpConfig, lookup, section
from .._config.schema import as_list
from .._core import times
from .._core.errors import DataError, VirtualMDPError, VirtualMDPWarning, listing
from .._core.function_lookup import MDP_FUNCTIONS
from .._core.tasks import open_runner
from .._direct.assemble import assemble, file_list
from .._direct.cropping import crop
from .._direct.parsed_config import parse
from .._direct.scanning import Scanner
from .._direct.source_files import FoundFile
from .._formats.default_fill import default_fill
from .._formats.file_series import FileList, FileSeries
from .._formats.mdp_dataset import open_mdp_dataset
from .._operations.label_arrays import nearly_same, same_labels
from .._plan.computed_run import Computed
from .._plan.features import GRID
from .._plan.geography import is_in_radians
from .._plan.plan import Plan
from .._plan.stored_arrays import ChunkedArray
from .._storage.atomic import write_file
from .._storage.cache import open_cache
from .._storage.kerchunk_store import ReferenceStore
from .._storage.stores import DirectoryStore
from .._storage.urls import is_url
from .build_directory import DATASET, INDEX, Build, stale
from .earlier_grib import grib_faults, grib_series, may_be_displaced
from .interiors import interior_config, interior_plan
from .unwritten_values import doubtful_series, file_series_of, holds_default_fill, refusing_default_fill

#: What `vmdp build` adds to the manifest of a build that it has found right.
FOUND_RIGHT = {"found_right_by": "0.2"}
#: The file, in `<name>.vmdp/`, in which `vmdp build` leaves the points of a ring that it replaces.
EARLIER_POINTS = "points-of-0.1.npy"
UNWRITTEN_VALUES = "NetCDF values that were never written were read as data"

# Opening reads source files of this size in all. Those of a larger archive are checked as they are read.
_MOST_BYTES_TO_READ = 2**26
# A single default fill value among floats lifts a standard deviation above this.
_LARGEST_TRUE_STATISTIC = 1e30


def is_in_doubt(build: Build) -> bool:
    return build.is_of_version_0_1 and not build.records(FOUND_RIGHT)


def checked_plan(config: MdpConfig, build: Build, plan: Plan) -> Plan:
    """Raise StaleBuildError for a direct build that shows to be wrong. Else return the Plan to read it by."""
    if not is_in_doubt(build):
        return plan
    lists = {name: file_list(config, name, build.directory / INDEX) for name in config.document["inputs"]}
    _refuse(config, _faults_by_rescanning(config, build, plan, lists))
    if build.ledger is None:
        _refuse(config, radians_taken_for_degrees(plan, config.document))
    _refuse(config, _unwritten_coordinates(plan))
    if _has_absurd_statistics(plan):
        _refuse(config, [UNWRITTEN_VALUES])
    if not (doubtful := doubtful_series(plan)):
        return plan
    if _are_quick_to_read({series.files for series in doubtful}):
        # Stored features do without their sources, and a read names any damage.
        with contextlib.suppress(DataError):
            _refuse(config, [UNWRITTEN_VALUES] if holds_default_fill(plan) else [])
            return plan
    return refusing_default_fill(plan)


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


def _are_quick_to_read(lists: set[FileList]) -> bool:
    files = [file for listed in lists for file in listed.records]
    return sum(file.size for file in files) <= _MOST_BYTES_TO_READ and not any(
        is_url(file.path) for file in files
    )


# What a new scan shows


def _faults_by_rescanning(
    config: MdpConfig, build: Build, plan: Plan, lists: Mapping[str, FileList]
) -> list[str]:
    selections = _doubtful_selections(config, build, plan)
    # Stored features do without their sources, and nothing more can be told of how those were decoded.
    doubts_decoding = build.ledger is None and _are_all_there(lists)
    # A larger archive is compared by `vmdp build`.
    grib = grib_series(plan)
    is_worth_a_scan = any(map(may_be_displaced, grib)) or _are_quick_to_read(
        {series.files for series in grib}
    )
    doubts_grib = bool(grib) and is_worth_a_scan and _are_all_there(lists)
    if not (selections or doubts_decoding or doubts_grib):
        return []
    try:
        with _rescanned(config, lists) as rescanned:
            if selections and not _has_the_labels_of(plan, rescanned):
                return selections
            if doubts_grib and (faults := list(grib_faults(plan, rescanned))):
                return faults
            if not doubts_decoding:
                return []
            by_index = {listed.index.name: listed for listed in lists.values()}
            return [*_misplaced_points(plan, rescanned), *_misdecoded(plan, rescanned, by_index)]
    except VirtualMDPError as error:
        return [*selections, error.finding]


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
def _rescanned(config: MdpConfig, lists: Mapping[str, FileList]) -> Iterator[Plan]:
    """Give the Plan that today's rules make of the build's own files. Its index is temporary."""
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
        parsed, scanner = parse(config), Scanner(cache, runner, shows_progress=False)
        plan = assemble(config, parsed, files, scanner, Path(directory, INDEX))
        if interior := interior_config(config, parsed):
            plan = crop(plan, interior_plan(interior, scanner), parsed.output.domain_cropping).plan
        yield plan


def _has_the_labels_of(built: Plan, rescanned: Plan) -> bool:
    """Time steps may have been appended to a source since."""
    feature_dims = [category.feature_dim for category in built.categories.values()]
    for dim in (*built.dims, *feature_dims):
        if dim not in rescanned.coords:
            return False
        then, now = built.coords[dim], rescanned.coords[dim]
        if not same_labels(then, now[: then.size] if dim == built.time_dim else now):
            return False
    return True


def _are_all_there(lists: Mapping[str, FileList]) -> bool:
    try:
        for listed in lists.values():
            for number in range(len(listed)):
                listed.open(number).pin.check()
    except VirtualMDPError:
        return False
    return True


def _misplaced_points(built: Plan, rescanned: Plan) -> Iterator[str]:
    if built.grid.size == rescanned.grid.size:
        for name in set(built.grid.lat_lon or ()) & set(rescanned.grid.identifying):
            found = built.coords.variables[name]
            if found.ndim == 1 and not nearly_same(found, rescanned.coords.variables[name]):
                yield f"its values lie at the wrong {name}"


def _misdecoded(built: Plan, rescanned: Plan, lists: Mapping[str, FileList]) -> Iterator[str]:
    known = {(series.files.index.name, series.variable): series for series in file_series_of(built)}
    for series in file_series_of(rescanned):
        listed = lists[series.files.index.name]
        # The build names no series for a stored feature, but has its index all the same.
        unnamed = FileSeries(listed, listed.index.with_name(series.index.name), series.variable, series.dims)
        earlier = known.get((listed.index.name, series.variable), unnamed)
        arrays = dict(earlier.arrays()) if earlier.index.exists() else {}
        for number, array in series.arrays():
            source = listed.open(number).source
            if isinstance(source, ReferenceStore) and source.generates_references:
                yield f"{array.name.shown}: its generated references were read as fill values"
            elif number in arrays and (fault := _difference(arrays[number], array)):
                yield f"{array.name.shown}: {fault}"


def _difference(earlier: ChunkedArray, array: ChunkedArray) -> str | None:
    if earlier.packing != array.packing:
        return "its sign or its fill value was not applied"
    if earlier.codec.description != array.codec.description:
        return "its values were put at the wrong points, or did not decode"
    if replace(earlier, chunks=array.chunks, order=array.order).decoding != array.decoding:
        return "chunks that were never written were read as values"
    return None
