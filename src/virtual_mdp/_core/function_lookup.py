"""Finding the functions that a config names, and telling when a user's function has changed.

A config is data, so only listed modules may run. A user's function counts by:

- the source of its module and of that module's helpers, and any constant of theirs that was set since;
- or, if it has no file, its code and the constants and functions that it reads;
- and in either case its results for made-up inputs (`_plan/runs/function_sample.py`), which show the rest.

A sample cannot stand in for the first two, since it may miss a threshold that moved a little. For the same
reason, a file that was edited after this process imported it is refused.
"""

import functools
import importlib.metadata
import sys
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any, TypeAlias

from . import settings
from .digests import digest
from .errors import ConfigError, suggest
from .user_code.description import Description
from .user_code.importing import Import, import_module, imports_behind, may_run_old_code, members, set_aside
from .user_code.module_source import file_of, has_no_file, read_source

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
    module_name, _, attribute = name.rpartition(".")
    names = vars(_import(name, module_name))
    function: UserFunction | None = names.get(attribute)
    if not callable(function) or attribute.startswith("_"):
        # The function may have been added to the file after the import.
        _refuse_edits(imports_behind([] if is_built_in(name) else [module_name], reread=True))
        public_names = [key for key, value in names.items() if callable(value) and key[0] != "_"]
        raise ConfigError(f"{module_name} has no function '{attribute}'.", suggest(attribute, public_names))
    # An allowed module also holds whatever it imported.
    _require_allowed(name, _defining_module(name, function))
    _silence_mdp()
    return function


def code_digest(name: str) -> str:
    """Return a digest of the function's own module for fingerprints, or "" for a built-in function.

    Raises ConfigError if the module or one of its helpers was edited after this process imported it.
    """
    if _checked_is_built_in(name):
        return ""
    imports = _imports_of(name, reread=True)
    _refuse_edits(imports)
    own = imports.get(_defining_module(name, find_function(name)))
    return own.source.digest if own else running_code(name)


def running_code(name: str) -> str:
    """Return a digest of the user's code that this process runs for the function, or "" if it is built in.

    It covers helpers, and is equal in every process that loaded the same sources, wherever they lie. It is
    cheap enough for every read, and changes with a reload but not with an edit alone.
    """
    if _checked_is_built_in(name):
        return ""
    function = find_function(name)
    module = _defining_module(name, function)
    if file_of(sys.modules.get(module)) and not has_no_file(module):
        return _sources_digest(_imports_of(name))
    description = Description(function)
    return digest(description.text, _sources_digest(imports_behind(description.modules)))


def _sources_digest(imports: Mapping[str, Import]) -> str:
    sources = digest({name: imported.source.digest for name, imported in imports.items()})
    changed = {
        f"{name}.{constant}": Description(value).text
        for name, imported in imports.items()
        for constant, value in imported.changed_constants().items()
    }
    return digest(sources, changed) if changed else sources


def _imports_of(name: str, reread: bool = False) -> dict[str, Import]:
    """Return the imports of the module that the config names, the one that defines it, and their helpers."""
    function = find_function(name)
    module = _defining_module(name, function)
    used = Description(function).modules if has_no_file(module) else set()
    return imports_behind({name.rpartition(".")[0], module, *used}, reread)


def _refuse_edits(imports: Mapping[str, Import]) -> None:
    for imported in reversed(list(imports.values())):
        if read_source(imported.name, imported.source.path).digest != imported.source.digest:
            raise _old_code(imported, [imported])


#: The functions, each with its imports, that `refuse_old_code` has let pass.
_passed: set[tuple[str, tuple[Import, ...]]] = set()


def refuse_old_code(name: str, gives_the_same: Callable[[UserFunction], bool]) -> None:
    """Raise ConfigError if a module that may run old code differs from a new import of its source.

    `gives_the_same` compares the results of the new import's function with those of the present one.
    """
    imports, loaded = _imports_of(name), _loaded_imports(name)
    if (name, loaded) in _passed:
        return
    if doubted := [each for each in loaded if may_run_old_code(each, imports)]:
        function, copies = _new_import(name, loaded)
        differing = [each for each in loaded if _differs(each, copies.get(each.name))]
        if differing or function is None or not gives_the_same(function):
            to_reload = [each for each in loaded if each in doubted or each in differing]
            raise _old_code((differing or doubted)[0], to_reload)
    _passed.add((name, loaded))


def as_imported(name: str) -> UserFunction | None:
    """Return the function as a new process would have it, or None if its modules cannot be imported again."""
    return _new_import(name, _loaded_imports(name))[0]


def _loaded_imports(name: str) -> tuple[Import, ...]:
    """Return those of the function's imports that have run, with helpers before their users."""
    return tuple(each for each in reversed(_imports_of(name).values()) if each.module)


@functools.lru_cache(maxsize=16)
def _new_import(name: str, imports: tuple[Import, ...]) -> tuple[UserFunction | None, dict[str, ModuleType]]:
    with set_aside(imports):
        try:
            return find_function(name), {each.name: import_module(each.name) for each in imports}
        except Exception:
            return None, {}


def _differs(imported: Import, copy: ModuleType | None) -> bool:
    """Compare the functions and constants of a module with those of its new copy."""
    live, new = vars(imported.module), members(copy, imported.source) if copy else {}
    return any(Description(value).text != Description(live.get(key)).text for key, value in new.items())


def _old_code(culprit: Import, to_reload: Iterable[Import]) -> ConfigError:
    reloads = " and then ".join(f"importlib.reload({each.name})" for each in to_reload)
    can_reload = culprit.name != "__main__" and culprit.source.path.suffix == ".py"
    return ConfigError(
        f"{culprit.source.path} has changed since this process imported it, or a module that it uses has, "
        "so old code would run.",
        f"Either restart Python, or call {reloads}. If a restart does not help, delete its __pycache__."
        if can_reload
        else "You need to restart Python.",
    )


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
    """Work like `is_built_in`, but raise ConfigError for a module that is not allowed."""
    _require_allowed(name, name.rpartition(".")[0])
    return is_built_in(name)


def _defining_module(name: str, function: UserFunction) -> str:
    """Name the function's own module. The one that the config names may only import it."""
    return getattr(function, "__module__", None) or name.rpartition(".")[0]


def _import(name: str, module: str) -> ModuleType:
    try:
        return importlib.import_module(module) if _checked_is_built_in(name) else import_module(module)
    except (ImportError, SyntaxError) as error:
        is_missing = isinstance(error, ImportError)
        remedy = "Install its module, or add it to PYTHONPATH." if is_missing else "Correct that line."
        raise ConfigError(f"the function {name} cannot be imported ({error}).", remedy) from error


@functools.cache
def _silence_mdp() -> None:
    """Turn off the log of mdp's functions, which would write a line for each sample read."""
    from loguru import logger

    logger.disable(MDP_FUNCTIONS)
