"""The semantic encoder and decoder against luxar, and their kernels against NumPy.

Inputs are 1.65 million float32 rows, stored uncompressed in memory. They take less time to draw
than to read from a file.
"""

import functools
import tempfile
import tracemalloc

import numpy as np
import zarr

import leafcube as lc
from benchmarks import harness

ROWS = 50_000 if harness.QUICK else 1_650_000


def _palette(random):
    return random.random((200, 3))[random.integers(0, 200, ROWS)]


# name: (draw, semantic type, other arguments, encoding target, decoding target)
ARRAYS = {
    "COORDINATE": (lambda r: r.uniform(-200, 300, (ROWS, 3)), "coordinate", {}, 15, 4),
    "HDR COLOR": (lambda r: r.lognormal(0, 2, (ROWS, 3)), "color", {"color_mode": "hdr"}, 30, 4),
    "200-row LUT colour": (_palette, "color", {"color_mode": "sdr"}, 80, 2),
    "POSITIVE_SCALAR, geolog": (lambda r: r.lognormal(0, 2, ROWS), "positive_scalar", {}, 3, 2),
    "POSITIVE_SCALAR, linear": (lambda r: r.uniform(0.5, 3, ROWS), "positive_scalar", {}, 3, 2),
    "SDR COLOR": (lambda r: r.random((ROWS, 3)), "color", {"color_mode": "sdr"}, None, None),
    "gridded COORDINATE": (lambda r: r.integers(0, 2000, (ROWS, 3)), "coordinate", {}, None, None),
    "CHOLESKY_DIAG": (lambda r: r.lognormal(0, 0.3, (ROWS, 3)), "cholesky_diag", {}, None, 4),
    "CHOLESKY_OFFDIAG": (lambda r: r.normal(0, 0.3, (ROWS, 3)), "cholesky_offdiag", {}, None, 4),
}


@functools.cache
def array(name):
    return ARRAYS[name][0](np.random.default_rng(len(name))).astype(np.float32)


def encode(library, name, root=None, **options):
    """Store one input with either library; return the stored array."""
    _, kind, arguments, _, _ = ARRAYS[name]
    root = zarr.group() if root is None else root
    encoder = library.ArrayEncoder()
    encoder.encode(array(name), root, "x", library.SemanticType(kind), **arguments, **options)
    return root["x"]


def split(library):
    halves = array("CHOLESKY_DIAG"), array("CHOLESKY_OFFDIAG")
    library.ArrayEncoder().encode_cholesky_split(zarr.group(), *halves, 3)


def versus_luxar(title, make_job, target=None):
    def prepare():
        return make_job(lc.encoding), {"luxar": make_job(harness.peer("luxar.encoding"))}

    return harness.Comparison(f"encoding: {title}", prepare, target)


def encoding(name, library):
    return lambda: encode(library, name)


def decoding(name, library):
    stored = encode(lc.encoding, name)
    return lambda: library.ArrayDecoder().decode(stored)


def asking_for_lut(name, library):
    return lambda: library.ArrayEncoder().encodes_as_lut(array(name), library.SemanticType.COLOR)


def repeating(library):
    root, encoder, kind = zarr.group(), library.ArrayEncoder(), library.SemanticType.COORDINATE
    encoder.encode(array("COORDINATE"), root, "first", kind)
    return lambda: encoder.encode(array("COORDINATE"), root, "again", kind)


@functools.cache
def kernel_jobs():
    """Return each kernel's job, through the thinnest wrapper, beside its NumPy spelling."""
    from leafcube.encoding import statistics
    from leafcube.encoding.schemes import lut, quantizers, scheme
    from leafcube.kernels.statistics import covariance_errors

    points, colours, palette = array("COORDINATE"), array("HDR COLOR"), array("200-row LUT colour")
    linear = quantizers.LinearPerChannel.fit(statistics.measure(points, 3), 16, points.dtype)
    geolog = quantizers.GeologPerChannel.fit(statistics.measure(colours, 3), 16, colours.dtype)
    codes, _ = scheme.Coder(linear, points).encode()
    table = lut.Lut.of(palette, 256, by_row=True)
    numbers, _ = scheme.Coder(table, palette).encode()
    delta = lc.encoding.LuxarDelta(3, 16)
    differences = delta.encode(codes)
    halves = [array(f"CHOLESKY_{half}")[: 1 << 18].astype(float) for half in ("DIAG", "OFFDIAG")]
    moved = [half * 1.01 for half in halves]

    def numpy_geolog():
        places = np.clip(np.log(colours, dtype=float), geolog.low, geolog.high) - geolog.low
        return np.where(colours > 0, 1 + np.rint(places / geolog.span * 65534), 0).astype("u2")

    def numpy_differences():
        steps = np.diff(codes.T, prepend=np.uint16(0)).view("i2")
        return np.ascontiguousarray((steps << 1) ^ (steps >> 15))

    def numpy_sums():
        zigzag = differences.reshape(3, -1)
        return np.cumsum((zigzag >> 1) ^ -(zigzag & 1), axis=1, dtype="u2").T.copy()

    def numpy_covariances(diag, offdiag):
        factors = np.zeros((len(diag), 3, 3))
        factors[:, [0, 1, 2], [0, 1, 2]], factors[:, [1, 2, 2], [0, 0, 1]] = diag, offdiag
        return factors @ factors.transpose(0, 2, 1)

    def numpy_covariance_errors():
        old = numpy_covariances(*halves)
        change = np.linalg.norm(numpy_covariances(*moved) - old, axis=(1, 2))
        return change / np.linalg.norm(old, axis=(1, 2))

    return {
        "column ranges": (
            lambda: statistics.measure(points, 3),
            lambda: [(column.min(), column.max()) for column in points.T.copy()],
        ),
        "linear codes": (
            scheme.Coder(linear, points).encode,
            lambda: np.rint((points - linear.low) / linear.span * 65535).astype("u2"),
        ),
        "linear values": (
            lambda: scheme.restore(linear, codes),
            lambda: (linear.low + codes / 65535 * linear.span).astype("f4"),
        ),
        "geolog codes": (scheme.Coder(geolog, colours).encode, numpy_geolog),
        "geolog values": (
            lambda: scheme.restore(geolog, codes),
            lambda: np.exp(geolog.low + (codes - 1.0) / 65534 * geolog.span).astype("f4"),
        ),
        "LUT probe": (
            lambda: lut.distinct_rows(palette, 1, 65536),
            lambda: np.unique(palette),
        ),
        "LUT codes": (
            scheme.Coder(table, palette).encode,
            lambda: np.searchsorted(table.table[:, 0], palette[:, 0]).astype("u1"),
        ),
        "LUT values": (
            lambda: scheme.restore(table, numbers),
            lambda: table.table.take(numbers, axis=0),
        ),
        "delta filter": (lambda: delta.encode(codes), numpy_differences),
        "delta unfilter": (lambda: delta.decode(differences), numpy_sums),
        "covariance errors": (
            lambda: covariance_errors(*halves, *moved, np.empty(len(halves[0]))),
            numpy_covariance_errors,
        ),
    }


KERNELS = (
    *("column ranges", "linear codes", "linear values", "geolog codes", "geolog values"),
    *("LUT probe", "LUT codes", "LUT values", "delta filter", "delta unfilter"),
    "covariance errors",
)


def versus_numpy(name):
    def prepare():
        ours, theirs = kernel_jobs()[name]
        return ours, {"NumPy": theirs}

    return harness.Comparison(f"encoding kernel: {name}", prepare)


COMPARISONS = (
    *(
        versus_luxar(f"encode {name}", functools.partial(encoding, name), target)
        for name, (_, _, _, target, _) in ARRAYS.items()
        if not name.startswith("CHOLESKY")
    ),
    versus_luxar("encode Cholesky split", lambda library: lambda: split(library), 8),
    versus_luxar("encode a repeat, as a reference", repeating),
    *(
        versus_luxar(f"encodes_as_lut, {name}", functools.partial(asking_for_lut, name), 100)
        for name in ("200-row LUT colour", "SDR COLOR")
    ),
    *(
        versus_luxar(f"decode {name}", functools.partial(decoding, name), target)
        for name, (_, _, _, _, target) in ARRAYS.items()
        if not name.startswith("gridded")
    ),
    *map(versus_numpy, KERNELS),
)


class EncodingRatios(harness.Ratios):
    comparisons = COMPARISONS


class EncodeAndDecode:
    params = (list(ARRAYS),)
    param_names = ("array",)

    def setup(self, name):
        self.stored = encode(lc.encoding, name)
        self.decoder = lc.encoding.ArrayDecoder()
        self.decoder.decode(self.stored)

    def time_encode(self, name):
        encode(lc.encoding, name)

    def time_decode(self, name):
        self.decoder.decode(self.stored)

    def peakmem_encode(self, name):
        encode(lc.encoding, name)

    def peakmem_decode(self, name):
        self.decoder.decode(self.stored)

    def track_extra_memory(self, name):
        """The most allocated while writing to a folder, over the input's size."""
        with tempfile.TemporaryDirectory() as folder:
            root = zarr.open_group(folder, mode="w")
            tracemalloc.start()
            encode(lc.encoding, name, root)
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        return peak / array(name).nbytes

    track_extra_memory.unit = "times the input"


class ErrorBounds:
    params = ([1e-1, 1e-3, 0.0],)
    param_names = ("max_rel_error",)

    def setup(self, bound):
        self.stored = encode(lc.encoding, "HDR COLOR", max_rel_error=bound)

    def time_encode(self, bound):
        encode(lc.encoding, "HDR COLOR", max_rel_error=bound)

    def track_stored_bytes(self, bound):
        return self.stored.nbytes_stored()

    track_stored_bytes.unit = "bytes"


class EncodingKernels:
    params = (list(KERNELS),)
    param_names = ("kernel",)

    def setup(self, name):
        self.job, _ = kernel_jobs()[name]
        self.job()

    def time_kernel(self, name):
        self.job()

    def peakmem_kernel(self, name):
        self.job()
