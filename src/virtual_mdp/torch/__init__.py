"""virtual-mdp for any training loop in PyTorch. It needs torch, and not neural-lam."""

from .._core.errors import require

require("torch", "torch", "virtual_mdp.torch")

from ._loader import Loader  # noqa: E402
from ._samples import Samples  # noqa: E402

__all__ = ["Loader", "Samples"]
