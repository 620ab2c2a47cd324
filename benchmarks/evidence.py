"""What stamps and checksums cost: against the last release without them, and as chunks grow in number."""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np

from tests.support.data import mdp_like, view
from tests.support.tools import vmdp
from virtual_mdp import build

from .common import SIX_FEATURES, base_config, fresh_directory, judged, print_table, race, time_text

RELEASE = "7e4b723"
_REPOSITORY = Path(__file__).parents[1]
_SERVE = "import sys, virtual_mdp\nfor line in sys.stdin: exec(line); print(flush=True)"


class Version:
    """A process that runs lines of Python with one version of the package, on configs of its own."""

    def __init__(self, source, directory, stack):
        self.directory = directory
        self._process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-W", "ignore", "-c", _SERVE],
                cwd=directory,
                env={**os.environ, "PYTHONPATH": str(source)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
        )
        self.do(f"assert virtual_mdp.__file__.startswith({str(source)!r})")

    def do(self, line):
        print(line, file=self._process.stdin, flush=True)
        assert self._process.stdout.readline(), f"failed: {line}"


def released_source(data_root):
    archive = subprocess.run(
        ["git", "archive", RELEASE, "src"], cwd=_REPOSITORY, capture_output=True, check=True
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(fresh_directory(data_root / "release"), filter="data")
    return data_root / "release" / "src"


def write_configs(directory, config):
    subsetting = {"state_feature": SIX_FEATURES}
    view(directory / "view.yaml", config, subsetting=subsetting)
    view(directory / "derived.yaml", config, subsetting=subsetting, statistics="recompute")
    view(directory / "whole.yaml", config, statistics="recompute")
    for name in ("levels.zarr", "surface.zarr"):
        (directory / name).symlink_to(config.with_name(name))
    shutil.copy(config, directory / "sources.yaml")
    view(directory / "direct.yaml", "sources.yaml", subsetting=subsetting)


def against_the_release(data_root):
    with contextlib.ExitStack() as stack:
        sources = {"then": released_source(data_root), "now": _REPOSITORY / "src"}
        versions = {
            name: Version(source, fresh_directory(data_root / f"evidence-{name}"), stack)
            for name, source in sources.items()
        }

        def compare(label, line, rounds, ceiling):
            contenders = {
                name: lambda number, version=version: version.do(line.format(start=7 * number % 59))
                for name, version in versions.items()
            }
            seconds = race(contenders, rounds)
            share = seconds["now"] / seconds["then"]
            verdict = judged(f"{share:.2f}", share <= ceiling, label)
            return [
                label,
                time_text(seconds["then"]),
                time_text(seconds["now"]),
                f"{verdict} (ceiling {ceiling})",
            ]

        for version in versions.values():
            write_configs(version.directory, base_config(data_root))
        remove_build = "import shutil; [shutil.rmtree(name, True) for name in ('whole.vmdp', '.vmdp-cache')]"
        rows = [compare("a first pass", f"{remove_build}; virtual_mdp.build('whole.yaml')", 9, 1.15)]
        for kind, description in {
            "view": "a view",
            "derived": "a derived datastore",
            "direct": "a direct one",
        }.items():
            opening = f"state = virtual_mdp.open_dataset('{kind}.yaml').state"
            for version in versions.values():
                version.do(f"virtual_mdp.build('{'sources' if kind == 'direct' else kind}.yaml')")
            rows.append(compare(f"opening {description}", opening, 61, 1.05))
            rows.append(
                compare(f"reading from {description}", "state[{start} : {start} + 5].values", 601, 1.05)
            )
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
    print_table(["measure", RELEASE, "now", "ratio"], *against_the_release(data_root))
    print_table(["with nothing changed", "18,000 chunks", "180,000 chunks", "growth"], *growth(data_root))
