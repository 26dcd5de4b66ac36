"""luxar itself reads what leafcube writes, and the reverse, on seeded random input."""

import contextlib
import io
import subprocess
import sys

import numcodecs
import numpy as np
import pytest
import zarr

import leafcube as lc
from tests.encoding.helpers import decode, round_trip
from tests.support import needs

luxar = needs.peer("luxar.encoding")
pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("ignore::UserWarning")]


def sparse(random, values):
    return values * (random.random(values.shape) > 0.2)


DRAWS = [
    ("coordinate", {}, lambda r, n: r.uniform(-90, 400, (n, 3))),
    ("coordinate", {}, lambda r, n: r.integers(0, 900, (n, 2)) * 0.25 - 7),
    ("coordinate", {}, lambda r, n: r.normal(0, 3e4, (n, 4))),
    ("color", {"color_mode": "sdr"}, lambda r, n: r.random((n, 3))),
    ("color", {"color_mode": "hdr"}, lambda r, n: sparse(r, r.lognormal(0, 3, (n, 4)))),
    ("color", {"color_mode": "sdr"}, lambda r, n: r.random((90, 3))[r.integers(0, 90, n)]),
    ("bounded_scalar", {}, lambda r, n: r.normal(0, 1, n)),
    ("bounded_scalar", {"bounds": (-1, 4.5)}, lambda r, n: r.uniform(1, 3, (n, 2))),
    ("positive_scalar", {}, lambda r, n: sparse(r, r.lognormal(0, r.uniform(0.2, 5), n))),
    ("positive_scalar", {"positive_scalar_encoding": "log"}, lambda r, n: r.random((n, 2, 3))),
    ("positive_scalar", {}, lambda r, n: r.integers(0, 200, n) / 7),
    ("cholesky_diag", {}, lambda r, n: sparse(r, r.normal(2, 1, (n, 3)))),
    ("cholesky_offdiag", {}, lambda r, n: sparse(r, r.normal(0, 5, (n, 6)))),
    ("cholesky_offdiag", {}, lambda r, n: sparse(r, -r.random((n, 1)))),
]


def luxar_writes(data, kind, mode, zarr_format, **options):
    root = zarr.group(zarr_format=zarr_format)
    with contextlib.redirect_stdout(io.StringIO()):
        luxar.ArrayEncoder().encode(data, root, "x", luxar.SemanticType(kind), mode, **options)
    return root


def assert_identical(ours, theirs):
    np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_interchangeable(data, kind, mode, zarr_format=3, **options):
    _, decoded, ours = round_trip(data, kind, mode, zarr_format=zarr_format, **options)
    root = luxar_writes(data, kind, mode, zarr_format, **options)
    assert ours.metadata.to_dict() == root["x"].metadata.to_dict()
    assert_identical(ours[...], root["x"][...])
    assert_identical(luxar.ArrayDecoder().decode(ours), decoded)
    assert_identical(decode(root), decoded)


@pytest.mark.parametrize("mode", ["auto", "memory", "precision"])
@pytest.mark.parametrize("number", range(len(DRAWS)))
def test_both_write_the_same_array(number, mode):
    kind, options, draw = DRAWS[number]
    random = np.random.default_rng([number, len(mode)])
    for dtype, zarr_format in (("float32", 3), ("float64", 2), (">f4", 3)):
        data = draw(random, int(random.integers(2, 3000))).astype(dtype)
        assert_interchangeable(data, kind, mode, zarr_format, **options)


@pytest.mark.parametrize("number", [0, 1, 4, 5, 8, 12])
def test_large_arrays_agree_through_tables_and_threads(number):
    kind, options, draw = DRAWS[number]
    data = draw(np.random.default_rng(number), 140_000).astype("float32")
    assert_interchangeable(data, kind, "auto", **options)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64", "float16"])
@pytest.mark.parametrize("kind", ["positive_scalar", "bounded_scalar", "cholesky_offdiag"])
def test_other_input_types(dtype, kind):
    data = np.random.default_rng(1).integers(0, 250, (150, 2)).astype(dtype)
    assert_interchangeable(data, kind, "auto")


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("compressor", [numcodecs.Zstd(3), numcodecs.GZip(4), numcodecs.Blosc()])
def test_compressors_and_the_delta_filter(zarr_format, compressor):
    walk = np.random.default_rng(2).normal(0, 0.1, (5000, 3)).cumsum(axis=0).astype("float32")
    options = {"chunks": (2048, 3), "compressor": compressor}
    assert_interchangeable(walk, "coordinate", "auto", zarr_format, **options)


@pytest.mark.parametrize(("rows", "ndim", "spread"), [(900, 2, 0.3), (900, 4, 4), (270_000, 2, 1)])
def test_the_cholesky_split(rows, ndim, spread):
    random = np.random.default_rng(rows + ndim)
    diag = random.lognormal(0, spread, (rows, ndim)).astype("float32")
    offdiag = (random.normal(0, 0.4, (rows, ndim * (ndim - 1) // 2)) * diag[:, :1]).astype("f4")
    ours, theirs = zarr.group(), zarr.group()
    lc.encoding.ArrayEncoder().encode_cholesky_split(ours, diag, offdiag, ndim)
    luxar.ArrayEncoder().encode_cholesky_split(theirs, diag, offdiag, ndim)
    for name in ("cholesky_factors_diag", "cholesky_factors_offdiag"):
        assert ours[name].attrs["encoding"] == theirs[name].attrs["encoding"]
        assert_identical(ours[name][...], theirs[name][...])


def beyond_luxar():
    """Yield arrays that luxar's own encoder never writes: arguments, and the expected name."""
    random = np.random.default_rng(3)
    cube, scales = random.random((40, 9, 4)), np.array([1e-3, 1, 1e3, 1e6])
    counts = random.integers(-100, 100, (90, 4))
    yield (5e6 + 100 * cube[:, 0], "coordinate"), {}, "linear_perchannel_u16"
    yield (cube, "coordinate"), {}, "linear_perchannel_u16"
    yield (cube.ravel(), "cholesky_diag"), {}, "log_perchannel_u8"
    yield (cube - 0.5, "cholesky_offdiag"), {}, "signed_log_perchannel_u8"
    yield (np.array([16777217, 3]), "bounded_scalar", "precision"), {}, "none"
    yield (7, "index"), {"n_elements": 4}, "broadcasted"
    yield (np.array([1, np.finfo("f4").max], "f4"), "positive_scalar"), {}, "geolog_scalar_uint16"
    yield (cube + scales, "bounded_scalar"), {"max_abs_error": 0.002}, "linear_perchannel_u8"
    wide = np.exp(4 * cube) * scales
    yield (wide, "positive_scalar"), {"max_rel_error": 0.01}, "geolog_perchannel_u8"
    yield (counts, "bounded_scalar"), {"max_abs_error": 0}, "bounded_scalar_uint8"
    apart = counts + 10**6 * np.arange(4)
    exactly = {"max_abs_error": 0, "allow_lut": False}
    yield (apart, "bounded_scalar"), exactly, "linear_perchannel_u8"
    few = random.normal(size=300)[random.integers(0, 300, (9000, 2))]
    yield (few, "bounded_scalar"), {"max_abs_error": 0}, "lut_uint16"


@pytest.mark.parametrize(("arguments", "options", "name"), list(beyond_luxar()))
def test_luxar_reads_what_only_leafcube_writes(arguments, options, name):
    report, decoded, stored = round_trip(*arguments, **options)
    assert report.encoding == name
    assert_identical(luxar.ArrayDecoder().decode(stored), decoded)


def test_references_are_read_both_ways():
    data = np.random.default_rng(4).random(500)
    for library in (luxar, lc.encoding):
        root, encoder = zarr.group(), library.ArrayEncoder()
        for name in ("a/first", "b"):
            encoder.encode(data, root, name, library.SemanticType.POSITIVE_SCALAR)
        assert root["b"].attrs["encoding"]["name"] == "array_ref"
        assert_identical(luxar.ArrayDecoder().decode(root["b"], root), decode(root, "a/first"))
        assert_identical(decode(root, "b"), decode(root, "a/first"))


def test_two_providers_of_the_filter_cause_no_warning():
    script = (
        "import sys, zarr, luxar.encoding\n"
        "for store in sys.argv[1:]: print(zarr.open_array(store, mode='r')[:].shape)"
    )
    stores = [needs.data("encodings", f"v{number}.zarr", "delta_rgb") for number in (3, 2)]
    command = [sys.executable, "-W", "error::UserWarning", "-c", script, *stores]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("(1000, 3)\n" * 2, "")
