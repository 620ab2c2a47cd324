"""A kind of run that the package has never heard of works everywhere, by the protocol alone."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
import xarray as xr

from tests.support.data import an_input, gridded, mdp_config, mdp_like, save
from tests.support.tools import watch_reads
from virtual_mdp import VirtualMDPError, build
from virtual_mdp._core.arrays import as_array
from virtual_mdp._core.digests import mix
from virtual_mdp._core.tasks import open_runner
from virtual_mdp._datastore.opening import open_datastore
from virtual_mdp._integrity.chunks.damage import DamageSearch
from virtual_mdp._integrity.chunks.plan_checksums import plan_checksum
from virtual_mdp._integrity.chunks.working_ledger import WorkingLedger
from virtual_mdp._operations.take import take
from virtual_mdp._plan.features import Computation, Feature, FieldIds, IndexMap, Stored
from virtual_mdp._plan.plan import all_features
from virtual_mdp._plan.runs.step_links import StepLinks
from virtual_mdp._plan.statistic_origins import StatisticKey
from virtual_mdp._reading.reader import Reader
from virtual_mdp._statistics.compute import with_computed
from virtual_mdp._storage.disk.cache import open_cache


@dataclass(frozen=True, eq=False)
class SumOfSteps:
    """Each of its steps is the sum of some steps of another feature."""

    operand: Feature
    terms: np.ndarray  # (step, term)
    library = ""

    @property
    def length(self):
        return len(self.terms)

    @property
    def operands(self):
        return {"x": self.operand}

    def cut(self, cutter, indices, length):
        if cutter.dim == "time":
            return replace(self, terms=self.terms[as_array(indices)])
        return replace(self, operand=cutter.feature(self.operand, indices))

    def map_stored(self, change):
        return replace(self, operand=self.operand.map_stored(change))

    def _needed(self, steps):
        return np.unique(self.terms[as_array(steps)], return_inverse=True)

    def work_for(self, selection):
        needed, terms = self._needed(selection["time"])
        return Computation(
            {"x": {**selection, "time": needed}},
            lambda values: xr.Variable(self.operand.dims, values["x"][terms].sum(1)),
        )

    def step_links(self, operand):
        return StepLinks(np.repeat(np.arange(self.length), self.terms.shape[1]), self.terms.ravel())

    def recipe(self, describer):
        return [
            "sum",
            describer.index_map(IndexMap("time", self.terms.ravel())),
            describer.feature(self.operand),
        ]

    def field_ids(self, namer, steps):
        needed, terms = self._needed(steps)
        ids, is_known = namer.of_feature(self.operand, needed)
        return FieldIds(mix(*ids[terms.T]), is_known[terms].all(1))

    def breaks(self, finder):
        return np.ones(self.length, bool)


@dataclass(frozen=True, eq=False)
class SumOfPoints(SumOfSteps):
    """Each of its points is the sum of some points of another feature."""

    @property
    def length(self):
        return self.operand.length

    def cut(self, cutter, indices, length):
        if cutter.dim == "grid_index":
            return replace(self, terms=self.terms[as_array(indices)])
        return replace(self, operand=cutter.feature(self.operand, indices))

    def work_for(self, selection):
        needed, terms = self._needed(selection["grid_index"])
        return Computation(
            {"x": {**selection, "grid_index": needed}},
            lambda values: xr.Variable(self.operand.dims, values["x"][:, terms].sum(-1)),
        )

    def step_links(self, operand):
        return StepLinks.step_for_step(self.length)

    def recipe(self, describer):
        return ["sum of points", self.terms.tolist(), describer.feature(self.operand)]

    def field_ids(self, namer, steps):
        return namer.of_feature(self.operand, steps)

    def breaks(self, finder):
        return finder.of_feature(self.operand)


@pytest.fixture
def base(tmp_path):
    values = np.random.default_rng(0).normal(size=(8, 12, 2)).astype("f4")
    return save(mdp_like(features="ab", values=values), tmp_path / "base.zarr"), values


def summed(path, lag=2):
    """From the third time step on, each is itself plus an earlier one."""
    plan, terms = open_datastore(path).plan, np.arange(2, 8)[:, None] - [lag, 0]
    sums = (replace(feature, runs=(SumOfSteps(feature, terms),)) for feature in all_features(plan))
    later = take(plan, "time", range(2, 8))
    return later.with_category(replace(later.categories["state"], features=tuple(sums)))


def std_of(plan, directory):
    with open_cache(directory / "cache", True) as cache, open_runner(None) as runner:
        ledger = WorkingLedger(cache, runner)
        ledger.add(all_features(plan))
        measured = with_computed(plan, {"state": [0, 1]}, False, ledger)
        return measured.categories["state"].statistics[StatisticKey("train", "std")]


def test_it_is_read_and_cut_and_decodes_each_chunk_once(base):
    path, values = base
    plan = take(take(summed(path), "grid_index", np.array([7, 1, 4])), "time", range(0, 6, 2))
    with watch_reads() as reads:
        found = pickle.loads(pickle.dumps(Reader.of(plan, "state"))).read()
    np.testing.assert_array_equal(found, (values[2:] + values[:-2])[::2, [7, 1, 4]])
    assert list(reads.decoded("/state/c/").values()) == [1] * 4


def test_it_has_an_identity_and_cached_statistics(base, tmp_path):
    path, values = base
    assert plan_checksum(summed(path)) == plan_checksum(summed(path)) != plan_checksum(summed(path, lag=1))
    for lag, is_new in ((2, True), (1, True), (2, False)):
        with watch_reads() as reads:
            found = std_of(summed(path, lag), tmp_path)
        expected = (values[2:] + values[2 - lag : -lag]).astype("f8").std((0, 1))
        np.testing.assert_allclose(found, expected, rtol=1e-6)
        assert bool(reads.data_chunks) == is_new


def test_a_run_that_mixes_points(base, tmp_path):
    path, values = base
    plan, pairs = open_datastore(path).plan, np.arange(12).reshape(6, 2)
    sums = tuple(replace(feature, runs=(SumOfPoints(feature, pairs),)) for feature in all_features(plan))
    coarse = take(plan, "grid_index", range(0, 12, 2))
    coarse = take(
        coarse.with_category(replace(coarse.categories["state"], features=sums)), "grid_index", range(1, 5)
    )
    expected = values[:, pairs[1:5]].sum(2)
    np.testing.assert_array_equal(Reader.of(coarse, "state").read(), expected)
    np.testing.assert_allclose(std_of(coarse, tmp_path), expected.astype("f8").std((0, 1)), rtol=1e-6)


def test_damage_is_traced_to_the_steps_that_it_spoils(base):
    (base[0] / "state/c/3/0/0").unlink()
    plan = summed(base[0])
    damages = DamageSearch().damage(all_features(plan))
    assert {damage.feature: list(damage.causes) for damage in damages} == {"a": [1, 3], "b": [1, 3]}
    with pytest.raises(VirtualMDPError, match=r"Cannot read state a, b at 2020-01-01T15:00: .*c/3/0/0"):
        Reader.of(plan, "state").read({"time": range(3, 4)})


def test_a_series_of_files_follows_several_axes_along_time(tmp_path):
    """As one series by valid time does: both the run and the lead time change from step to step."""
    source = gridded(4, levels=[1, 2, 3])
    for first in (0, 2):
        source.isel(time=slice(first, first + 2)).to_netcdf(
            tmp_path / f"{first}.nc", encoding={"t": {"chunksizes": (1, 2, 4, 5)}}
        )
    inputs = {"one": an_input("*.nc", ["t"], dims=["time", "x", "y", "level"], level="level")}
    build(config := mdp_config(tmp_path / "direct.yaml", inputs))
    feature = all_features(open_datastore(config).plan)[0]
    run, times, levels = feature.runs[0], np.array([0, 0, 1, 2, 3, 3]), np.array([1, 2, 0, 2, 0, 1])
    along_time = {"time": IndexMap("time", times), "level": IndexMap("time", levels)}
    axes = tuple(along_time.get(dim, index) for dim, index in zip(run.source.dims, run.axes, strict=True))
    feature = replace(feature, runs=(Stored(6, run.source, axes),))
    found = Reader("state", (feature,), {"time": 6, "grid_index": 20}, None).read()
    np.testing.assert_array_equal(
        found[..., 0], source.t.values[times, levels].transpose(0, 2, 1).reshape(6, 20)
    )


def test_links_through_stacked_windows_list_each_step_once():
    def window(length, steps):
        users = np.repeat(np.arange(length), steps)
        return StepLinks(users, users + np.tile(np.arange(steps), length))

    found, expected = window(5, 24).followed_by(window(28, 24)).followed_by(window(51, 24)), window(5, 70)
    np.testing.assert_array_equal(found, expected)
