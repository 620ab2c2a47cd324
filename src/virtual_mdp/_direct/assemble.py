"""Scanning all inputs of an mdp config and putting their Plan together."""

import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from .._config.mdp_config import MdpConfig
from .._core.errors import ConfigError, suggest
from .._formats.file_series import SeriesName
from .._plan.plan import Plan
from .input_variables import InputVariables
from .inputs import InputBuilder, SharedParts, VariableFeatures
from .merge import merge
from .parsed_config import ParsedConfig
from .range_selection import ranges_for_the_inputs
from .series.likeness import check_one_projection
from .sources.scanning import Scanner
from .sources.source_files import FoundFile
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
    inputs = [
        InputVariables(config, parsed, name, files[name], scanner, directory, masked)
        for name in parsed.inputs
    ]
    _check_output_ranges(parsed, inputs)
    shared, builders = SharedParts(), []
    unmapped: UnmappedLabels = defaultdict(list)
    for variables in inputs:
        target, builder = variables.config.target_output_variable, InputBuilder(variables, shared)
        builders.append((target, builder))
        unmapped[target] += builder.unmapped_labels()
    drops_unmapped = differ_in_unmapped_dims(unmapped)
    by_target: dict[str, list[VariableFeatures]] = defaultdict(list)
    for target, builder in builders:
        by_target[target] += builder.features_by_variable(drops_unmapped)
    check_one_projection(pair for variables in inputs for pair in variables.placed_by_projection())
    plan = merge(config, parsed, by_target)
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
