"""Naming a key by its whole path, as `cutout.interpolate.step`, in errors that know only its last parts."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from .._core.errors import ConfigError, in_file


def key_path(*keys: str) -> str:
    return ".".join(filter(None, keys))


@contextmanager
def in_section(file: object, section: str, keys: Iterable[str]) -> Iterator[None]:
    """Work like `in_file`, for a config with these `keys` that stands under `section` in its file.

    A message that begins with one of the keys gets the section as the start of that key's path.
    """
    with in_file(file):
        try:
            yield
        except ConfigError as error:
            error.names_its_file |= error.where.startswith(f"{file}: ")
            if not section or error.names_its_file:
                raise
            if not any(re.match(rf"{re.escape(key)}(?!\w)", str(error)) for key in keys):
                raise error.within(section) from error.__cause__
            if error.where:
                raise type(error)(error.cause, error.remedy, where=key_path(section, error.where)) from None
            raise type(error)(key_path(section, error.cause), error.remedy) from error.__cause__
