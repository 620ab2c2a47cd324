"""Finding the functions that a config names. A config is data, so only listed modules may run."""

import functools
import importlib.metadata
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, TypeAlias

from . import settings
from .digests import digest
from .errors import ConfigError, suggest
from .user_code.importing import import_module
from .user_code.live_description import LiveDescription, forget_library_objects
from .user_code.program import Program, checked_program_of, program_of

#: A config may name a function of any signature.
UserFunction: TypeAlias = Callable[..., Any]

MDP_FUNCTIONS = "mllam_data_prep.ops.derive_variable"
_BUILT_IN_MODULES = (MDP_FUNCTIONS, "virtual_mdp.functions")
# Set this to the present version when one of them gives other values. Builds then compute those again.
_LAST_CHANGE_OF_OUR_FUNCTIONS = "0.1.0"


def _is_within(module: str, packages: Iterable[str]) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def _require_allowed(name: str, module: str) -> None:
    if not _is_within(module, [*_BUILT_IN_MODULES, *settings.allowed_modules()]):
        raise ConfigError(
            f"the function {name} is not in a module that a config may run ({', '.join(_BUILT_IN_MODULES)}).",
            f"If you trust it, set VMDP_ALLOW_MODULES={module or '<its module>'} in the environment.",
        )


def find_function(name: str) -> UserFunction:
    """Import the function with this dotted name. Raises ConfigError unless its module is allowed."""
    function = _look_up(name)
    if _checked_is_built_in(name):
        return function
    # This may reload a module that Python took from an old .pyc, so the function is looked up again.
    program_of(_modules_of(name, function))
    return _look_up(name)


def code_digest(name: str) -> str:
    """Return a digest of the function's own module for fingerprints, or "" for a built-in function.

    It changes when the module is edited, other than in comments and layout. Raises ConfigError if the module
    or one of its helpers was edited after this process imported it.
    """
    if _checked_is_built_in(name):
        return ""
    forget_library_objects()
    modules = _modules_of(name, _look_up(name, check_edits=True))
    program = checked_program_of(modules)
    defining_module = _defining_module(name, _look_up(name))
    if defining_module in program.imports:
        return program.imports[defining_module].source.digest
    return _live_digest(name, checked_program_of)


def running_code(name: str) -> str:
    """Return a digest of the user's code that this process runs for the function, or "" if it is built in.

    It covers helper modules, and is equal in every process that loaded the same sources, wherever they lie.
    It is cheap enough for every read, and changes with a reload but not with an edit alone.
    """
    if _checked_is_built_in(name):
        return ""
    function = _look_up(name)
    program = program_of(_modules_of(name, function))
    defining_module = _defining_module(name, function)
    if defining_module in program.imports and defining_module != "__main__":
        return program.digest
    return _live_digest(name, program_of)


def library_of(name: str) -> str:
    """Name the versions of the packages behind a built-in function. Return "" for a user's function."""
    return _library_versions() if _checked_is_built_in(name) else ""


@functools.cache
def _library_versions() -> str:
    mdp_version = importlib.metadata.version("mllam-data-prep")
    return f"mllam-data-prep {mdp_version}, virtual-mdp {_LAST_CHANGE_OF_OUR_FUNCTIONS}"


def is_built_in(name: str) -> bool:
    return _is_within(name.rpartition(".")[0], _BUILT_IN_MODULES)


def _checked_is_built_in(name: str) -> bool:
    """Raises ConfigError if the function is neither built in nor in an allowed module."""
    _require_allowed(name, name.rpartition(".")[0])
    return is_built_in(name)


def _defining_module(name: str, function: UserFunction) -> str:
    return getattr(function, "__module__", None) or name.rpartition(".")[0]


def _modules_of(name: str, function: UserFunction) -> frozenset[str]:
    """Return the module that the config names and the one that defines the function, which may differ."""
    return frozenset((name.rpartition(".")[0], _defining_module(name, function)))


def _live_digest(name: str, get_program: Callable[[frozenset[str]], Program]) -> str:
    """Digest a function as it is in memory. This is for one without a file, as in a notebook."""
    function = _look_up(name)
    description = LiveDescription(function)
    return digest(description.text, get_program(frozenset(description.modules)).digest)


def _look_up(name: str, check_edits: bool = False) -> UserFunction:
    module_name, _, attribute = name.rpartition(".")
    members = vars(_import(name, module_name))
    function: UserFunction | None = members.get(attribute)
    if not callable(function) or attribute.startswith("_"):
        if check_edits:
            # The function may have been added to the file after the import.
            checked_program_of(frozenset([module_name]))
        public_names = [key for key, value in members.items() if callable(value) and key[0] != "_"]
        raise ConfigError(f"{module_name} has no function '{attribute}'.", suggest(attribute, public_names))
    # An allowed module also holds whatever it imported.
    _require_allowed(name, _defining_module(name, function))
    _silence_mdp()
    return function


def _import(name: str, module: str) -> ModuleType:
    try:
        return importlib.import_module(module) if _checked_is_built_in(name) else import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"the function {name} cannot be imported ({error}).",
            "Install its module, or add it to PYTHONPATH.",
        ) from error
    except SyntaxError as error:
        raise ConfigError(
            f"the function {name} cannot be imported ({error}).", "Correct that line."
        ) from error


@functools.cache
def _silence_mdp() -> None:
    """mdp's functions log a line per call, which here would be a line per sample."""
    from loguru import logger

    logger.disable(MDP_FUNCTIONS)
