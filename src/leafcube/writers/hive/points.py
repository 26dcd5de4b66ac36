"""A caller's points: checked, given their cells, and put in the order of the cells."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube import morton
from leafcube.kernels import as_input
from leafcube.kernels import points as kernels

Words = NDArray[np.uint64]
Pairs = NDArray[np.float32]

MAX_COUNT_WEIGHT = 2**24
"""Up to here, float32 holds every whole number."""
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def boundaries(labels: NDArray[Any]) -> NDArray[np.int64]:
    """Return where each run of equal labels begins, and lastly their number."""
    return np.concatenate([[0], np.flatnonzero(labels[1:] != labels[:-1]) + 1, [labels.size]])


@dataclass(frozen=True, slots=True)
class CellPoints:
    """Points, or centroids, in ascending order of their cells."""

    words: Words
    pairs: Pairs
    """(n, 2) heights and weights."""

    @classmethod
    def sorted(cls, words: Words, pairs: Pairs) -> Self:
        """Sort by radix, over just the bits that differ. Both arrays are used as scratch."""
        source = words, pairs.view(np.uint64).reshape(-1)
        target = np.empty_like(words), np.empty_like(words)
        places = np.empty(2**kernels.DIGIT_BITS, np.uint64)
        unsorted = int(kernels.differing_bits(words))
        while unsorted:
            shift = (unsorted & -unsorted).bit_length() - 1
            kernels.sort_pass(*source, shift, places, *target)
            source, target = target, source
            unsorted &= -places.size << shift
        return cls(source[0], source[1].view(np.float32).reshape(-1, 2))

    @classmethod
    def joined(cls, parts: list["CellPoints"]) -> Self:
        words, pairs = [part.words for part in parts], [part.pairs for part in parts]
        return cls.sorted(np.concatenate(words), np.concatenate(pairs))

    def __len__(self) -> int:
        return len(self.words)

    def split(self, order: int) -> dict[int, "CellPoints"]:
        """Return views of the points in each cell of ``order``, by its NESTED index."""
        offsets = boundaries(self.words)
        indices, orders = morton.to_nested(self.words[offsets[:-1]])
        indices >>= np.uint64(2 * (orders[0] - order))
        firsts = boundaries(indices)
        parts = map(slice, offsets[firsts[:-1]].tolist(), offsets[firsts[1:]].tolist())
        return {
            index: CellPoints(self.words[part], self.pairs[part])
            for index, part in zip(indices[firsts[:-1]].tolist(), parts, strict=True)
        }

    def fingerprint(self) -> str:
        """Name this set of points, whatever order they came in."""
        pairs = as_input(self.pairs.view(np.uint64), np.uint64)
        return f"{kernels.fingerprint(as_input(self.words, np.uint64), pairs):016x}"

    def has_whole_weights(self) -> bool:
        weights = self.pairs[:, 1]
        return bool(weights.max() <= MAX_COUNT_WEIGHT and (weights == np.rint(weights)).all())


def _numbers(name: str, values: ArrayLike) -> NDArray[Any]:
    array = np.asarray(values)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, got {array.dtype}")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.where(values.mask, np.nan, array)
    return array


def _refuse_outside(name: str, values: NDArray[Any], low: float, high: float, why: str) -> None:
    if np.float64(values.min(initial=0)) >= low and np.float64(values.max(initial=0)) <= high:
        return
    outside = np.isfinite(values) & ((values < np.float64(low)) | (values > np.float64(high)))
    if outside.any():
        raise ValueError(f"{name} {values[outside.argmax()]} at {outside.argmax()} {why}")


def place_points(
    given: dict[str, ArrayLike], cell_order: int, latitude: str, threads: int | None
) -> tuple[CellPoints, int]:
    """Return the usable points of lon, lat, z and perhaps weights, and how many were not."""
    arrays = {name: _numbers(name, values) for name, values in given.items()}
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"the arrays must have one shape, got {shapes}")
    lon, lat, z, *weights = (array.reshape(-1) for array in arrays.values())
    words = morton.from_lonlat(lon, lat, cell_order, latitude=latitude, threads=threads)
    _refuse_outside("longitude", lon, -360, 360, "is beyond 360 degrees")
    _refuse_outside("height", z, -_FLOAT32_MAX, _FLOAT32_MAX, "does not fit float32")
    pairs = np.empty((z.size, 2), np.float32)
    usable = np.isfinite(z) & (words != 0)
    pairs[:, 0] = z
    if weights:
        heaviest = _FLOAT32_MAX / 2**32  # so that no cell's sum overflows
        _refuse_outside("weight", weights[0], 0, heaviest, f"is not in 0..{heaviest:.0e}")
        pairs[:, 1] = weights[0]
        usable &= np.isfinite(weights[0]) & (pairs[:, 1] > 0)
    else:
        pairs[:, 1] = 1
    kept = int(np.count_nonzero(usable))
    if not kept:
        cause = f"none of the {z.size:,} has a finite position and height, and a weight above 0"
        raise ValueError("there are no points to write" + f": {cause}" * bool(z.size))
    if kept < z.size:
        words, pairs = words[usable], pairs.compress(usable, axis=0)
    return CellPoints.sorted(words, pairs), z.size - kept
