"""A `python` and a `vmdp` that start at once, as forks of a process that has imported the libraries.

Importing them takes longer than most programs then run: two seconds, or ten with neural-lam. Where the start
itself is tested, or a library reads the environment on import, use `tools.python` and `tools.run`.
"""

import atexit
import contextlib
import functools
import multiprocessing.resource_tracker
import multiprocessing.spawn
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.support.tools import ROOT, VMDP, run

DATA_LIBRARIES = (
    "xarray",
    "zarr",
    "dask.array",
    "distributed",
    "h5netcdf",
    "mllam_data_prep",
    "pydantic",
    "typer",
    "rich.progress",
    "cf_xarray.units",
    "scipy.spatial",
    "blosc2",
    "loky",
)


class Programs(NamedTuple):
    python: Path
    vmdp: Path
    bare_python: Path  # has not imported virtual_mdp, as the other two have


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@functools.cache
def programs(*more_libraries, **env):
    """Start a server, once for these arguments. `env` holds while it imports the libraries."""
    # Not under pytest's directory, as the path of a socket has to be short.
    directory = Path(tempfile.mkdtemp(prefix="vmdp-fork-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    client = [sys.executable, "-I", "-S", str(ROOT / "tests/support/fork_client.py")]
    bare_address, address = str(directory / "bare_socket"), str(directory / "socket")
    made = Programs(
        write_script(directory / "python", f'exec {shlex.join([*client, address])} "$@"'),
        write_script(directory / "vmdp", f'exec {shlex.join([*client, address, VMDP])} "$@"'),
        write_script(directory / "bare_python", f'exec {shlex.join([*client, bare_address])} "$@"'),
    )
    with (
        socket.create_server(bare_address, family=socket.AF_UNIX) as bare_listener,
        socket.create_server(address, family=socket.AF_UNIX) as listener,
    ):
        listeners = [bare_listener.fileno(), listener.fileno()]
        arguments = [made.bare_python, *map(str, listeners), *DATA_LIBRARIES, *more_libraries]
        server = subprocess.Popen(
            [sys.executable, "-m", "tests.support.fork_server", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=listeners,
            cwd=ROOT,
            env={**os.environ, **env},
        )
    atexit.register(server.communicate, timeout=60)
    return made


def forked_python(code, *arguments, **options):
    return run(programs().python, "-c", code, *arguments, **options)


def python_without_the_package(code, **options):
    """Run code where virtual_mdp cannot be imported."""
    return run(
        programs().bare_python, "-c", f"import sys; sys.modules['virtual_mdp'] = None\n{code}", **options
    )


@contextlib.contextmanager
def spawning_with(programs):
    """Have `spawn` start workers by `bare_python`. As ever, they get nothing of this process but a pickle."""
    multiprocessing.resource_tracker.ensure_running()
    before = multiprocessing.spawn.get_executable()
    multiprocessing.set_executable(str(programs.bare_python))
    try:
        yield
    finally:
        multiprocessing.set_executable(before)
