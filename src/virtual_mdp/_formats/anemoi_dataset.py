"""From a dataset laid out as anemoi-datasets writes it to a Plan."""

from .base_kind import BaseKind
from .mdp_dataset import open_mdp_dataset

ANEMOI_DATASET = BaseKind(recognises=lambda store: False, open=open_mdp_dataset)
