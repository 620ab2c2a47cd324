"""Whatever is done to the files, in whatever order: what is read is right, or is a named error.

This process only edits files and computes the oracle. One long-lived process plays the notebook, which
builds and keeps datasets open, and new processes play the command line.
"""

import contextlib
import functools
import io
import multiprocessing
import os
import shutil
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import virtual_mdp
from tests.support.data import an_input, gridded, mdp_config, mdp_like, save, stacked, view
from tests.support.forked import DATA_LIBRARIES
from tests.support.speed import collect_garbage_rarely, package_modules, speed_up_zarr

pytestmark = pytest.mark.slow
CONFIGS = ("derived", "direct", "early")
FIRST_STEPS, EARLY_STEPS = 5, 4
PERIOD = ("2020-01-01", "2021-01-01")

_held = {}  # in the notebook's process: the datasets that it has open


def _enter(root):
    collect_garbage_rarely()
    speed_up_zarr()
    warnings.simplefilter("ignore")
    sys.stderr = io.StringIO()
    os.environ["VMDP_ALLOW_MODULES"] = "physics"
    sys.path.insert(0, str(root / "code"))


def _attempt(action, *arguments):
    try:
        return action(*arguments)
    except virtual_mdp.VirtualMDPError as error:
        return str(error)


def _read(config):
    return virtual_mdp.open_dataset(config).load()


def _hold(config):
    _held[config.stem] = virtual_mdp.open_dataset(config)


def _read_held(name):
    return _held[name].compute()


def new_process(root):
    context = multiprocessing.get_context("forkserver")
    # Importing these takes longer than all that a process then does.
    context.set_forkserver_preload([__name__, *package_modules(), *DATA_LIBRARIES, "netCDF4"])
    return ProcessPoolExecutor(1, context, _enter, (root,))


@dataclass(frozen=True)
class Recipe:
    """What the configs and the function say."""

    tree: Path
    base: str = "base.zarr"
    last_x: int = 3000
    factor: int = 2
    is_stored: bool = True
    replaces_first: bool = False

    def write_configs(self):
        scaled = {"category": "state", "function": "physics.scaled", "inputs": {"x": "state.a"}}
        features = [("scaled", {**scaled, "store": self.is_stored}), ("a", {**scaled, "replace": True})]
        view(
            self.tree / "derived.yaml",
            self.base,
            derived_features=dict(features[:: -1 if self.replaces_first else 1]),
            subsetting={"x": {"end": self.last_x}},
            statistics="recompute",
        )
        inputs = {
            "zarr": an_input("source.zarr", ["t"], virtual=not self.is_stored),
            "files": an_input("files/*.nc", ["q"]),
        }
        mdp_config(self.tree / "direct.yaml", inputs, PERIOD)
        subsetting = {"time": {"end": "2020-01-01T18:00"}, "x": {"end": self.last_x // 100}}
        view(self.tree / "early.yaml", "direct.yaml", subsetting=subsetting, statistics="recompute")

    def expected(self, name):
        """By feature, `(time, grid_index)` in float64, from the files as they are now."""
        if name == "derived":
            base = xr.open_zarr(self.tree / self.base, chunks=None, consolidated=False)
            state = base.state.isel(grid_index=base.x <= self.last_x).astype("f8")
            a, b = (state.sel(state_feature=feature).values for feature in "ab")
            return {"a": a * self.factor, "b": b, "scaled": a * self.factor ** (1 + self.replaces_first)}
        files = [xr.load_dataset(path) for path in sorted((self.tree / "files").glob("*.nc"))]
        source = xr.open_zarr(self.tree / "source.zarr", chunks=None, consolidated=False)
        fields = {"t": source.t, "q": xr.concat([file.q for file in files], "time")}
        if name == "early":
            fields = {
                key: field[:EARLY_STEPS].sel(x=slice(self.last_x // 100)) for key, field in fields.items()
            }
        return {key: stacked(field).astype("f8") for key, field in fields.items()}


def assert_right(found, expected, is_whole):
    """Until the next build, a direct datastore ends where its sources ended."""
    assert sorted(found.state_feature.values) == sorted(expected)
    for feature, values in expected.items():
        values, selected = (
            values if is_whole else values[: found.sizes["time"]],
            found.sel(state_feature=feature),
        )
        np.testing.assert_allclose(selected.state, values, rtol=1e-6)
        for prefix, data in (("", values), ("diff_", np.diff(values, axis=0))):
            for op in ("mean", "std"):
                statistic = selected[f"state__train__{prefix}{op}"]
                np.testing.assert_allclose(statistic, getattr(data, op)(), rtol=1e-5, atol=1e-4)


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(prefix="histories-"))
        self.recipe, self.notebook = Recipe(self.root / "tree"), new_process(self.root)
        self.random, self.steps = np.random.default_rng(0), FIRST_STEPS
        self.held = {}  # by name, the recipe with which the notebook opened it
        self.must_open = set()  # built, with nothing done since that may disturb them
        self.must_read_held = set()
        self.was_appended_to = self.has_old_code = False

    def teardown(self):
        self.notebook.shutdown()
        shutil.rmtree(self.root)

    @property
    def tree(self):
        return self.recipe.tree

    def in_notebook(self, action, *arguments):
        return self.notebook.submit(_attempt, action, *arguments).result()

    def disturb(self, *names):
        self.must_open -= set(names)
        self.must_read_held -= set(names)

    def new_steps(self, name, first, count):
        start = pd.Timestamp("2020-01-01") + first * pd.Timedelta("6h")
        return gridded(count, start, seed=self.random.integers(2**32), names=[name])

    def write_function(self):
        (self.root / "code").mkdir(exist_ok=True)
        (self.root / "code/physics.py").write_text(f"def scaled(x):\n    return x * {self.recipe.factor}\n")

    def write_file(self, first, count):
        self.new_steps("q", first, count).to_netcdf(self.tree / "files" / f"{first:03}.nc")

    def write_source(self):
        encoding = {"t": {"chunks": (self.steps_in_a_chunk, 4, 5), "add_offset": 200.0, "dtype": "f4"}}
        self.new_steps("t", 0, self.steps).to_zarr(
            self.tree / "source.zarr", mode="w", encoding=encoding, consolidated=self.is_consolidated
        )

    def base_values(self, *shape):
        return self.random.normal(280, 9, shape).astype("f4")

    @initialize(steps_in_a_chunk=st.sampled_from([1, 3]), is_consolidated=st.booleans())
    def write_everything(self, steps_in_a_chunk, is_consolidated):
        self.steps_in_a_chunk, self.is_consolidated = steps_in_a_chunk, is_consolidated
        (self.tree / "files").mkdir(parents=True)
        self.base = mdp_like(6, features="ab", values=self.base_values(6, 12, 2))
        save(self.base, self.tree / "base.zarr")
        self.write_source()
        self.write_file(0, 2)
        self.write_file(2, FIRST_STEPS - 2)
        self.write_function()
        self.recipe.write_configs()
        self.build_everything()
        self.keep_open()

    # The data

    @rule(step=st.integers(0, 5))
    def repair_the_base(self, step):
        zarr.open_array(self.tree / self.recipe.base / "state")[step] = self.base_values(2, 12)
        self.disturb("derived")

    @rule(name=st.sampled_from(["base.zarr", "corrected.zarr"]))
    def write_a_base_with_the_old_statistics(self, name):
        save(self.base.assign(state=self.base.state.copy(data=self.base_values(6, 12, 2))), self.tree / name)
        self.edit(base=name)

    @rule(step=st.integers(0, FIRST_STEPS - 1))
    def repair_the_source(self, step):
        repaired = self.new_steps("t", step, 1)
        repaired.drop_vars(repaired.coords).to_zarr(
            self.tree / "source.zarr", region={"time": slice(step, step + 1)}, consolidated=False
        )
        self.disturb("direct", "early")

    @rule()
    def rewrite_the_source(self):
        self.write_source()
        self.disturb("direct", "early")

    @rule()
    def correct_the_offset(self):
        zarr.open_array(self.tree / "source.zarr/t").attrs["add_offset"] += 10
        if self.is_consolidated:
            zarr.consolidate_metadata(self.tree / "source.zarr")
        self.disturb("direct", "early")

    @rule()
    def rewrite_a_file(self):
        self.write_file(0, 2)
        self.disturb("direct", "early")

    @rule(count=st.integers(1, 2))
    def append(self, count):
        """It disturbs nothing."""
        self.new_steps("t", self.steps, count).to_zarr(
            self.tree / "source.zarr", append_dim="time", consolidated=self.is_consolidated
        )
        self.write_file(self.steps, count)
        self.steps, self.was_appended_to = self.steps + count, True

    @rule(how=st.sampled_from(["move", "copy", "copy with mtimes"]))
    def take_the_tree_elsewhere(self, how):
        """It stays readable, but a reader that is open may have lost its files."""
        target = Path(tempfile.mkdtemp(dir=self.root)) / "tree"
        if how == "move":
            self.tree.rename(target)
            self.must_read_held.clear()
        else:
            shutil.copytree(self.tree, target, copy_function=shutil.copy2 if "mtimes" in how else shutil.copy)
        self.recipe = replace(self.recipe, tree=target)

    # The recipe

    def edit(self, **changes):
        self.recipe = replace(self.recipe, **changes)
        self.recipe.write_configs()
        self.disturb(*CONFIGS)

    @rule(key=st.sampled_from(["last_x", "is_stored", "replaces_first"]))
    def edit_the_configs(self, key):
        value = getattr(self.recipe, key)
        self.edit(**{key: 5000 - value if key == "last_x" else not value})

    @rule()
    def edit_the_function(self):
        self.recipe, self.has_old_code = replace(self.recipe, factor=self.recipe.factor % 9 + 1), True
        self.write_function()
        self.disturb("derived")

    # The builds

    @rule(name=st.sampled_from(CONFIGS))
    def delete_a_build(self, name):
        shutil.rmtree(self.tree / f"{name}.vmdp", ignore_errors=True)
        self.disturb(name, *["early"] * (name == "direct"))

    @rule()
    def delete_the_cache(self):
        shutil.rmtree(self.tree / ".vmdp-cache", ignore_errors=True)

    @rule()
    def restart_the_notebook(self):
        self.notebook.shutdown()
        self.notebook, self.held, self.has_old_code = new_process(self.root), {}, False
        self.must_read_held.clear()

    @rule(name=st.sampled_from(CONFIGS), is_in_notebook=st.booleans())
    def build(self, name, is_in_notebook):
        config = self.tree / f"{name}.yaml"
        # Whether an mdp config is to be copied or read in place is for its user to say, by building it.
        if name == "early" and not (self.tree / "direct.vmdp").exists():
            self.build("direct", is_in_notebook)
        with contextlib.ExitStack() as stack:
            process = self.notebook if is_in_notebook else stack.enter_context(new_process(self.root))
            error = process.submit(_attempt, virtual_mdp.build, config).result()
            if error and name == "derived" and is_in_notebook and self.has_old_code:
                assert "restart" in error.lower()
                self.restart_the_notebook()
                self.build(name, is_in_notebook)
                return
            assert error is None
            found = process.submit(_attempt, _read, config).result()
        assert not isinstance(found, str), found
        assert_right(found, self.recipe.expected(name), is_whole=True)
        if name != "derived" or not self.has_old_code:
            self.must_open |= {name, *["direct"] * (name == "early")}
        # Only the previous build's stored features are kept for jobs that have them open.
        if self.recipe.is_stored:
            self.must_read_held.clear()

    @rule()
    def build_everything(self):
        for name in ("derived", "early"):
            self.build(name, is_in_notebook=True)

    @rule()
    def keep_open(self):
        for name in CONFIGS:
            if self.in_notebook(_hold, self.tree / f"{name}.yaml") is None:
                self.held[name] = self.recipe
                self.must_read_held = self.must_read_held - {name} | self.must_open & {name}

    @invariant()
    def what_is_read_is_right_or_a_named_error(self):
        expected = functools.cache(Recipe.expected)
        for name in CONFIGS:
            found = self.in_notebook(_read, self.tree / f"{name}.yaml")
            self.judge(found, functools.partial(expected, self.recipe), name, name in self.must_open)
        for name, recipe in self.held.items():
            found = self.in_notebook(_read_held, name)
            self.judge(found, functools.partial(expected, recipe), name, name in self.must_read_held)

    def judge(self, found, expected, name, must_read):
        if isinstance(found, str):
            assert not must_read, found
            assert str(self.root) in found
        else:
            assert_right(found, expected(name), is_whole=name != "direct" or not self.was_appended_to)


TestHistories = Histories.TestCase
# For a long run: HISTORIES=200 pytest tests/test_histories.py
TestHistories.settings = settings(max_examples=int(os.environ.get("HISTORIES", 6)), stateful_step_count=16)
