"""`Loader` on `Samples`: its orders, its ranks, its epochs, and what it decodes."""

import pickle
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, Subset

from tests.support.data import mdp_like, save, view
from tests.support.forked import programs, spawning_with
from tests.support.tools import run, watch_reads
from virtual_mdp import VirtualMDPError, VirtualMDPWarning, build
from virtual_mdp.torch import Loader, Samples

PATCH = {"y": 3, "x": 4}
SOURCE = mdp_like(11, nx=9, ny=7, features="ab")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save(SOURCE, tmp_path_factory.mktemp("loading") / "base.zarr")


def samples_of(batches):
    """Every value is another number, so a sample's bytes tell which it is, and whether it is right."""
    return [
        (time.item(), *patch.tolist(), state.numpy().tobytes())
        for batch in batches
        for time, patch, state in zip(batch["time"], batch["patch"], batch["state"], strict=True)
    ]


@pytest.mark.parametrize(
    "keys",
    [
        {"batch_size": 4},
        {"batch_size": 4, "shuffle": True},
        {"batch_size": 7, "shuffle": True, "drop_last": True},
        {"batch_sampler": [[3, -1], [0], [2, 3, 4, 9]]},
    ],
)
def test_batches_and_random_numbers_are_torchs_over_several_epochs(base, keys):
    def epochs(loader_class):
        torch.manual_seed(1)
        loader = loader_class(Samples(base, steps=[1, -2], patch=PATCH, standardize=True), **keys)
        batches = [*loader, *loader]
        return samples_of(batches), [len(batch["time"]) for batch in batches], len(loader), torch.rand(1)

    assert epochs(Loader) == epochs(DataLoader)


@pytest.mark.slow
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_persistent_workers_get_new_patches_and_follow_the_epoch(base, context):
    def epochs(loader_class, seed=5, **keys):
        samples = Samples(base, patch=PATCH, seed=seed)
        loader = loader_class(samples, 8, **keys)
        found = [samples_of(loader), samples_of(loader)]
        for epoch in (1, 1, 7):
            samples.set_epoch(epoch)
            found.append(samples_of(loader))
        return found

    with spawning_with(programs("torch")):
        found = epochs(DataLoader, num_workers=2, persistent_workers=True, multiprocessing_context=context)
    assert found == epochs(Loader) != epochs(Loader, seed=6)
    assert found[0] != found[1] == found[2] == found[3] != found[4]


def test_a_new_loader_or_a_wrapper_gets_new_patches_too(base):
    class Negated(Samples):
        def __getitem__(self, index):
            sample = super().__getitem__(index)
            return {**sample, "state": -sample["state"]}

    samples = Negated(base, patch=PATCH)
    with pytest.warns(VirtualMDPWarning, match="sample by sample"):
        first, second = (next(iter(Loader(samples, 20))) for _ in range(2))
    assert first["state"].max() <= 0
    assert not torch.equal(first["patch"], second["patch"])


def test_an_epoch_of_random_patches_has_about_the_points_of_the_grid_and_reaches_every_corner(base):
    samples = Samples(base, patch=PATCH, seed=0)
    assert len(samples) == 11 * round(9 * 7 / 12)
    corners = {sample[1:3] for _ in range(4) for sample in samples_of(Loader(samples, 55))}
    assert corners == set(np.ndindex(5, 6))


def test_patches_do_not_come_round_again_in_a_long_training(base):
    samples = Samples(base, patch=PATCH, seed=0)
    corners = torch.cat([batch["patch"] for batch in Loader(samples, 100, sampler=[0] * 300)])
    assert not torch.equal(corners[:44], corners[256:])


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("ranks", [2, 5])
def test_each_sample_comes_once_across_ranks_with_other_seeds(base, monkeypatch, shuffle, ranks):
    samples = Samples(base, "val", steps=[0, 1], patch=PATCH)
    expected, found, counts = Counter(samples_of(Loader(samples, 90))), Counter(), set()
    for rank in range(ranks):
        monkeypatch.setattr("virtual_mdp.torch._rank_samplers.rank_and_count", lambda at=(rank, ranks): at)
        torch.manual_seed(rank)
        loader = Loader(samples, 4, shuffle)
        loader.sampler.set_epoch(2)
        batches = list(loader)
        counts |= {len(batches), len(loader)}
        found.update(samples_of(batches))
    assert (found, len(counts), len(expected)) == (expected, 1, 90)


@pytest.mark.filterwarnings("ignore:.*sample by sample")
@pytest.mark.parametrize(("batch_size", "ranks"), [(1, 2), (None, 3), (4, 12)])
def test_an_evaluation_on_several_ranks_counts_no_sample_twice(base, monkeypatch, batch_size, ranks):
    samples = Samples(base, "val")
    monkeypatch.setattr("virtual_mdp.torch._rank_samplers.rank_and_count", lambda: (1, ranks))
    with pytest.raises(VirtualMDPError, match=f"11 samples .* {ranks} ranks .*twice"):
        list(Loader(samples, batch_size))
    assert len(Loader(samples, batch_size, sampler=DistributedSampler(samples, ranks, 1)))
    assert len(Loader(samples, batch_size, shuffle=True))
    monkeypatch.setattr("virtual_mdp.torch._rank_samplers.rank_and_count", lambda: (1, 11))
    assert [batch["time"].item() for batch in Loader(samples, batch_size)] == [samples[1]["time"]]


def test_an_iterable_dataset_is_left_to_torch():
    class Numbers(IterableDataset):
        def __iter__(self):
            return iter(range(3))

    with pytest.warns(VirtualMDPWarning, match="sample by sample"):
        assert [batch.tolist() for batch in Loader(Numbers(), 2)] == [[0, 1], [2]]


@pytest.mark.slow
@pytest.mark.parametrize("patch", [None, {"y": 2, "x": 4}])
@pytest.mark.parametrize("turned", [np.s_[:, ::-1], np.s_[::-1], np.s_[::-1, ::-1]])
def test_one_grid_that_is_stored_in_two_directions_lies_alike_in_a_sample(tmp_path, turned, patch):
    source = mdp_like(2, nx=8, ny=4, features="a")
    other = source.isel(grid_index=np.arange(32).reshape(8, 4)[turned].ravel())
    other = save(other.assign_coords(grid_index=np.arange(32)), tmp_path / "other.zarr")
    coarse = view(tmp_path / "coarse.yaml", other, coarsen={"x": 2, "y": 2})
    configs = {"coarse": coarse, "fine": save(source, tmp_path / "fine.zarr"), "same": other}
    samples = Samples(configs, "val", patch=patch)
    sample = samples[1]
    fine = sample["fine"]["state"]
    assert torch.equal(sample["same"]["state"], fine)
    assert torch.equal(sample["coarse"]["state"], torch.nn.functional.avg_pool2d(fine, 2))
    assert samples.coords("same").identical(samples.coords("fine"))
    maps = [samples.to_physical(fine, name, patch=sample["patch"]) for name in ("same", "fine")]
    assert maps[0].equals(maps[1])


UNDER_LIGHTNING = """
import pathlib, sys, pytorch_lightning, torch
from virtual_mdp.torch import Loader, Samples

class Model(pytorch_lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
    def note(self, stage, batch):
        with open(f"{stage}{self.current_epoch}.{self.global_rank}.txt", "a") as file:
            for time, patch in zip(batch["time"], batch["patch"]):
                print(time.item(), *patch.tolist(), file=file)
    def training_step(self, batch):
        self.note("train", batch)
        return self.weight.sum()
    def validation_step(self, batch):
        self.note("val", batch)
    def predict_step(self, batch):
        self.note("predict", batch)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

train, val = (Samples(sys.argv[1], split, patch={"y": 3, "x": 4}, seed=0) for split in ("train", "val"))
quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, num_sanity_val_steps=0)
trainer = pytorch_lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp_fork", max_epochs=2, **quiet)
trainer.fit(Model(), Loader(train, 4, True), Loader(val, 4))
trainer.predict(Model(), Loader(val, 4, drop_last=True), return_predictions=False)
"""


@pytest.mark.slow
def test_two_ranks_under_lightning_get_each_sample_once(base, tmp_path):
    pytest.importorskip("pytorch_lightning")
    run(programs("torch").python, "-c", UNDER_LIGHTNING, base, cwd=tmp_path)

    def noted(stage):
        first, second = (path.read_text().splitlines() for path in tmp_path.glob(f"{stage}*.txt"))
        return sorted(tuple(map(int, line.split())) for line in first + second)

    for stage, split, epoch in (("train0", "train", 0), ("train1", "train", 1), ("val1", "val", 0)):
        samples = Samples(base, split, patch=PATCH, seed=0)
        samples.set_epoch(epoch)
        assert noted(stage) == sorted(sample[:3] for sample in samples_of(Loader(samples, 9)))
    assert noted("predict") == noted("val1")


@pytest.mark.parametrize(("split", "shuffle"), [("train", "blocks"), ("train", True), ("val", False)])
def test_a_decoded_field_serves_all_its_patches(base, split, shuffle):
    samples = Samples({"one": base}, split, steps=[-1, 0, 2], patch=PATCH)
    with watch_reads() as reads:
        list(Loader(Subset(samples, range(len(samples))), 2, shuffle))
    assert list(reads.decoded("/state/c/").values()) == [1] * 11


@pytest.mark.parametrize("loader_class", [partial(Loader, buffer="1MB"), DataLoader])
def test_a_shuffled_patch_costs_about_its_share_of_the_bytes(tmp_path, loader_class):
    path = save(mdp_like(3, nx=100, ny=1000, features="a"), tmp_path / "raw.zarr", compressors=None)
    samples = Samples(path, patch={"x": 10}, seed=0)
    with watch_reads() as reads:
        list(loader_class(samples, 2, True, generator=torch.manual_seed(0)))
    assert 0 < reads.bytes("/state/c/") <= 1.1 * 3 * 100 * 1000 * 4
    assert reads.decoded("/state/c/").total() > 15


def test_datastores_without_a_state_or_without_time_go_with_one_that_has_both(base, tmp_path):
    def only(category, array):
        array = array.reset_coords(drop=True).rename(state_feature=f"{category}_feature")
        dataset = array.to_dataset(name=category).assign_coords(x=SOURCE.x, y=SOURCE.y)
        dataset.to_zarr(path := tmp_path / f"{category}.zarr")
        return path

    configs = {"sun": only("forcing", SOURCE.state[::2]), "land": only("static", SOURCE.state[0])}
    samples = Samples({**configs, "air": base}, steps={"sun": [0], "air": [1, 0]}, patch=PATCH)
    for batch in Loader(samples, 7, "blocks"):
        later, now = batch["air"]["state"].unbind(1)
        hours = (batch["time"] - SOURCE.time.values[0].astype(int)) // 3_600_000_000_000
        assert set(hours.tolist()) <= {0, 6, 12, 18, 24}
        assert (later - now == 2 * SOURCE.state[0].size).all()
        assert torch.equal(batch["sun"]["forcing"][:, 0], now)
        assert torch.equal(now - batch["land"]["static"], (hours // 3 * 126).view(-1, 1, 1, 1) + 0 * now)
    with pytest.raises(VirtualMDPError, match="no time steps in"):
        Samples(configs["land"])


def test_it_pickles_smaller_than_its_coordinates_also_after_use(tmp_path):
    source = mdp_like(2, nx=200, ny=150, features="a")
    samples = Samples(save(source, tmp_path / "wide.zarr"), patch=PATCH, standardize=True)
    next(iter(Loader(samples, 2, "blocks")))
    pickled = pickle.dumps(samples)
    assert len(pickled) < source.x.nbytes
    assert torch.equal(pickle.loads(pickled)[7]["state"], samples[7]["state"])


def test_values_go_back_to_physical_ones_on_their_coordinates(base, tmp_path):
    mask = {"grid_index": [point for point in range(63) if point % 5]}
    build(config := view(tmp_path / "v.yaml", base, transform={"b": ["sqrt"]}, subsetting=mask))
    samples = Samples(config, "val", steps=[0, 1], patch=PATCH, standardize=True)
    sample = samples[4]
    found = samples.to_physical(sample["state"].requires_grad_(), patch=sample["patch"])
    kept = SOURCE.state.where(SOURCE.grid_index % 5).set_index(grid_index=["y", "x"]).unstack()
    expected = kept.sel(state_feature="b")[:2, 3:6, 4:8]
    np.testing.assert_allclose(found.b, expected, rtol=1e-4)
    np.testing.assert_array_equal([found.x, samples.coords().x[4:8]], [expected.x] * 2)
    assert samples.features == {"state": ["a", "b"]}
    assert samples.unstandardize(sample["state"].to("meta")).device.type == "meta"


def test_a_patch_keeps_its_shape_where_a_mask_has_left_out_its_rows(base, tmp_path):
    is_kept = SOURCE.x / 1000 >= SOURCE.y / 1000
    mask = {"grid_index": np.flatnonzero(is_kept).tolist()}
    samples = Samples(
        {"all": base, "some": view(tmp_path / "v.yaml", base, subsetting=mask)}, None, patch=PATCH
    )
    kept = SOURCE.state.where(is_kept).set_index(grid_index=["y", "x"]).unstack().sel(state_feature="a")[0]
    for sample in map(samples.__getitem__, range(9)):
        row, column = sample["patch"]
        found = samples.to_physical(sample["all"]["state"][0], "some", patch=sample["patch"])
        expected = kept[row : row + 3, column : column + 4]
        assert found.a.reset_coords(drop=True).equals(expected.reset_coords(drop=True))
        np.testing.assert_array_equal(found.lat, expected.lat.where(expected.notnull()))


def test_patches_of_a_grid_that_counts_its_cells_get_the_whole_grids_metres(tmp_path):
    pyproj = pytest.importorskip("pyproj")
    crs = pyproj.CRS("+proj=lcc +lat_1=55 +lat_2=55 +lat_0=55 +lon_0=10 +R=6371229")
    to_degrees = pyproj.Transformer.from_crs(crs, crs.source_crs, always_xy=True)
    x, y = SOURCE.x.values, SOURCE.y.values
    places = dict(
        zip(["lon", "lat", "x", "y"], [*to_degrees.transform(x, y), x / 1000, y / 1000], strict=True)
    )
    source = SOURCE.assign_coords({name: ("grid_index", values) for name, values in places.items()})
    path = save(source.assign_coords(crs=((), 0, crs.to_cf())), tmp_path / "lambert.zarr")
    samples = Samples(
        view(tmp_path / "v.yaml", path, subsetting={"grid_index": [*range(3, 63)]}), None, patch=PATCH
    )
    found = samples.to_physical(samples[0]["state"], patch=samples[0]["patch"])
    np.testing.assert_allclose([*found.y, *found.x], [0, 1000, 2000, 0, 1000, 2000, 3000], atol=1e-3)
    assert found.a.grid_mapping == "crs"
