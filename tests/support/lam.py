"""Configs for neural-lam, and running its commands."""

import socket

from tests.support.data import write_yaml
from tests.support.tools import vmdp

#: The state features of the view and the copy in the `study` fixture.
FEATURES = ["t2m", "u10m", "v10m"]
SMALL = [
    *("--graph", "g", "--hidden_dim", "4", "--processor_layers", "1", "--batch_size", "4"),
    *("--ar_steps_eval", "2", "--val_steps_to_log", "1", "--epochs", "1"),
]
WEIGHTED = {
    "state_feature_weighting": {
        "__config_class__": "ManualStateFeatureWeighting",
        "weights": {"t2m": 2.0, "u10m": 1.0, "v10m": 0.5},
    },
    "output_clamping": {"lower": {"t2m": 0.0}, "upper": {"u10m": 100.0}},
}
SRUN = {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_JOB_NAME": "study"}
SRUN |= {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


def lam_config(path, datastore, kind="virtual-mdp", training=None, **inline):
    selection = {"kind": kind, "config_path": str(datastore), **({"subsetting": inline} if inline else {})}
    return write_yaml(path, datastore=selection, **({"training": training} if training else {}))


def train(config, name, *more, workers=0, **expected):
    """In this process, which saves importing torch again."""
    runs = ["--runs_root", config.parent / "runs", "--logger_run_name", name]
    return vmdp(
        "lam",
        "train_model",
        "--config_path",
        config,
        *SMALL,
        "--num_workers",
        workers,
        *runs,
        *more,
        **expected,
    )


def check(config, *more, status):
    return vmdp("lam", "check", "--config_path", config, "--ar_steps_eval", "2", *more, status=status)


def two_ranks():
    with socket.create_server(("127.0.0.1", 0)) as free:
        both = SRUN | {"MASTER_PORT": str(free.getsockname()[1]), "SLURM_NODEID": "0"}
    return [{**both, "SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in "01"]
