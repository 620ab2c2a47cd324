"""Finding the direct builds of virtual-mdp 0.1 that hold wrong numbers.

Opening compares such a build with a new scan of its own files, so one that is right stays in use.
`vmdp build` replaces a wrong one, and marks a right one, which is not checked again.
"""

import contextlib
import io
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from ..._config.mdp_config import MdpConfig, entries, lookup
from ..._config.schema import as_list
from ..._core import times
from ..._core.errors import DataError, StaleBuildError, VirtualMDPError, VirtualMDPWarning, listing
from ..._direct.assemble import temporary_plan
from ..._direct.parsed_config import parse
from ..._direct.sources.scanning import Scanner, temporary_scanner
from ..._direct.sources.source_files import FoundFile
from ..._formats.cf.default_fill import default_fill
from ..._formats.file_series import FileList
from ..._operations.label_arrays import nearly_same, same_labels
from ..._plan.features import GRID
from ..._plan.plan import Plan, all_features
from ..._storage.disk.atomic import write_file
from ..builds.build_directory import Build, open_build_dataset, stale
from ..builds.unwritten_values import (
    doubtful_series,
    file_series_of,
    holds_default_fill,
    refusing_default_fill,
)
from ..datastore import Datastore
from ..interiors import cropped_to_its_interior
from . import format_1_faults

#: What `vmdp build` adds to the manifest of a build that it has found right.
FOUND_RIGHT = {"found_right_by": "0.2"}
# The file, in `<name>.vmdp/`, in which `vmdp build` leaves the points of a ring that it replaces.
_EARLIER_POINTS = "points-of-0.1.npy"
_UNWRITTEN_VALUES = "values that are invalid or were never written were read as data"

# Opening scans no more than this. A larger archive is left to `vmdp build`, which shows its progress.
_MOST_FILES_TO_SCAN, _MOST_GRIB_BYTES_TO_SCAN = 1000, 2**30
# Opening looks for unwritten or invalid values among this many. More are checked as they are read.
_MOST_VALUES_TO_READ = 2**26
# A single default fill value among floats lifts a standard deviation above this.
_LARGEST_TRUE_STATISTIC = 1e30


def is_in_doubt(build: Build) -> bool:
    """Tell whether version 0.1 made the build, and no later `vmdp build` has found it right."""
    return build.is_of_version_0_1 and not build.records(FOUND_RIGHT)


def checked_plan(config: MdpConfig, build: Build, plan: Plan, scanner: Scanner | None = None) -> Plan:
    """Raise StaleBuildError for a direct build that shows to be wrong. Else return the Plan to read it by.

    Where there are too many values to look at now, reads of that Plan check them. `vmdp build` gives its
    `scanner`, and then no archive is too large to scan.
    """
    if not is_in_doubt(build):
        return plan
    refuse_faults(build, format_1_faults.radians_taken_for_degrees(build, plan, config.document))
    refuse_faults(build, _unwritten_coordinates(plan))
    index, selections = build.index(config), _doubtful_selections(config, build, plan)
    lists = index.file_lists()
    # Stored features do without their sources, and a read names any other file that is gone.
    if not (selections or _are_all_there(lists)):
        refuse_faults(build, _absurd_statistics(plan))
        return plan
    if scanner is None and not _is_quick_to_scan(plan, lists):
        raise _too_large_to_check(config)
    with contextlib.ExitStack() as stack:
        try:
            whole, rescanned = stack.enter_context(_rescanned(config, lists, scanner))
            faults = _other_labels(plan, rescanned, selections) or [
                *_misplaced_fields(plan, rescanned),
                *format_1_faults.misread_arrays(build, index, plan, rescanned),
            ]
        except VirtualMDPError as error:
            faults = [*selections, error.finding]
        refuse_faults(build, faults or _absurd_statistics(plan))
        if _count_of_values(whole) <= _MOST_VALUES_TO_READ:
            # Damaged files are left to the reads, which name them.
            with contextlib.suppress(DataError):
                refuse_faults(build, _unwritten_values(whole))
                return plan
        if scanner is None and build.manifest["stored"] and doubtful_series(whole):
            raise _too_large_to_check(config)
        return refusing_default_fill(plan, whole)


def check_all_values(datastore: Datastore) -> None:
    """For `vmdp verify`: read the values that opening has left unchecked, and raise if any is unwritten."""
    if isinstance(datastore.config, MdpConfig) and datastore.build and is_in_doubt(datastore.build):
        refuse_faults(datastore.build, _unwritten_values(datastore.plan))


def refuse_faults(build: Build, faults: Iterable[str]) -> None:
    if distinct := dict.fromkeys(faults):
        raise stale(build.config, f"virtual-mdp 0.1 got this wrong: {listing(distinct, most=5)}")


def _too_large_to_check(config: MdpConfig) -> StaleBuildError:
    cause = "virtual-mdp 0.1 misread some archives, and this one is too large to check on opening"
    return stale(config.path, f"{cause}. A build checks it once, and keeps it if it is right")


def keep_earlier_points(build: Build) -> None:
    """Save the `grid_index` of a cropped build that is about to be replaced, for models trained on it."""
    if not (is_in_doubt(build) and build.manifest.get("interior")):
        return
    try:
        dataset = open_build_dataset(build.directory)
    except DataError:
        return
    content = io.BytesIO()
    np.save(content, dataset.plan.coords[GRID].values)
    write_file(build.root / _EARLIER_POINTS, content.getbuffer())


# NetCDF's default fill value


def _unwritten_coordinates(plan: Plan) -> list[str]:
    """Name the coordinates that hold the default fill value. Only in floats is that beyond doubt."""
    return [
        f"values of {name} that were never written were read as data"
        for name, labels in plan.coords.variables.items()
        if labels.dtype.kind == "f" and labels.ndim and (labels.values == default_fill(labels.dtype)).any()
    ]


def _unwritten_values(plan: Plan) -> list[str]:
    return [_UNWRITTEN_VALUES] if holds_default_fill(plan) else []


def _absurd_statistics(plan: Plan) -> list[str]:
    statistics = (values for category in plan.categories.values() for values in category.statistics.values())
    is_absurd = any((np.abs(variable.values) > _LARGEST_TRUE_STATISTIC).any() for variable in statistics)
    return [_UNWRITTEN_VALUES] if is_absurd else []


def _count_of_values(plan: Plan) -> int:
    return sum(math.prod(map(plan.size, feature.dims)) for feature in all_features(plan))


# What a new scan shows


def _are_all_there(lists: Mapping[str, FileList]) -> bool:
    try:
        for listed in lists.values():
            for number in range(len(listed)):
                listed.open(number).check.run()
    except VirtualMDPError:
        return False
    return True


def _is_quick_to_scan(plan: Plan, lists: Mapping[str, FileList]) -> bool:
    """Tell whether opening can afford a scan, which reads all of a GRIB file but only others' headers."""
    grib_lists = {series.files for series in file_series_of(plan) if series.layouts()[0]["format"] == "grib"}
    grib_bytes = sum(file.size for listed in grib_lists for file in listed.records)
    return sum(map(len, lists.values())) <= _MOST_FILES_TO_SCAN and grib_bytes <= _MOST_GRIB_BYTES_TO_SCAN


def _doubtful_selections(config: MdpConfig, build: Build, plan: Plan) -> list[str]:
    """For each key of the config that may select other labels today, say what 0.1 did with it."""
    output = entries(config.document, "output")
    output_dims = {
        dim for dims in entries(output, "variables").values() if isinstance(dims, list) for dim in dims
    }
    ignored = [
        f"output.coord_ranges.{name}" for name in entries(output, "coord_ranges") if name not in output_dims
    ]
    ignored += [
        f"inputs.{name}.dim_mapping.{dim}.coord_ranges"
        for name, given in entries(config.document, "inputs").items()
        for dim, mapping in entries(given, "dim_mapping").items()
        if entries(mapping, "coord_ranges")
    ]
    # A range for a coordinate that only describes levels, such as their height, was ignored too.
    feature_dims = {category.feature_dim for category in plan.categories.values()}
    ignored += [
        f"inputs.{name}.coord_ranges.{label}"
        for name, given in entries(config.document, "inputs").items()
        for label in entries(given, "coord_ranges")
        if label in plan.coords
        and not feature_dims.isdisjoint(plan.coords[label].dims)
        and label not in as_list(lookup(given, "dims"))
    ]
    faults = [f"{key} was ignored" for key in ignored]
    for dim in filter(None, (plan.time_dim, plan.lead_dim)):
        labels = plan.coords[dim].values
        if times.is_temporal(labels) and (times.ticks(labels) % (60 * times.SECOND)).any():
            faults.append(f"{dim} was not rounded to the precision that its files have")
    if entries(output, "domain_cropping"):
        faults.append(
            "output.domain_cropping kept other points, by a margin with latitude and longitude swapped "
            f"(for a model that needs those, the next build saves them as {build.root / _EARLIER_POINTS})"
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
        warnings.catch_warnings(action="ignore", category=VirtualMDPWarning),
        contextlib.nullcontext(scanner) if scanner else temporary_scanner(shows_progress=False) as scanning,
        temporary_plan(config, parsed := parse(config), files, scanning) as whole,
    ):
        yield whole, cropped_to_its_interior(whole, config, parsed, scanning)


def _other_labels(built: Plan, rescanned: Plan, selections: list[str]) -> list[str]:
    """Say why the build has other features or labels than a new scan. Appended time steps do not count."""
    if _feature_names(built) != _feature_names(rescanned):
        return selections or ["its features have other names, as where levels were cut to whole hectopascals"]
    for dim in built.dims:
        then, now = built.coords[dim], rescanned.coords.get(dim)
        if now is None or not same_labels(then, now[: then.size] if dim == built.time_dim else now):
            return selections or [f"its {dim} labels are not exactly those of its files"]
    return []


def _feature_names(plan: Plan) -> list[str]:
    """List the names with their numbers rounded. A level such as 0.9949999999999999 was ugly, but right."""
    names = (feature.name for feature in all_features(plan))
    return [re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):.6g}", name) for name in names]


def _misplaced_fields(built: Plan, rescanned: Plan) -> Iterator[str]:
    """Say where the labels are right, but the values lie at other points or times than those say."""
    for name in set(built.grid.lat_lon or ()) & set(rescanned.grid.identifying):
        found = built.coords.variables[name]
        if found.ndim == 1 and not nearly_same(found, rescanned.coords.variables[name]):
            yield f"its values lie at the wrong {name}"
    for series in file_series_of(rescanned):
        # An array is listed twice only where one time takes its fields from several runs of a file.
        names = [array.name for _, array in series.arrays()]
        if len(set(names)) < len(names):
            yield "fields of one time were read from the wrong run of a GRIB file"
