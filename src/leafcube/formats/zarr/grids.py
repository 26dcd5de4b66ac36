"""Chunk grids, and the keys that their chunks are stored under."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from leafcube.formats.zarr.definitions import Configuration, Field, built_in
from leafcube.formats.zarr.problems import (
    ARRAYS,
    Location,
    Problem,
    integer_problem,
    show,
    wrong_type,
)

Lengths = tuple[frozenset[int] | None, ...]
"""For each axis, the lengths that chunks take along it, or None if they are unknown."""
Runs = list[tuple[int, int]]


class Axis:
    """The chunks along one axis, kept as runs of equal length so that none is ever listed."""

    __slots__ = ("_firsts", "_lengths", "_starts", "count", "step")

    def __init__(self, extent: int, runs: Iterable[tuple[int, int]]) -> None:
        self._starts: list[int] = []
        self._firsts: list[int] = []
        self._lengths: list[int] = []
        start = first = 0
        for length, count in runs:
            if start >= extent and first:
                break
            self._starts.append(start)
            self._firsts.append(first)
            self._lengths.append(length)
            start, first = start + length * count, first + count
        self.count: int = self.find(extent - 1)[0] + 1 if extent else 0
        """The number of chunks that hold elements."""
        self.step: int | None = self._lengths[0] if len(set(self._lengths)) == 1 else None
        """The length of every chunk, if they are all alike."""

    @classmethod
    def regular(cls, extent: int, length: int) -> "Axis":
        return cls(extent, [(length, extent // length + 1)])

    @property
    def lengths(self) -> list[int]:
        """The distinct lengths of the chunks."""
        return sorted(set(self._lengths))

    def find(self, element: int) -> tuple[int, int, int]:
        """Return the number, first element and length of the chunk that holds ``element``."""
        run = bisect_right(self._starts, element) - 1
        length = self._lengths[run]
        steps, inside = divmod(element - self._starts[run], length)
        return self._firsts[run] + steps, element - inside, length

    def find_all(self, elements: NDArray[np.int64]) -> tuple[NDArray[np.int64], ...]:
        """Return :meth:`find` of many elements, as three arrays."""
        runs = np.searchsorted(self._starts, elements, "right") - 1 if self.step is None else 0
        lengths = np.array(self._lengths)[runs]
        steps, inside = np.divmod(elements - np.array(self._starts)[runs], lengths)
        numbers = np.array(self._firsts)[runs] + steps
        return numbers, elements - inside, np.broadcast_to(lengths, elements.shape)

    def span(self, chunk: int) -> tuple[int, int]:
        """Return the first element and the length of a chunk."""
        run = bisect_right(self._firsts, chunk) - 1
        length = self._lengths[run]
        return self._starts[run] + (chunk - self._firsts[run]) * length, length


class Grid(Field):
    """A chunk grid. Each axis is one length that repeats, or runs of (length, count)."""

    _definitions: ClassVar[dict[str, type[Any]]] = {}
    _key: ClassVar[str]
    _entries: Sequence[int | Runs]

    def lengths(self, shape: Sequence[int], loc: Location, problems: list[Problem]) -> Lengths:
        """Return the lengths along each axis of ``shape``; unknown if the grid does not fit it."""
        if self.status != "read":
            return (None,) * len(shape)
        if misfits := list(self._check_shape(shape)):
            problems += [problem.under(*loc, "configuration", self._key) for problem in misfits]
            return (None,) * len(shape)
        return tuple(
            frozenset([entry] if isinstance(entry, int) else [length for length, _ in entry])
            for entry in self._entries
        )

    def _check_shape(self, shape: Sequence[int]) -> Iterator[Problem]:
        if len(self._entries) != len(shape):
            yield Problem((), f"has {len(self._entries)} axes, and the array has {len(shape)}")
            return
        for axis, (entry, extent) in enumerate(zip(self._entries, shape, strict=True)):
            if not isinstance(entry, int) and (total := sum(n * k for n, k in entry)) < extent:
                yield Problem((axis,), f"covers {show(total)} of {show(extent)} elements")

    def axes(self, shape: Sequence[int]) -> tuple[Axis, ...]:
        """Return the axes of a grid that fits ``shape``."""
        return tuple(
            Axis.regular(extent, entry)
            if isinstance(entry, int)
            else Axis(extent, entry or [(1, 1)])
            for entry, extent in zip(self._entries, shape, strict=True)
        )


@built_in("regular")
class Regular(Grid):
    _key = "chunk_shape"

    def configure(self, config: Configuration) -> None:
        self._entries = config.integers(self._key, 1)


@built_in("rectilinear")
class Rectilinear(Grid):
    _key = "chunk_shapes"

    def configure(self, config: Configuration) -> None:
        def number(value: Any, *loc: int) -> Any:
            if problem := integer_problem((self._key, *loc), value, 1):
                config.report(problem)
            return value

        def run(item: Any, *loc: int) -> tuple[int, int]:
            if not isinstance(item, ARRAYS):
                return number(item, *loc), 1
            if len(item) != 2:
                config.report(wrong_type((self._key, *loc), "a length or [length, count]", item))
                return 1, 1
            return number(item[0], *loc, 0), number(item[1], *loc, 1)

        config.choice("kind", ["inline"])
        self._entries = [
            [run(item, axis, i) for i, item in enumerate(entry)]
            if isinstance(entry, ARRAYS)
            else number(entry, axis)
            for axis, entry in enumerate(config.array(self._key) or ())
        ]


class KeyEncoding(Field):
    """How a chunk's place in the grid is spelled as a key."""

    _definitions: ClassVar[dict[str, type[Any]]] = {}

    def key(self, index: Iterable[int]) -> str:
        raise NotImplementedError


@built_in("default")
class DefaultKeys(KeyEncoding):
    def configure(self, config: Configuration) -> None:
        self.separator: str = config.choice("separator", ("/", "."), "/")

    def key(self, index: Iterable[int]) -> str:
        return self.separator.join(["c", *map(str, index)])


@built_in("v2")
class V2Keys(KeyEncoding):
    def configure(self, config: Configuration) -> None:
        self.separator: str = config.choice("separator", ("/", "."), ".")

    def key(self, index: Iterable[int]) -> str:
        return self.separator.join(map(str, index)) or "0"
