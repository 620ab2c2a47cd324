"""Reads samples through the real anemoi-datasets, in its environment, and says how long each took.

Each line of input is JSON: the arguments of `open_dataset`, and a sample's first date.
"""

import functools
import json
import sys
import time

import zarr
from anemoi.datasets import open_dataset

opened = functools.cache(lambda arguments: open_dataset(**json.loads(arguments)))

for line in sys.stdin:
    arguments, first = json.loads(line)
    dataset, start = opened(json.dumps(arguments)), time.perf_counter()
    # anemoi-training's own call, for two dates of input and one to predict.
    sample = dataset[first : first + 3, :, :, :]
    seconds = time.perf_counter() - start
    print(json.dumps([seconds, zarr.__version__, sample.shape, sample.max(-1).tolist()]), flush=True)
    del sample
