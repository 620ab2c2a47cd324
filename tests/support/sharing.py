"""Data that is made once for a whole run, however many workers it has."""

import fcntl
import os
import shutil

from tests.support.data import run_mdp


def made_once(tmp_path_factory, name, make):
    """Returns a directory that `make(directory)` has filled. Tests must not change it."""
    root = tmp_path_factory.getbasetemp()
    shared = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "shared"
    shared.mkdir(exist_ok=True)
    directory, done = shared / name, shared / f"{name}.done"
    with (shared / f"{name}.lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            make(directory)
            done.touch()
    return directory


def run_mdp_once(tmp_path_factory, config):
    """Put mdp's copy beside `config`. All configs of that name must have the same text and sources."""
    copy = config.with_suffix(".zarr")
    shared = made_once(tmp_path_factory, copy.name, lambda directory: shutil.move(run_mdp(config), directory))
    return shutil.copytree(shared / copy.name, copy, copy_function=shutil.copyfile)
