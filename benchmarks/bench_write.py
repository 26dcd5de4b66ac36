"""Points into a hive: arrays, and the sort that they rest on."""

import functools
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import leafcube as lc
from benchmarks import harness
from leafcube.writers.hive.points import CellPoints

POINTS = 100_000 if harness.QUICK else 5_000_000
SHAPES = ["photons", "granule", "cloud"]


@functools.cache
def points(shape, count=POINTS):
    """``photons`` is a production leaf's worth along tracks, 45 to a cell, and ``granule`` one
    pass of six beams over many leaves. ``cloud`` is scattered over four, one or two to a cell."""
    rng = np.random.default_rng(0)
    z = rng.normal(20, 8, count)
    if shape == "cloud":
        return rng.uniform(-76.66, -76.45, count), rng.uniform(38.8, 39.0, count), z
    if shape == "granule":
        along = np.tile(np.linspace(0, count / 1e6, count // 6 + 1), 6)[:count]
        across = np.array([0, 1, 38, 39, 76, 77])[np.arange(count) * 6 // count] * 1e-3
        return -76 + across - 0.12 * along, 35 + along, z
    tracks = count // 23_000
    along, track = np.modf(np.linspace(0, tracks, count, endpoint=False))
    across = rng.uniform(-0.043, 0.043, tracks)[track.astype(int)]
    return -76.5527 + across, 38.76 + 0.095 * along, z


def write(shape, count=POINTS):
    with tempfile.TemporaryDirectory() as root:
        return lc.write_hive(root, *points(shape, count))


def _against_zagg():
    """The peer only builds the digests; leafcube also compresses, hashes and stores them."""
    build = harness.peer("zagg.stats.tdigest").build_tdigest
    geo2mort = harness.peer("mortie").geo2mort
    lon, lat, z = points("photons")

    def theirs():
        words = np.asarray(geo2mort(lat, lon, order=19))
        order = np.argsort(words)
        cells = np.split(z[order], np.flatnonzero(np.diff(words[order])) + 1)
        return [build(heights, 4096) for heights in cells]

    return lambda: write("photons"), {"mortie and a loop over zagg's build_tdigest": theirs}


def _against_no_syncing():
    """100 batches of a million points each, scattered over 32 leaves, on the inputs' disk."""
    rng, size = np.random.default_rng(0), 1000 if harness.QUICK else 1_000_000
    east, north, z = rng.uniform(0, 0.06, size), rng.uniform(0, 0.05, size), rng.normal(20, 8, size)
    harness.INPUTS.mkdir(parents=True, exist_ok=True)

    def ours(count=2 if harness.QUICK else 100):
        tiles = (divmod(tile, 10) for tile in range(count))
        batches = ((-76.9 + 0.06 * x + east, 38.6 + 0.05 * y + north, z) for x, y in tiles)
        with tempfile.TemporaryDirectory(dir=harness.INPUTS) as root:
            lc.write_hive(root, batches)

    def unsynced():
        with mock.patch("os.fsync"):
            ours()

    ours(1)
    return ours, {"the same with no fsync": unsynced}


def unsorted(shape):
    lon, lat, z = points(shape)
    return lc.morton.from_lonlat(lon, lat, 19), np.stack([z, z], axis=1).astype("f4")


def _sort_against_numpy(shape):
    words, pairs = unsorted(shape)

    def theirs(kind):
        order = np.argsort(words, kind=kind)
        return words[order], pairs.view("u8").ravel()[order]

    peers = {f"NumPy's {kind}": functools.partial(theirs, kind) for kind in ("quicksort", "stable")}
    return lambda: CellPoints(words.copy(), pairs.copy()).sorted(19), peers


COMPARISONS = (
    harness.Comparison("write_hive, a leaf of photons", _against_zagg),
    harness.Comparison("write_hive, 100 million points, synced", _against_no_syncing, 1 / 1.15),
    *(
        harness.Comparison(f"sort by cell, {shape}", functools.partial(_sort_against_numpy, shape))
        for shape in ("photons", "cloud")
    ),
)


class WriteRatios(harness.Ratios):
    comparisons = COMPARISONS


class WriteHive:
    params = (SHAPES,)
    param_names = ("points",)

    def setup(self, shape):
        write(shape)

    def time_write(self, shape):
        write(shape)

    def peakmem_write(self, shape):
        write(shape)

    def track_points_a_second(self, shape):
        return POINTS / min(harness.seconds(lambda: write(shape)) for _ in range(3))

    track_points_a_second.unit = "points/s"


class Append:
    number, warmup_time = 1, 0

    def setup(self):
        self.root = Path(tempfile.mkdtemp())
        lc.write_hive(self.root, *points("photons"))
        lc.write_hive(self.root, [-76.5527], [38.8], [1.0], if_exists="append")

    def teardown(self):
        shutil.rmtree(self.root)

    def time_append_a_tenth(self):
        lc.write_hive(
            self.root, *(values[::10] for values in points("photons")), if_exists="append"
        )


class Kernels:
    def setup(self):
        self.words, self.pairs = unsorted("cloud")
        self.points = CellPoints(self.words.copy(), self.pairs.copy()).sorted(19)
        self.points.fingerprints()

    def time_sort(self):
        CellPoints(self.words.copy(), self.pairs.copy()).sorted(19)

    def peakmem_sort(self):
        CellPoints(self.words.copy(), self.pairs.copy()).sorted(19)

    def time_fingerprint(self):
        self.points.fingerprints()
