"""neural-lam samples: 6 of 48 features, ar_steps=3."""

import torch
from neural_lam import WeatherDataset
from neural_lam.datastore import MDPDatastore

from tests.support.data import view
from virtual_mdp.neural_lam import FastWeatherDataset, VirtualMDPDatastore

from .common import SIX_FEATURES, base_config, physical_copy, print_table, race, ratio


def run(data_root):
    datastore = VirtualMDPDatastore(
        view(data_root / "six.yaml", base_config(data_root), subsetting={"state_feature": SIX_FEATURES})
    )
    datasets = {
        "`WeatherDataset` on the copy": (
            WeatherDataset(MDPDatastore(physical_copy(data_root, SIX_FEATURES)), ar_steps=3),
            0,
        ),
        "`WeatherDataset` on the view": (WeatherDataset(datastore, ar_steps=3), 1.2),
        "`FastWeatherDataset` on the view": (FastWeatherDataset(datastore, ar_steps=3), 3),
    }
    samples = [dataset[5] for dataset, _ in datasets.values()]
    assert all(torch.equal(*pair) for sample in samples for pair in zip(sample, samples[0], strict=True))
    seconds = race(
        {
            name: lambda round_number, dataset=dataset: dataset[7 * round_number % len(dataset)]
            for name, (dataset, _) in datasets.items()
        }
    )
    copy_seconds = next(iter(seconds.values()))
    print_table(
        ["sampler", "samples per second", "against the copy"],
        *(
            [name, f"{1 / sample_seconds:.1f}", ratio(copy_seconds, sample_seconds, datasets[name][1], name)]
            for name, sample_seconds in seconds.items()
        ),
    )
