"""Batches with a `log` on a third of the features, against the same view without it."""

import torch

from tests.support.data import view
from virtual_mdp import build

from .common import SIX_FEATURES, judged, print_table, race, time_text
from .epochs import SAMPLES, epoch_seconds, our_loader
from .loader import datastores

CEILING = 1.25
# The first 128 steps. The buffers hold about a third of them.
PERIOD = {"time": {"end": "2021-06-16T21:00"}}
CASES = {
    "16 of 48 features": ({}, ["t*00", "z*"], "600MB"),
    "2 of 6 features": ({"state_feature": SIX_FEATURES}, ["t400", "z900"], "100MB"),
}


def configs(data_root, features, logged):
    base, directory = datastores(data_root)[0], data_root / "transforms"
    keys = {"subsetting": PERIOD | features}
    transform = {name: [{"log": {"offset": 0.1}}] for name in logged}
    plain = view(directory / f"plain-{len(features)}.yaml", base, **keys)
    with_log = view(directory / f"log-{len(features)}.yaml", base, **keys, transform=transform)
    build(with_log)
    return plain, with_log


def row(label, pair, buffer):
    def epoch_of(loader):
        def epoch(round_number):
            torch.manual_seed(round_number)
            epoch_seconds(loader)

        return epoch

    loaders = [our_loader(config, 2, 3, True, buffer) for config in pair]
    # Each goes first as often as the other, since the first of a round may have to fill the page cache.
    timings = [
        race({number: epoch_of(loaders[number]) for number in order}, rounds=3) for order in ((0, 1), (1, 0))
    ]
    samples = len(loaders[0].dataset) if buffer else SAMPLES
    plain, with_log = (sum(each[number] for each in timings) / 2 / samples for number in (0, 1))
    factor = judged(f"{with_log / plain:.2f}", with_log / plain <= CEILING, f"a log on {label}")
    order = "blocks" if buffer else "exact"
    return [label, order, time_text(plain), time_text(with_log), f"{factor} (ceiling {CEILING})"]


def run(data_root):
    rows = []
    for label, (features, logged, buffer) in CASES.items():
        pair = configs(data_root, features, logged)
        rows += [row(label, pair, None), row(label, pair, buffer)]
    print_table(["`log` on", "order", "a sample without", "with", "times as long"], *rows)
