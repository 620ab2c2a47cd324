import fsspec

from virtual_mdp._anemoi.file_system import VirtualMDPFileSystem

# An environment that was installed before the entry point existed lacks it.
fsspec.register_implementation("vmdp", VirtualMDPFileSystem, clobber=True)
