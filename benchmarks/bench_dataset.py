"""The training dataset: random 32 x 32 x 128 patches from a local hive."""

import functools
import itertools
import multiprocessing
import time

import numpy as np

import leafcube as lc
from benchmarks import harness

PATCHES = 20 if harness.QUICK else 1000
LEAVES = 1 if harness.QUICK else 16
FIELD = "19/h_tdigest"
SMALL_CACHE = 2**23
"""Holds the opened leaves but next to no chunk, as in a hive far larger than memory."""


def dataset(kind: str = "atl03", **options):
    root = harness.synthetic_hive(kind, LEAVES if kind == "atl03" else 1)
    patches = lc.CubeDataset(root, FIELD, 32, cache_bytes=SMALL_CACHE, **options)
    patches[0]
    return patches


def read_at_random(patches, seed: int = 0) -> None:
    for index in np.random.default_rng(seed).integers(0, len(patches), PATCHES).tolist():
        patches[index]


def read_in_workers(patches, count: int) -> None:
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=read_at_random, args=(patches, seed)) for seed in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert not any(worker.exitcode for worker in workers)


class RandomPatches:
    params = (["atl03", "gedi", "dense"], ["last", "first"])
    param_names = ("leaf", "z_axis")
    timeout = 600

    def setup(self, kind, z_axis):
        self.patches = dataset(kind, z_axis=z_axis)

    def time_one_process(self, kind, z_axis):
        read_at_random(self.patches)

    def peakmem_one_process(self, kind, z_axis):
        read_at_random(self.patches)

    def track_rate_on_two_workers(self, kind, z_axis):
        return 2 * PATCHES / harness.seconds(lambda: read_in_workers(self.patches, 2))

    track_rate_on_two_workers.unit = "patches a second"


def _timed_reads(patches, seed, barrier, times) -> None:
    patches[0]
    barrier.wait()
    start = time.monotonic()
    read_at_random(patches, seed)
    times.put((start, time.monotonic()))


def _rate_on_two_workers(patches, method) -> float:
    """From when both workers have started."""
    context = multiprocessing.get_context(method)
    barrier, times = context.Barrier(2), context.Queue()
    jobs = [(patches, seed, barrier, times) for seed in range(2)]
    workers = [context.Process(target=_timed_reads, args=job) for job in jobs]
    for worker in workers:
        worker.start()
    starts, ends = zip(*(times.get(timeout=300) for _ in workers), strict=True)
    for worker in workers:
        worker.join()
    return 2 * PATCHES / (max(ends) - min(starts))


class PairedPatches:
    """ICESat-2 at order 19 beside GEDI: at the same order, and at its own order of 18."""

    params = (["fork"], [19]) if harness.QUICK else (["fork", "spawn"], [19, 18])
    param_names = ("workers", "gedi_order")
    timeout = 600

    def setup(self, method, order):
        photons = harness.synthetic_hive("atl03", LEAVES)
        waveforms = lc.open_hive(harness.synthetic_hive("gedi"))
        if order == 18:
            root = harness.generated("gedi-at-18", functools.partial(_write_coarser, waveforms))
            waveforms = lc.open_hive(root)
        sides = photons, "h_tdigest", waveforms, "h_tdigest"
        self.patches = lc.PairDataset(*sides, 32, cache_bytes=2 * SMALL_CACHE)
        self.patches[0]

    def track_rate_on_two_workers(self, method, order):
        return _rate_on_two_workers(self.patches, method)

    track_rate_on_two_workers.unit = "patches a second"


def _write_image(root, path) -> None:
    """Four bands of 10 m under the whole hive, tiled and deflated as Sentinel-2's are."""
    rasterio, pyproj = harness.peer("rasterio"), harness.peer("pyproj")
    parts = list(map("".join, itertools.product("1234", repeat=5)))
    ids = [leaf.id + part for leaf in lc.open_hive(root).leaves() for part in parts]
    lon, lat = lc.morton.to_lonlat(lc.morton.from_decimal(ids))
    crs = 32601 + int((lon.mean() + 180) // 6)
    x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
    width, height = (int(np.ptp(axis) / 10) + 100 for axis in (x, y))
    transform = rasterio.Affine(10, 0, x.min() - 500, 0, -10, y.max() + 500)
    profile = {"tiled": True, "compress": "deflate", "crs": crs, "transform": transform}
    with rasterio.open(path, "w", "GTiff", width, height, 4, dtype="uint16", **profile) as file:
        for band in range(4):
            noise = np.random.default_rng(band).integers(1000, 1256, (height, width), "u2")
            file.write(noise, band + 1)


class PatchesWithImagery:
    """The image of one leaf fits a worker's cache of blocks, and that of 16 is far larger."""

    params = (["fork"], [1]) if harness.QUICK else (["fork", "spawn"], [1, LEAVES])
    param_names = ("workers", "leaves")
    timeout = 600

    def setup(self, method, leaves):
        root = harness.synthetic_hive("atl03", leaves)
        image = harness.generated(f"four-bands-{leaves}.tif", functools.partial(_write_image, root))
        self.patches = lc.CubeDataset(root, FIELD, 32, rasters={"s2": image})

    def track_rate_on_two_workers(self, method, leaves):
        return _rate_on_two_workers(self.patches, method)

    track_rate_on_two_workers.unit = "patches a second"


def _write_coarser(hive, root) -> None:
    words, digests = zip(*lc.read_ragged(hive.leaves()[0], FIELD), strict=True)
    words = np.repeat(np.array(words, np.uint64), list(map(len, digests)))
    z, flux = np.concatenate(digests).T
    place = lc.morton.to_lonlat(words, latitude=hive.latitude)
    lc.write_hive(root, *place, z, weights=flux, orders=(9, 12, 18), latitude=hive.latitude)


class Indexing:
    timeout = 600

    def setup(self):
        self.root = harness.synthetic_hive("atl03", LEAVES)
        dataset()

    def time_find_patches(self):
        lc.CubeDataset(self.root, FIELD, min_fill=0.1, split="train")


def _random_chunks():
    """moczarr reads nothing smaller than a chunk, so both sides read 64 x 64 x 128."""
    moczarr, root = harness.peer("moczarr"), harness.synthetic_hive("atl03")
    patches = lc.CubeDataset(root, FIELD, 64, binning="cdf", cache_bytes=2**19)
    indices = np.random.default_rng(0).integers(0, len(patches), 1 if harness.QUICK else 4)
    ids = [patches[index]["id"] for index in indices]
    leaf = moczarr.open_leaf(str(root), lc.open_hive(root).leaves()[0].id)
    options = {"dtype": "float32", "fit": "degrade_resolution"}

    def theirs():
        return [next(moczarr.read_tensors(leaf, FIELD, subtree=one, **options)) for one in ids]

    return lambda: [patches[index] for index in indices], {"moczarr": theirs}


COMPARISONS = (harness.Comparison("dataset: random 64 x 64 patches", _random_chunks),)


class DatasetRatios(harness.Ratios):
    comparisons = COMPARISONS


if __name__ == "__main__":
    for case in itertools.product(*PatchesWithImagery.params):
        (benchmark := PatchesWithImagery()).setup(*case)
        print(*case, f"{benchmark.track_rate_on_two_workers(*case):.0f} patches a second")
