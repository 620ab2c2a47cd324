"""Reading neural-lam's config, and what `vmdp lam` says before it starts."""

import re

import neural_lam.config
import pytest

import virtual_mdp.neural_lam  # noqa: F401
from tests.neural_lam.conftest import lam_config
from virtual_mdp import VirtualMDPError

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
