"""`vmdp lam ...`. Each command takes neural-lam's own arguments, and returns an exit status."""

import argparse
import importlib
import os
import sys
from collections.abc import Callable
from functools import partial

import neural_lam.config

from .._config.loading import KIND
from .._core.errors import ConfigError, UnsuitableStatisticsError
from .._core.text import printable
from .._storage.atomic import writing_to
from . import _graphs, _patches
from ._checks import Finding, error_finding, run_checks
from ._datastore import VirtualMDPDatastore
from ._full_copy import warn_of_full_copy
from ._lam_config import ConfigAndDatastore, DatastoreChoice, read_datastore_choice
from ._sampler import FastWeatherDataset
from ._training_options import STOCK_SAMPLER_FLAG, parse_training_options


def _wants_help(arguments: list[str]) -> bool:
    return "-h" in arguments or "--help" in arguments


def _datastore_choice(path: str | None) -> DatastoreChoice:
    if path is None:
        raise ConfigError(
            "--config_path is missing.", "Give neural-lam's config, the file with `datastore:` in it."
        )
    return read_datastore_choice(path)


def _load(path: str | None) -> ConfigAndDatastore:
    choice = _datastore_choice(path)
    if choice.kind == "mdp":
        warn_of_full_copy(choice.path, choice.datastore_config)
    loaded: ConfigAndDatastore = neural_lam.config.load_config_and_datastore(path)
    return loaded


def _report(findings: list[Finding]) -> bool:
    """Print the findings, and tell whether they are free of errors. Other ranks print only on an error."""
    is_sound = all(finding.level != "error" for finding in findings)
    is_first_rank = os.environ.get("LOCAL_RANK", "0") == "0"
    if is_first_rank or not is_sound:
        print("\n".join(f"{finding.level:8}{printable(finding.text)}" for finding in findings), flush=True)
    return is_sound


def check(arguments: list[str]) -> int:
    if arguments and not arguments[0].startswith("-"):
        arguments = ["--config_path", *arguments]
    options = parse_training_options("check", arguments)
    if (kind := _datastore_choice(options.config_path).kind) != KIND:
        raise ConfigError(
            f"datastore.kind is {kind}.", f"The checks need `kind: {KIND}`.", where=options.config_path
        )
    try:
        config, datastore = _load(options.config_path)
    except UnsuitableStatisticsError as error:
        findings = [error_finding(error)]
    else:
        findings = run_checks(config, datastore, options)
    return 0 if _report(findings) else 1


def train_model(arguments: list[str]) -> int:
    options = parse_training_options("train_model", arguments)
    sampler = None
    if _wants_help(arguments):
        print(f"vmdp adds {STOCK_SAMPLER_FLAG}, to use neural-lam's own WeatherDataset.\n")
    else:
        config, datastore = _load(options.config_path)
        if isinstance(datastore, VirtualMDPDatastore):
            if not _report(run_checks(config, datastore, options)):
                print("error: the checks above failed, so nothing was started.", file=sys.stderr)
                return 1
            sampler = None if options.stock_sampler else FastWeatherDataset
    _patches.train([argument for argument in arguments if argument != STOCK_SAMPLER_FLAG], sampler)
    return 0


def _create_graph(module: str, arguments: list[str]) -> int:
    neural_lam_cli = importlib.import_module(f"neural_lam.{module}").cli
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--config_path")
    parser.add_argument("--name", default="multiscale")
    options = parser.parse_known_args(arguments)[0]
    if _wants_help(arguments):
        neural_lam_cli(arguments)  # This prints the help and exits.
    _, datastore = _load(options.config_path)
    directory = _graphs.graph_directory(datastore, options.name)
    if _graphs.exists(directory) and (mismatch := _graphs.mismatch(datastore, directory)):
        raise ConfigError(
            f"Another datastore may be using it: {mismatch}.", "Choose another --name, or delete that graph."
        )
    with writing_to(
        directory,
        "copy the base's mdp config to a directory of your own, and name its data with `base_dataset_path`",
    ):
        directory.mkdir(parents=True, exist_ok=True)
    neural_lam_cli(arguments)
    _graphs.record_grid(datastore, directory)
    print(f"Wrote {printable(str(directory))}")
    return 0


COMMANDS: dict[str, Callable[[list[str]], int]] = {
    "check": check,
    "train_model": train_model,
    "create_graph": partial(_create_graph, "create_graph"),
    "create_graph_with_wmg": partial(_create_graph, "create_graph_with_wmg"),
}
