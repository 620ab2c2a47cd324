"""Weather with habits that look like faults, and faults to plant in it."""

import numpy as np
import pandas as pd

from tests.support.data import mdp_like

NX, NY = 12, 10


def weather_like(steps=240, step="3h", start="2020-03-01", seed=0):
    """Each feature but the first two is normal in a way that a naive rule would report."""
    random, shape = np.random.default_rng(seed), (steps, NX * NY)
    time = pd.date_range(start, periods=steps, freq=step, unit="ns")
    hours, days = time.hour.values[:, None], (time.normalize() - time[0].normalize()).days.values
    sun = np.maximum(0, np.sin(2 * np.pi * (hours - 5) / 24)) * np.ones(shape)
    rain = random.gamma(0.3, 1, shape) * (random.random(shape) < 0.2)
    rain[(random.random(days.max() + 1) < 0.4)[days]] = 0
    rain[steps // 3, 7] = 120
    features = {
        "t2m": random.normal(280, 5, shape),
        "wind": random.normal(0, 6, shape),
        "sunshine": 800 * sun * random.uniform(0.3, 1, shape),
        "top_of_atmosphere": 1300 * sun**2 * (1 + np.linspace(0, 0.01, NX * NY) + days[:, None] / 900),
        "rain": rain,
        "total_rain": rain.cumsum(0),
        "daily_sea": random.normal(285, 2, (days.max() + 1, NX * NY))[days],
        "hour": np.cos(2 * np.pi * hours / 24) * np.ones(shape),
        "cloud": np.clip(random.normal(0.5, 0.6, shape), 0, 1),
        "pressure": np.rint(random.normal(99_000, 400, shape)),
    }
    dataset = mdp_like(time, NX, NY, list(features), values=np.stack(list(features.values()), -1, dtype="f4"))
    mask = (np.arange(NX * NY) % 7 == 0).astype("f4")
    static = np.stack([mask, mask * random.gamma(2, 100, NX * NY)], -1, dtype="f4")
    return dataset.assign(static=(("grid_index", "static_feature"), static)).assign_coords(
        static_feature=["land", "height"]
    )


def field(dataset, name):
    """A feature's values as (time, grid_index), to be changed in place."""
    return dataset.state.values[..., list(dataset.state_feature.values).index(name)]


def time_text(dataset, step):
    return str(np.datetime_as_string(dataset.time.values[step], "m"))
