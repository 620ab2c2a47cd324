"""Reading neural-lam's config, and what `vmdp lam` says before it starts."""

import re
import shutil

import neural_lam.config
import pytest

import virtual_mdp.neural_lam  # noqa: F401
from tests.support.data import view
from tests.support.lam import lam_config
from tests.support.tools import snapshot, unwarned, vmdp
from virtual_mdp import VirtualMDPError, build

MANUAL, UNIFORM = (
    {"__config_class__": name} for name in ("ManualStateFeatureWeighting", "UniformFeatureWeighting")
)


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"output_clamp": {}}, "training.output_clamp is an unknown key"),
        ({"output_clamping": {"lowr": {}}}, "training.output_clamping.lowr is an unknown key"),
        ({"state_feature_weighting": {**MANUAL, "weights": {}, "scale": 2}}, "weighting.scale is an unknown"),
        ({"state_feature_weighting": {**UNIFORM, "weights": {"t2m": 2}}}, "weighting.weights is an unknown"),
        ({"state_feature_weighting": {"weights": {"t2m": 2}}}, "weighting.__config_class__ is missing"),
    ],
)
def test_unknown_keys_are_refused_every_time(weather, tmp_path, training, message):
    config = lam_config(tmp_path / "config.yaml", weather, training=training)
    for _ in range(2):
        with pytest.raises(VirtualMDPError, match=re.escape(message)):
            neural_lam.config.load_config_and_datastore(config)


@pytest.mark.slow
@pytest.mark.parametrize("is_built", [False, True])
def test_kind_mdp_writes_its_copy_only_after_a_warning(writable_weather, monkeypatch, is_built):
    directory, copy = writable_weather.parent, writable_weather.with_suffix(".zarr")
    monkeypatch.chdir(directory)
    shutil.rmtree(copy)
    if is_built:
        with unwarned():
            build(writable_weather)
    config = lam_config(directory / "config.yaml", writable_weather.name, "mdp")
    before = snapshot(directory)
    assert "The checks need `kind: virtual-mdp`" in vmdp("lam", "check", config, status=2)
    assert snapshot(directory) == before

    create_graph = ("lam", "create_graph", "--config_path", config, "--levels", "1")
    output = vmdp(*create_graph)
    assert f"about to write a full copy to {copy}" in output
    assert ("will shadow the direct build" in output) == is_built
    assert copy.is_dir()
    assert "full copy" not in vmdp(*create_graph)


@pytest.mark.parametrize("kind", ["mdp", "virtual-mdp"])
def test_a_linked_config_finds_its_datastore_beside_the_target(writable_weather, tmp_path, kind):
    config = tmp_path / "config.yaml"
    config.symlink_to(lam_config(writable_weather.with_name("config.yaml"), writable_weather.name, kind))
    assert neural_lam.config.load_config_and_datastore(config)[1].root_path == writable_weather.parent


@pytest.mark.slow
def test_check_states_the_convention_of_diff_std(weather, tmp_path):
    def report(name, base, status=0, **keys):
        datastore = view(tmp_path / f"{name}.yaml", base, n_boundary_points=1, **keys)
        with unwarned():
            build(datastore)
        config = lam_config(tmp_path / "config.yaml", datastore)
        return vmdp("lam", "check", config, "--ar_steps_eval", "1", status=status)

    differs = r"warning diff_std is of the first .*weather.* second .*`statistics: recompute_like_mdp`"
    first = tmp_path / "first.yaml"
    assert re.search(differs, report("first", weather, statistics="recompute"))
    assert re.search(differs, report("below", first))
    assert re.search(differs, report("borrowed", weather, statistics={"from": str(first)}))
    agrees = "ok      diff_std is of the second difference"
    assert agrees in report("inherited", weather)
    assert agrees in report("restored", first, statistics="recompute_like_mdp")
    refusal = report("slower", weather, status=1, subsetting={"time": {"step": "PT6H"}})
    assert "set `statistics: recompute_like_mdp` and run" in refusal
