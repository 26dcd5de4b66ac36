"""ASDF reads and writes against Python asdf, and the tile kernels against NumPy."""

import itertools
import tempfile
import warnings
from pathlib import Path

import numpy as np

import leafcube as lc
from benchmarks import harness
from leafcube.tiles.copy import convert_tiles, copy_tiles
from tests.support.webserver import WebServer

SIDE = 4096
CORNER = (1000, 2000)
TILE = (256, 256)
CUTOUT = tuple(slice(start, start + length) for start, length in zip(CORNER, TILE, strict=True))
ORIGINS = np.random.default_rng(1).integers(0, SIDE - 64, (1000, 2))
DKIST = ("asdf", "real", "dkist_tiled_dataset-1.0.0.asdf")
DKIST_KEYS = ("dataset", "datasets", 2, 2, "meta", "headers", "columns", 100, "data")


def sky():
    """Photon counts as big-endian float32: noisy, yet compressible enough to make lz4 work."""
    return np.random.default_rng(0).poisson(100, (SIDE, SIDE)).astype(">f4")


def image(compression=None, order="C"):
    """Return the path of the image as Python asdf writes it."""

    def write(path):
        tree = {"data": np.asarray(sky(), order=order)}
        harness.peer("asdf").AsdfFile(tree).write_to(path, all_array_compression=compression)

    return harness.generated(f"sky-{compression}-{order}.asdf", write)


def our_read(path, read):
    def job():
        with lc.open_asdf(path) as file:
            return read(file.get_ndarray("data"))

    return job


def their_reads(path, read):
    """Python asdf in each of its ways to open a file; the fastest counts."""
    asdf = harness.peer("asdf")

    def job(**options):
        with asdf.open(path, lazy_tree=True, **options) as file:
            return read(file["data"])

    return {"asdf": job, "asdf, mapped": lambda: job(memmap=True)}


def agreeing(ours, peers):
    for job in peers.values():
        np.testing.assert_array_equal(ours(), job())
    return ours, peers


def open_and_tile():
    path = image("lz4")
    return agreeing(
        our_read(path, lambda array: array.read_tile(CORNER, TILE, "f8")),
        their_reads(path, lambda array: array[CUTOUT].astype("f8")),
    )


def many_tiles():
    array = lc.open_asdf(image()).get_ndarray("data")
    file = harness.peer("asdf").open(image(), memmap=True)
    corners = ORIGINS.tolist()

    def theirs():
        mapped = file["data"]
        return [mapped[y : y + 64, x : x + 64].astype("f8") for y, x in corners]

    return agreeing(lambda: array.read_tiles(ORIGINS, (64, 64), "f8"), {"asdf, mapped": theirs})


def many_tiles_against_numpy():
    array = lc.open_asdf(image()).get_ndarray("data")
    mapped = np.memmap(image(), ">f4", "r", array.block_header.data_position, array.shape)
    plain, corners = np.asarray(mapped), ORIGINS.tolist()

    def theirs():
        tiles = np.empty((len(corners), 64, 64))
        for tile, (y, x) in zip(tiles, corners, strict=True):
            tile[...] = plain[y : y + 64, x : x + 64]
        return tiles

    return agreeing(lambda: array.read_tiles(ORIGINS, (64, 64), "f8"), {"NumPy, mapped": theirs})


def tiles_one_by_one():
    array, corners = lc.open_asdf(image()).get_ndarray("data"), ORIGINS.tolist()
    return agreeing(
        lambda: [array.read_tile(at, (64, 64), "f8") for at in corners], many_tiles()[1]
    )


def whole(compression=None, order="C"):
    path = image(compression, order)
    return agreeing(
        our_read(path, lambda array: array.read_all("f8")),
        their_reads(path, lambda array: np.asarray(array).astype("f8", order="C")),
    )


def dkist_tree():
    path, asdf = harness.outside(*DKIST), harness.peer("asdf")

    def ours():
        with lc.open_asdf(path) as file:
            return file.get_ndarray("/".join(map(str, DKIST_KEYS))).read_all()

    def theirs():
        with warnings.catch_warnings(action="ignore"), asdf.open(path, lazy_tree=True) as file:
            node = file.tree
            for key in DKIST_KEYS:
                node = node[key]
            return np.array(node)

    return agreeing(ours, {"asdf": theirs})


def write_lz4():
    asdf, tree, folder = harness.peer("asdf"), {"data": sky()}, tempfile.TemporaryDirectory()

    def theirs():
        asdf.AsdfFile(tree).write_to(Path(folder.name, "b.asdf"), all_array_compression="lz4")

    return lambda: lc.write_asdf(Path(folder.name, "a.asdf"), tree, "lz4"), {"asdf": theirs}


def kernel_copy():
    chunk, out = np.ones((32, 32, 32), "u2"), np.ones((128, 512, 512), "u2")
    corners = list(itertools.product(*(range(0, length, 32) for length in out.shape)))
    plan = np.array(
        [(0, np.dot(at, out.strides), *chunk.shape, *chunk.strides, *out.strides) for at in corners]
    )

    def theirs():
        for z, y, x in corners:
            out[z : z + 32, y : y + 32, x : x + 32] = chunk

    return lambda: copy_tiles(chunk, out, plan, 2), {"NumPy": theirs}


def kernel_convert(target):
    values = sky().ravel()
    out = np.ones(values.size, target)
    plan = (0, 0, values.size, values.itemsize, out.itemsize)

    def theirs():
        if out.dtype.kind == "i":
            limits = np.iinfo(target)
            assert limits.min <= values.min() <= values.max() <= limits.max
        np.copyto(out, values, "unsafe")

    return lambda: convert_tiles(values, values.dtype, out, out.dtype, plan), {"NumPy": theirs}


COMPARISONS = (
    harness.Comparison("asdf: open, one 256x256 tile of lz4", open_and_tile, 8),
    harness.Comparison("asdf: 1,000 64x64 tiles", many_tiles, 4),
    harness.Comparison("asdf: whole image", whole, 1.3),
    harness.Comparison("asdf: open the DKIST tree, one array", dkist_tree, 4),
    harness.Comparison("asdf: 1,000 tiles against a bare NumPy loop", many_tiles_against_numpy),
    harness.Comparison("asdf: 1,000 tiles, one call each", tiles_one_by_one, 1),
    harness.Comparison("asdf: whole lz4 image", lambda: whole("lz4")),
    harness.Comparison("asdf: whole Fortran-ordered image", lambda: whole(order="F")),
    harness.Comparison("asdf: write an lz4 image", write_lz4),
    harness.Comparison("tile kernel: place 32x32x32 uint16 chunks", kernel_copy),
    harness.Comparison("tile kernel: swap float32 to float64", lambda: kernel_convert("f8")),
    harness.Comparison("tile kernel: swap, check, cast to int16", lambda: kernel_convert("i2")),
)


class AsdfRatios(harness.Ratios):
    comparisons = COMPARISONS


class AsdfReads:
    params = ([None, "lz4"],)
    param_names = ("compression",)

    def setup(self, compression):
        path = image(compression)
        self.tile = our_read(path, lambda array: array.read_tile(CORNER, TILE, "f8"))
        self.tiles = our_read(path, lambda array: array.read_tiles(ORIGINS, (64, 64), "f8"))
        self.whole = our_read(path, lambda array: array.read_all("f8"))
        self.tile()

    def time_tile(self, compression):
        self.tile()

    def time_tiles(self, compression):
        self.tiles()

    def time_whole(self, compression):
        self.whole()

    def peakmem_tile(self, compression):
        self.tile()

    def peakmem_whole(self, compression):
        self.whole()


class AsdfTree:
    def setup(self):
        self.path = harness.outside(*DKIST)

    def time_open(self):
        lc.open_asdf(self.path).close()

    def peakmem_open(self):
        lc.open_asdf(self.path).close()


class AsdfOverHttp:
    params = ([None, "lz4"],)
    param_names = ("compression",)

    def setup(self, compression):
        path = image(compression)
        with WebServer(path.parent) as self.server:
            our_read(f"{self.server.url}/{path.name}", lambda array: array[CUTOUT])()

    def track_requests(self, compression):
        return len(self.server.requests)

    def track_bytes(self, compression):
        return self.server.bytes_sent

    track_requests.unit = "requests"
    track_bytes.unit = "bytes"


class TileKernels:
    params = (["copy", "convert"],)
    param_names = ("kernel",)

    def setup(self, kernel):
        self.job = (kernel_copy() if kernel == "copy" else kernel_convert("f8"))[0]
        self.job()

    def time_tiles(self, kernel):
        self.job()

    def peakmem_tiles(self, kernel):
        self.job()
