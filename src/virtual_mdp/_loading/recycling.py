"""Using large arrays' memory again, since the system clears each new page at the cost of a copy or two."""

import threading
import weakref
from collections import deque

import numpy as np

from .._core.arrays import Array


class Recycler:
    """Lends memory, and takes it back once no array refers to it. It never has more than it once lent."""

    def __init__(self, most_spares: int | None = None) -> None:
        self._spares: deque[Array] = deque(maxlen=most_spares)
        self._lock = threading.Lock()

    @property
    def has_spares(self) -> bool:
        return bool(self._spares)

    def take(self, size: int) -> Array:
        """Return `size` floats with any values."""
        with self._lock:
            memory = self._spare(size)
        # Views keep this array alive only because its own base is no array, which they would skip to.
        lease = np.asarray(memory.data)
        weakref.finalize(lease, self._spares.append, memory).atexit = False
        return lease

    def _spare(self, size: int) -> Array:
        for _ in range(len(self._spares)):
            if len(memory := self._spares.popleft()) == size:
                return memory
            self._spares.append(memory)
        freed = 0
        while self._spares and freed < size:
            freed += len(self._spares.popleft())
        return np.empty(size, np.float32)

    def __reduce__(self) -> tuple[object, ...]:
        return Recycler, (self._spares.maxlen,)
