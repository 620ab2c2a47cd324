"""Parsing an mdp config with mdp's own classes, checking it, and working out what to scan for it.

The keys that only virtual-mdp knows are taken out first.
"""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import yaml

from .._config.dataclass_keys import check_dataclass_keys
from .._config.mdp_config import MdpConfig, entries, interior_of, lookup
from .._config.schema import DirectInputKeys, DirectKeys, as_list
from .._config.yaml_values import Unquoted, plain, text_of
from .._core.errors import ConfigError, listing, suggest
from .._core.type_aliases import JsonObject
from .._formats.scan import ScanRequest
from .._plan.features import GRID
from .._storage.urls import redact

_VERSIONS = [f"v0.{minor}.0" for minor in range(2, 7)]
_OPERAND_PREFIX = "ds_input."
# The keys that each method of a `dim_mapping` takes. It cannot do without the first.
_KEYS_BY_METHOD = {
    "rename": ["dim"],
    "stack": ["dims"],
    "stack_variables_by_var_name": ["name_format", "dims"],
}

# These stand for mdp's config classes. mdp ships no types, and is slow to import.
ParsedConfig: TypeAlias = Any
ParsedInput: TypeAlias = Any
ParsedOutput: TypeAlias = Any
ParsedDimMapping: TypeAlias = Any
ParsedDerivedVariable: TypeAlias = Any
ParsedValueSelection: TypeAlias = Any


def parse(config: MdpConfig) -> ParsedConfig:
    """Let mdp read the config, and check what mdp itself would only stumble over later."""
    import dataclass_wizard.errors
    import mllam_data_prep.config

    our_keys = {
        mllam_data_prep.Config: DirectKeys.model_fields,
        mllam_data_prep.config.InputDataset: DirectInputKeys.model_fields,
    }
    check_dataclass_keys(config.document, mllam_data_prep.Config, more_keys=our_keys)
    document = _document_for_mdp(config)
    try:
        parsed = mllam_data_prep.Config.from_dict(document)
    except dataclass_wizard.errors.MissingFields as error:
        raise ConfigError(
            f"{listing(error.missing_fields)} is missing from a {error.class_name} section.", "Add it."
        ) from None
    except Exception as error:
        field = getattr(error, "field_name", None)
        # dataclass-wizard lets all sorts of errors through for a value of the wrong kind.
        finding = f"{field} has a value of the wrong kind" if field else error
        raise ConfigError(
            f"is not a valid mdp config: {finding}.", "Compare it with mllam-data-prep's examples."
        ) from None
    _check(parsed, config)
    return parsed


def _document_for_mdp(config: MdpConfig) -> JsonObject:
    document = {
        key: value for key, value in plain(config.document).items() if key not in DirectKeys.model_fields
    }
    document["inputs"] = {name: _input_for_mdp(config, name) for name in entries(document, "inputs")}
    if isinstance(interior := interior_of(document), dict):
        # mdp takes only a path there.
        cropping = lookup(document, "output", "domain_cropping")
        cropping.update({key: "inline" for key, value in cropping.items() if value is interior})
    for name, split in entries(config.document, "output", "splitting", "splits").items():
        for end in ("start", "end"):
            if (bound := lookup(split, end)) is not None:
                lookup(document, "output", "splitting", "splits", name)[end] = _as_mdp_reads(bound)
    return document


def _input_for_mdp(config: MdpConfig, name: str) -> JsonObject:
    path = config.input_keys(name).path
    given = {
        key: value
        for key, value in entries(config.document, "inputs", name).items()
        if key not in DirectInputKeys.model_fields
    }
    for key in ("dims", "variables"):
        if given.get(key) is not None and not isinstance(given[key], dict):
            given[key] = [text_of(item) for item in as_list(given[key])]
    return {**plain(given), "path": redact(", ".join(path))}


def _as_mdp_reads(bound: object) -> str:
    """Spell a date as mdp's YAML 1.1 reader does, which is `2020-01-01 00:00:00` if it has seconds."""
    text = text_of(bound)
    try:
        value = yaml.safe_load(text) if isinstance(bound, Unquoted) else text
    except (ValueError, yaml.YAMLError):
        return text
    return str(value) if isinstance(value, datetime.date) else text


def _check(parsed: ParsedConfig, config: MdpConfig) -> None:
    if parsed.schema_version not in _VERSIONS:
        raise ConfigError(f"schema_version is {parsed.schema_version}.", f"It takes {listing(_VERSIONS)}.")
    if parsed.schema_version == _VERSIONS[0] and parsed.extra:
        raise ConfigError("extra is not part of schema v0.2.0.", "Set `schema_version: v0.5.0`.")
    if not parsed.inputs:
        raise ConfigError("inputs is empty.", "Add at least one.")
    outputs = parsed.output.variables
    for name, input_config in parsed.inputs.items():
        _check_target(name, input_config, outputs)
        _check_dim_mapping(name, input_config)
        _check_filter(name, config.input_keys(name).filter_by_keys)


def refuse_idle_keys(parsed: ParsedConfig, config: MdpConfig) -> None:
    """Refuse to build with keys that mdp accepts and ignores. An existing build with them still opens."""
    for name, input_config in parsed.inputs.items():
        if config.input_keys(name).coords_from and GRID not in input_config.dim_mapping:
            raise ConfigError(f"inputs.{name}.coords_from has no effect without a {GRID}.", "Remove the key.")
        for dim, mapping in input_config.dim_mapping.items():
            used = _KEYS_BY_METHOD[mapping.method]
            for key in ("dim", "dims", "name_format"):
                if getattr(mapping, key) and key not in used:
                    raise ConfigError(
                        f"inputs.{name}.dim_mapping.{dim}.{key} has no effect.",
                        f"Remove it. The method {mapping.method} takes {listing(used)}.",
                    )


def _check_target(name: str, input_config: ParsedInput, outputs: Mapping[str, Sequence[str]]) -> None:
    target = input_config.target_output_variable
    if target not in outputs:
        raise ConfigError(f"inputs.{name}.target_output_variable is '{target}'.", suggest(target, outputs))
    if unmapped := [dim for dim in outputs[target] if dim not in input_config.dim_mapping]:
        raise ConfigError(
            f"inputs.{name}.dim_mapping lacks {listing(unmapped)}, which {target} has.",
            "Add a mapping for it.",
        )


def _check_dim_mapping(name: str, input_config: ParsedInput) -> None:
    for dim, mapping in input_config.dim_mapping.items():
        key = f"inputs.{name}.dim_mapping.{dim}"
        if mapping.method not in _KEYS_BY_METHOD:
            raise ConfigError(
                f"{key}.method is '{mapping.method}'.", suggest(mapping.method, _KEYS_BY_METHOD)
            )
        required = _KEYS_BY_METHOD[mapping.method][0]
        if not getattr(mapping, required):
            raise ConfigError(f"{key}.{required} is missing.", f"The method {mapping.method} needs it.")


def _check_filter(name: str, filter_by_keys: JsonObject) -> None:
    for key, given in filter_by_keys.items():
        if not all(isinstance(value, str | int | float) for value in as_list(given)):
            raise ConfigError(
                f"inputs.{name}.filter_by_keys.{key} is empty or nested.",
                "Give a value, or a list of values.",
            )


def time_dim_of(parsed: ParsedConfig) -> str | None:
    dims = [dim for dims in parsed.output.variables.values() for dim in dims]
    stated = parsed.output.splitting and parsed.output.splitting.dim
    if stated and stated not in dims:
        raise ConfigError(f"output.splitting.dim is '{stated}'.", suggest(stated, dict.fromkeys(dims)))
    return next((dim for dim in (stated, "time", "analysis_time") if dim in dims), None)


def operands(derived: ParsedDerivedVariable) -> dict[str, str]:
    """Map the arguments that a derived variable takes from the input to their names there."""
    return {
        key: text.rpartition(".")[2]
        for key, text in derived.kwargs.items()
        if text.startswith(_OPERAND_PREFIX)
    }


def mapped_dims(mapping: ParsedDimMapping) -> list[str]:
    """Name the input's dimensions that one entry of its `dim_mapping` takes."""
    return [mapping.dim] if mapping.method == "rename" else list(mapping.dims or ())


def scan_request(input_config: ParsedInput, keys: DirectInputKeys, time_dim: str | None) -> ScanRequest:
    """Say what a scan has to find in each of an input's files."""
    derived_variables = (input_config.derived_variables or {}).values()
    operand_names = dict.fromkeys(
        name for derived in derived_variables for name in operands(derived).values()
    )
    frame_dims: list[str] = []
    level_dims: list[str] = []
    for mapping in input_config.dim_mapping.values():
        is_of_features = mapping.method == "stack_variables_by_var_name"
        (level_dims if is_of_features else frame_dims).extend(mapped_dims(mapping))
    of_time = input_config.dim_mapping.get(time_dim)
    return ScanRequest(
        variables=tuple(input_config.variables or ()),
        operands=tuple(operand_names),
        frame_dims=tuple(frame_dims),
        group=(keys.group or "").strip("/"),
        level_dims=tuple(level_dims),
        time=of_time.dim if of_time and of_time.method == "rename" else None,
        filter_by_keys=keys.filter_by_keys,
    )
