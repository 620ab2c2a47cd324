"""A base of DANRA's shape: 60,857 steps, 55 features and 464,721 points, of which five steps are stored."""

import statistics

from tests.support.data import view
from tests.support.large import STORED_STEPS, danra_shaped
from virtual_mdp import open_dataset

from .common import fresh_directory, in_new_process, judged, print_table, race, time_text


def run(data_root):
    directory, features = fresh_directory(data_root / "scale"), [f"f{number}" for number in range(0, 55, 10)]
    configs = {
        steps: view(
            directory / f"{steps}.yaml",
            danra_shaped(directory / f"{steps}.zarr", steps, noise=True),
            subsetting={"state_feature": features},
        )
        for steps in (100, 60_857)
    }
    imports = "import xarray, zarr, dask.array, virtual_mdp._datastore.opening"
    runs = [in_new_process(imports, f"virtual_mdp.open_dataset({str(configs[60_857])!r})") for _ in range(5)]
    opening, before, after = map(statistics.median, zip(*runs, strict=True))
    states, window = (
        {steps: open_dataset(config).state for steps, config in configs.items()},
        slice(STORED_STEPS.start, STORED_STEPS.stop),
    )
    seconds = race(
        {steps: lambda _, state=state: state.isel(time=window).values for steps, state in states.items()}, 41
    )
    print_table(
        ["measure", "result"],
        [
            "opening a view, beyond imports",
            judged(
                f"{time_text(opening)}, {after - before:.0f} MB",
                opening <= 1 and after - before <= 300,
                "opening",
            ),
        ],
        [
            "6 features x 5 steps, of 60,857 steps and of 100",
            judged(
                f"{time_text(seconds[60_857])}, {time_text(seconds[100])}",
                seconds[60_857] <= 1.05 * seconds[100],
                "sample",
            ),
        ],
    )
