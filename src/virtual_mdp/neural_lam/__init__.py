"""virtual-mdp for neural-lam. Importing this registers `kind: virtual-mdp`."""

import contextlib as _contextlib

from .._core.errors import VirtualMDPError as _VirtualMDPError
from .._core.errors import require

require("neural_lam", "neural-lam", "virtual_mdp.neural_lam")

from . import _compatibility  # noqa: E402

__all__ = ["FastDataLoader", "FastWeatherDataset", "VirtualMDPDatastore", "for_checkpoint"]

try:
    _compatibility.require_fit()
except _VirtualMDPError:
    # The rest of neural-lam is left as it is, and only a use of ours is an error.
    with _contextlib.suppress(_VirtualMDPError):
        _compatibility.register(_compatibility.RefusedDatastore)

    def __getattr__(name: str) -> object:
        if name in __all__:
            _compatibility.require_fit()
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
else:
    from ._batches.fast_loader import FastDataLoader
    from ._batches.sampler import FastWeatherDataset
    from ._lam_datastore import VirtualMDPDatastore
    from ._training import patches
    from ._training.checkpoint_scaling import for_checkpoint

    patches.install()
