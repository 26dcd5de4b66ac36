"""Holding the chunks of an array against the checksums that its attributes list."""

import math
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from leafcube.errors import FormatError
from leafcube.formats.hive.checksums import OWN_KEY, check, chunk_checksums
from leafcube.formats.zarr.array import ArrayMetadata, layout_of
from leafcube.readers.zarr.shards import StoredChunks


class Checksums:
    """One for each innermost chunk of an array, in C order; 0 for a chunk that is not stored."""

    def __init__(self, table: NDArray[np.uint32]) -> None:
        self._table = table

    @classmethod
    def of(cls, meta: ArrayMetadata, name: str) -> Self | None:
        """Return those that the array lists, if any."""
        counts = [axis.count for axis in layout_of(meta).inner_grid]
        table = chunk_checksums(meta.attributes, math.prod(counts), name)
        return None if table is None else cls(table.reshape(counts))

    def within(self, chunks: StoredChunks) -> NDArray[np.uint32]:
        """Return the checksum at each position of a stored object."""
        spans = zip(chunks.index, chunks.counts, strict=True)
        part = np.asarray(self._table[tuple(slice(i * n, (i + 1) * n) for i, n in spans)])
        if part.shape != chunks.counts:  # the object overhangs the array
            part = np.pad(
                part, [(0, n - k) for n, k in zip(chunks.counts, part.shape, strict=True)]
            )
        return part.reshape(-1)

    def failures(
        self,
        chunks: StoredChunks,
        positions: Sequence[int],
        bodies: Sequence[memoryview | int | None],
    ) -> Iterator[tuple[int, FormatError]]:
        """Yield the position and the error of each chunk that is not as it was written."""
        expected = self.within(chunks)[list(positions)].tolist()
        for position, body, checksum in zip(positions, bodies, expected, strict=True):
            try:
                check(None if isinstance(body, int) else body, checksum)
            except FormatError as error:
                hint = f"if the array was copied or edited, drop its attribute {OWN_KEY!r}"
                yield position, FormatError(f"{chunks.label(position)}: {error} ({hint})")

    def check(
        self, chunks: StoredChunks, positions: Sequence[int], bodies: Sequence[memoryview | int]
    ) -> None:
        """Raise the first of the :meth:`failures`."""
        for _, error in self.failures(chunks, positions, bodies):
            raise error
