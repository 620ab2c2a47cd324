"""The entry point: exit statuses, and messages in place of tracebacks."""

import os
import sys
import traceback
import warnings
from typing import Any

from .._core.errors import VirtualMDPError, VirtualMDPWarning
from .._core.text import printable
from .._storage.urls import redact
from .arguments import app

_TRAINING_FAILED, _BAD_INPUT, _CRASH = 1, 2, 3


def say(prefix: str, message: object) -> None:
    print(f"{prefix}: {printable(redact(str(message)), keep_lines=True)}", file=sys.stderr)


def main() -> None:
    # sys.argv stays as it is: Lightning starts the other ranks from it.
    debug = "--debug" in sys.argv[1:]
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    shown: set[str] = set()

    def show_warning(message: Warning | str, category: type[Warning], *rest: Any, **more: Any) -> None:
        is_wanted = issubclass(category, VirtualMDPWarning) or debug or arguments[:1] == ["lam"]
        if is_wanted and str(message) not in shown:
            shown.add(str(message))
            say("warning", message)

    warnings.showwarning = show_warning
    try:
        app(arguments, prog_name="vmdp")
    except Exception as error:
        if debug:
            traceback.print_exc()
        if isinstance(error, VirtualMDPError):
            say("error", error)
            sys.exit(_BAD_INPUT)
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{os.path.basename(place.filename)}, line {place.lineno}"
        say("error", f"{type(error).__name__}: {error} ({where}).\nRun it with --debug for the traceback.")
        sys.exit(_TRAINING_FAILED if _arose_in_neural_lam(error) else _CRASH)


def _arose_in_neural_lam(error: Exception) -> bool:
    """Tell whether neural-lam, and not this package, was the last of the two to be running."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    packages = (str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames)
    return [package for package in packages if package in ("virtual_mdp", "neural_lam")][-1] == "neural_lam"
