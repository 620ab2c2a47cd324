"""Finding the functions that a config names. A config is data, so only listed modules may run."""

import ast
import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import settings
from .arrays import digest
from .errors import ConfigError, suggest

_MDP = "mllam_data_prep.ops.derive_variable"
_BUILT_IN = (_MDP, "virtual_mdp.functions")


def _within(module: str, packages: Any) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def _allowed_module(name: str, module: str) -> str:
    if not _within(module, [*_BUILT_IN, *settings.allowed_modules()]):
        raise ConfigError(
            f"the function {name} is not in a module that a config may run ({', '.join(_BUILT_IN)}).\n"
            f"If you trust it, set VMDP_ALLOW_MODULES={module or '<its module>'} in the environment."
        )
    return module


def find_function(name: str) -> Callable[..., Any]:
    module_name, _, attribute = name.rpartition(".")
    _allowed_module(name, module_name)
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise ConfigError(
            f"the function {name} cannot be imported ({error}).\nInstall its module, or add it to PYTHONPATH."
        ) from error
    public = {key: value for key, value in vars(module).items() if callable(value) and key[0] != "_"}
    if attribute not in public:
        raise ConfigError(f"{module_name} has no function '{attribute}'. {suggest(attribute, public)}")
    function: Callable[..., Any] = public[attribute]
    # An allowed module also holds whatever it imported.
    _allowed_module(name, getattr(function, "__module__", None) or module_name)
    _silence_mdp()
    return function


@functools.cache
def _silence_mdp() -> None:
    """mdp's functions log a line per call, which here would be a line per sample."""
    from loguru import logger

    logger.disable(_MDP)


def code_digest(name: str) -> str:
    """Changes when a user's module is edited, other than in comments and layout."""
    if _within(_allowed_module(name, name.rpartition(".")[0]), _BUILT_IN):
        return ""
    module = importlib.import_module(find_function(name).__module__)
    path = Path(module.__file__ or "")
    if path.suffix != ".py":
        return digest(path.read_bytes()) if path.is_file() else ""
    return digest(ast.unparse(ast.parse(path.read_bytes())))
