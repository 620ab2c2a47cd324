"""Running a study: for each config, building, making the graph, training and evaluating, as far as needed.

neural-lam's commands are processes of their own, so that a launcher can start them on several ranks.
"""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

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
from .data_digests import contents_of, graph_digest
from .results import results
from .run_record import EVALUATED, TRAINED, RunRecord
from .script import study_of

_TERMINATED = 128 + signal.SIGTERM
_SET_BY_THE_SCRIPT = ("--config_path", "--runs_root", "--logger_run_name")


@dataclass(frozen=True)
class _Study:
    directory: Path
    arguments: list[str]  # for train_model
    names: Sequence[str]  # of the configs, with the baseline first
    show: Callable[[str], None]

    def config(self, name: str) -> Path:
        return self.directory / f"{name}.yaml"

    def run(self, name: str) -> Path:
        return self.directory / "runs" / name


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
    arguments: list[str],
    show: Callable[[str], None],
    show_error: Callable[[str], None],
) -> int:
    """Run all configs, or the one of this SLURM array task, and return the exit status."""
    if refused := [flag for flag in ("--eval", "--help", "-h") if _is_given(flag, arguments)]:
        raise ConfigError(
            f"With {refused[0]} nothing would be trained.", "Give it to `vmdp lam train_model` itself."
        )
    if refused := [flag for flag in _SET_BY_THE_SCRIPT if flag in run_progress.options_in(arguments)]:
        raise ConfigError(
            f"{refused[0]} is given, but the script sets it for each run.",
            "Leave it out. To keep the runs elsewhere, make the study's runs/ a link.",
        )
    directory, task = study_of(script, names[0]), os.environ.get("SLURM_ARRAY_TASK_ID")
    if task and int(task) >= len(names):
        raise ConfigError(f"There is no config for task {task}.", f"Use --array=0-{len(names) - 1}.")
    show(f"Running the study in {directory}")
    study = _Study(directory, arguments, names, show)
    chosen, failed = [names[int(task)]] if task else names, []
    for name in chosen:
        try:
            _run(study, name)
        except VirtualMDPError as error:
            show_error(str(error))
            failed.append(name)
    if not task and (finished := [study.run(name) for name in chosen if name not in failed]):
        show(results(finished, None, "rmse", None))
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
    caches = cache_directories(_interior(config))
    os.environ["VMDP_CACHE_DIR"] = str(next(filter(Path.is_dir, caches), caches[0]))


def _build(config: Path) -> None:
    for path in each_datastore(config):
        build(path)


def _interior(config: Path) -> Datastore:
    return open_interior(lam_entries(read_yaml(config), config))[1]


def _run(study: _Study, name: str) -> None:
    config, run = study.config(name), study.run(name)
    if name != study.names[0]:
        # If this fails, the baseline's own run says why, and the others are not held up.
        with contextlib.suppress(VirtualMDPError):
            _prepare_baseline(study.config(study.names[0]))
    _build(config)
    with writing_to(run):
        run.mkdir(parents=True, exist_ok=True)
    # The script may have been submitted again while this run is still under way.
    with locked(run / ".lock"):
        record = _present_record(study, name)
        run_progress.record_start(run, record, list(map(study.run, study.names)))
        if (run / EVALUATED).exists():
            study.show(f"{run} is done. Delete it to run it again.")
            return
        train_model = [*shlex.split(os.environ.get("LAUNCH", "")), "vmdp", "lam", "train_model"]
        train_model += [*study.arguments, "--config_path", str(config), "--runs_root", str(run.parent)]
        train_model += [f"--logger_run_name={name}"]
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
        run_progress.refuse_other_contents(run, record, contents_of(config))
        (run / EVALUATED).touch()


def _present_record(study: _Study, name: str) -> RunRecord:
    """Describe what the run would now be trained on. Its graph is made, unless the run is done."""
    config, run, baseline = study.config(name), study.run(name), study.names[0]
    graph_name = run_progress.options_in(study.arguments).get("--graph", ["multiscale"])
    graphs = _graphs_of(config)
    contents = contents_of(config)
    of_baseline, shares_graph = (contents, True) if name == baseline else (None, False)
    if name != baseline:
        # It is digested anew for each run, as the data may be repaired while the script is under way.
        with contextlib.suppress(VirtualMDPError):
            of_baseline = contents_of(study.config(baseline))
            shares_graph = graphs == _graphs_of(study.config(baseline))
    if (run / EVALUATED).exists() and (done := run_record.read_record(run)):
        graph, shares_graph = done["graph"], done["shares_graph"]
    else:
        _make_graph(config, graph_name)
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


def _graphs_of(config: Path) -> Path:
    interior = _interior(config)
    return (graph_root(interior, as_trained_on(interior.plan).grid) / "graph").resolve()


def _make_graph(config: Path, name: Sequence[str]) -> None:
    maker = "create_graph" if _interior(config).plan.grid.is_regular else "create_graph_with_wmg"
    options = shlex.split(os.environ.get("GRAPH_OPTIONS", ""))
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
