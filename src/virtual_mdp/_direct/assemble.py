"""Scanning all inputs of an mdp config and putting their Plan together."""

import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from .._config.mdp_config import MdpConfig, stacked_dims
from .._core.errors import ConfigError, suggest
from .._formats.file_series import SeriesName
from .._operations.spatial.adoption import Points
from .._plan.plan import Plan
from .._storage.urls import redact
from .build_index import BuildIndex
from .input_variables import InputVariables, ScannedInput
from .inputs import InputBuilder, SharedParts, VariableFeatures
from .merge import merge
from .parsed_config import ParsedConfig, scan_request, time_dim_of
from .range_selection import ranges_for_the_inputs
from .series.likeness import check_one_projection
from .sources.locations import find_one
from .sources.points_file import POINTS_REQUEST, points_in
from .sources.scanning import Scanner
from .sources.source_files import FoundFile, found_file
from .unmapped_dims import UnmappedLabels, differ_in_unmapped_dims, warn_of_unmapped_dims


def assemble(
    config: MdpConfig,
    parsed: ParsedConfig,
    files: Mapping[str, Sequence[FoundFile]],
    scanner: Scanner,
    directory: Path,
    masked: Collection[SeriesName] = (),
) -> Plan:
    """Scan the inputs' `files`, and return the Plan that mdp's dataset would have.

    The Plan has no statistics, and `domain_cropping` is not applied yet. The index of byte ranges, which it
    reads from, is written to `directory`. In the `masked` variables, NetCDF's default fill value is missing.
    """
    time_dim, fill_missing = time_dim_of(parsed), config.keys.missing_chunks == "fill"
    inputs = [
        InputVariables(
            _scanned(config, parsed, name, files[name], scanner, directory),
            parsed.output,
            time_dim,
            fill_missing,
            masked,
        )
        for name in parsed.inputs
    ]
    _check_output_ranges(parsed, inputs)
    shared, builders = SharedParts(), []
    unmapped: UnmappedLabels = defaultdict(list)
    for variables in inputs:
        target, store = variables.config.target_output_variable, not config.input_keys(variables.name).virtual
        builder = InputBuilder(variables, parsed.output, shared, fill_missing=fill_missing, store=store)
        builders.append((target, builder))
        unmapped[target] += builder.unmapped_labels()
    drops_unmapped = differ_in_unmapped_dims(unmapped)
    by_target: dict[str, list[VariableFeatures]] = defaultdict(list)
    for target, builder in builders:
        by_target[target] += builder.features_by_variable(drops_unmapped)
    check_one_projection(pair for variables in inputs for pair in variables.placed_by_projection())
    plan = merge(str(config.path), by_target, parsed, time_dim, stacked_dims(config.document))
    warn_of_unmapped_dims(config.path, unmapped, drops_unmapped)
    return plan


@contextmanager
def temporary_plan(
    config: MdpConfig, parsed: ParsedConfig, files: Mapping[str, Sequence[FoundFile]], scanner: Scanner
) -> Iterator[Plan]:
    """Assemble a Plan without a build. Its values can be read only until the block ends."""
    with tempfile.TemporaryDirectory(prefix="vmdp-") as directory:
        yield assemble(config, parsed, files, scanner, Path(directory))


def _check_output_ranges(parsed: ParsedConfig, inputs: Sequence[InputVariables]) -> None:
    for name in ranges_for_the_inputs(parsed.output):
        if name not in (known := {label for variables in inputs for label in variables.labels}):
            raise ConfigError(
                f"output.coord_ranges uses '{name}', which neither the output nor any input has.",
                suggest(name, sorted(known)),
            )


def _scanned(
    config: MdpConfig,
    parsed: ParsedConfig,
    name: str,
    found: Sequence[FoundFile],
    scanner: Scanner,
    directory: Path,
) -> ScannedInput:
    """Scan the files of one input, and write their list."""
    keys, listed = config.input_keys(name), BuildIndex(config, directory).file_list(name)
    request = scan_request(parsed.inputs[name], keys, time_dim_of(parsed))
    scanned = scanner.scan(name, found, listed.options, request)
    listed.write(
        [
            file.record._replace(scan_checksum=result.scan_checksum)
            for file, result in zip(found, scanned, strict=True)
        ]
    )
    file_names, scans = [redact(file.location) for file in found], [result.scan for result in scanned]
    points = adopted_points(config, name, scanner)
    return ScannedInput(name, parsed.inputs[name], keys, request, listed, file_names, scans, points)


def adopted_points(config: MdpConfig, name: str, scanner: Scanner) -> Points | None:
    """Load the latitudes and longitudes that an input's `coords_from` names."""
    text, options = config.input_keys(name).coords_from, config.input_options(name)
    if text is None:
        return None
    key = f"inputs.{name}.coords_from"
    file = found_file(find_one(text, config, key), options, key, None)
    ((scan, _),) = scanner.scan(key, [file], options, POINTS_REQUEST)
    try:
        return points_in(scan, redact(file.location))
    except ConfigError as error:
        raise error.within(f"inputs.{name}") from None
