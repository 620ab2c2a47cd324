"""`vmdp plot`."""

import matplotlib.image
import numpy as np
import pytest

from tests.support.data import view
from tests.support.tools import vmdp


def test_plot_shows_the_domain_and_each_split(weather, tmp_path):
    def colours(**subsetting):
        config = view(
            tmp_path / "view.yaml",
            weather,
            subsetting=subsetting,
            rename={"state_feature": {"t2m": "$\\bad{$"}},
        )
        vmdp("plot", config, "-o", tmp_path / "plot.png", "--feature", "$\\bad{$", "--time", "2021-06-02")
        pixels = np.round(matplotlib.image.imread(tmp_path / "plot.png")[..., :3] * 255)
        return [
            (pixels[part] == colour).all(-1).sum()
            for part, colour in ((np.s_[:450], (0, 114, 178)), (np.s_[450:], (0, 158, 115)))
        ]

    whole, half = colours(), colours(x={"end": 15000}, time={"end": "2021-06-04"})
    assert half[0] / whole[0] == pytest.approx(0.5, abs=0.05)
    assert whole[1] > 500
    assert half[1] == 0
    assert "Did you mean" in vmdp(
        "plot", weather, "-o", tmp_path / "plot.png", "--feature", "state.t2", status=2
    )
