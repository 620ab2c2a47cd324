"""`vmdp lam ...`. Each command takes neural-lam's own arguments, and returns an exit status."""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import neural_lam.config

from .._config.lam_entries import KIND
from .._core.errors import BuildNeededError, ConfigError, UnsuitableStatisticsError, in_file, warn
from .._core.text import printable
from .._storage.disk.atomic import locked, writing_to
from .._storage.disk.checkpoint_record import read_record
from . import _graphs
from ._checks.loader_checks import fast_data_module, measure_speed
from ._checks.setup_checks import run_checks
from ._checks.training_options import TrainingOptions, our_flags, parse_training_options
from ._checks.verdicts import Finding, error_finding
from ._compatibility import member
from ._lam_config import LamConfig, Loaded, datastores_in, read_lam_config
from ._lam_datastore import VirtualMDPDatastore, statistics_unneeded
from ._training import checkpoint_scaling, patches, trainer

_IF_MISSING_FLAG = "--if_missing"


def _wants_help(arguments: list[str]) -> bool:
    return "-h" in arguments or "--help" in arguments


def _lam_config(path: str | None) -> LamConfig:
    if path is None:
        raise ConfigError(
            "--config_path is missing.", "Give neural-lam's config, the file with `datastore:` in it."
        )
    return read_lam_config(path)


def _load(path: str | None) -> Loaded:
    config = _lam_config(path)
    for entry in config.entries:
        if entry.kind == "mdp":
            _warn_of_full_copy(config.path, entry.config)
    loaded: Loaded = neural_lam.config.load_config_and_datastore(path)
    return loaded


def _warn_of_full_copy(config_path: Path, mdp_config: Path) -> None:
    """Warn if `MDPDatastore` is about to write the whole dataset, as it does when there is none yet."""
    copy = mdp_config.with_name(mdp_config.name.replace(".yaml", ".zarr"))
    if copy.exists():
        return
    warn(
        f"{config_path}: under `kind: mdp`, neural-lam is about to write a full copy to {copy}. "
        f"To read the sources in place, stop this, set `kind: {KIND}` and run `vmdp build`."
    )


def _load_for_run(options: TrainingOptions) -> Loaded:
    """Load the config and its datastores, with the statistics that the run is to scale with."""
    if options.load is None:
        if options.new_statistics:
            raise ConfigError(
                "--new_statistics is given without --load.", "Name a checkpoint, or leave it out."
            )
        return _load(options.config_path)
    path = Path(options.load).expanduser()
    # Lightning also takes URLs and words such as `last`. Those are compared when it loads them.
    record = read_record(path) if path.is_file() else None
    has_own_statistics = record is not None and "statistics" in record and not options.new_statistics
    with statistics_unneeded() if has_own_statistics else contextlib.nullcontext():
        loaded = _load(options.config_path)
    datastore = datastores_in(loaded)[0]
    if options.eval:
        checkpoint_scaling.note_evaluation(datastore)
    if path.is_file() or options.new_statistics:
        with in_file(path):
            checkpoint_scaling.adapt(datastore, record, options.new_statistics)
    return loaded


def _report(findings: list[Finding]) -> bool:
    """Print the findings, and tell whether they are free of errors. Other ranks print only on an error."""
    is_sound = all(finding.level != "error" for finding in findings)
    is_first_rank = os.environ.get("LOCAL_RANK", "0") == "0"
    if is_first_rank or not is_sound:
        print("\n".join(finding.printed for finding in findings), flush=True)
    return is_sound


def check(arguments: list[str]) -> int:
    if arguments and not arguments[0].startswith("-"):
        arguments = ["--config_path", *arguments]
    options = parse_training_options("check", arguments)
    for entry in _lam_config(options.config_path).entries:
        if entry.kind != KIND:
            raise ConfigError(
                f"{entry.key}.kind is {entry.kind}.",
                f"The checks need `kind: {KIND}`.",
                where=options.config_path,
            )
    try:
        loaded = _load_for_run(options)
    except (BuildNeededError, UnsuitableStatisticsError) as error:
        _report([error_finding(error)])
        return 1
    datastores = datastores_in(loaded)
    if not _report(run_checks(loaded[0], datastores, options)):
        return 1
    if options.speed:
        _report([measure_speed(datastores[0], options)])
    return 0


def train_model(arguments: list[str]) -> int:
    options = parse_training_options("train_model", arguments)
    data_module = None
    loaded: Loaded = ()
    if _wants_help(arguments):
        print(our_flags().format_help())
    elif options.eval and (rank := trainer.launched_rank()):
        print(f"Rank {rank} has nothing to do: rank 0 evaluates alone, so that each sample counts once.")
        return 0
    else:
        loaded = _load_for_run(options)
        datastores = datastores_in(loaded)
        if isinstance(datastores[0], VirtualMDPDatastore):
            if not _report(run_checks(loaded[0], datastores, options)):
                print("error: the checks above failed, so nothing was started.", file=sys.stderr)
                return 1
            data_module = None if options.stock_sampler else fast_data_module(options)
        elif options.sets_our_loader:
            raise ConfigError(
                f"--shuffle blocks and --buffer need `kind: {KIND}`.",
                "Set that kind, or leave them out.",
                where=options.config_path,
            )
    stock_arguments = our_flags().parse_known_args(arguments)[1]
    patches.train(stock_arguments, data_module, bool(options.eval), loaded)
    return 0


def _create_graph(module: str, arguments: list[str]) -> int:
    neural_lam_cli = member(module, "cli")
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--config_path")
    parser.add_argument("--name", default="multiscale")
    options = parser.parse_known_args(arguments)[0]
    only_if_missing = _IF_MISSING_FLAG in arguments
    arguments = [argument for argument in arguments if argument != _IF_MISSING_FLAG]
    if _wants_help(arguments):
        print(f"vmdp adds {_IF_MISSING_FLAG}, to keep a graph of that name which fits the grid.\n")
        neural_lam_cli(arguments)  # This prints the help and exits.
    with statistics_unneeded():
        datastore = datastores_in(_load(options.config_path))[0]
    directory = _graphs.graph_directory(datastore, options.name)
    if not (only_if_missing and _graphs.exists(directory)):
        with writing_to(directory, "set `graph_path` in a virtual config to a directory of your own"):
            directory.mkdir(parents=True, exist_ok=True)
    # The tasks of a SLURM array all come here at once.
    with locked(directory.with_name(f".{directory.name}.lock")):
        if _graphs.exists(directory) and (mismatch := _graphs.mismatch(datastore, directory)):
            raise ConfigError(
                f"Another datastore may be using it: {mismatch}.",
                "Choose another --name, or delete that graph.",
            )
        if only_if_missing and _graphs.exists(directory):
            print(f"Kept {printable(str(directory))}")
            return 0
        with statistics_unneeded():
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
