"""Finding the sources that a build of format 1 took wrongly, by scanning them again.

Such a build stays as it was made, so its stamps alone cannot tell. The next `vmdp build` replaces it.
"""

import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .._config.mdp_config import MdpConfig, lookup
from .._core.errors import VirtualMDPError, VirtualMDPWarning
from .._core.function_lookup import MDP_FUNCTIONS
from .._core.tasks import open_runner
from .._core.text import command_text
from .._datastore.build_directory import INDEX, Build
from .._datastore.datastore import Datastore
from .._datastore.write_protection import file_lists
from .._direct.assemble import assemble
from .._direct.parsed_config import parse
from .._direct.scanning import Scanner
from .._direct.source_files import FoundFile
from .._evidence.outline import all_features
from .._formats.file_series import FileList, FileSeries
from .._operations.label_arrays import nearly_same
from .._plan.computed_run import Computed
from .._plan.geography import is_in_radians
from .._plan.plan import Plan
from .._plan.stored_arrays import ChunkedArray
from .._plan.stored_run import stored_runs
from .._storage.cache import open_cache
from .._storage.kerchunk_store import ReferenceStore

_MOST_LINES = 20


def fault_report(datastore: Datastore) -> list[str]:
    """Return the lines that describe the faults of this datastore's own build, if it has any."""
    build = datastore.build
    if build is None or build.ledger is not None:
        return []
    faults = list(_radians_taken_for_degrees(datastore))
    if isinstance(datastore.config, MdpConfig):
        faults += _misread_sources(datastore, datastore.config, build)
    if not faults:
        return []
    return [
        f"{datastore.name} was built by an earlier virtual-mdp, which got this wrong:",
        *(f"  {fault}" for fault in list(dict.fromkeys(faults))[:_MOST_LINES]),
        f"Run {command_text('vmdp', 'build', build.config)} to mend it.",
    ]


def _radians_taken_for_degrees(datastore: Datastore) -> Iterator[str]:
    plan, document = datastore.plan, datastore.config.document if datastore.config else {}
    selects_by_place = lookup(document, "subsetting", "area") or lookup(document, "output", "domain_cropping")
    if selects_by_place and any(is_in_radians(plan.coords[name]) for name in plan.grid.lat_lon or ()):
        yield "its points were chosen by radians that were taken for degrees"
    for run in plan.runs():
        is_of_mdp = isinstance(run, Computed) and run.function.startswith(MDP_FUNCTIONS)
        latitudes = run.inputs.get("lat") if isinstance(run, Computed) and is_of_mdp else None
        if latitudes is not None and is_in_radians(latitudes):
            yield "its statistics are of radiation computed from radians that were taken for degrees"


def _misread_sources(datastore: Datastore, config: MdpConfig, build: Build) -> list[str]:
    lists = file_lists(datastore)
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
        if not _are_all_there(lists):
            # Stored features do without their sources, and nothing more can be told of those.
            return []
        try:
            rescanned = assemble(config, parse(config), files, Scanner(cache, runner), Path(directory, INDEX))
        except VirtualMDPError as error:
            return [error.finding]
        by_index = {listed.index.name: listed for listed in lists.values()}
        return [
            *_misplaced_points(datastore.plan, rescanned),
            *_misdecoded(datastore.plan, rescanned, by_index),
        ]


def _are_all_there(lists: dict[str, FileList]) -> bool:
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


def _series_of(plan: Plan) -> list[FileSeries]:
    sources = dict.fromkeys(run.source for run in stored_runs(all_features(plan)))
    return [source for source in sources if isinstance(source, FileSeries)]


def _misdecoded(built: Plan, rescanned: Plan, lists: dict[str, FileList]) -> Iterator[str]:
    known = {(series.files.index.name, series.variable): series for series in _series_of(built)}
    for series in _series_of(rescanned):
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
