"""A JSON document and some arrays in one file, with zip's checksums and without pickle."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..._core import times
from ..._core.arrays import Array
from ..._core.type_aliases import Json
from .atomic import write_file


def write_npz(
    path: Path, document: Json, arrays: Mapping[str, Array], durable: bool = True, compressed: bool = True
) -> None:
    calendars: dict[str, str | None] = {}
    stored: dict[str, Any] = {}
    # numpy would pickle an array of objects, so dates are stored as numbers and anything else as text.
    for name, array in arrays.items():
        if array.dtype.kind == "O" and times.is_dates(array):
            calendars[name], stored[name] = times.calendar_of(array), times.ticks(array)
        elif array.dtype.kind in "OT":
            stored[name] = np.array(array.tolist(), str)
        else:
            stored[name] = array
    header = json.dumps({"document": document, "calendars": calendars}).encode()
    buffer = io.BytesIO()
    save = np.savez_compressed if compressed else np.savez
    save(buffer, _header=np.frombuffer(header, np.uint8), **stored)
    write_file(path, buffer.getbuffer(), durable=durable)


def read_npz(path: Path) -> tuple[Json, dict[str, Array]]:
    """Return the document and the arrays. Raises ValueError if the file is absent or damaged."""
    try:
        with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as file:
            arrays = dict(file)
        header = json.loads(arrays.pop("_header").tobytes())
    except Exception as error:
        # Damage shows as an error of zip, zlib, numpy or JSON, depending on where it is.
        raise ValueError(f"{path} cannot be read") from error
    for name, calendar in header["calendars"].items():
        arrays[name] = np.asarray(times.from_ticks(arrays[name], calendar), object)
    return header["document"], arrays
