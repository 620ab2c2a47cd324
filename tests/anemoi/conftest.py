import fsspec
import pytest

from virtual_mdp._anemoi.file_system import VirtualMDPFileSystem

# An environment that was installed before the entry point existed lacks it.
fsspec.register_implementation("vmdp", VirtualMDPFileSystem, clobber=True)


@pytest.fixture(autouse=True)
def _builds_as_by_default(monkeypatch):
    monkeypatch.delenv("VMDP_ANEMOI", raising=False)
