"""Using large arrays' memory again, since the system clears each new page at the cost of a copy or two."""

import threading
import time
import weakref
from collections import deque

import numpy as np

from .arrays import Array

# Waiting for a spare takes less time than clearing so many new floats.
_WORTH_A_WAIT = 2**23


class Recycler:
    """Lends memory, and takes it back once no array refers to it. It never has more than it once lent."""

    def __init__(self, most_spares: int | None = None, patience: float = 0) -> None:
        """`patience` is how many seconds to wait for a large spare, which another thread is about to free."""
        self._spares: deque[Array] = deque(maxlen=most_spares)
        self._patience, self._lock = patience, threading.Lock()

    def take(self, size: int) -> Array:
        """Return `size` floats with any values."""
        if self._patience and size >= _WORTH_A_WAIT and not self._spares:
            time.sleep(self._patience)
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
        return Recycler, (self._spares.maxlen, self._patience)
