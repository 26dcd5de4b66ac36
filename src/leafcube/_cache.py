"""Keeping what was used last, within a bound."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class Cache(Generic[V]):
    """Values whose costs add up to at most ``budget``. Any thread may use it."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._held = 0
        self._entries: OrderedDict[Hashable, tuple[V, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: V, cost: int) -> V:
        """Keep ``value`` unless the key has one, and return the one that the key then has."""
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key][0]
            if cost > self._budget:
                return value
            self._entries[key] = value, cost
            self._charge(cost)
            return value

    def reprice(self, key: Hashable, cost: int) -> None:
        """Change the cost of a kept value. One that is over the budget displaces all others."""
        with self._lock:
            if key in self._entries:
                value, old = self._entries.pop(key)
                self._entries[key] = value, (cost := min(cost, self._budget))
                self._charge(cost - old)

    def grow(self, budget: int) -> None:
        """Raise the budget, if it is lower."""
        with self._lock:
            self._budget = max(self._budget, budget)

    def _charge(self, cost: int) -> None:
        self._held += cost
        while self._held > self._budget:
            self._held -= self._entries.popitem(last=False)[1][1]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._held = 0
