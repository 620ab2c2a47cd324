"""Asking a server for each thing only once, during work that is to see its files as they were at one time.

Opening a dataset is such work, and so is taking the stamps of many chunks. Within `asking_once`, a remote
file keeps its first stamp. So that is a stamp from before a read, and never shows a write during the read.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from ..._core.waiting import Once

T = TypeVar("T")


class _Answers:
    def __init__(self) -> None:
        self.by_question: dict[Hashable, Once[Any]] = {}
        # A thread that was started within the block may have the context for longer.
        self.are_valid = True


_answers: ContextVar[_Answers | None] = ContextVar("answers", default=None)


def _valid_answers() -> dict[Hashable, Once[Any]] | None:
    answers = _answers.get()
    return answers.by_question if answers and answers.are_valid else None


@contextmanager
def asking_once() -> Iterator[None]:
    """Remember what servers say until the outermost such block ends, also in the `Once` that it starts."""
    if _valid_answers() is not None:
        yield
        return
    token = _answers.set(answers := _Answers())
    try:
        yield
    finally:
        answers.are_valid = False
        _answers.reset(token)
        for unwanted in list(answers.by_question.values()):
            unwanted.give_up()
        answers.by_question.clear()


def known(question: Hashable) -> Once[Any] | None:
    """Return the answer, which may still be under way, if the question has been asked."""
    return (_valid_answers() or {}).get(question)


def answer_to(question: Hashable, ask: Callable[[], T]) -> Once[T]:
    """Return the answer that is known. Otherwise `ask` will give it, once it is wanted."""
    answers = _valid_answers()
    return Once(ask) if answers is None else answers.setdefault(question, Once(ask))


def ask_ahead(question: Hashable, ask: Callable[[], object]) -> None:
    """Start to ask in the background, if the answer would be remembered."""
    if _valid_answers() is not None and known(question) is None:
        answer_to(question, ask).start()
