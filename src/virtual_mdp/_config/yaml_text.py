"""Reading YAML as people save it.

Values follow YAML 1.2's core schema, so `no` and dates stay text. A number remembers its spelling, and
nothing in a file can construct an object.
"""

import re
import stat
from pathlib import Path

import yaml

from .._core import limits
from .._core.errors import ConfigError, in_file
from .yaml_loader import ConfigLoader, too_deep
from .yaml_values import YamlValue

#: Remedies by a pattern in the lines around a syntax error. The first match counts.
_SYNTAX_REMEDIES = {
    "\xa0": "Replace the no-break space there with an ordinary one.",
    "```": "Remove the ``` lines, which belong to Markdown.",
    r"[\s\[,]\*": 'Quote a pattern that starts with *, as in "*10m".',
    "": "Check its indentation and brackets.",
}
_DRAFT_ONE = "`vmdp init FILE -o CONFIG` drafts a config that reads it."
#: By their first bytes: what some files are that get named in place of a config, and what to do.
_NO_CONFIGS = {
    rb"CDF[\x01\x02\x05]|\x89HDF": ("a NetCDF file", _DRAFT_ONE),
    rb"GRIB...[\x01\x02]": ("a GRIB file", _DRAFT_ONE),
    rb"PK\x03\x04.{26,300}/data\.pkl": (
        "a checkpoint",
        "Name the config that it was trained with. `vmdp lam train_model --load FILE` takes a checkpoint, "
        "and so does `statistics: {from: FILE.ckpt}`.",
    ),
    rb"(?!\xff\xfe|\xfe\xff).{0,1024}\x00": ("a binary file", f"Name a YAML file. For data, {_DRAFT_ONE}"),
}


def read_yaml(path: Path) -> dict[str, YamlValue]:
    """Read a file of `key: value` lines. Anything else is a ConfigError that names the file."""
    with in_file(path):
        data = read_regular_file(path, limits.CONFIG_BYTES + 1, "a YAML file")
        for start, (title, remedy) in _NO_CONFIGS.items():
            if re.match(start, data, re.DOTALL):
                raise ConfigError(f"is {title}, and no config.", remedy)
        return parse_yaml(data)


def read_regular_file(path: Path, most_bytes: int, wanted: str) -> bytes:
    """Read up to `most_bytes`. A ConfigError asks for `wanted`, and leaves naming the file to the caller."""
    try:
        _refuse_special_file(path)
        with path.open("rb") as handle:
            return handle.read(most_bytes)
    except FileNotFoundError:
        raise ConfigError("there is no such file.", "Check the path.") from None
    except OSError as error:
        raise ConfigError(f"cannot be read ({error.strerror}).", f"Give the path of {wanted}.") from error


def _refuse_special_file(path: Path) -> None:
    """Refuse a pipe, a socket or a device, since reading one may wait for ever."""
    mode = path.stat().st_mode
    if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
        return
    kind = {stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}.get(stat.S_IFMT(mode), "a device")
    raise ConfigError(f"is {kind}, not a regular file.", "Save it to a file, and give that path.")


def parse_yaml(data: bytes | str) -> dict[str, YamlValue]:
    if len(data) > limits.CONFIG_BYTES:
        raise ConfigError(
            f"is larger than {limits.CONFIG_BYTES // 2**20} MiB, the limit for a config.",
            "Check that it is the right file, and use ranges in place of long lists.",
        )
    try:
        documents = [each for each in yaml.load_all(data, ConfigLoader) if each is not None]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, data) from None
    except yaml.YAMLError:
        raise ConfigError("is not text in UTF-8 or UTF-16.", "Save it as UTF-8.") from None
    if len(documents) > 1:
        raise ConfigError("holds several YAML documents.", "Remove the `---` line between them.")
    document = documents[0] if documents else None
    if not isinstance(document, dict):
        found = "is empty" if document is None else "does not hold `key: value` lines"
        raise ConfigError(f"{found}.", "`vmdp init BASE -o FILE` writes a config to start from.")
    return document


def _syntax_error(error: yaml.MarkedYAMLError, data: bytes | str) -> ConfigError:
    # The line itself is not shown: it may hold a credential.
    index = error.problem_mark.line if error.problem_mark else 0
    lines = (data.decode(errors="replace") if isinstance(data, bytes) else data).split("\n")
    nearby = "\n".join(lines[max(0, index - 1) : index + 1])
    if "\t" in "".join(lines[index : index + 1]):
        return ConfigError(
            f"line {index + 1} holds a tab, which YAML does not allow there.", "Replace it with spaces."
        )
    if "nesting" in str(error.problem):
        return too_deep(index + 1)
    remedy = next(text for pattern, text in _SYNTAX_REMEDIES.items() if re.search(pattern, nearby))
    return ConfigError(f"line {index + 1} is not valid YAML ({error.problem}).", remedy)
