"""A cached property that takes no lock."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class once(Generic[T]):
    """Python 3.11's ``cached_property`` has one lock for all instances, so threads take turns."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:  # as when the class is inspected
            raise AttributeError(self._make.__name__)
        value = instance.__dict__[self._make.__name__] = self._make(instance)
        return value
