"""The morton, framing and t-digest kernels, alone and beside peers or their NumPy spelling."""

import functools

import numpy as np

import leafcube as lc
from benchmarks import harness
from leafcube.formats import vlen
from leafcube.tdigest.batch import Digests, offsets_of

COUNT = 100_000 if harness.QUICK else 1_000_000


@functools.cache
def positions(count=COUNT):
    rng = np.random.default_rng(0)
    return rng.uniform(-180, 180, count), rng.uniform(-88, 88, count)


@functools.cache
def words(count=COUNT):
    return lc.morton.from_lonlat(*positions(count), 19)


def digest(size, seed=0):
    rng = np.random.default_rng(seed)
    return np.float32(np.stack([np.sort(rng.normal(20, 8, size)), rng.integers(1, 9, size)], 1))


def numpy_rowcol(ranks):
    def even_bits(bits):
        bits = bits & 0x5555555555555555
        for shift, mask in ((1, "3"), (2, "0F"), (4, "00FF"), (8, "0000FFFF")):
            bits = (bits | bits >> shift) & int(mask * (16 // len(mask)), 16)
        return (bits | bits >> 16) & 0xFFFFFFFF

    return even_bits(ranks >> 1), even_bits(ranks)


def numpy_cdf(pairs, heights):
    means, weights = np.float64(pairs.T)
    return np.interp(heights, means, np.cumsum(weights) - weights / 2, 0, weights.sum())


def _block_rank():
    theirs, many = harness.peer("moczarr.hhdc").block_rank, words(5 * COUNT)
    return lambda: lc.block_rank(many, 9), {"moczarr": lambda: theirs(many, 9)}


def _rowcol():
    theirs, ranks = harness.peer("moczarr.hhdc").rank_to_rowcol, np.arange(COUNT, dtype="u8")
    peers = {"moczarr": lambda: theirs(ranks, 10), "NumPy": lambda: numpy_rowcol(ranks)}
    return lambda: lc.rank_to_rowcol(ranks, 10), peers


def _from_lonlat():
    mortie, (lon, lat) = harness.peer("mortie"), positions()
    peers = {"mortie": lambda: mortie.geo2mort(lat, lon, order=19)}
    return lambda: lc.morton.from_lonlat(lon, lat, 19), peers


def _to_lonlat():
    mortie = harness.peer("mortie")
    return lambda: lc.morton.to_lonlat(words()), {"mortie": lambda: mortie.mort2geo(words())}


def _merge():
    theirs = harness.peer("moczarr.tdigest").merge_tdigests_kway
    digests = [digest(500, seed) for seed in range(64)]
    return lambda: lc.tdigest.merge(digests), {"moczarr": lambda: theirs(digests)}


def _cdf():
    pairs, heights = digest(500), np.linspace(-10, 50, COUNT)
    return lambda: lc.tdigest.cdf(pairs, heights), {"NumPy": lambda: numpy_cdf(pairs, heights)}


def _one_cell():
    theirs, pairs = harness.peer("moczarr.hhdc").rasterize_cell, digest(50)
    return (
        lambda: [lc.rasterize_cell(pairs, 0, 0.5, 128) for _ in range(1000)],
        {"moczarr": lambda: [theirs(pairs, 0, 0.5, 128) for _ in range(1000)]},
    )


COMPARISONS = (
    harness.Comparison("block_rank, 5 million words", _block_rank, 50),
    harness.Comparison("rank_to_rowcol, 1 million ranks", _rowcol),
    harness.Comparison("morton.from_lonlat, 1 million points", _from_lonlat),
    harness.Comparison("morton.to_lonlat, 1 million cells", _to_lonlat),
    harness.Comparison("tdigest.merge, 64 digests of 500", _merge),
    harness.Comparison("tdigest.cdf, 1 million heights", _cdf),
    harness.Comparison("rasterize_cell, 1,000 single calls", _one_cell),
)


class KernelRatios(harness.Ratios):
    comparisons = COMPARISONS


def _morton_jobs():
    cells, (lon, lat), ranks = words(), positions(), np.arange(COUNT, dtype="u8")
    ids, (rows, columns) = lc.morton.to_decimal(cells), lc.rank_to_rowcol(ranks, 10)
    return {
        "block_rank": lambda: lc.block_rank(cells, 9),
        "rank and position": lambda: lc.rank_to_rowcol(lc.rowcol_to_rank(rows, columns, 10), 10),
        "from_lonlat": lambda: lc.morton.from_lonlat(lon, lat, 19),
        "to_lonlat": lambda: lc.morton.to_lonlat(cells),
        "decimal ids": lambda: lc.morton.to_decimal(lc.morton.from_decimal(ids)),
        "nested and ancestors": lambda: lc.morton.from_nested(
            *lc.morton.to_nested(lc.morton.ancestor(cells, 13))
        ),
    }


def _digest_jobs():
    cells, size = COUNT // 50, 50
    pairs, offsets = np.tile(digest(size), (cells, 1)), offsets_of([size] * cells)
    lengths, batch = 8 * np.diff(offsets), Digests.from_runs(pairs, offsets)
    frame, out = vlen.join(pairs, lengths), np.zeros((cells, 128), np.uint32)
    heights = np.random.default_rng(0).normal(size=COUNT)
    return {
        "vlen framing": lambda: vlen.join(vlen.rows(frame, cells, 8)[1], lengths),
        "check digests": lambda: Digests.from_runs(pairs, offsets),
        "quantiles": lambda: batch.quantiles([0.02, 0.15, 0.5, 0.85, 0.98], clamp=True),
        "cdf": lambda: lc.tdigest.cdf(pairs[:size], heights),
        "cdf raster": lambda: batch.rasterize(out, batch.cells, 0.0, 0.5),
        "histogram raster": lambda: batch.rasterize(out, batch.cells, 0.0, 0.5, "histogram"),
        "pool": lambda: Digests.pooled([batch, batch]),
        "sort and compress": lambda: lc.tdigest.build(heights),
    }


class MortonKernels:
    params = (
        [
            "block_rank",
            "rank and position",
            "from_lonlat",
            "to_lonlat",
            "decimal ids",
            "nested and ancestors",
        ],
    )
    param_names = ("kernel",)
    jobs = staticmethod(_morton_jobs)

    def setup(self, kernel):
        self.job = self.jobs()[kernel]
        self.job()

    def time_a_million(self, kernel):
        self.job()

    def peakmem_a_million(self, kernel):
        self.job()


class DigestKernels(MortonKernels):
    params = (
        [
            "vlen framing",
            "check digests",
            "quantiles",
            "cdf",
            "cdf raster",
            "histogram raster",
            "pool",
            "sort and compress",
        ],
    )
    jobs = staticmethod(_digest_jobs)
