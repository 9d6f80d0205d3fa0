"""A cache that is limited by the total size of its values, which `lru_cache` cannot be."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import Lock
from typing import Generic, TypeVar

T = TypeVar("T")


class SizedCache(Generic[T]):
    """Keeps the most recently used values, and always the newest. Threads may share it."""

    def __init__(self, capacity: int, size_of: Callable[[T], int]) -> None:
        self._room = capacity
        self._size_of = size_of
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        self._lock = Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def put(self, key: Hashable, value: T) -> None:
        with self._lock:
            if key in self._values:
                return
            self._room -= self._size_of(value)
            while self._values and self._room < 0:
                self._room += self._size_of(self._values.popitem(last=False)[1])
            self._values[key] = value
