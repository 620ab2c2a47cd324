import functools
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support.data import sample_base
from tests.support.sharing import made_once, run_mdp_once
from tests.support.speed import (
    collect_garbage_rarely,
    keep_temporary_files_in_memory,
    speed_up_zarr,
)
from tests.support.tools import vmdp

# Nothing may dial out, in this process or in any that it starts.
os.environ.update(
    WANDB_MODE="disabled",
    WANDB_ERROR_REPORTING="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_CONFIG_FILE=os.devnull,
    NO_GCE_CHECK="true",
    no_proxy="127.0.0.1,localhost",
    MPLBACKEND="Agg",
    OMP_NUM_THREADS="1",
    DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES="[]",
)
for name in [name for name in os.environ if name.startswith("VMDP_") and name != "VMDP_REAL_DATA"]:
    del os.environ[name]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    phases=[Phase.explicit, Phase.generate],  # shrinking would take minutes
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
keep_temporary_files_in_memory()
speed_up_zarr()
collect_garbage_rarely()


def pytest_collection_modifyitems(items):
    """Start with the longest tests, so that no worker is left alone with one at the end."""
    longest = ("tests/neural_lam/", "tests/test_histories.py")
    items.sort(key=lambda item: not item.nodeid.startswith(longest))


def pytest_collection_finish():
    collect_garbage_rarely()


@pytest.fixture(scope="session")
def weather(tmp_path_factory):
    """The config of a dataset that the real mdp wrote. Tests must not change it."""
    return made_once(tmp_path_factory, "weather", sample_base) / "weather.datastore.yaml"


@pytest.fixture
def writable_weather(weather, tmp_path):
    """The same, to be damaged or built upon."""
    return shutil.copytree(weather.parent, tmp_path / "weather") / weather.name


@pytest.fixture
def rebuild_weather(writable_weather, tmp_path_factory):
    """A function that replaces the data of `writable_weather` by what mdp wrote from other values."""
    other = made_once(tmp_path_factory, "other weather", lambda directory: sample_base(directory, seed=1))

    def rebuild():
        for dataset in other.glob("*.zarr"):
            shutil.rmtree(writable_weather.with_name(dataset.name), ignore_errors=True)
            shutil.copytree(dataset, writable_weather.with_name(dataset.name), copy_function=shutil.copyfile)

    return rebuild


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A directory that `vmdp demo` has filled. Tests must not change it."""

    def run_demo(directory):
        assert vmdp("demo", directory).count(" yes") == 4

    return made_once(tmp_path_factory, "demo", run_demo)


@pytest.fixture(scope="session")
def real_data():
    directory = Path(os.environ.get("VMDP_REAL_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (directory / "air.yaml").exists():
        pytest.skip("no real weather files: set VMDP_REAL_DATA to their directory")
    return directory


@pytest.fixture
def real_files(real_data, tmp_path):
    directory = tmp_path / "real"
    directory.mkdir()
    for path in real_data.iterdir():
        shutil.copyfile(path, directory / path.name)
    return directory


@pytest.fixture
def copy_real(tmp_path_factory):
    """Like `run_mdp` for an unchanged config of `real_files`, for each of which mdp runs only once."""
    return functools.partial(run_mdp_once, tmp_path_factory)


@pytest.fixture
def as_if_large(monkeypatch):
    """For counting a build's reads: that of a small datastore would also measure it for anemoi."""
    monkeypatch.setenv("VMDP_ANEMOI", "0")
