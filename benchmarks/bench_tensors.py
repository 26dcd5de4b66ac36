"""The main job: a production-sized leaf to height tensors, every block consumed.

``python -m benchmarks.bench_tensors`` prints how far that is from its floor.
"""

import collections
import functools

import numpy as np
import zstandard

import leafcube as lc
from benchmarks import harness
from leafcube import pool

FIELD, SHARD = "19/h_tdigest", "4331422411"
ONE_BLOCK = SHARD + "2323"
KINDS = ["atl03", "gedi", "dense"]
WIDE = {"fit": "degrade_resolution"}


def leaf_path(kind):
    return harness.synthetic_hive(kind).joinpath(*SHARD, f"{SHARD}.zarr")


def consume(blocks):
    collections.deque(blocks, maxlen=0)


def _against_moczarr(kind, **options):
    moczarr = harness.peer("moczarr")
    options = WIDE | {"dtype": "float32" if kind == "gedi" else "uint32"} | options
    if harness.QUICK:
        options["subtree"] = SHARD + "232"
    leaf = moczarr.open_leaf(str(harness.synthetic_hive(kind)), SHARD)
    return (
        lambda: consume(lc.read_tensors(leaf, FIELD, **options)),
        {"moczarr": lambda: consume(moczarr.read_tensors(leaf, FIELD, **options))},
    )


def _rows_against_moczarr():
    moczarr = harness.peer("moczarr")
    leaf = moczarr.open_leaf(str(harness.synthetic_hive("atl03")), SHARD)
    return (
        lambda: consume(lc.read_ragged(leaf, FIELD)),
        {"moczarr": lambda: consume(moczarr.read_ragged(leaf, FIELD))},
    )


def _comparison(name, kind, target=None, **options):
    prepare = functools.partial(_against_moczarr, kind, **options)
    return harness.Comparison(f"read_tensors, {name}", prepare, target)


COMPARISONS = (
    _comparison("atl03 leaf", "atl03", 125),
    _comparison("gedi leaf", "gedi", 40),
    _comparison("dense leaf", "dense", 150),
    _comparison(
        "atl03 leaf in order-12 blocks", "atl03", n_bins=64, resolution=1.0, block_order=12
    ),
    harness.Comparison("read_ragged, atl03 leaf", _rows_against_moczarr),
)


def beside_the_floor(kind):
    """Return seconds for five turns of: ours, the floor, zstd alone; then ours and zstd on two."""
    leaf, tensor = leaf_path(kind), np.empty((64, 64, 128), "float32")
    shard = (leaf / FIELD / "c" / "0").read_bytes()
    index = np.frombuffer(shard[-4100:-4], "<u8").reshape(-1, 2).tolist()
    chunks = [shard[offset : offset + size] for offset, size in index if size < 2**63]

    def ours(threads):
        consume(lc.read_tensors(leaf, FIELD, threads=threads, **WIDE))

    def floor():
        decompressor = zstandard.ZstdDecompressor()
        for chunk in chunks:
            decompressor.decompress(chunk)
            tensor.view(np.uint8).fill(0)

    def zstd(threads):
        def share(span):
            consume(map(zstandard.ZstdDecompressor().decompress, chunks[slice(*span)]))

        pool.each(share, pool.spans(len(chunks), 1, threads), threads=threads)

    jobs = lambda: ours(1), floor, lambda: zstd(1), lambda: ours(2), lambda: zstd(2)
    turns = [[harness.seconds(job) for job in jobs] for _ in range(2 if harness.QUICK else 6)]
    return np.array(turns[1:])


class TensorRatios(harness.Ratios):
    comparisons = COMPARISONS


class ReadTensors:
    params = (KINDS,)
    param_names = ("leaf",)
    timeout = 300

    def setup(self, kind):
        self.leaf = leaf_path(kind)
        self.out = np.empty((64, 64, 128), "float32" if kind == "gedi" else "uint32")
        for binning in ("cdf", "histogram"):
            next(lc.read_tensors(self.leaf, FIELD, binning=binning, **WIDE))

    def time_cdf(self, kind):
        consume(lc.read_tensors(self.leaf, FIELD, **WIDE))

    def time_histogram(self, kind):
        consume(lc.read_tensors(self.leaf, FIELD, binning="histogram", **WIDE))

    def time_one_thread(self, kind):
        consume(lc.read_tensors(self.leaf, FIELD, threads=1, **WIDE))

    def time_reused_buffer(self, kind):
        consume(lc.read_tensors(self.leaf, FIELD, out=self.out, **WIDE))

    def peakmem_cdf(self, kind):
        self.time_cdf(kind)

    def track_times_the_floor(self, kind):
        """On one thread, our time over that of decompressing the chunks and clearing a tensor."""
        ours, floor, *_ = beside_the_floor(kind).T
        return float(np.median(ours / floor))

    track_times_the_floor.unit = "times"


class ReadRows:
    timeout = 300

    def setup(self):
        self.leaf = leaf_path("atl03")
        self.time_read_cell()

    def time_read_ragged(self):
        consume(lc.read_ragged(self.leaf, FIELD))

    def peakmem_read_ragged(self):
        self.time_read_ragged()

    def time_read_cell(self):
        lc.read_cell(self.leaf, FIELD, lc.cell_index(self.leaf, FIELD, ONE_BLOCK, 5, 5))

    def peakmem_read_cell(self):
        self.time_read_cell()


if __name__ == "__main__":
    for kind in KINDS[:2]:
        one, floor, zstd_one, two, zstd_two = beside_the_floor(kind).T
        print(
            f"{kind}: {np.median(one) * 1e3:.0f} ms on one thread, "
            f"{np.median(one / floor):.2f} times its floor; two threads are "
            f"{np.median(one / two):.2f} times as fast, and for zstd alone "
            f"{np.median(zstd_one / zstd_two):.2f}"
        )
