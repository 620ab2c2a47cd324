"""The arguments of neural-lam's train_model that the checks depend on."""

import argparse
from dataclasses import dataclass

#: These flags are ours, and are not passed on to neural-lam. Each has its help.
OUR_FLAGS = {
    "--stock_sampler": "use neural-lam's own WeatherDataset and DataLoader",
    "--new_statistics": "scale with the datastore's statistics, not with those of the checkpoint in --load",
}


@dataclass(frozen=True)
class TrainingOptions:
    """The parsed arguments. Each field is named after its flag."""

    config_path: str | None
    graph: str | None
    eval: str | None  # the split to evaluate on, or None to train
    load: str | None
    new_statistics: bool
    ar_steps_train: int
    ar_steps_eval: int
    num_past_forcing_steps: int
    num_future_forcing_steps: int
    load_single_member: bool
    stock_sampler: bool
    batch_size: int
    num_workers: int
    speed: bool

    @property
    def splits(self) -> list[str]:
        """The splits that the run reads."""
        return [self.eval] if self.eval else ["train", "val"]


def parse_training_options(command: str, arguments: list[str]) -> TrainingOptions:
    """Pick out the arguments that the checks need, and ignore all others."""
    known, _ = _parser(command).parse_known_args(arguments)
    return TrainingOptions(**vars(known))


def _parser(command: str) -> argparse.ArgumentParser:
    """Make a parser with the same defaults as train_model's."""
    parser = argparse.ArgumentParser(
        f"vmdp lam {command}", description="Takes train_model's arguments.", add_help=command == "check"
    )
    parser.add_argument("--config_path", help="neural-lam's config")
    parser.add_argument("--graph", default=None if command == "check" else "multiscale")
    parser.add_argument("--eval")
    parser.add_argument("--load", help="a checkpoint")
    defaults = {
        "ar_steps_train": 1,
        "ar_steps_eval": 10,
        "num_past_forcing_steps": 1,
        "num_future_forcing_steps": 1,
        "batch_size": 4,
        "num_workers": 16,
    }
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--load_single_member", action="store_true")
    for flag, purpose in OUR_FLAGS.items():
        parser.add_argument(flag, action="store_true", help=purpose)
    if command == "check":
        parser.add_argument("--speed", action="store_true", help="time the loader for a few seconds")
    parser.set_defaults(speed=False)
    return parser
