"""The faults that only builds of format 1 can have. For any later build, these functions find nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..._config.mdp_config import lookup
from ..._core.function_lookup import MDP_FUNCTIONS
from ..._direct.build_index import BuildIndex
from ..._plan.chunking.stored_arrays import ChunkedArray
from ..._plan.geography import is_in_radians
from ..._plan.plan import Plan
from ..._plan.runs.computed_run import Computed
from ..._storage.stores.kerchunk_store import ReferenceStore
from ..builds.build_directory import Build
from ..builds.unwritten_values import file_series_of


def _is_of_format_1(build: Build) -> bool:
    return build.manifest["format_version"] == 1


def changed_bases(build: Build, fingerprints: Mapping[str, str]) -> list[str]:
    """List the keys of the bases that have another fingerprint now. Without checksums, nothing else tells."""
    if not _is_of_format_1(build):
        return []
    recorded = build.manifest["made_from"].get("bases", {})
    return [key for key in {**recorded, **fingerprints} if recorded.get(key) != fingerprints.get(key)]


def radians_taken_for_degrees(build: Build, plan: Plan, document: object) -> Iterator[str]:
    """Say what went wrong if the grid is in radians. `document` is the config, of either kind."""
    if not _is_of_format_1(build):
        return
    selects_by_place = lookup(document, "subsetting", "area") or lookup(document, "output", "domain_cropping")
    if selects_by_place and any(is_in_radians(plan.coords[name]) for name in plan.grid.lat_lon or ()):
        yield "its points were chosen by radians that were taken for degrees"
    for run in plan.runs():
        if isinstance(run, Computed) and run.function.startswith(MDP_FUNCTIONS):
            latitudes = run.inputs.get("lat")
            if latitudes is not None and is_in_radians(latitudes):
                yield "its statistics are of radiation computed from radians that were taken for degrees"


def misread_arrays(build: Build, index: BuildIndex, built: Plan, rescanned: Plan) -> Iterator[str]:
    """Name each array that a direct build decodes otherwise than a new scan of its files does."""
    if not _is_of_format_1(build):
        return
    known = {series.name: series for series in file_series_of(built)}
    lists = {files.index.name: files for files in index.file_lists().values()}
    for series in file_series_of(rescanned):
        files = lists[series.files.index.name]
        # No run names the series of a stored feature, but its index is there all the same.
        record = {"index": series.index.name, "variable": series.variable, "dims": series.dims}
        earlier = known.get(series.name) or index.series(files, {**record, "series_axis": None})
        arrays = dict(earlier.arrays()) if earlier.index.exists() else {}
        for number, array in dict(series.arrays()).items():
            source = files.open(number).source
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
