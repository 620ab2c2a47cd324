"""Writing, packing and unpacking the stored samples."""

import os
import shutil
import tarfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.tools import python

ARCHIVES = Path(__file__).parents[1] / "stored_samples"
# References hold absolute paths, which the test rewrites.
ROOT = Path("/tmp/vmdp-format-sample")
#: The datastores in the sample of each version.
NAMES = [
    "pinned.yaml",
    "derived.yaml",
    "direct.yaml",
    "grib.yaml",
    "views/copy.yaml",
    "refs.json",
    "repo.icechunk",
    "linked.yaml",
    "copy.zarr",
]


@contextmanager
def new_sample(name, root=ROOT):
    """Pack what the block writes in `root`. An existing sample is never replaced."""
    root.mkdir()
    try:
        yield
        with tarfile.open(ARCHIVES / f"{name}.tar.xz", "x:xz") as archive:
            anonymous = {"uid": 0, "gid": 0, "uname": "", "gname": "", "deep": False}
            archive.add(root, ".", filter=lambda member: member.replace(**anonymous))
    finally:
        shutil.rmtree(root)


def build_with(source, configs):
    """Build the configs in turn, with the virtual-mdp that lies in the directory `source`."""
    builds = "".join(f"virtual_mdp.build({str(config)!r});" for config in configs)
    python(f"import virtual_mdp; {builds}", env={"PYTHONPATH": source})


def unpack(name, directory):
    with tarfile.open(ARCHIVES / f"{name}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
        # Format 1 knows its sources by their mtimes, in whole seconds.
        for member in archive:
            os.utime(directory / member.name, (int(member.mtime),) * 2, follow_symlinks=False)
    return directory
