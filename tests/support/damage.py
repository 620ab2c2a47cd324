"""Damaged files and missing permissions."""

import numpy as np

from tests.support.forked import forked_python

SPOILERS = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "overwritten": lambda path: path.write_bytes(np.random.default_rng(0).bytes(path.stat().st_size + 1)),
}


# Permissions do not bind root, so this gives up the capability that overrides them, CAP_DAC_OVERRIDE.
_WITHOUT_PRIVILEGES = """
import ctypes
libc, header, sets = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
assert libc.capget(header, sets) == 0
sets[0] &= ~2
assert libc.capset(header, sets) == 0
"""


def vmdp_without_privileges(*arguments, **options):
    code = f"{_WITHOUT_PRIVILEGES}from virtual_mdp._cli.main import main; main()"
    return forked_python(code, *arguments, **options)
