"""The commands and their arguments.

Each function here parses arguments, calls the module that does the work, and prints the result. It imports
that module only when it runs, so that `--help` loads neither numpy nor xarray. Its docstring is its help
text.
"""

import atexit
import gc
import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from .._core.errors import ConfigError, require
from .._core.text import printable, table_text
from .._storage.urls import redact

#: The sections of `vmdp --help`.
_COMMANDS_BY_TASK = {
    "Make a datastore": ("demo", "init", "build"),
    "Look at it": ("info", "plot", "audit", "diff", "verify"),
    "Run a study with neural-lam": ("ablate", "lam"),
    "Share it, and reclaim space": ("export", "dedupe", "dependents"),
}


class _GroupedByTask(TyperGroup):
    """Lists the commands in sections. typer does that only with rich, whose import would slow `--help`."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, names in _COMMANDS_BY_TASK.items():
            with formatter.section(task):
                formatter.write_dl(
                    [(name.ljust(width), self.commands[name].get_short_help_str(100)) for name in names]
                )


def _command_group(layout: type[TyperGroup] = TyperGroup) -> typer.Typer:
    """Make a group whose help is plain text, and which leaves exceptions to `main`."""
    return typer.Typer(
        cls=layout,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


app = _command_group(_GroupedByTask)
lam = _command_group()

ConfigArgument = Annotated[str, typer.Argument(help="A virtual, mdp or neural-lam config, or a dataset.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace what is already there.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SchedulerOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]
OutputFileOption = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")]
OutputDirectoryOption = Annotated[
    Path, typer.Option("--output", "-o", metavar="DIR", help="The directory to write to.")
]
_SIZES_METAVAR = "DIM=SIZE,..."


def _show(text: str) -> None:
    print(printable(text, keep_lines=True), flush=True)


def report(prefix: str, message: object) -> None:
    """Print an error or a warning, without any secrets that it quotes."""
    print(f"{prefix}: {printable(redact(str(message)), keep_lines=True)}", file=sys.stderr, flush=True)


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path.expanduser()))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        import importlib.metadata

        print(f"virtual-mdp {importlib.metadata.version('virtual-mdp')}")
        raise typer.Exit


@app.callback()
def _global_options(
    debug: Annotated[
        bool, typer.Option("--debug", help="Show tracebacks and the libraries' warnings.")
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Virtual datastores for mllam-data-prep and neural-lam: any subset, with no copy.

    Exit status: 0 done, 1 a check found something or training failed, 2 bad input, 3 a crash,
    143 training was stopped by SIGTERM.
    """


@app.command()
def demo(directory: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("vmdp-demo")) -> None:
    """Make a small dataset and views of it, and show the saving."""
    from .._commands.demo.demonstration import demo

    for text in demo(directory.expanduser()):
        _show(text)


@app.command()
def init(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...", help="A dataset or its config; or source files, globs or directories."
        ),
    ],
    output: OutputFileOption,
    overwrite: OverwriteOption = False,
) -> None:
    """Draft a config for a dataset or for source files.

    A dataset gets a virtual config, and source files get an mdp config.
    """
    from .._commands.drafting.init import init

    _show(init(files, _absolute(output), overwrite))


@app.command()
def info(
    config: Annotated[str, typer.Argument(help="Any config, a dataset, or a .ckpt file.")],
    as_json: JsonOption = False,
) -> None:
    """Show features, units, times, statistics, lineage and costs."""
    from .._commands.reports.info import info

    facts = info(config)
    _show(json.dumps(facts, indent=2) if as_json else str(facts))


@app.command()
def audit(
    config: ConfigArgument,
    as_json: JsonOption = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw each feature's range over time.")
    ] = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Find NaN, sentinels, spikes, stuck fields and gaps.

    It takes one pass over the data, or none if a build or an audit has cached the moments.
    """
    from .._commands.reports.audit import audit

    found = audit(config, plot and _absolute(plot), scheduler)
    _show(json.dumps(found, indent=2) if as_json else str(found))
    raise typer.Exit(1 if found["findings"] else 0)


@app.command()
def diff(
    a: ConfigArgument,
    b: ConfigArgument,
    values: Annotated[
        bool, typer.Option("--values", help="Read and compare the fields that both have.")
    ] = False,
) -> None:
    """Show how two datastores differ."""
    from .._commands.compare.diff import diff

    verdict = diff(a, b, values)
    _show(verdict.text)
    raise typer.Exit(0 if verdict.sound else 1)


@app.command()
def dependents(
    base: Annotated[str, typer.Argument(help="A dataset, a config, a source file, or a directory of those.")],
    directories: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Where to search.")],
) -> None:
    """List the configs, builds and exports that need a base."""
    from .._commands.reports.dependents import dependents

    _show(dependents(base, list(map(_absolute, directories))))


@app.command()
def build(
    config: ConfigArgument,
    scheduler: SchedulerOption = None,
    force: Annotated[bool, typer.Option("--force", help="Trust no earlier build and no cache.")] = False,
) -> None:
    """Do and store a config's costly work, or what changed of it."""
    # Searching the libraries' objects for garbage, while importing and at the end, takes most of a second.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)
    from .._datastore.config_loading import each_datastore

    for path in each_datastore(config):
        _build(path, scheduler, force)


def _build(config: object, scheduler: str | None, force: bool) -> None:
    from .._building.session import build
    from .._commands.reports.copy_notes import replaced_copy_lines
    from .._commands.reports.info import cost_rows, describe_costs
    from .._commands.reports.statistics_notes import absence_lines, convention_lines
    from .._datastore.builds.geometry_files import geometry_of_file

    datastore, was_built, for_anemoi = build(config, scheduler, force, for_anemoi=True)
    datastore.warn()
    root = datastore.config and datastore.config.build_path
    if datastore.dataset:
        _show(f"{datastore.name} opens as {datastore.dataset.store.name}, which needs no build.")
    elif not datastore.own_builds:
        _show(f"{datastore.name} is a view, and needs no build.")
        if root and geometry_of_file(root):
            _show(f"Its geometry is kept in {root}, so that it opens quickly.")
    elif not was_built:
        _show(f"{root} is up to date.")
    else:
        costs = table_text(cost_rows(describe_costs(datastore, may_read=False)), indent=2)
        notes = [*convention_lines(datastore), *replaced_copy_lines(datastore)]
        _show("\n".join([f"Built {root}", costs, *notes]))
    if for_anemoi:
        _show(f"Its statistics for anemoi are kept in {for_anemoi}.")
    for line in absence_lines(datastore):
        _show(line)


def _parse_sizes(text: str | None, option: str) -> dict[str, int] | None:
    """Parse `time=1,x=2`. An option that was left out gives None, and the word `none` gives no sizes."""
    if text is None:
        return None
    if text == "none":
        return {}
    assignments = (part.rpartition("=") for part in text.split(","))
    try:
        return {dim.strip(): int(size) for dim, _, size in assignments}
    except ValueError:
        raise ConfigError(f"{option} is '{text}'.", "Write it as in time=1,state_feature=1.") from None


@app.command()
def export(
    config: ConfigArgument,
    target: Annotated[str, typer.Argument(help="Ends in .json, .parquet, .icechunk or .zarr.")],
    format: Annotated[
        str | None, typer.Option(metavar="F", help="kerchunk, icechunk, linked, linked-unsafe or copy.")
    ] = None,
    copy_cut_chunks: Annotated[
        bool, typer.Option("--copy-cut-chunks", help="Store the chunks that references cannot express.")
    ] = False,
    overwrite: OverwriteOption = False,
    chunks: Annotated[
        str | None, typer.Option(metavar=_SIZES_METAVAR, help="For copy. -1 is a whole dimension.")
    ] = None,
    shards: Annotated[str | None, typer.Option(metavar=_SIZES_METAVAR, help="For copy; or `none`.")] = None,
    codec: Annotated[
        str | None, typer.Option(help="For copy: blosc-zstd, blosc-lz4, zstd, gzip or none.")
    ] = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Write a form that opens without virtual-mdp."""
    from .._exports.export import Options, export

    options = Options(
        format=format,
        copy_cut_chunks=copy_cut_chunks,
        overwrite=overwrite,
        chunks=_parse_sizes(chunks, "--chunks"),
        shards=_parse_sizes(shards, "--shards"),
        codec=codec,
    )
    exported = export(config, target, options, scheduler)
    _show(f"{exported.summary}\nOpen it with:\n\n{exported.code}")


@app.command()
def verify(
    config: ConfigArgument,
    deep: Annotated[
        bool, typer.Option("--deep", help="Decode every chunk, and compare its checksum.")
    ] = False,
) -> None:
    """Check that all that is referenced is there and unchanged."""
    from .._commands.reports.verify import verify
    from .._datastore.config_loading import each_datastore

    verdicts = [verify(str(path), deep) for path in each_datastore(config, of_any_kind=True)]
    _show("\n".join(verdict.text for verdict in verdicts))
    raise typer.Exit(0 if all(verdict.sound for verdict in verdicts) else 1)


@app.command()
def plot(
    config: Annotated[str, typer.Argument(help="Any config, a dataset, or a file of forecasts.")],
    output: OutputFileOption,
    feature: Annotated[str | None, typer.Option(help="By default the first.")] = None,
    time: Annotated[str | None, typer.Option(help="By default the first.")] = None,
) -> None:
    """Draw a field, the domain within the base's, and the splits; or a forecast."""
    from .._commands.reports.plot import plot

    plot(config, _absolute(output), feature, time)
    _show(f"Wrote {output}")


@app.command()
def ablate(
    neural_lam_config: Path,
    output: OutputDirectoryOption,
    feature: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Leave out each match in turn.")
    ] = None,
    group: Annotated[
        list[str] | None, typer.Option(metavar="NAME=GLOB,...", help="Leave these out together.")
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Give a key of the virtual config each value in turn."),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Train each config N times, with other seeds.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a study: its configs, and a script that runs them.

    With no option, every feature is left out in turn.
    """
    from .._commands.study.ablate import ablate

    config, directory = _absolute(neural_lam_config), _absolute(output)
    _show(ablate(config, directory, feature or [], group or [], vary or [], seeds, overwrite))


@app.command()
def dedupe(
    datasets: Annotated[list[str], typer.Argument(metavar="DATASET...")],
    output: OutputDirectoryOption,
    overwrite: OverwriteOption = False,
) -> None:
    """Prove which copies a view can replace, and write those views."""
    from .._commands.compare.dedupe import dedupe

    verdict = dedupe(datasets, _absolute(output), overwrite)
    _show(verdict.text)
    raise typer.Exit(0 if verdict.sound else 1)


def _require_neural_lam(purpose: str) -> None:
    require("neural_lam", "neural-lam", purpose)
    from ..neural_lam._compatibility import require_fit

    require_fit()


def _add_neural_lam_command(name: str, help_text: str) -> None:
    """Add a command of `vmdp lam`. It parses no arguments here, because they are neural-lam's."""
    pass_arguments_on = {"allow_extra_args": True, "ignore_unknown_options": True}

    @lam.command(name, help=help_text, context_settings=pass_arguments_on, add_help_option=False)
    def run(context: typer.Context) -> None:
        _require_neural_lam("`vmdp lam`")
        from ..neural_lam._subcommands import COMMANDS

        raise typer.Exit(COMMANDS[name](context.args))


_add_neural_lam_command("check", "Find what would spoil a training run.")
_add_neural_lam_command("create_graph", "Run neural_lam.create_graph.")
_add_neural_lam_command("create_graph_with_wmg", "Run neural_lam.create_graph_with_wmg.")
_add_neural_lam_command("train_model", "Check, then train or evaluate with the fast loader.")


@lam.command()
def forecast(
    config_path: Annotated[
        str, typer.Option("--config_path", metavar="CONFIG", help="neural-lam's config, or any datastore.")
    ],
    load: Annotated[Path, typer.Option(metavar="CKPT", help="The checkpoint.")],
    start: Annotated[str, typer.Option(metavar="DATE", help="The time of the last known state.")],
    steps: Annotated[int, typer.Option(metavar="N", help="How many time steps to predict.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Ends in .zarr or .nc.")],
    end: Annotated[
        str | None, typer.Option(metavar="DATE", help="Also start at each later time step, up to this.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Run a trained model, and write forecasts in physical units."""
    _require_neural_lam("`vmdp lam`")
    from ..neural_lam._forecasting.forecast import Request, forecast

    _show(forecast(Request(config_path, _absolute(load), start, end, steps), _absolute(output), overwrite))


def _score_persistence(config: str, checkpoint: Path, record: Any) -> Any:
    _require_neural_lam("scoring it now")
    from ..neural_lam._training.evaluations import score_persistence

    return score_persistence(config, checkpoint, record)


@lam.command("run_study", hidden=True)
def run_study(
    script: Annotated[Path, typer.Option(help="The study's script, or SLURM's copy of it.")],
    name: Annotated[list[str], typer.Option(help="A config of the study. The first is the baseline.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="For train_model, after `--`.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="How often to train each config.")] = 1,
) -> None:
    """Do the work of the script that `vmdp ablate` writes."""
    from .._commands.study.running import run_study

    raise typer.Exit(
        run_study(
            _absolute(script),
            name,
            seeds,
            arguments or [],
            _show,
            partial(report, "error"),
            _score_persistence,
        )
    )


@lam.command()
def results(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or a directory of them.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Ends in .csv, .png, .pdf or .svg.")
    ] = None,
    metric: Annotated[str, typer.Option(help="rmse or mae.")] = "rmse",
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="RUN", help="A name or a path. By default the run named baseline, or else the first."
        ),
    ] = None,
) -> None:
    """Set evaluated runs side by side, in physical units and beside persistence."""
    from .._commands.study.results import results

    paths = list(map(_absolute, runs))
    _show(results(paths, output and _absolute(output), metric, baseline, _score_persistence))


app.add_typer(lam, name="lam", help="Check, make graphs, train, forecast, and compare results.")
