"""The package as a whole: its public names, its version and its dependencies."""

import virtual_mdp


def test_the_public_names_are_these():
    assert virtual_mdp.__all__ == [
        "VirtualMDPError",
        "VirtualMDPWarning",
        "build",
        "export",
        "load_virtual_dataset_subset",
        "open_dataset",
    ]
