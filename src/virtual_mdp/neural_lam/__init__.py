"""virtual-mdp for neural-lam. Importing this registers `kind: virtual-mdp`."""

from .._core.errors import require

require("neural_lam", "neural-lam", "virtual_mdp.neural_lam")

from . import _patches  # noqa: E402

# The modules below import parts of neural-lam that another version may lack, so this comes first.
_patches.check_version()

from ._datastore import VirtualMDPDatastore  # noqa: E402
from ._lam_config import load_config_and_datastore as _load  # noqa: E402
from ._sampler import FastWeatherDataset  # noqa: E402

_patches.install(VirtualMDPDatastore, _load)

__all__ = ["FastWeatherDataset", "VirtualMDPDatastore"]
