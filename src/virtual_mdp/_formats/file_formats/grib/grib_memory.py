"""Remembering the latest answers about GRIB files, within a bound on their size."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from ...._core.process import process_lock

T = TypeVar("T")


class Memory(Generic[T]):
    """Unlike `functools.lru_cache`, it weighs its answers, and keeps nothing of what gave them."""

    def __init__(self, most: int) -> None:
        self._most, self._weight = most, 0
        self._answers: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()

    def get(self, key: Hashable, work_out: Callable[[], T], weigh: Callable[[T], int] = lambda _: 1) -> T:
        """The latest answer is always kept, whatever it weighs."""
        with process_lock(self):
            if key in self._answers:
                self._answers.move_to_end(key)
                return self._answers[key][0]
        answer = work_out()
        with process_lock(self):
            if key not in self._answers:
                self._answers[key] = answer, weigh(answer)
                self._weight += self._answers[key][1]
            while self._weight > self._most and len(self._answers) > 1:
                self._weight -= self._answers.popitem(last=False)[1][1]
        return answer
