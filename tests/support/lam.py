"""Configs for neural-lam."""

from tests.support.data import write_yaml

#: The state features of the view and the copy in the `study` fixture.
FEATURES = ["t2m", "u10m", "v10m"]


def lam_config(path, datastore, kind="virtual-mdp", training=None, **inline):
    selection = {"kind": kind, "config_path": str(datastore), **({"subsetting": inline} if inline else {})}
    return write_yaml(path, datastore=selection, **({"training": training} if training else {}))
