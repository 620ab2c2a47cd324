import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support.data import sample_base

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


@pytest.fixture(scope="session")
def weather(tmp_path_factory):
    """The config of a dataset that the real mdp wrote. Tests must not change it."""
    return sample_base(tmp_path_factory.mktemp("weather"))


@pytest.fixture
def writable_weather(weather, tmp_path):
    """The same, to be damaged or built upon."""
    return shutil.copytree(weather.parent, tmp_path / "weather") / weather.name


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
