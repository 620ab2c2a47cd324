"""python -m benchmarks [--data DIR] [NAME ...]. Prints Markdown, and exits 1 if a floor is missed."""

import argparse
import importlib
import os
import sys
import warnings
from pathlib import Path

from . import common

NAMES = [
    "views",
    "windows",
    "anemoi",
    "anemoi_urls",
    "loader",
    "patches",
    "transforms",
    "layouts",
    "mixing",
    "statistics",
    "evidence",
    "direct",
    "archives",
    "exports",
    "remote",
    "scale",
    "reshaping",
    "reshaping_scale",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; by default all")
parser.add_argument(
    "--data", type=Path, default=Path("benchmark-data"), help="kept between runs; about 15 GB"
)

if __name__ == "__main__":
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ.update(
        WANDB_MODE="disabled", MLFLOW_DISABLE_TELEMETRY="true", AWS_EC2_METADATA_DISABLED="true"
    )
    for name in options.names or NAMES:
        print(f"\n## {name}\n", flush=True)
        importlib.import_module(f"benchmarks.{name}").run(options.data.absolute())
    sys.exit(f"Below the floor: {'; '.join(common.missed)}" if common.missed else 0)
