"""Importing this makes neural-lam's trainings and evaluations quicker, and changes none of their files."""

from pytorch_lightning.loggers import WandbLogger

_log_image = WandbLogger.log_image


def _log_the_first_example(logger, key, *arguments, **keywords):
    """wandb draws each figure although it is disabled. All but the examples are drawn for a PDF anyway."""
    if key.endswith("_example") and not hasattr(logger, "has_drawn"):
        logger.has_drawn = True
        _log_image(logger, key, *arguments, **keywords)


WandbLogger.log_image = _log_the_first_example
