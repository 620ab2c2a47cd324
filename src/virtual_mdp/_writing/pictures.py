"""Making a matplotlib figure and writing it, in the format that the file's suffix names."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.errors import ConfigError, require
from .._storage.disk.atomic import write_file, writing_to

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: They stay apart for most people who are colour-blind.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000")


def check_picture_name(output: Path, remedy: str = "End it in .png, .pdf or .svg.") -> None:
    require("matplotlib", "plot", "Plotting")
    from matplotlib.backend_bases import FigureCanvasBase

    if output.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ConfigError(f"{output} does not name a picture format.", remedy)


@contextlib.contextmanager
def picture(output: Path, width: float, height: float) -> Iterator["Figure"]:
    """Give a figure of that size in inches, and then write it."""
    check_picture_name(output)
    import matplotlib
    from matplotlib.figure import Figure

    # Names are text, even those with dollar signs.
    with matplotlib.rc_context({"text.parse_math": False}):
        figure, content = Figure(figsize=(width, height), layout="constrained"), io.BytesIO()
        yield figure
        figure.savefig(content, format=output.suffix[1:].lower(), dpi=100)
    with writing_to(output):
        write_file(output, content.getbuffer())
