"""Reading neural-lam's config, and what `vmdp lam` says before it starts."""

import re
import shutil

import neural_lam.config
import pytest

import virtual_mdp.neural_lam  # noqa: F401
from tests.support.data import view, write_yaml
from tests.support.lam import lam_config
from tests.support.tools import snapshot, unwarned, vmdp
from virtual_mdp import VirtualMDPError, build, open_dataset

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
    assert copy.is_dir()
    assert "full copy" not in vmdp(*create_graph)


@pytest.mark.parametrize("kind", ["mdp", "virtual-mdp"])
def test_a_linked_config_finds_its_datastore_beside_the_target(writable_weather, tmp_path, kind):
    config = tmp_path / "config.yaml"
    config.symlink_to(lam_config(writable_weather.with_name("config.yaml"), writable_weather.name, kind))
    assert neural_lam.config.load_config_and_datastore(config)[1].root_path == writable_weather.parent


@pytest.mark.slow
def test_check_states_the_convention_of_diff_std(weather, tmp_path):
    def report(name, base, **keys):
        datastore = view(tmp_path / f"{name}.yaml", base, n_boundary_points=1, **keys)
        with unwarned():
            build(datastore)
        config = lam_config(tmp_path / "config.yaml", datastore)
        return vmdp("lam", "check", config, "--ar_steps_eval", "1")

    differs = r"warning diff_std is of the first .*weather.* second .*`statistics: recompute_like_mdp`"
    first = tmp_path / "first.yaml"
    assert re.search(differs, report("first", weather, statistics="recompute"))
    assert re.search(differs, report("below", first))
    # To recompute would undo what a fine-tuned checkpoint needs.
    borrowed = report("borrowed", weather, statistics={"from": str(first)})
    assert "ok      diff_std is of the first difference" in borrowed
    agrees = "ok      diff_std is of the second difference"
    assert agrees in report("inherited", weather)
    assert agrees in report("restored", first, statistics="recompute_like_mdp")
    assert agrees in report("slower", weather, subsetting={"time": {"step": "PT6H"}})


def test_one_entry_under_datastores_is_the_datastore(weather, tmp_path):
    entry = {
        "kind": "virtual-mdp",
        "config_path": str(weather),
        "subsetting": {"state_feature": ["t2m", "sp"]},
    }
    config = write_yaml(tmp_path / "config.yaml", datastores={"main": entry})
    assert neural_lam.config.load_config_and_datastore(config)[1].get_vars_names("state") == ["t2m", "sp"]
    vmdp("ablate", config, "-o", tmp_path / "out", "--feature", "sp")
    assert open_dataset(tmp_path / "out/without_sp.yaml").state_feature.values.tolist() == ["t2m"]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["datastores", "datastore_boundary"])
def test_a_boundary_is_honoured_or_refused_by_every_command(writable_weather, tmp_path, form):
    ring = view(
        tmp_path / "ring.yaml",
        writable_weather,
        categories={"forcing": "state.*"},
        statistics="recompute_like_mdp",
    )
    interior = {
        "kind": "virtual-mdp",
        "config_path": str(writable_weather),
        "subsetting": {"state_feature": "*10m"},
    }
    boundary = {"kind": "virtual-mdp", "config_path": ring.name, "subsetting": {"x": {"end": 2500}}}
    if form == "datastores":
        name, sections = "outer", {"datastores": {"outer": boundary, "inner": interior}}
    else:
        name, sections = form, {"datastore": interior, form: boundary}
    config = write_yaml(tmp_path / "config.yaml", **sections)
    assert f"Built {config}#{name}.vmdp" in vmdp("build", config)
    assert open_dataset(f"{config}#{name}").sizes["grid_index"] == 2 * 12
    report = vmdp("info", config)
    assert "2: u10m, v10m" in report
    assert f"which has the state, and not {form}" in report
    assert vmdp("verify", config).count("chunks are there") == 2
    for command in ("check", "train_model", "create_graph"):
        assert "neural-lam takes one datastore" in vmdp("lam", command, "--config_path", config, status=2)
    assert "names several datastores" in vmdp("info", view(tmp_path / "above.yaml", config), status=2)

    vmdp("ablate", config, "-o", tmp_path / "out", "--feature", "u10m")
    assert "1: v10m" in vmdp("info", tmp_path / "out/without_u10m.yaml")
    assert open_dataset(tmp_path / f"out/without_u10m.yaml#{name}").sizes["grid_index"] == 2 * 12


def test_a_boundary_under_kind_mdp_is_not_dropped_in_silence(weather, tmp_path):
    entry = {"kind": "mdp", "config_path": str(weather)}
    with pytest.raises(VirtualMDPError, match="has datastore, datastore_boundary, but the installed"):
        neural_lam.config.load_config_and_datastore(
            write_yaml(tmp_path / "config.yaml", datastore=entry, datastore_boundary=entry)
        )


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"datastores": {"a": "view.yaml"}}, r"datastores\.a is not one datastore"),
        ({"datastore": {"a": {"kind": "mdp"}}}, "Several go under `datastores`"),
        ({"datastore": {"kind": "mdp"}, "datastore_boundry": {}}, "Did you mean 'datastore_boundary'"),
    ],
)
def test_mistyped_entries_are_named(tmp_path, document, message):
    with pytest.raises(VirtualMDPError, match=message):
        open_dataset(write_yaml(tmp_path / "config.yaml", **document))
