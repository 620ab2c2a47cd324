"""Where the stored samples were written, and the datastores that each holds."""

from pathlib import Path

# References hold absolute paths, which the test rewrites.
ROOT = Path("/tmp/vmdp-format-sample")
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
