"""`Samples` and `Loader` against slices that plain xarray takes from the real mdp's copies."""

import functools
import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.data import an_input, gridded, mdp_config, run_mdp, zarr_of
from tests.support.sharing import made_once
from tests.support.tools import unwarned
from virtual_mdp import VirtualMDPError, build

torch = pytest.importorskip("torch")

from virtual_mdp.torch import Loader, Samples  # noqa: E402

pytestmark = pytest.mark.slow

HOUR = np.timedelta64(1, "h")
START = np.datetime64("2020-01-01T00", "ns")
NY, NX, MEMBERS = 8, 12, [3, 7]
FEATURES = ["t", "u", "q"]


class Layout(NamedTuple):
    """All times are in hours from `START`."""

    hours: list[int]
    step: int
    splits: dict[str, tuple[int, int]]
    stack: tuple[str, str]
    chunk_length: int
    has_members: bool = False
    cell: int = 1  # in points of the finest grid


#: They differ in all that a sample must not depend on, and each has times that the others lack.
LAYOUTS = {
    "plain": Layout(
        [hour for hour in range(0, 144, 3) if hour not in (30, 33, 108)],
        step=3,
        splits={"train": (0, 72), "val": (72, 141)},
        stack=("x", "y"),
        chunk_length=1,
    ),
    "ensemble": Layout(
        list(range(6, 135, 3)),
        step=3,
        splits={"train": (6, 66), "val": (69, 132)},
        stack=("y", "x"),
        chunk_length=5,
        has_members=True,
    ),
    "coarse": Layout(
        list(range(-12, 156, 6)),
        step=6,
        splits={"train": (-12, 78), "val": (84, 150)},
        stack=("x", "y"),
        chunk_length=3,
        cell=2,
    ),
}


def date_text(hour):
    return np.datetime_as_string(START + hour * HOUR, "m").item()


def write_copy(directory, name, layout):
    names = [*FEATURES, "sun", "height"]
    source = gridded(len(layout.hours), nx=NX, ny=NY, seed=layout.chunk_length, names=names)
    source = source.isel(y=slice(None, None, -1)).assign_coords(time=START + np.array(layout.hours) * HOUR)
    source = source.assign(u=source.u - 280, q=source.q / 1e4, height=source.height.isel(time=0, drop=True))
    state = {"dims": ["time", "x", "y"]}
    if layout.has_members:
        spread = xr.DataArray(np.float32([1.1, 0.9]), {"number": MEMBERS})
        source = source.assign({feature: source[feature] * spread for feature in FEATURES})
        state["dims"].append("number")
        state["mapping"] = {"ensemble_member": {"method": "rename", "dim": "number"}}
    path = directory / f"{name}_source.zarr"
    source.coarsen(x=layout.cell, y=layout.cell).mean().to_zarr(path)

    inputs = {
        "state": an_input(path, FEATURES, stack=layout.stack, **state),
        "forcing": an_input(path, ["sun"], "forcing", stack=layout.stack),
        "static": an_input(path, ["height"], "static", ["x", "y"], layout.stack),
    }
    splits = {
        split: {"start": date_text(start), "end": date_text(end)}
        for split, (start, end) in layout.splits.items()
    }
    splits["train"]["compute_statistics"] = {"ops": ["mean", "std"], "dims": ["grid_index", "time"]}
    output = {"chunking": {"time": layout.chunk_length}, "splitting": {"dim": "time", "splits": splits}}
    run_mdp(mdp_config(directory / f"{name}.yaml", inputs, output=output))


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    def write_copies(directory):
        for name, layout in LAYOUTS.items():
            write_copy(directory, name, layout)

    directory = made_once(tmp_path_factory, "sampled copies", write_copies)
    return {name: directory / f"{name}.yaml" for name in LAYOUTS}


@functools.cache
def maps_of(config, standardize=False):
    """Each array of mdp's copy over y and x, with y falling as in the source."""
    copy = zarr_of(config).load().set_index(grid_index=["y", "x"])
    train = slice(*copy.splits.sel(split_name="train").values)
    maps = {}
    for category in ("state", "forcing", "static"):
        array = copy[category].unstack().sortby("y", ascending=False).sortby("x")
        array = array.rename({f"{category}_feature": "feature"})
        if standardize:
            trained_on = (array.sel(time=train) if "time" in array.dims else array).astype(float)
            others = [dim for dim in array.dims if dim != "feature"]
            array = (array - trained_on.mean(others)) / trained_on.std(others)
        maps[category] = array
    return maps


class Case(NamedTuple):
    offsets: dict[str, dict[str, list[int]]]  # by datastore and category
    steps: object  # the same, as the argument
    split: str | None
    patch: dict[str, int] | None
    standardize: bool
    features: list[str]
    dropped: list[int]  # the hours that a view leaves out

    @property
    def layouts(self):
        return [LAYOUTS[name] for name in self.offsets]

    @property
    def step(self):
        return max(layout.step for layout in self.layouts)

    @property
    def cell(self):
        return min(layout.cell for layout in self.layouts)

    @property
    def shape(self):
        return NY // self.cell, NX // self.cell

    @property
    def size(self):
        return tuple(
            (self.patch or {}).get(axis, whole) for axis, whole in zip("yx", self.shape, strict=True)
        )

    def samples(self, configs, **more):
        subsetting = {"state_feature": self.features}
        if self.dropped:
            subsetting["time"] = {"drop": list(map(date_text, self.dropped))}
        views = {
            name: {"base_datastore_config_path": configs[name], "subsetting": subsetting}
            for name in self.offsets
        }
        arguments = {name: getattr(self, name) for name in ("split", "steps", "patch", "standardize")}
        with unwarned():  # of the gaps
            return Samples(views if len(views) > 1 else views.popitem()[1], **arguments, **more)

    def expected_hours(self):
        def is_there(hour):
            bounds = [layout.splits[self.split] for layout in self.layouts if self.split]
            is_in_all = all(hour in layout.hours for layout in self.layouts) and hour not in self.dropped
            return is_in_all and all(start <= hour <= end for start, end in bounds)

        reached = [0, *(each for own in self.offsets.values() for each in (*own["state"], *own["forcing"]))]
        window = range(min(reached), max(reached) + 1)
        return [hour for hour in range(-24, 168) if all(is_there(hour + self.step * each) for each in window)]


@st.composite
def cases(draw, splits=("train", "val", None), needs_patch=False):
    names = draw(st.lists(st.sampled_from(list(LAYOUTS)), min_size=1, unique=True))
    lists = st.lists(st.integers(-3, 2), min_size=1, max_size=3)
    by_category = st.fixed_dictionaries({"state": lists, "forcing": lists})
    steps = draw(lists | st.fixed_dictionaries(dict.fromkeys(names, lists | by_category)))
    by_name = steps if isinstance(steps, dict) else dict.fromkeys(names, steps)
    offsets = {
        name: own if isinstance(own, dict) else {"state": own, "forcing": own}
        for name, own in by_name.items()
    }
    cells = [LAYOUTS[name].cell for name in names]
    sizes = {
        axis: st.sampled_from([size for size in range(3, length // min(cells) + 1) if not size % unit])
        for axis, length, unit in zip("yx", (NY, NX), [max(cells) // min(cells)] * 2, strict=True)
    }
    axes = draw(st.sampled_from(["yx", "xy", "y", "x"]))
    return Case(
        offsets={name: offsets[name] for name in names},
        steps=steps if len(names) > 1 else by_name[names[0]],
        split=draw(st.sampled_from(splits)),
        patch={axis: draw(sizes[axis]) for axis in axes} if needs_patch or draw(st.booleans()) else None,
        standardize=draw(st.booleans()),
        features=draw(st.lists(st.sampled_from(FEATURES), min_size=1, unique=True)),
        dropped=draw(st.lists(st.sampled_from(range(36, 108, 6)), max_size=2, unique=True)),
    )


@st.composite
def loaders(draw):
    """A function from samples to a loader. The small buffer holds only a part of the larger cases."""
    batch_size = draw(st.integers(3, 16))
    if draw(st.integers(0, 3)) == 3:
        return functools.partial(torch.utils.data.DataLoader, batch_size=batch_size, shuffle=True)
    return functools.partial(
        Loader,
        batch_size=batch_size,
        shuffle=draw(st.sampled_from(["blocks", True, False])),
        buffer=draw(st.sampled_from(["100kB", "1GB"])),
        num_workers=draw(st.integers(0, 2)),
    )


def epoch_of(loader, samples):
    """All the batches of an epoch, as one."""

    def joined(parts):
        if isinstance(parts[0], dict):
            return {key: joined([part[key] for part in parts]) for key in parts[0]}
        return torch.cat(parts)

    with unwarned():  # of the small buffer
        return joined(list(loader(samples)))


def places_of(epoch):
    """The hour, the member, the row and the column of each sample."""
    hours = (epoch["time"].numpy().view("M8[ns]") - START) / HOUR
    members = epoch.get("member", torch.zeros(len(hours), dtype=int))
    return list(zip(hours.tolist(), members.tolist(), *epoch["patch"].T.tolist(), strict=True))


def sliced(array, case, name, category, epoch):
    """Take each sample's slice of one array."""
    ratio = LAYOUTS[name].cell // case.cell
    assert not (epoch["patch"] % ratio).any()
    firsts = xr.DataArray(epoch["patch"].numpy() // ratio, dims=["sample", "axis"])
    rows, columns = (
        firsts[:, at] + xr.DataArray(np.arange(size // ratio), dims=dim)
        for at, (size, dim) in enumerate(zip(case.size, ["row", "column"], strict=True))
    )
    assert firsts.min() >= 0
    positions = {"y": rows, "x": columns}
    if "time" in array.dims:
        hours = np.array(case.offsets[name][category]) * case.step
        times = epoch["time"].numpy().view("M8[ns]")[:, None] + hours * HOUR
        at = array.indexes["time"].get_indexer(times.ravel()).reshape(times.shape)
        assert at.min() >= 0
        positions["time"] = xr.DataArray(at, dims=["sample", "step"])
    if "ensemble_member" in array.dims:
        positions["ensemble_member"] = xr.DataArray(epoch["member"].numpy(), dims="sample")
    array = array.sel(feature=case.features) if category == "state" else array
    return array.isel(positions).transpose("sample", ..., "feature", "row", "column")


def arrays_of(case, epoch):
    """Yield each array of an epoch with its datastore, its category, and the keys that lead to it."""
    for name, category in itertools.product(case.offsets, ["state", "forcing", "static"]):
        keys = (name, category) if len(case.offsets) > 1 else (category,)
        yield functools.reduce(dict.get, keys, epoch), name, category, keys


def assert_equals_xarray(configs, case, epoch):
    for found, name, category, _ in arrays_of(case, epoch):
        expected = sliced(maps_of(configs[name], case.standardize)[category], case, name, category, epoch)
        assert (found.dtype, found.shape) == (torch.float32, expected.shape)
        # mdp takes its statistics in float32.
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 if case.standardize else 0)


@settings(max_examples=50)
@given(case=cases(), loader=loaders())
def test_an_epoch_has_every_unbroken_window_and_xarrays_values(configs, case, loader):
    if not (hours := case.expected_hours()):
        with pytest.raises(VirtualMDPError, match="There is no sample"):
            case.samples(configs)
        return
    samples = case.samples(configs)
    epoch = epoch_of(loader, samples)

    members = range(len(MEMBERS) if "ensemble" in case.offsets else 1)
    counts = Counter(place[:2] for place in places_of(epoch))
    assert counts.keys() == set(itertools.product(hours, members))
    assert set(counts.values()) == {len(samples) / len(counts) if case.patch else 1}
    np.testing.assert_array_equal(samples.times, START + np.array(hours) * HOUR)
    assert_equals_xarray(configs, case, epoch)


@settings(max_examples=12)
@given(case=cases(["val", None], needs_patch=True).filter(Case.expected_hours), loader=loaders())
def test_tiles_cover_every_point_of_every_time(configs, case, loader):
    places = places_of(epoch_of(loader, case.samples(configs)))
    (height, width), covered = case.size, {place[:2]: np.zeros(case.shape, int) for place in places}
    for hour, member, row, column in places:
        covered[hour, member][row : row + height, column : column + width] += 1
    assert all(counts.all() for counts in covered.values())
    fewest = np.prod(np.ceil(np.divide(case.shape, case.size)))
    assert len(set(places)) == len(places) == fewest * len(covered)


@settings(max_examples=6)
@given(
    case=cases(["train"], needs_patch=True).filter(
        lambda case: case.expected_hours() and case.size != case.shape
    ),
    both=st.tuples(loaders(), loaders()),
    seed=st.integers(0, 2**40),
)
def test_random_patches_follow_from_the_seed_in_any_loader(configs, case, both, seed):
    one, other = (case.samples(configs, seed=seed) for _ in both)
    first, second = (sorted(places_of(epoch_of(both[0], one))) for _ in range(2))
    assert [sorted(places_of(epoch_of(both[1], other))) for _ in range(2)] == [first, second]
    if len(first) > 20:
        assert first != second
        assert first != sorted(places_of(epoch_of(both[0], case.samples(configs, seed=seed + 1))))


def test_random_patches_reach_every_place_and_are_the_same_in_workers(configs):
    offsets = {name: {"state": [-1, 1], "forcing": [-1, 1]} for name in ("ensemble", "coarse")}
    case = Case(offsets, [-1, 1], "train", {"y": 4, "x": 6}, True, FEATURES, [])

    def two_epochs(**workers):
        with torch.random.fork_rng():
            torch.manual_seed(5)
            loader = torch.utils.data.DataLoader(case.samples(configs), 16, **workers)
        return [epoch_of(iter, loader) for _ in range(2)]

    alone, forked = two_epochs(), two_epochs(num_workers=2, persistent_workers=True)
    assert list(map(places_of, forked)) == list(map(places_of, alone))
    assert_equals_xarray(configs, case, forked[1])
    corners = {place[2:] for epoch in forked for place in places_of(epoch)}
    assert corners == set(itertools.product([0, 2, 4], [0, 2, 4, 6]))


@settings(max_examples=10)
@given(case=cases().filter(Case.expected_hours), data=st.data())
def test_standardising_is_undone(configs, case, data):
    samples = case._replace(standardize=True).samples(configs)
    batch = torch.utils.data.default_collate([samples[data.draw(st.integers(0, len(samples) - 1))]])
    for values, name, category, keys in arrays_of(case, batch):
        expected = sliced(maps_of(configs[name])[category], case, name, category, batch)
        np.testing.assert_allclose(samples.unstandardize(values, *keys), expected, rtol=1e-6, atol=1e-5)

        physical = samples.to_physical(values[0], *keys, patch=batch["patch"][0])
        assert list(physical) == expected.feature.values.tolist()
        for feature, found in physical.items():
            np.testing.assert_allclose(found, expected[0].sel(feature=feature), rtol=1e-6, atol=1e-5)
        for axis in ("y", "x"):
            np.testing.assert_array_equal(physical[axis], expected[0][axis])


def test_transforms_are_undone_with_the_standardising(configs, tmp_path, monkeypatch):
    monkeypatch.setenv("VMDP_CACHE_DIR", str(tmp_path))
    view = {
        "base_datastore_config_path": configs["coarse"],
        "transform": {"t": [{"units": "degC"}], "q": [{"log": {"offset": 0.01}}]},
    }
    build(view)
    samples = Samples(view, split="train", standardize=True)
    states = epoch_of(functools.partial(Loader, batch_size=8), samples)["state"]

    expected = maps_of(configs["coarse"])["state"].sel(time=samples.times).transpose("time", ..., "y", "x")
    logarithm = np.log(expected.sel(feature="q").astype(float) + 0.01)
    np.testing.assert_allclose(states[:, 0, 2], (logarithm - logarithm.mean()) / logarithm.std(), atol=1e-4)
    for feature, found in samples.to_physical(states).items():
        np.testing.assert_allclose(found[:, 0], expected.sel(feature=feature), rtol=1e-5, atol=1e-5)
