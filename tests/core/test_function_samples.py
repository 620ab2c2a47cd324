"""A change to a user's function that its source does not show makes builds stale, and no cache hides it."""

import pickle
import sys
import types

import numpy as np
import pytest
import xarray as xr

from tests.support.data import an_input, gridded, mdp_config, mdp_like, save, stacked, view
from tests.support.features import derived
from tests.support.user_modules import forget_modules, user_modules
from virtual_mdp import VirtualMDPError, build, open_dataset
from virtual_mdp._plan.runs.function_sample import FunctionSample

pytestmark = pytest.mark.filterwarnings("ignore:.*first difference in time")
NAME = "user_physics.scale"
A = mdp_like().state.sel(state_feature="a").values


@pytest.fixture
def write(tmp_path, monkeypatch):
    with user_modules(tmp_path, monkeypatch) as write_module:
        yield write_module


def derived_view(tmp_path, function=NAME, **keys):
    features = {"new": derived(function, inputs={"x": "state.a"}, **keys)}
    return view(tmp_path / "view.yaml", save(mdp_like(), tmp_path / "base.zarr"), derived_features=features)


def assert_built(config, expected):
    build(config)
    found = open_dataset(config).sel(state_feature="new")
    np.testing.assert_allclose(found.state, expected, rtol=1e-6)
    assert found.state__train__mean == pytest.approx(expected.mean())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "factor", "change", "store"),
    [
        ("SCALE = np.log10(100.0)", "SCALE", "SCALE = 3", False),
        ("SCALES = {'a': 2}", "SCALES['a']", "SCALES['a'] = 3", True),
        ("", "float(os.environ['USER_SCALE'])", "os.environ['USER_SCALE'] = '3'", False),
    ],
)
def test_a_setting_that_changes_in_this_process(write, tmp_path, monkeypatch, setting, factor, change, store):
    monkeypatch.setenv("USER_SCALE", "2")
    write("user_physics", f"import os, numpy as np\n{setting}\ndef scale(x):\n    return {factor} * x")
    config = derived_view(tmp_path, store=store)
    assert_built(config, 2 * A)
    earlier = open_dataset(config)
    exec(change, vars(sys.modules["user_physics"]))
    with pytest.raises(VirtualMDPError, match="its build is stale: the code of"):
        open_dataset(config)
    if not store:
        with pytest.raises(VirtualMDPError, match="has changed since its datastore was opened"):
            earlier.state.load()
    assert_built(config, 3 * A)


@pytest.mark.slow
def test_a_direct_build_and_its_view_follow_a_file_that_the_function_reads(write, tmp_path):
    number = tmp_path / "factor.txt"
    number.write_text("2")
    write("user_physics", f"def scale(x):\n    return x * float(open({str(number)!r}).read())")
    source = gridded()
    source.to_zarr(tmp_path / "source.zarr")
    new = {"function": NAME, "kwargs": {"x": "ds_input.t"}, "attrs": {"units": "K", "long_name": "new"}}
    inputs = {"one": an_input("source.zarr", ["t"], derived_variables={"new": new})}
    direct = mdp_config(tmp_path / "direct.yaml", inputs, train=("2020-01-01T00:00", "2020-01-01T18:00"))
    config = view(tmp_path / "view.yaml", direct, statistics="recompute")
    build(direct)
    assert_built(config, 2 * stacked(source.t))
    number.write_text("3")
    with pytest.raises(VirtualMDPError, match=r"direct\.yaml: its build is stale"):
        open_dataset(direct)
    assert_built(direct, 3 * stacked(source.t))
    with pytest.raises(VirtualMDPError, match=r"view\.yaml: its build is stale"):
        open_dataset(config)
    assert_built(config, 3 * stacked(source.t))


@pytest.mark.parametrize("module", ["user_physics", "user_notebook"])
def test_a_function_may_keep_a_table_and_a_count(write, tmp_path, module):
    text = (
        "import numpy as np\nTABLE, CALLS = {(0, 2): 0.0}, 0\n"
        "def look_up(value, table=TABLE):\n    return table.setdefault((value, 2), 2 * value)\n"
        "def scale(x):\n    global CALLS\n    CALLS += 1\n"
        "    return x.copy(data=np.vectorize(look_up, otypes=[float])(x))"
    )
    write("user_physics", text)
    exec(text, vars(sys.modules.setdefault("user_notebook", types.ModuleType("user_notebook"))))
    assert_built(derived_view(tmp_path, f"{module}.scale"), 2 * A)


def test_a_worker_with_other_settings_refuses(write, tmp_path):
    write("user_physics", "SCALES = [2]\ndef scale(x):\n    return SCALES[0] * x")
    config = derived_view(tmp_path)
    build(config)
    sys.modules["user_physics"].SCALES[0] = 3
    build(config)
    sent = pickle.dumps(open_dataset(config))
    forget_modules()
    with pytest.raises(VirtualMDPError, match="gives other results in this process"):
        pickle.loads(sent).state.load()


def test_a_function_that_refuses_unlikely_inputs(write, tmp_path):
    check = "assert 200 < x.min() and x.max() < 400"
    write("user_physics", f"SCALES = [2]\ndef scale(x):\n    {check}\n    return SCALES[0] * x")
    values = 280 + A[..., None] / 10
    features = {"new": derived(NAME, inputs={"x": "state.a"})}
    base = save(mdp_like(features="a", values=values), tmp_path / "base.zarr")
    config = view(tmp_path / "view.yaml", base, derived_features=features)
    assert_built(config, 2 * values[..., 0])
    sys.modules["user_physics"].SCALES[0] = 3
    assert_built(config, 3 * values[..., 0])


def sample_of(write, formula, setting):
    """The formula may use `p[0]`, which is `setting`, and an `exp` that is off by that many last bits."""
    exp = "def exp(x):\n    y = np.exp(x)\n    return y * (1 + p[0] * np.finfo(y.dtype).eps)"
    write(
        "user_physics",
        f"import numpy as np\np = [{setting}]\n{exp}\ndef scale(x, time):\n    return {formula}",
    )
    forget_modules()
    points = {
        "x": xr.Variable(("time", "grid_index"), np.ones((1, 1), "f4"), {"units": "K"}),
        "time": xr.Variable("time", np.array(["2020"], "M8[ns]")),
    }
    return FunctionSample.take(NAME, points, {})


@pytest.mark.parametrize(
    ("formula", "old", "new"),
    [
        ("x > p[0]", 273.15, 273.65),
        ("x > p[0]", 1e-3, 1.2e-3),
        ("x.clip(max=p[0])", 1e5, 1.1e5),
        ("x.clip(min=p[0])", -100, -101),
        ("x == p[0]", 7, 8),
        ("x.fillna(p[0])", 0, 1),
        ("x / p[0]", 9.80665, 9.807),
        ("np.log(x - p[0])", 300, 301),
        ("x * (time.dt.hour > p[0])", 6, 7),
    ],
)
def test_a_sample_shows(write, formula, old, new):
    before, after = (sample_of(write, formula, setting) for setting in (old, new))
    assert before.key == after.key and before.checksum != after.checksum
    assert not after.fits_text(before.as_text())


@pytest.mark.parametrize(
    "formula",
    ["exp(x)", "exp(x) - 1", "np.sin(exp(x / 8))", "exp((x / 100).astype('f4')) ** 2", "np.nan * x"],
)
def test_a_sample_allows_for_another_processors_rounding(write, formula):
    before, after = (sample_of(write, formula, last_bits) for last_bits in (0, 2))
    assert after.fits_text(before.as_text())
