"""Errors and warnings. Each message says where, what was found, and what to do."""

import copy
import difflib
import importlib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self


class VirtualMDPError(Exception):
    """The base of every error that a user can cause.

    It prints as `where: cause`, with the remedy on the next line. `where` is the config, and perhaps the key,
    that led to the error. It is empty if the cause itself begins by naming the data. Errors from the lowest
    layers have no `remedy`, and get one from the caller that knows what to advise.
    """

    def __init__(self, cause: object = "", remedy: str = "", *, where: object = "") -> None:
        self.where, self.cause, self.remedy = str(where), str(cause), remedy
        super().__init__("\n".join(filter(None, [self._located_cause, remedy])))

    @property
    def _located_cause(self) -> str:
        return f"{self.where}: {self.cause}" if self.where else self.cause

    @property
    def finding(self) -> str:
        """The message without the remedy or a full stop, for quoting in another sentence."""
        return self._located_cause.rstrip(".")

    def within(self, place: object) -> Self:
        """Return the same error with `place` put before its `where`."""
        located = copy.copy(self)
        where = f"{place}: {self.where}" if self.where else place
        VirtualMDPError.__init__(located, self.cause, self.remedy, where=where)
        return located.with_traceback(self.__traceback__)


class VirtualMDPWarning(UserWarning):
    """The result is usable, but may not be what was meant."""


class ConfigError(VirtualMDPError):
    """A config or an argument asks for something that cannot be done."""

    #: `in_file` sets this, so that only the innermost config of a chain is named.
    names_its_file = False


class MissingBaseError(ConfigError):
    """There is no data where a config says. The path is wrong, or the data was purged."""


class UnsuitableStatisticsError(ConfigError):
    """Inherited statistics would mislead a training run."""


class DataError(VirtualMDPError):
    """Stored data is missing, damaged or out of reach."""


class ChangedError(DataError):
    """Stored data is not what it was when it was opened, pinned or built from."""


class BadValueError(ConfigError, DataError):
    """A step of a transform has no result for a value, as a logarithm has none for zero."""


class NonFiniteBatchError(DataError):
    """Training has met values that would make its loss NaN."""


class BuildNeededError(VirtualMDPError):
    """`vmdp build` has to run before the datastore can be opened."""


class StaleBuildError(BuildNeededError):
    """There is a build, but it is damaged or was made from something else."""


def warn(message: str) -> None:
    warnings.warn(message, VirtualMDPWarning, stacklevel=2)


@contextmanager
def in_file(name: object) -> Iterator[None]:
    """Put the config's name before errors raised by code that knows only the key."""
    try:
        yield
    except ConfigError as error:
        if not error.names_its_file:
            located = error.within(name)
            located.names_its_file = True
            raise located from error.__cause__
        raise


def listing(names: Iterable[object], most: int = 20) -> str:
    """Join names with commas for a message, and only count those beyond the first `most`."""
    texts = [str(name) for name in names]
    ending = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + ending if texts else "(none)"


def suggest(name: object, choices: Iterable[object]) -> str:
    """Return a remedy that points from a mistyped name to the valid ones."""
    texts = [str(choice) for choice in choices]
    by_lower_case = {text.lower(): text for text in texts}
    close_matches = difflib.get_close_matches(str(name).lower()[:100], by_lower_case, n=1)
    guess = f"Did you mean '{by_lower_case[close_matches[0]]}'? " if close_matches else ""
    return f"{guess}Choose from: {listing(texts)}."


def require(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise VirtualMDPError(
            f"{purpose} needs {module}, which cannot be imported ({error}).",
            remedy=f'Install the `{extra}` extra: pip install ".[{extra}]" in a clone of virtual-mdp.',
        ) from error
