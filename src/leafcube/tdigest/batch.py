"""Many checked digests in flat arrays: what every reader hands to the kernels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leafcube.kernels import as_input, folding, pooling, raster
from leafcube.kernels import tdigest as kernels
from leafcube.tdigest import scratch
from leafcube.tdigest.sorting import sorted_runs

Reals = NDArray[np.floating[Any]]
Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
Words = NDArray[np.uint64]

BINNINGS = ("cdf", "histogram")
MAX_BINS = 2**24
_FIRST, _NO_BYTES, _NO_TIMES = np.zeros(1, np.int64), np.empty(0, np.uint8), np.empty(0, np.uint64)
BIN_LIMITS: dict[np.dtype[Any], float] = {
    np.dtype(np.uint16): 2**16 - 0.5,
    np.dtype(np.uint32): 2**32 - 0.5,
    np.dtype(np.float32): 2.0**128 - 2.0**103,
    np.dtype(np.float64): np.inf,
}
"""The least weight that, once rounded, does not fit each dtype."""


class BadDigestError(ValueError):
    """One cell's digest cannot be used. Readers reword this with the object's name."""

    def __init__(self, cell: int, fault: str) -> None:
        super().__init__(cell, fault)
        self.cell, self.fault = cell, fault

    def __str__(self) -> str:
        return f"the digest at index {self.cell}: {self.fault}"


def centroid_fault(pairs: Reals) -> str | None:
    """Say which (mean, weight) pair could not be in any digest, if one could not."""
    means, weights = pairs[:, 0], pairs[:, 1]
    if not (sound := np.isfinite(means)).all():
        return f"mean {sound.argmin()} is {means[sound.argmin()]}; means must be finite, not NaN"
    if not (sound := np.isfinite(weights) & (weights > 0)).all():
        at = sound.argmin()
        return f"weight {at} is {weights[at]}; weights must be positive and finite"
    return None


def _fault(pairs: Reals, start: int, nbytes: int) -> str:
    if nbytes % (2 * pairs.itemsize):
        return f"its {nbytes} bytes are not a whole number of (mean, weight) rows"
    digest = pairs[start // pairs.itemsize :][: nbytes // pairs.itemsize].reshape(-1, 2)
    if fault := centroid_fault(digest):
        return fault
    if (falls := digest[1:, 0] < digest[:-1, 0]).any():
        at = falls.argmax() + 1
        return f"its means are not sorted: mean {at} is {digest[at, 0]}, after {digest[at - 1, 0]}"
    return "its total weight is not finite"


def as_pairs(digest: ArrayLike) -> Reals:
    """Return a caller's digest as (n, 2) float32, or float64 if it came as anything else."""
    array = np.asarray(digest)
    if array.size == 0:
        return np.empty((0, 2), np.float32)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"a digest holds real numbers, got {array.dtype}")
    if array.ndim != 2 or array.shape[1] != 2:
        raise ValueError(f"a digest is (n, 2) rows of mean and weight, got shape {array.shape}")
    return array.astype(np.float32 if array.dtype.char == "f" else np.float64, copy=False)


def checked_fractions(q: ArrayLike) -> Floats:
    fractions = as_input(q, np.float64)
    if not (valid := (fractions >= 0) & (fractions <= 1)).all():
        raise ValueError(f"q must be in 0..1, got {fractions[valid.argmin()]}")
    return fractions


def offsets_of(sizes: ArrayLike) -> Counts:
    """Return the boundaries of runs that have these sizes and lie back to back."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(sizes, dtype=np.int64)])


def _rows_of(starts: Counts, sizes: Counts) -> Counts:
    """Return the indices of the runs that have these starts and sizes, back to back."""
    offsets = offsets_of(sizes)
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])


def compress_runs(
    pairs: Reals,
    offsets: Counts,
    delta: float,
    copied: NDArray[np.bool_] | None = None,
    *,
    unit: bool = False,
) -> tuple[Reals, Counts, NDArray[np.uint32]]:
    """Merge each sorted run to at most about ``delta`` float32 centroids, unless it is ``copied``.

    ``unit`` promises that every weight is 1. Returns the merged pairs, their offsets, and where
    among ``pairs`` the members of each one end.
    """
    sizes = np.diff(offsets)
    copied = np.zeros(sizes.size, bool) if copied is None else copied
    if unit:  # two of n equal weights span at least 4 delta / (pi n) units, so few never merge
        copied = copied | (sizes < delta)
    if copied.all():  # the usual case, for which the kernel need not be compiled
        first, stop = offsets[0], offsets[-1]
        ends = np.arange(first + 1, stop + 1, dtype=np.uint32)
        return pairs.reshape(-1, 2)[first:stop].astype(np.float32), offsets - first, ends
    # Any two neighbouring groups span more than one of the scale's delta units.
    room = int(np.where(copied, sizes, np.minimum(sizes, 2 * min(delta, 2.0**32) + 4)).sum())
    merged, ends = np.empty((room, 2), np.float32), np.empty(room, np.uint32)
    edges, stack = np.empty(offsets.size, np.int64), np.empty(kernels.STACK)
    flat = as_input(pairs, pairs.dtype)
    kernels.compress(flat, offsets, copied, float(delta), unit, merged.ravel(), edges, ends, stack)
    return merged[: edges[-1]], edges, ends[: edges[-1]]


@dataclass(slots=True)
class Digests:
    """Non-empty digests. Digest ``d`` is ``offsets[d]:offsets[d + 1]`` of the long arrays."""

    cells: Counts
    """What each digest belongs to; for a leaf, its ascending index on the cell axis."""
    offsets: Counts
    totals: Floats
    means: Reals
    weights: Reals
    running: Floats
    """The weight of a digest up to and including each centroid."""
    times: Words | None = None
    """Each centroid's time word, 0 if it has no time; None unless times were asked for."""

    @classmethod
    def from_bytes(cls, pairs: Reals, starts: Counts, lengths: Counts, first_cell: int = 0) -> Self:
        """Check and take the digests at byte ranges of flat, read-only ``pairs``.

        The ranges do not overlap. Range ``i`` is cell ``first_cell + i``; empty ones are left out.
        """
        room = scratch.Unpacking.new(lengths.size, pairs.size // 2, pairs.dtype)
        count, bad = kernels.unpack(pairs, starts, lengths, first_cell, *room)
        if bad >= 0:
            raise BadDigestError(first_cell + bad, _fault(pairs, starts[bad], lengths[bad]))
        return cls.in_room(room, count)

    @classmethod
    def from_frame(
        cls, frame: bytes | bytearray | memoryview, runs: int, first_cell: int
    ) -> Self | None:
        """Take the float32 digests of a vlen frame of ``runs`` cells; None if anything is amiss."""
        if not isinstance(frame, bytes) or len(frame) % 4 or len(frame) <= 4 * runs:
            return None
        room, words = scratch.Unpacking.new(runs, len(frame) // 8), np.frombuffer(frame, "<f4")
        count, _, _ = kernels.unframe(words, runs, first_cell, 0, np.nan, np.nan, *room)
        return None if count < 0 else cls.in_room(room, count)

    @classmethod
    def in_room(cls, room: scratch.Unpacking, count: int) -> Self:
        """Take the first ``count`` digests that a kernel has checked into ``room``."""
        cells, offsets, totals, means, weights, running, _ = room
        return cls(cells[:count], offsets[: count + 1], totals[:count], means, weights, running)

    @classmethod
    def from_runs(cls, pairs: Reals, offsets: Counts, first_cell: int = 0) -> Self:
        """Check and take the digests ``pairs[offsets[i]:offsets[i + 1]]``."""
        edges = offsets * (2 * pairs.itemsize)
        return cls.from_bytes(as_input(pairs, pairs.dtype), edges[:-1], np.diff(edges), first_cell)

    @classmethod
    def from_arrays(cls, digests: Iterable[ArrayLike]) -> Self:
        """Check and take a caller's (n, 2) arrays."""
        arrays = [as_pairs(digest) for digest in digests]
        pairs = np.concatenate([np.empty((0, 2), np.float32), *arrays])
        return cls.from_runs(pairs, offsets_of([len(array) for array in arrays]))

    @classmethod
    def from_array(cls, digest: ArrayLike) -> Self:
        """Check and take one (n, 2) array, in a fraction of the time of `from_arrays`."""
        pairs = as_pairs(digest)
        flat = np.frombuffer(pairs.tobytes(), pairs.dtype)
        return cls.from_bytes(flat, _FIRST, np.array([flat.nbytes], np.int64))

    @classmethod
    def pooled(cls, batches: Sequence["Digests"], *, sort_ties: bool = True) -> Self:
        """Join the digests that share a cell, uncompressed, sorted by mean and ties by weight."""
        labels = np.concatenate([batch.cells for batch in batches])
        sizes = np.concatenate([batch.sizes for batch in batches])
        order = np.argsort(labels, kind="stable")
        boundaries = offsets_of(sizes[order])
        if batches[0].times is not None:
            return cls.joined(batches)._pooled_with_times(order, boundaries, sort_ties)
        targets = np.empty_like(order)
        targets[order] = boundaries[:-1]
        pairs = np.empty((boundaries[-1], 2), np.result_type(*(b.means for b in batches)))
        for batch, first in zip(batches, offsets_of([len(b) for b in batches]), strict=False):
            own = slice(first, first + len(batch))
            pooling.gather(
                batch.means, batch.weights, batch.offsets, sizes[own], targets[own], pairs
            )
        labels = labels[order]
        opens = np.flatnonzero(np.diff(labels, prepend=-1))
        offsets = np.append(boundaries[opens], len(pairs))
        flat = pairs.reshape(-1)
        pooling.interleave(flat, boundaries, np.append(opens, labels.size), np.empty_like(flat))
        pooled = cls.from_runs(pairs, offsets)
        if sort_ties and not pooled.ties_are_sorted:
            pooled = cls.from_runs(sorted_runs(pairs, offsets), offsets)
        pooled.cells = labels[opens]
        return pooled

    def _pooled_with_times(self, order: Counts, boundaries: Counts, sort_ties: bool) -> Self:
        """Do as `pooled`, given the order of the digests by cell and their offsets in it."""
        assert self.times is not None
        labels, sizes = self.cells[order], self.sizes[order]
        opens = np.append(np.flatnonzero(np.diff(labels, prepend=-1)), labels.size)
        rows = _rows_of(self.offsets[order], sizes)
        # The merge only copies a pair's second half, so that can carry the centroid's index.
        pairs = np.empty((rows.size, 2), self.means.dtype)
        indices = pairs.view(f"i{pairs.itemsize}")[:, 1]
        pairs[:, 0], indices[:] = self.means[rows], rows
        flat = pairs.reshape(-1)
        pooling.interleave(flat, boundaries, opens, np.empty_like(flat))
        rows, offsets = indices.astype(np.int64), boundaries[opens]
        if sort_ties:
            is_new = np.ones(rows.size + 1, bool)
            is_new[1:-1], is_new[offsets] = pairs[1:, 0] != pairs[:-1, 0], True
            tied = np.flatnonzero(~(is_new[:-1] & is_new[1:]))
            rows[tied] = rows[tied[np.lexsort((self.weights[rows[tied]], is_new[tied].cumsum()))]]
        pairs[:, 1] = self.weights[rows]
        pooled = self.from_runs(pairs, offsets)
        return replace(pooled, cells=labels[opens[:-1]], times=self.times[rows])

    @classmethod
    def joined(cls, batches: Sequence["Digests"]) -> Self:
        """Put batches one after another."""
        used = [slice(batch.offsets[0], batch.offsets[-1]) for batch in batches]
        means, weights, running = (
            np.concatenate([getattr(b, name)[part] for b, part in zip(batches, used, strict=True)])
            for name in ("means", "weights", "running")
        )
        cells, sizes, totals = (
            np.concatenate([getattr(b, name) for b in batches])
            for name in ("cells", "sizes", "totals")
        )
        words = [own for batch in batches if (own := batch.centroid_times) is not None]
        if 0 < len(words) < len(batches):
            raise ValueError("digests with times cannot be joined to digests without them")
        times = np.concatenate(words) if words else None
        return cls(cells, offsets_of(sizes), totals, means, weights, running, times)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def sizes(self) -> Counts:
        """The number of centroids in each digest."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def centroids(self) -> tuple[Reals, Reals]:
        """The means and the weights of all the digests, back to back."""
        used = slice(self.offsets[0], self.offsets[-1])
        return self.means[used], self.weights[used]

    @property
    def centroid_times(self) -> Words | None:
        """The time word of each of `centroids`."""
        return None if self.times is None else self.times[self.offsets[0] : self.offsets[-1]]

    @property
    def ties_are_sorted(self) -> bool:
        """Whether equal means ascend by weight, as `pooled` would leave them."""
        return pooling.ties_are_sorted(self.offsets, self.means, self.weights)

    def with_sorted_ties(self) -> "Digests":
        """Return digests of ascending cells as `pooled` would, sorting only those that need it."""
        if self.ties_are_sorted:
            return self
        if self.means.dtype == np.float32:
            copy = Digests.joined([self])
            times = _NO_TIMES if copy.times is None else copy.times
            if pooling.sort_ties(copy.offsets, copy.means, copy.weights, copy.running, times):
                return copy
        return Digests.pooled([self])

    def picked(self, chosen: NDArray[np.bool_]) -> "Digests":
        """Return the digests that a mask picks, without copying if they lie together."""
        places = np.flatnonzero(chosen)
        if not places.size or places[-1] - places[0] == places.size - 1:
            return self.part(places[0], places[-1] + 1) if places.size else self.part(0, 0)
        return self.take(places)

    def select_rows(self, kept: NDArray[np.bool_]) -> "Digests":
        """Return the `centroids` that a mask keeps. A digest that keeps none is left out."""
        if kept.all():
            return self
        offsets = offsets_of(kept)[self.offsets - self.offsets[0]]
        rest = Digests.from_runs(np.stack(self.centroids, axis=1)[kept], offsets)
        times = None if (words := self.centroid_times) is None else words[kept]
        return replace(rest, cells=self.cells[rest.cells], times=times)

    def compressed(self, delta: float) -> "Digests":
        """Return each digest merged to at most about ``delta`` centroids, their times to ranges."""
        pairs, offsets = np.stack(self.centroids, axis=1), self.offsets - self.offsets[0]
        merged, edges, ends = compress_runs(pairs, offsets, delta)
        times = None
        if (words := self.centroid_times) is not None:
            folding.join(as_input(words, np.uint64), ends, times := np.empty(ends.size, np.uint64))
        return replace(Digests.from_runs(merged, edges), cells=self.cells, times=times)

    def part(self, start: int, stop: int) -> "Digests":
        """Return digests ``start:stop`` without copying."""
        cells, totals = self.cells[start:stop], self.totals[start:stop]
        offsets = self.offsets[start : start + len(cells) + 1]
        return Digests(cells, offsets, totals, self.means, self.weights, self.running, self.times)

    def take(self, chosen: NDArray[Any]) -> "Digests":
        """Return a copy of the digests that a mask or an index array picks."""
        sources, sizes = self.offsets[:-1][chosen], self.sizes[chosen]
        offsets = offsets_of(sizes)
        pairs = np.empty((offsets[-1], 2), self.means.dtype)
        pooling.gather(self.means, self.weights, sources, sizes, offsets, pairs)
        times = None if self.times is None else self.times[_rows_of(sources, sizes)]
        return replace(Digests.from_runs(pairs, offsets), cells=self.cells[chosen], times=times)

    def above(self, ground: Floats) -> "Digests":
        """Return the digests with each one's finite ``ground`` taken off its means, in float64."""
        used = slice(self.offsets[0], self.offsets[-1])
        means = self.means[used] - np.repeat(ground.astype(np.float64), self.sizes)
        weights, offsets = self.weights[used].astype(np.float64), self.offsets - used.start
        running, times = self.running[used], self.centroid_times
        return Digests(self.cells, offsets, self.totals, means, weights, running, times)

    def quantiles(self, q: ArrayLike, *, clamp: bool) -> Floats:
        """Return (len(q), digests) quantiles, by the reference rule or with its ratio clamped."""
        fractions = checked_fractions(q)
        out = np.empty((fractions.size, len(self)))
        kernels.quantiles(
            self.offsets, self.means, self.running, self.totals, fractions, clamp, out
        )
        return out

    def bounds(self, bottom: float, top: float) -> tuple[float, float]:
        """Return the least ``bottom`` and greatest ``top`` quantile; (inf, -inf) if empty."""
        return kernels.bounds(self.offsets, self.means, self.running, self.totals, bottom, top)

    def rasterize(
        self,
        out: NDArray[Any],
        rows: Counts,
        z0: float,
        dz: float,
        binning: str = "cdf",
        unclean: NDArray[np.uint8] = _NO_BYTES,
    ) -> Floats:
        """Write digest ``d`` into row ``rows[d]`` of the C-ordered (rows, bins) ``out``.

        ``out`` is uint16, uint32, float32 or float64, and zeros but for its bytes ``unclean``.
        No row is named twice. Returns the weight of each digest that fell outside the bins.
        """
        count, bins = len(rows), out.shape[1]
        if count != len(self.cells) or bins > MAX_BINS:
            raise ValueError(f"cannot put {len(self)} digests in {count} rows of {bins} bins")
        clipped, room = np.empty(count), scratch.binning(self.means.size, bins)
        target = z0, dz, BIN_LIMITS[out.dtype], rows, out, unclean, clipped
        if binning == "histogram":
            bad = raster.histogram(self.offsets, self.means, self.weights, *target, room.places)
        else:
            bad = raster.cdf_differences(
                self.offsets, self.means, self.weights, self.running, self.totals, *target, *room
            )
        if bad >= 0 and not 0 <= rows[bad] < len(out):
            raise IndexError(f"row {rows[bad]} is outside the {len(out)} rows of the output")
        if bad >= 0:
            raise BadDigestError(
                int(self.cells[bad]),
                f"a bin's share of its weight of {self.totals[bad]:.9g} is too large for "
                f"dtype {out.dtype}; choose a wider dtype or a finer resolution",
            )
        return clipped
