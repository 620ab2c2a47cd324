"""The arguments of neural-lam's train_model that the checks depend on."""

import argparse
from dataclasses import dataclass, fields

#: These flags are ours, and are not passed on to neural-lam. Each has its help.
OUR_FLAGS = {
    "--stock_sampler": "use neural-lam's own WeatherDataset and DataLoader",
    "--new_statistics": "scale with the datastore's statistics, not with those of the checkpoint in --load",
}


@dataclass
class TrainingOptions:
    """The parsed arguments. Each field is named after its flag, and has train_model's default."""

    graph: str | None
    config_path: str | None = None
    eval: str | None = None  # the split to evaluate on, or None to train
    load: str | None = None
    new_statistics: bool = False
    ar_steps_train: int = 1
    ar_steps_eval: int = 10
    num_past_forcing_steps: int = 1
    num_future_forcing_steps: int = 1
    load_single_member: bool = False
    stock_sampler: bool = False
    batch_size: int = 4
    num_workers: int = 16
    speed: bool = False

    @property
    def splits(self) -> list[str]:
        """The splits that the run reads."""
        return [self.eval] if self.eval else ["train", "val"]


def parse_training_options(command: str, arguments: list[str]) -> TrainingOptions:
    """Pick out the arguments that the checks need, and ignore all others."""
    parser = argparse.ArgumentParser(
        f"vmdp lam {command}", description="Takes train_model's arguments.", add_help=command == "check"
    )
    parser.add_argument("--config_path", help="neural-lam's config")
    parser.add_argument("--graph")
    parser.add_argument("--eval")
    parser.add_argument("--load", help="a checkpoint")
    for field in fields(TrainingOptions):
        if field.type is int:
            parser.add_argument(f"--{field.name}", type=int)
    parser.add_argument("--load_single_member", action="store_true")
    for flag, purpose in OUR_FLAGS.items():
        parser.add_argument(flag, action="store_true", help=purpose)
    if command == "check":
        parser.add_argument("--speed", action="store_true", help="time the loader for a few seconds")
    defaults = TrainingOptions(graph=None if command == "check" else "multiscale")
    return parser.parse_known_args(arguments, defaults)[0]
