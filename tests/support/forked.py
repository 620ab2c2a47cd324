"""A `python` and a `vmdp` that start at once, as forks of a process that has imported the libraries.

Importing them takes longer than most programs then run: two seconds, or ten with neural-lam. Where the start
itself is tested, or a library reads the environment on import, use `tools.python` and `tools.run`.
"""

import atexit
import functools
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
)


class Programs(NamedTuple):
    python: Path
    vmdp: Path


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
    address = str(directory / "socket")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        arguments = [str(listener.fileno()), *DATA_LIBRARIES, *more_libraries]
        server = subprocess.Popen(
            [sys.executable, "-m", "tests.support.fork_server", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            cwd=ROOT,
            env={**os.environ, **env},
        )
    atexit.register(server.communicate, timeout=60)
    client = shlex.join([sys.executable, "-I", "-S", str(ROOT / "tests/support/fork_client.py"), address])
    return Programs(
        write_script(directory / "python", f'exec {client} "$@"'),
        write_script(directory / "vmdp", f'exec {client} {shlex.quote(VMDP)} "$@"'),
    )


def forked_python(code, *arguments, **options):
    return run(programs().python, "-c", code, *arguments, **options)
