"""Running a study: for each config, building, making the graph, training and evaluating, as far as needed.

neural-lam's commands are processes of their own, so that a launcher can start them on several ranks.
"""

import argparse
import contextlib
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..._auditing.measuring import cache_directories
from ..._building.session import build
from ..._config.lam_entries import lam_entries
from ..._config.yaml_text import read_yaml
from ..._core.errors import ConfigError, VirtualMDPError, listing
from ..._datastore.config_loading import each_datastore
from ..._datastore.datastore import Datastore
from ..._datastore.graph_roots import as_trained_on, graph_root
from ..._datastore.opening import open_interior
from ..._storage.disk.atomic import locked, writing_to
from . import run_progress, run_record
from .data_digests import graph_digest, open_and_digest
from .old_persistence import PersistenceScorer
from .results import results
from .run_record import EVALUATED, TRAINED, RunRecord
from .script import study_of

_TERMINATED = 128 + signal.SIGTERM
_SET_BY_THE_SCRIPT = ("--config_path", "--runs_root", "--logger_run_name")
_DEFAULT_SEED = 42  # neural-lam's


class _Task(NamedTuple):
    config: str  # its name
    repeat: int  # 0 for the first seed

    @property
    def name(self) -> str:
        return run_record.run_name(self.config, self.repeat)


@dataclass(frozen=True)
class _Study:
    directory: Path
    arguments: list[str]  # for train_model
    names: Sequence[str]  # of the configs, with the baseline first
    seeds: int
    show: Callable[[str], None]

    @property
    def tasks(self) -> list[_Task]:
        """All configs with one seed, then all with the next, so that more seeds only add tasks."""
        return [_Task(name, repeat) for repeat in range(self.seeds) for name in self.names]

    def config(self, name: str) -> Path:
        return self.directory / f"{name}.yaml"

    def run(self, task: _Task) -> Path:
        return self.directory / "runs" / task.name


@contextlib.contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into SystemExit. By default Python dies at once, and leaves a training running."""
    earlier = signal.signal(signal.SIGTERM, lambda *_: sys.exit(_TERMINATED))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


@_exiting_on_sigterm()
def run_study(
    script: Path,
    names: Sequence[str],
    seeds: int,
    arguments: list[str],
    show: Callable[[str], None],
    show_error: Callable[[str], None],
    score_persistence: PersistenceScorer,
) -> int:
    """Run each config with each seed, or only this SLURM array task, and return the exit status."""
    if refused := [flag for flag in ("--eval", "--help", "-h") if _is_given(flag, arguments)]:
        raise ConfigError(
            f"With {refused[0]} nothing would be trained.", "Give it to `vmdp lam train_model` itself."
        )
    if refused := [flag for flag in _SET_BY_THE_SCRIPT if flag in run_progress.options_in(arguments)]:
        raise ConfigError(
            f"{refused[0]} is given, but the script sets it for each run.",
            "Leave it out. To keep the runs elsewhere, make the study's runs/ a link.",
        )
    study = _Study(study_of(script, names[0]), arguments, names, seeds, show)
    number = os.environ.get("SLURM_ARRAY_TASK_ID")
    if number and int(number) >= len(study.tasks):
        raise ConfigError(f"There is no config for task {number}.", f"Use --array=0-{len(study.tasks) - 1}.")
    show(f"Running the study in {study.directory}")
    failed = []
    for task in [study.tasks[int(number)]] if number else study.tasks:
        try:
            _run(study, task)
        except VirtualMDPError as error:
            show_error(str(error))
            failed.append(task.name)
    if not number and (finished := [study.run(task) for task in study.tasks if task.name not in failed]):
        show(results(finished, None, "rmse", None, score_persistence))
    if failed:
        show_error(f"these failed: {listing(failed, most=len(failed))}")
    return 1 if failed else 0


def _is_given(flag: str, arguments: Sequence[str]) -> bool:
    """Tell whether a flag is among the arguments, whole or shortened as argparse allows."""
    starts = (given for given in run_progress.options_in(arguments) if len(given) > len("--e"))
    return flag in arguments or any(map(flag.startswith, starts))


def _prepare_baseline(config: Path) -> None:
    """Build the baseline, and have the variants share its cache."""
    _build(config)
    caches = cache_directories(open_interior(lam_entries(read_yaml(config), config))[1])
    os.environ["VMDP_CACHE_DIR"] = str(next(filter(Path.is_dir, caches), caches[0]))


def _build(config: Path) -> None:
    for path in each_datastore(config):
        build(path)


def _seed_option(arguments: Sequence[str], repeat: int) -> list[str]:
    """Return the option that counts on from the user's seed, or from neural-lam's, for a later run."""
    if not repeat:
        return []
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("--seed", type=int, default=_DEFAULT_SEED)
    try:
        return [f"--seed={parser.parse_known_args(arguments)[0].seed + repeat}"]
    except argparse.ArgumentError as error:
        raise ConfigError(f"{error}.", "Give a whole number, or leave it out.") from error


def _run(study: _Study, task: _Task) -> None:
    config, run = study.config(task.config), study.run(task)
    arguments = [*study.arguments, *_seed_option(study.arguments, task.repeat)]
    if task.config != study.names[0]:
        # If this fails, the baseline's own run says why, and the others are not held up.
        with contextlib.suppress(VirtualMDPError):
            _prepare_baseline(study.config(study.names[0]))
    _build(config)
    with writing_to(run):
        run.mkdir(parents=True, exist_ok=True)
    # The script may have been submitted again while this run is still under way.
    with locked(run / ".lock"):
        record = _present_record(study, task)
        run_progress.record_start(run, record, list(map(study.run, study.tasks)))
        if (run / EVALUATED).exists():
            study.show(f"{run} is done. Delete it to run it again.")
            return
        train_model = [*shlex.split(os.environ.get("LAUNCH", "")), "vmdp", "lam", "train_model"]
        train_model += [*arguments, "--config_path", str(config), "--runs_root", str(run.parent)]
        train_model += [f"--logger_run_name={task.name}"]
        if not (run / TRAINED).exists():
            last = run_progress.last_checkpoint(run)
            _call([*train_model, *(["--load", str(last), "--restore_opt"] if last else [])])
        if (best := run_progress.best_checkpoint(run)) is None:
            raise ConfigError(
                f"The training left no checkpoint in {run}.",
                "Give --epochs a number above 0, and above the epochs of any checkpoint in --load.",
            )
        (run / TRAINED).touch()
        _call([*train_model, "--eval", "test", "--load", best])
        run_progress.refuse_other_contents(run, record, open_and_digest(config)[1])
        (run / EVALUATED).touch()


def _present_record(study: _Study, task: _Task) -> RunRecord:
    """Describe what the run would now be trained on. Its graph is made, unless the run is done."""
    config, run, baseline = study.config(task.config), study.run(task), study.names[0]
    graph_name = run_progress.options_in(study.arguments).get("--graph", ["multiscale"])
    interior, contents = open_and_digest(config)
    graphs = _graphs_of(interior)
    of_baseline, shares_graph = (contents, True) if task.config == baseline else (None, False)
    if task.config != baseline:
        # It is digested anew for each run, as the data may be repaired while the script is under way.
        with contextlib.suppress(VirtualMDPError):
            baseline_interior, of_baseline = open_and_digest(study.config(baseline))
            shares_graph = graphs == _graphs_of(baseline_interior)
    if (run / EVALUATED).exists() and (done := run_record.read_record(run)):
        graph, shares_graph = done["graph"], done["shares_graph"]
    else:
        _make_graph(config, interior, graph_name)
        graph = graph_digest(graphs.joinpath(*graph_name))
    return RunRecord(
        arguments=study.arguments,
        settings=contents.settings,
        data=contents.data,
        baseline=baseline,
        baseline_data=of_baseline.data if of_baseline else None,
        graph=graph,
        shares_graph=shares_graph,
        statistics=contents.statistics,
        baseline_statistics=of_baseline.statistics if of_baseline else None,
    )


def _graphs_of(interior: Datastore) -> Path:
    return (graph_root(interior, as_trained_on(interior.plan).grid) / "graph").resolve()


def _make_graph(config: Path, interior: Datastore, name: Sequence[str]) -> None:
    options = shlex.split(os.environ.get("GRAPH_OPTIONS", ""))
    # `create_graph` is deprecated. But the other makes another mesh, which a study must not get unasked.
    uses_wmg = _is_given("--archetype", options) or not interior.plan.grid.is_regular
    maker = "create_graph_with_wmg" if uses_wmg else "create_graph"
    _call(["vmdp", "lam", maker, "--config_path", config, "--name", *name, "--if_missing", *options])


def _call(command: Sequence[str | Path]) -> None:
    """Run a step to its end. If either it or this process is stopped, both stop."""
    try:
        process = subprocess.Popen(command)
    except OSError as error:
        raise ConfigError(
            f"{command[0]} cannot be started ({error.strerror}).", "Check LAUNCH and PATH."
        ) from error
    try:
        status = process.wait()
    except BaseException:
        process.terminate()
        process.wait()
        raise
    if status in (_TERMINATED, -signal.SIGTERM):
        sys.exit(_TERMINATED)
    if status:
        raise ConfigError(
            f"`{shlex.join(map(str, command))}` ended with status {status}.",
            "Mend what it reported above, and run the script again.",
        )
