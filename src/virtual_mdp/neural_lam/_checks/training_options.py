"""The arguments of neural-lam's train_model that the checks depend on."""

import argparse
from dataclasses import dataclass, fields

from ..._core.errors import ConfigError
from ..._loading.pacing import DEFAULT_BUFFER, buffer_bytes


@dataclass
class TrainingOptions:
    """The parsed arguments. Each option is named after its flag, and has train_model's default."""

    command: str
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
    shuffle: str = "exact"
    buffer: str | None = None
    batch_size: int = 4
    num_workers: int = 16
    speed: bool = False

    @property
    def sets_our_loader(self) -> bool:
        return self.shuffle == "blocks" or self.buffer is not None

    @property
    def sample_settings(self) -> dict[str, int]:
        """The arguments that a WeatherDataset and its data module have in common."""
        names = ("num_past_forcing_steps", "num_future_forcing_steps", "load_single_member")
        return {name: getattr(self, name) for name in names}

    @property
    def splits(self) -> list[str]:
        """The splits that the run reads."""
        return [self.eval] if self.eval else ["train", "val"]


def our_flags() -> argparse.ArgumentParser:
    """Return a parser of the flags that are ours, and are not passed on to neural-lam."""
    parser = argparse.ArgumentParser(
        "vmdp lam train_model", argparse.SUPPRESS, add_help=False, allow_abbrev=False
    )
    add = parser.add_argument_group("options that vmdp adds").add_argument
    add("--stock_sampler", action="store_true", help="use neural-lam's own WeatherDataset and DataLoader")
    add(
        "--new_statistics",
        action="store_true",
        help="scale with the datastore's statistics, not with those of the checkpoint in --load",
    )
    add(
        "--shuffle",
        choices=("exact", "blocks"),
        help="exact is neural-lam's own order, and the default; blocks decodes each chunk about once",
    )
    add(
        "--buffer", metavar="SIZE", help=f"memory of each rank for decoded steps; by default {DEFAULT_BUFFER}"
    )
    return parser


def parse_training_options(command: str, arguments: list[str]) -> TrainingOptions:
    """Pick out the arguments that the checks need, and ignore all others."""
    parser = argparse.ArgumentParser(
        f"vmdp lam {command}",
        description="Takes train_model's arguments.",
        parents=[our_flags()],
        add_help=command == "check",
    )
    parser.add_argument("--config_path", help="neural-lam's config")
    parser.add_argument("--graph")
    parser.add_argument("--eval")
    parser.add_argument("--load", help="a checkpoint")
    for field in fields(TrainingOptions):
        if field.type is int:
            parser.add_argument(f"--{field.name}", type=int)
    parser.add_argument("--load_single_member", action="store_true")
    if command == "check":
        parser.add_argument("--speed", action="store_true", help="time the loader for a few seconds")
    defaults = TrainingOptions(command, graph=None if command == "check" else "multiscale")
    options = parser.parse_known_args(arguments, defaults)[0]
    if options.stock_sampler and options.sets_our_loader:
        raise ConfigError("--stock_sampler takes neither --shuffle blocks nor --buffer.", "Leave one out.")
    buffer_bytes(options.buffer or DEFAULT_BUFFER)
    return options
