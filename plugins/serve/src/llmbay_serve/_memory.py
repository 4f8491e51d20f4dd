"""Remember what was read from a client's JSON, since an agent sends its history at every step."""

import random
import threading
from collections.abc import Callable
from typing import Any

_MOST_IN_ALL = 2**25  # bytes of JSON, which is several of the longest histories that models take
_LARGEST = 2**21  # enough for a screenshot
_OVERHEAD = 1024  # What is read from a short entry outweighs its JSON.


class Memory:
    """When it is full, it forgets at random.

    Histories are read from start to end again and again. If they do not all fit, forgetting the
    oldest would drop each entry just before it is needed, and nothing would ever be found.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], Any] = {}
        self._keys_and_sizes: list[tuple[tuple[Any, ...], int]] = []
        self._size = 0
        self._changing = threading.Lock()  # Large bodies are read on threads.

    def __call__[T](self, read: Callable[..., T], *texts: bytes) -> T:
        """What `read(*texts)` gives."""
        found: T | None = self._known.get((read, texts))
        if found is None:
            found = read(*texts)
            if (size := sum(map(len, texts))) <= _LARGEST:
                self._keep((read, texts), found, size + _OVERHEAD)
        return found

    def _keep(self, key: tuple[Any, ...], found: object, size: int) -> None:
        with self._changing:
            if key in self._known:
                return
            listed = self._keys_and_sizes
            self._known[key] = found
            listed.append((key, size))
            self._size += size
            while self._size > _MOST_IN_ALL:
                chosen = random.randrange(len(listed))
                listed[chosen], listed[-1] = listed[-1], listed[chosen]
                key, size = listed.pop()
                del self._known[key]
                self._size -= size
