"""Scanning all inputs of an mdp config and putting their Plan together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._config.mdp_config import MdpConfig, stacked_dims
from .._formats.file_series import FileList
from .._plan.plan import Plan
from .._storage.urls import redact
from .input_variables import InputVariables
from .inputs import InputBuilder, SharedParts, VariableFeatures
from .merge import merge
from .parsed_config import ParsedConfig, scan_request, time_dim_of
from .scanning import Scanner
from .source_files import FoundFile, stated_urls


def file_list(config: MdpConfig, name: str, directory: Path) -> FileList:
    """Return the list of the input `name` in a build's index `directory`. Nothing is read yet."""
    number = list(config.document["inputs"]).index(name)
    return FileList(
        directory / f"input-{number}.npz", config.path, stated_urls(config, name), config.input_options(name)
    )


def assemble(
    config: MdpConfig,
    parsed: ParsedConfig,
    files: Mapping[str, Sequence[FoundFile]],
    scanner: Scanner,
    directory: Path,
) -> Plan:
    """Write the index of byte ranges to `directory`. Return the Plan, uncropped and without statistics."""
    time_dim, shared = time_dim_of(parsed), SharedParts()
    by_target: dict[str, list[VariableFeatures]] = defaultdict(list)
    for name, input_config in parsed.inputs.items():
        found, listed = files[name], file_list(config, name, directory)
        group = (config.input_keys(name).group or "").strip("/")
        request = scan_request(input_config)._replace(group=group)
        scanned = scanner.scan(name, found, listed.options, request)
        listed.write(
            [
                file.record._replace(testimony=result.testimony)
                for file, result in zip(found, scanned, strict=True)
            ]
        )
        file_names, scans = [redact(file.location) for file in found], [result.scan for result in scanned]
        builder = InputBuilder(
            InputVariables(name, input_config, time_dim, listed, file_names, scans),
            parsed.output,
            shared,
            fill_missing=config.keys.missing_chunks == "fill",
            store=not config.input_keys(name).virtual,
        )
        by_target[input_config.target_output_variable] += builder.features_by_variable()
    return merge(str(config.path), by_target, parsed, time_dim, stacked_dims(config.document))
