"""What stamps and checksums cost: against the same work without them, and as chunks grow in number."""

import contextlib
import io
import shutil
import signal
import statistics
import time
import traceback
from concurrent.futures import Executor, Future
from unittest import mock

import numpy as np

from tests.support.data import mdp_like, view
from tests.support.tools import vmdp
from virtual_mdp import build, open_dataset
from virtual_mdp._core.tasks import Runner
from virtual_mdp._integrity.metadata.metadata_checks import MetadataCheck
from virtual_mdp._reading.schedule import Schedule

from .common import SIX_FEATURES, base_config, fresh_directory, judged, print_table, race, time_text
from .views import window

KINDS = {"view": "a view", "derived": "a derived datastore", "direct": "a direct one"}
_SAMPLE_SECONDS = 0.001


class OnThisThread(Executor):
    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


def is_about_evidence(frame):
    """Whether `_integrity` is at work, other than to find and fetch the bytes that any read needs."""
    names = [
        caller.f_code.co_qualname
        for caller, _ in traceback.walk_stack(frame)
        if caller.f_globals.get("__name__", "").startswith("virtual_mdp._integrity")
    ]
    return bool(names) and names[-1] != "Chunk.fetch"


def by_sampling(work, rounds):
    """The seconds of some work, without and with those in `_integrity`, as samples of its stack show.

    Opening and building cannot do without checksums, which name what they find. All runs on one thread.
    """
    seconds, last = {True: 0, False: 0}, 0

    def sample(_, frame):
        nonlocal last
        # A long call into C gives just one sample, when it returns.
        elapsed = time.perf_counter() - last
        seconds[is_about_evidence(frame)] += elapsed / rounds
        last = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, _SAMPLE_SECONDS)

    with (
        mock.patch.object(Runner, "_executor", lambda *_: OnThisThread()),
        mock.patch.dict("os.environ", VMDP_THREADS="1"),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        work()
        handler, last = signal.signal(signal.SIGALRM, sample), time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, _SAMPLE_SECONDS)
        try:
            for _ in range(rounds):
                work()
        finally:
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler)
    return seconds[False], seconds[False] + seconds[True]


@contextlib.contextmanager
def unchecked():
    """Have reads look at neither ledgers nor metadata."""
    add_write = Schedule._add_write
    with (
        mock.patch.object(Schedule, "_add_write", lambda *arguments: add_write(*arguments[:-1], ())),
        mock.patch.object(MetadataCheck, "run", lambda _: None),
    ):
        yield


def by_turns(state, rounds):
    """The median seconds of a read without checks and with them. Each goes first every other time."""
    seconds = {unchecked: [], contextlib.nullcontext: []}
    for number in range(rounds):
        for manner in list(seconds)[:: 1 if number % 2 else -1]:
            with manner():
                start = time.perf_counter()
                state[window(number)].load()
                seconds[manner].append(time.perf_counter() - start)
    return map(statistics.median, seconds.values())


def write_configs(directory, config):
    subsetting = {"state_feature": SIX_FEATURES}
    view(directory / "view.yaml", config, subsetting=subsetting)
    view(directory / "derived.yaml", config, subsetting=subsetting, statistics="recompute")
    view(directory / "whole.yaml", config, statistics="recompute")
    for name in ("levels.zarr", "surface.zarr"):
        (directory / name).symlink_to(config.with_name(name))
    shutil.copy(config, directory / "sources.yaml")
    view(directory / "direct.yaml", "sources.yaml", subsetting=subsetting)


def row(label, without, with_evidence, ceiling):
    share = with_evidence / without
    verdict = judged(f"{share:.2f}", share <= ceiling, label)
    return [label, time_text(without), time_text(with_evidence), f"{verdict} (ceiling {ceiling})"]


def costs(data_root):
    directory = fresh_directory(data_root / "evidence")
    write_configs(directory, base_config(data_root))

    def first_pass():
        for name in ("whole.vmdp", ".vmdp-cache"):
            shutil.rmtree(directory / name, ignore_errors=True)
        build(directory / "whole.yaml")

    rows = [row("a first pass", *by_sampling(first_pass, 3), 1.15)]
    for kind, description in KINDS.items():
        config = directory / f"{kind}.yaml"
        with contextlib.redirect_stderr(io.StringIO()):
            build(directory / "sources.yaml" if kind == "direct" else config)
        opening = by_sampling(lambda config=config: open_dataset(config), 31)
        rows.append(row(f"opening {description}", *opening, 1.05))
        rows.append(row(f"reading from {description}", *by_turns(open_dataset(config).state, 300), 1.05))
    return rows


def many_chunks(data_root, count):
    """Ten features, each with a small chunk per time step."""
    directory, steps = data_root / f"chunks-{count}", count // 10
    if not (directory / "done").exists():
        values = np.random.default_rng(0).normal(size=(steps, 4, 10)).astype("f4")
        dataset = mdp_like(steps, 2, 2, [f"f{number}" for number in range(10)], values=values)
        encoding = {"state": {"chunks": (1, 4, 1), "compressors": None}}
        dataset["state"] = dataset.state.chunk()
        dataset.to_zarr(
            fresh_directory(directory) / "base.zarr", encoding=encoding, compute=False, safe_chunks=False
        )
        # zarr would take minutes to write them.
        for step in range(steps):
            (chunks := directory / f"base.zarr/state/c/{step}/0").mkdir(parents=True)
            for feature in range(10):
                (chunks / str(feature)).write_bytes(values[step, :, feature].tobytes())
        (directory / "done").touch()
    config = view(directory / "view.yaml", "base.zarr", statistics="recompute")
    with contextlib.redirect_stderr(io.StringIO()):
        build(config)
    return config


def growth(data_root):
    configs, rows = [many_chunks(data_root, count) for count in (18_000, 180_000)], []
    for command, most_seconds in (("build", 10), ("verify", np.inf)):
        contenders = {config: lambda _, run=(command, config): vmdp(*run) for config in configs}
        few_seconds, many_seconds = race(contenders, 3).values()
        rows.append(
            [
                f"`vmdp {command}`",
                time_text(few_seconds),
                judged(time_text(many_seconds), many_seconds <= most_seconds, command),
                judged(
                    f"{many_seconds / few_seconds:.1f}x",
                    many_seconds / few_seconds <= 12,
                    f"growth of {command}",
                ),
            ]
        )
    return rows


def run(data_root):
    print_table(["measure", "without them", "with them", "ratio"], *costs(data_root))
    print_table(["with nothing changed", "18,000 chunks", "180,000 chunks", "growth"], *growth(data_root))
