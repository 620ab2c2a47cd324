"""neural-lam samples: 6 of 48 features, ar_steps=3."""

import torch
from neural_lam import WeatherDataset
from neural_lam.datastore import MDPDatastore

from tests.support.data import view
from virtual_mdp.neural_lam import FastWeatherDataset, VirtualMDPDatastore

from .common import SIX, base, physical_copy, race, ratio, table


def run(data):
    ours = VirtualMDPDatastore(view(data / "six.yaml", base(data), subsetting={"state_feature": SIX}))
    datasets = {
        "`WeatherDataset` on the copy": (
            WeatherDataset(MDPDatastore(physical_copy(data, SIX)), ar_steps=3),
            0,
        ),
        "`WeatherDataset` on the view": (WeatherDataset(ours, ar_steps=3), 1.2),
        "`FastWeatherDataset` on the view": (FastWeatherDataset(ours, ar_steps=3), 3),
    }
    samples = [dataset[5] for dataset, _ in datasets.values()]
    assert all(torch.equal(*pair) for sample in samples for pair in zip(sample, samples[0], strict=True))
    seconds = race(
        {
            name: lambda number, dataset=dataset: dataset[7 * number % len(dataset)]
            for name, (dataset, _) in datasets.items()
        }
    )
    peer = next(iter(seconds.values()))
    table(
        ["sampler", "samples per second", "against the copy"],
        *(
            [name, f"{1 / own:.1f}", ratio(peer, own, datasets[name][1], name)]
            for name, own in seconds.items()
        ),
    )
