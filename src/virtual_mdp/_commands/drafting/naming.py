"""The names that a draft gives its features."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..._core.arrays import Array
from ..._formats.cf.decoding import as_text
from .readings import Reading

# A float whose shortest spelling is longer than this has the noise of float32, or of arithmetic.
_LONGEST_NUMBER = 11
_DIGITS_OF_FLOAT32 = range(6, 10)


def name_formats(readings: Sequence[Reading]) -> dict[Reading, str]:
    """Give each reading mdp's `name_format`, so that no two features have one name."""
    counts = Counter(reading.field.name for reading in readings)
    formats, taken = {}, set[str]()
    for reading in readings:
        field, level = reading.field, reading.level
        words = [field.group, *field.filter_by_keys.values()] if counts[field.name] > 1 else []
        # The variable t at the level 2 must not take the name of a variable t_2.
        if level and any(re.match(rf"{re.escape(field.name)}_[-\d]", name) for name in counts):
            words.append(level)
        stem = "_".join(["{var_name}", *filter(None, map(_word, words))])
        ending = f"_{{{level}{_label_format(reading.coords[level].values)}}}" if level else ""
        formats[reading], number = stem + ending, 1
        while not taken.isdisjoint(feature_names(reading, formats[reading])):
            number += 1
            formats[reading] = f"{stem}_{number}{ending}"
        taken.update(feature_names(reading, formats[reading]))
    return formats


def feature_names(reading: Reading, name_format: str) -> list[str]:
    level = reading.level
    if not level:
        return [name_format.format(var_name=reading.field.name)]
    values = reading.coords[level].values
    labels = (as_text(values) if values.dtype.kind == "S" else values).tolist()
    return [name_format.format_map({level: label, "var_name": reading.field.name}) for label in labels]


def _word(value: object) -> str:
    """Spell the value of a key that tells fields apart. A wavelength of 550 nm is 550e-9."""
    if isinstance(value, list):
        return ""
    if not isinstance(value, float):
        return re.sub(r"[^\w.]+", "_", str(value))
    if 0 < abs(value) < 1e-3:
        exponent = 3 * math.floor(math.log10(abs(value)) / 3)
        return f"{value / 10**exponent:.10g}e{exponent}"
    return f"{value:.10g}"


def _label_format(labels: Array) -> str:
    """Choose a format for levels in names. Without one, float32's 0.1 would be 0.10000000149011612.

    Characters need one too, or ice would be named b'ice'.
    """
    if labels.dtype.kind == "S":
        return ":s"
    if labels.dtype.kind != "f" or all(len(str(label)) <= _LONGEST_NUMBER for label in labels.tolist()):
        return ""
    for digits in _DIGITS_OF_FLOAT32:
        rounded = np.array([f"{label:.{digits}g}" for label in labels.tolist()], np.float32)
        if (rounded == labels.astype(np.float32)).all() and len(set(rounded)) == len(labels):
            return f":.{digits}g"
    return ""
