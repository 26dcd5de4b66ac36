"""The arrays that an encoder has written, by content, so that a repeat can be a reference."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from leafcube.encoding.blocks import Array, pieces
from leafcube.encoding.request import numeric_array


def content_hash(data: Array) -> str:
    """Return the XXH64 of the array's bytes in C order, as references record it."""
    digest = xxhash.xxh64()
    for piece in (data,) if data.flags.c_contiguous else pieces(data):
        digest.update(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
    return f"xxh64:{digest.hexdigest()}"


@dataclass(frozen=True)
class ArrayRefMatch:
    """Whether an array was seen before, under which path, and its hash."""

    is_duplicate: bool
    target_path: str | None
    hash: str


@dataclass(frozen=True)
class _Snapshot:
    keys: tuple[tuple[tuple[str, str], Hashable], ...]


class ArrayRefRegistry:
    """Remembers arrays by their bytes, shape and type.

    Examples
    --------
    >>> import numpy as np, leafcube as lc
    >>> registry, data = lc.encoding.ArrayRefRegistry(), np.array([1, 2, 3], "float32")
    >>> registry.check(data, "first").is_duplicate
    False
    >>> registry.check(data, "second")
    ArrayRefMatch(is_duplicate=True, target_path='first', hash='xxh64:6d50bdacee372b0e')
    """

    def __init__(self) -> None:
        self._paths: dict[tuple[str, Hashable], str] = {}
        self._keys: dict[tuple[str, str], Hashable] = {}

    def check(self, data: ArrayLike, path: str) -> ArrayRefMatch:
        """Look ``data`` up, and if it is new, register it as what ``path`` now holds.

        An array is never a duplicate of its own path, nor of what a path held before.
        """
        array = numeric_array("data", data)
        digest = content_hash(array)
        key = (digest, array.shape, array.dtype.str)
        target = self._find("", key)
        if target in (None, path):
            self._record("", path, key)
            return ArrayRefMatch(False, None, digest)
        self._record("", path, None)
        return ArrayRefMatch(True, target, digest)

    def clear(self) -> None:
        """Forget every array."""
        self._paths.clear()
        self._keys.clear()

    def snapshot(self) -> object:
        """Return an opaque copy of what is registered."""
        return _Snapshot(tuple(self._keys.items()))

    def restore(self, state: Any) -> None:
        """Go back to a ``snapshot``, which stays usable."""
        if not isinstance(state, _Snapshot):
            raise TypeError(f"state must come from snapshot(), got {type(state).__name__}")
        self.clear()
        for (store, path), key in state.keys:
            self._record(store, path, key)

    def _find(self, store: str, key: Hashable) -> str | None:
        return self._paths.get((store, key))

    def _record(self, store: str, path: str, key: Hashable | None) -> None:
        """Note that ``path`` now holds the array known as ``key``, or nothing to refer to."""
        self._paths.pop((store, self._keys.pop((store, path), None)), None)
        if key is not None:
            if (earlier := self._find(store, key)) is not None:
                self._keys.pop((store, earlier), None)
            self._paths[store, key], self._keys[store, path] = path, key
