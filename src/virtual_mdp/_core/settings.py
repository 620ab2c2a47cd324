"""Settings that come from the environment."""

import functools
import math
import os
import sys
from pathlib import Path

from .errors import ConfigError


def _number_from_environment(name: str, default: float, least: float) -> float:
    text = os.environ.get(name, "").strip()
    try:
        value = float(text or default)
    except ValueError:
        value = float("nan")
    if not least <= value < float("inf"):
        raise ConfigError(f"{name} is '{text}'.", f"Set it to a number of at least {least:g}, or unset it.")
    return value


@functools.cache
def _usable_cores() -> int:
    """Count the cores that a batch scheduler or a container's quota leaves to this process."""
    import loky

    return int(loky.cpu_count())


def read_threads(asked: int = 0, reads_at_once: int = 1) -> int:
    """Return how many threads decode one read. DataLoader workers run side by side, so each gets one."""
    torch_data = sys.modules.get("torch.utils.data")
    if torch_data is not None and torch_data.get_worker_info() is not None:
        return 1
    # More threads than cores would take turns, and lose a tenth of their time in handing over the GIL.
    cores = math.ceil(_usable_cores() / reads_at_once)
    return int(_number_from_environment("VMDP_THREADS", min(asked or 4, cores), 1))


def task_workers() -> int:
    """Return how many tasks a build or an export runs at once on this machine."""
    return int(_number_from_environment("VMDP_THREADS", min(16, _usable_cores()), 1))


def request_timeout() -> float:
    return _number_from_environment("VMDP_TIMEOUT", 120, 0.01)


def request_retries() -> int:
    return int(_number_from_environment("VMDP_RETRIES", 4, 0))


def allowed_modules() -> list[str]:
    return os.environ.get("VMDP_ALLOW_MODULES", "").replace(",", " ").split()


def builds_for_anemoi() -> bool | None:
    """Tell whether a build is to compute anemoi's statistics, or return None if that is left open."""
    text = os.environ.get("VMDP_ANEMOI", "").strip()
    if text not in ("", "0", "1"):
        raise ConfigError(f"VMDP_ANEMOI is '{text}'.", "Set it to 1 or 0, or unset it.")
    return text == "1" if text else None


def cache_directory(config: Path) -> Path:
    chosen = os.environ.get("VMDP_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else config.parent / ".vmdp-cache"
