"""The same tasks on a real Dask cluster, on loopback."""

import os
import signal

import pytest
import xarray as xr
from distributed import Client, LocalCluster
from distributed.diagnostics.plugin import SchedulerPlugin

from tests.support.data import assert_same, view
from tests.support.forked import programs, spawning_with
from tests.support.statistics import assert_exact, splitting
from tests.support.tools import vmdp, watch_reads
from virtual_mdp import build, open_dataset
from virtual_mdp._reading import batches, pass_tasks

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        spawning_with(programs()),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.slow
def test_scanning_statistics_and_copying_run_on_the_workers(client, writable_weather):
    address, config = client.scheduler.address, writable_weather.with_name("direct.yaml")
    config.write_text(writable_weather.read_text())
    with watch_reads() as reads:
        build(config, scheduler=address)
    # Here, only the few values on which derived features are tried.
    assert not reads.files("levels.zarr")
    assert_exact(open_dataset(config))
    vmdp("export", config, config.with_name("out.zarr"), "--format", "copy", "--scheduler", address)
    assert_same(xr.open_zarr(config.with_name("out.zarr")), open_dataset(config))

    plain = view(
        config.with_name("view.yaml"),
        writable_weather,
        interpolate={"step": "PT90M"},
        coarsen={"x": 2},
        statistics="recompute",
        splitting=splitting(2021, 2021, ["var", "mean"]),
    )
    with watch_reads() as reads:
        build(plain, scheduler=client)
    # Here, only the first two steps, on which computed values are tried.
    assert {name.split("/c/")[1].split("/")[0] for name in reads.data_chunks} <= {"0", "1"}
    assert_exact(open_dataset(plain), ops=["var", "mean"])


class KillOneWorker(SchedulerPlugin):
    def __init__(self, pids):
        self.pids, self.started, self.killed = pids, 0, None

    def start(self, scheduler):
        self.scheduler = scheduler

    def transition(self, key, start, finish, *arguments, **keywords):
        self.started += finish == "processing"
        if finish == "processing" and self.started > 6 and not self.killed:
            self.killed = self.scheduler.tasks[key].processing_on.address
            os.kill(self.pids[self.killed], signal.SIGKILL)


@pytest.mark.slow
def test_a_worker_is_killed_midway(client, weather, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 1)
    monkeypatch.setattr(pass_tasks, "_MOST_BATCHES_PER_TASK", 3)
    killer = KillOneWorker(client.run(os.getpid))
    killer.start(client.cluster.scheduler)
    client.cluster.scheduler.add_plugin(killer)
    config = view(tmp_path / "view.yaml", weather, statistics="recompute")
    build(config, scheduler=client.scheduler.address)
    assert killer.killed
    assert killer.killed not in client.nthreads()
    assert_exact(open_dataset(config), categories=["state", "forcing"])
