"""The entry point, which turns errors into messages and exit statuses."""

import os
import sys
import traceback
import warnings

from .._core.errors import NonFiniteBatchError, VirtualMDPError, VirtualMDPWarning
from .._core.interruption import interrupting_all_threads
from .arguments import app, report

_TRAINING_FAILED, _BAD_INPUT, _CRASH = 1, 2, 3


def main() -> None:
    # `--debug` may stand anywhere. sys.argv is left as it is, because Lightning starts other ranks from it.
    debug = "--debug" in sys.argv[1:]
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    _show_warnings_once(of_libraries_too=debug or arguments[:1] == ["lam"])
    try:
        with interrupting_all_threads():
            app(arguments, prog_name="vmdp")
    except Exception as error:
        if debug:
            traceback.print_exc()
        if isinstance(error, VirtualMDPError):
            report("error", error)
            sys.exit(_TRAINING_FAILED if isinstance(error, NonFiniteBatchError) else _BAD_INPUT)
        report("error", _crash_text(error))
        sys.exit(_TRAINING_FAILED if _arose_in_neural_lam(error) else _CRASH)


def _show_warnings_once(of_libraries_too: bool) -> None:
    """Print each distinct warning a single time, without its file and line."""
    shown: set[str] = set()

    def show_warning(
        message: Warning | str, category: type[Warning], *args: object, **kwargs: object
    ) -> None:
        is_wanted = of_libraries_too or issubclass(category, VirtualMDPWarning)
        if is_wanted and str(message) not in shown:
            shown.add(str(message))
            report("warning", message)

    warnings.showwarning = show_warning


def _crash_text(error: Exception) -> str:
    last_frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{os.path.basename(last_frame.filename)}, line {last_frame.lineno}"
    return f"{type(error).__name__}: {error} ({where}).\nRun it with --debug for the traceback."


def _arose_in_neural_lam(error: Exception) -> bool:
    """Tell whether neural-lam, and not this package, was the last of the two to be running."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    packages = (str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames)
    return [package for package in packages if package in ("virtual_mdp", "neural_lam")][-1] == "neural_lam"
