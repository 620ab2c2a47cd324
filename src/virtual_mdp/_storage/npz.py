"""A JSON document and some arrays in one file, with zip's checksums and without pickle."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._core import times
from .._core.arrays import Array
from .atomic import write_file


def write_npz(path: Path, document: Any, arrays: Mapping[str, Array], durable: bool = True) -> None:
    calendars = {
        name: times.calendar_of(one)
        for name, one in arrays.items()
        if one.dtype.kind == "O" and times.is_dates(one)
    }
    stored: dict[str, Any] = {
        name: times.ticks(one)
        if name in calendars
        else np.array(one.tolist(), str)
        if one.dtype.kind in "OT"
        else one
        for name, one in arrays.items()
    }
    header = json.dumps({"document": document, "calendars": calendars}).encode()
    buffer = io.BytesIO()
    np.savez_compressed(buffer, _header=np.frombuffer(header, np.uint8), **stored)
    write_file(path, buffer.getbuffer(), durable=durable)


def read_npz(path: Path) -> tuple[Any, dict[str, Array]]:
    """Raises ValueError if the file is absent or damaged."""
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
