"""`vmdp lam ...`. Each command takes neural-lam's own arguments, and returns an exit status."""

import argparse
import importlib
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import neural_lam.config

from .._config.loading import KIND
from .._core.errors import ConfigError, UnsuitableStatisticsError
from .._core.text import printable
from .._storage.atomic import writing_to
from . import _graphs, _patches
from ._checks import Finding, findings
from ._copies import warn_of_full_copy
from ._datastore import VirtualMDPDatastore
from ._lam_config import Selection, read_selection
from ._sampler import FastWeatherDataset

_STOCK_SAMPLER = "--stock_sampler"


def _parser(command: str) -> argparse.ArgumentParser:
    """The arguments of train_model that the checks depend on, with its defaults."""
    parser = argparse.ArgumentParser(
        f"vmdp lam {command}", description="Takes train_model's arguments.", add_help=command == "check"
    )
    parser.add_argument("--config_path", help="neural-lam's config")
    parser.add_argument("--graph", default=None if command == "check" else "multiscale")
    parser.add_argument("--eval")
    parser.add_argument("--load", help=argparse.SUPPRESS)
    defaults = {
        "ar_steps_train": 1,
        "ar_steps_eval": 10,
        "num_past_forcing_steps": 1,
        "num_future_forcing_steps": 1,
    }
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--load_single_member", action="store_true")
    parser.add_argument(_STOCK_SAMPLER, action="store_true", help="use neural-lam's own WeatherDataset")
    return parser


def _wants_help(arguments: list[str]) -> bool:
    return "-h" in arguments or "--help" in arguments


def _selection(path: str | None) -> Selection:
    if path is None:
        raise ConfigError(
            "--config_path is missing.", "Give neural-lam's config, the file with `datastore:` in it."
        )
    return read_selection(path)


def _load(path: str | None) -> Any:
    selection = _selection(path)
    if selection.kind == "mdp":
        warn_of_full_copy(selection.path, selection.target)
    return neural_lam.config.load_config_and_datastore(path)


def _report(found: list[Finding]) -> bool:
    sound = all(finding.level != "error" for finding in found)
    if not sound or os.environ.get("LOCAL_RANK", "0") == "0":
        print("\n".join(f"{finding.level:8}{printable(finding.text)}" for finding in found), flush=True)
    return sound


def check(arguments: list[str]) -> int:
    if arguments and not arguments[0].startswith("-"):
        arguments = ["--config_path", *arguments]
    options = _parser("check").parse_known_args(arguments)[0]
    if (kind := _selection(options.config_path).kind) != KIND:
        raise ConfigError(
            f"datastore.kind is {kind}.", f"The checks need `kind: {KIND}`.", where=options.config_path
        )
    try:
        config, datastore = _load(options.config_path)
    except UnsuitableStatisticsError as error:
        return int(not _report([Finding("error", f"{error.finding}. {error.remedy}")]))
    return int(not _report(findings(config, datastore, options)))


def train_model(arguments: list[str]) -> int:
    options, sampler = _parser("train_model").parse_known_args(arguments)[0], None
    if _wants_help(arguments):
        print(f"vmdp adds {_STOCK_SAMPLER}, to use neural-lam's own WeatherDataset.\n")
    else:
        config, datastore = _load(options.config_path)
        if isinstance(datastore, VirtualMDPDatastore):
            if not _report(findings(config, datastore, options)):
                print("error: the checks above failed, so nothing was started.", file=sys.stderr)
                return 1
            sampler = None if options.stock_sampler else FastWeatherDataset
    _patches.train([argument for argument in arguments if argument != _STOCK_SAMPLER], sampler)
    return 0


def _create_graph(module: str, arguments: list[str]) -> int:
    run = importlib.import_module(f"neural_lam.{module}").cli
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--config_path")
    parser.add_argument("--name", default="multiscale")
    options = parser.parse_known_args(arguments)[0]
    if _wants_help(arguments):
        run(arguments)
    datastore = _load(options.config_path)[1]
    directory = _graphs.graph_directory(datastore, options.name)
    if _graphs.exists(directory) and (misfit := _graphs.misfit(datastore, directory)):
        raise ConfigError(
            f"Another datastore may be using it: {misfit}.", "Choose another --name, or delete that graph."
        )
    with writing_to(
        directory,
        "copy the base's mdp config to a directory of your own, and name its data with `base_dataset_path`",
    ):
        directory.mkdir(parents=True, exist_ok=True)
    run(arguments)
    _graphs.stamp(datastore, directory)
    print(f"Wrote {printable(str(directory))}")
    return 0


COMMANDS: dict[str, Callable[[list[str]], int]] = {
    "check": check,
    "train_model": train_model,
    **{module: partial(_create_graph, module) for module in ("create_graph", "create_graph_with_wmg")},
}
