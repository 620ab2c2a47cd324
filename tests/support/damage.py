"""Damaged files and missing permissions."""

import ctypes
import os

import numpy as np

SPOILERS = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "overwritten": lambda path: path.write_bytes(np.random.default_rng(0).bytes(path.stat().st_size + 1)),
}


def without_privileges():
    """Permissions do not bind root, so a child of root gives up the capability that overrides them."""
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).prctl(24, 1, 0, 0, 0) == 0  # PR_CAPBSET_DROP, CAP_DAC_OVERRIDE
