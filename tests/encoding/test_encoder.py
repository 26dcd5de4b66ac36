"""What the encoder takes, what it refuses, and the cases that luxar gets wrong."""

import warnings

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec, ZstdCodec

import leafcube as lc
from tests.encoding.helpers import decode, errors, round_trip

pytestmark = pytest.mark.kernels

RANDOM = np.random.default_rng(0)
UNIT = RANDOM.random((200, 3)).astype("float32")
WALK = RANDOM.normal(0, 0.1, (3000, 3)).cumsum(axis=0).astype("float32")
PALETTE = UNIT[RANDOM.integers(0, 9, 300)]


def custom(name, **options):
    return {"mode": "custom", "custom_encoder": name, **options}


def test_far_coordinates_decode_as_float64_within_half_a_step():
    points = 5e6 + 100 * UNIT.astype("f8")
    points[:, 2] = 5e6 + 0.3 * np.arange(200)  # a grid that float32 cannot tell from others
    _, decoded, _ = round_trip(points, "coordinate")
    assert decoded.dtype == "float64"
    assert abs(decoded - points).max() <= 100 / 131070


def test_precision_keeps_integers_that_float32_would_change():
    assert round_trip(np.array([16777217, 1]), "cholesky", "precision")[1].tolist() == [16777217, 1]
    assert round_trip(np.array([2**30, 1]), "cholesky", "precision")[0].encoding == "float32"
    assert round_trip(16777217, "cholesky", "precision", n_elements=1)[1].tolist() == [16777217]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("kind", ["positive_scalar", "cholesky_diag", "cholesky_offdiag"])
def test_the_largest_float_stays_finite(dtype, kind):
    largest = np.finfo(dtype).max
    data = np.array([0.001, 1, largest, -largest if "off" in kind else 0], dtype)
    assert errors(data, round_trip(data, kind)[1])[1][2:].max() < 1e-4


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ([1e39, 1.0], {"mode": "precision"}),
        ([1e39, 1.0], {}),
        ([300, 1], custom("uint8")),
        ([-1, 1], custom("uint64")),
        ([2.0**64, 1], custom("uint64")),
        ([7e4, 1], custom("float16")),
        (np.array([65504, 0], "f2"), custom("bounded_scalar_uint8", bounds=(65600, 1e5))),
    ],
)
def test_casts_that_overflow_are_errors(data, options):
    with pytest.raises(ValueError, match="overflow"):
        round_trip(np.array(data), "bounded_scalar", **options)


def test_the_widest_index_survives():
    data = np.array([2**64 - 1, 5], "uint64")
    assert round_trip(data, "index")[1].tolist() == data.tolist()
    assert round_trip(2**40, "index", n_elements=2)[1].tolist() == [2**40] * 2


@pytest.mark.parametrize("data", [np.full(40, 2.0), np.tile([0.0, 2.0], 20)])
def test_broadcasts_and_tables_skip_no_check(data):
    with pytest.raises(ValueError, match="outside the bounds"):
        round_trip(data, "bounded_scalar", bounds=(0, 1))
    with pytest.raises(ValueError, match="custom_encoder"):
        round_trip(data, "bounded_scalar", **custom("uint7"))


def test_a_bound_holds_its_own_float32_rounding():
    data = np.array([0.01, 0.05, 0.1], "float32")
    assert round_trip(data, "bounded_scalar", bounds=(0, 0.1))[1][2] == data[2]


@pytest.mark.parametrize("kind", ["coordinate", "cholesky_diag", "cholesky_offdiag"])
@pytest.mark.parametrize("shape", [(600,), (600, 1), (20, 10, 3), (2, 300), (5, 2, 4, 15)])
def test_per_channel_encodings_take_any_shape(kind, shape):
    data = UNIT.reshape(shape)
    np.testing.assert_allclose(round_trip(data, kind)[1], data, atol=0.003, strict=True)


def test_one_coordinate_is_repeated_n_elements_times():
    assert round_trip(UNIT[:1], "coordinate", n_elements=4)[1].tolist() == UNIT[[0] * 4].tolist()


def test_numpy_scalars_are_numbers():
    bounds, three = np.array([0, 1], "float32"), np.int64(3)
    stored = round_trip(UNIT, "bounded_scalar", bounds=bounds, chunks=(np.int32(50), three))[2]
    assert (stored.attrs["encoding"]["max"], stored.chunks) == (1.0, (50, 3))
    for number in (np.float32(0.5), np.array(0.5), np.float16(0.5)):
        assert round_trip(number, "positive_scalar", n_elements=three)[1].tolist() == [0.5] * 3


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "compressor",
    [
        *("auto", ZstdCodec(level=2), GzipCodec(), BloscCodec(cname="zstd")),
        *(numcodecs.Blosc(shuffle=-1), lc.encoding.WIDTH_AWARE_DEFAULT),
    ],
    ids=lambda compressor: type(compressor).__name__,
)
def test_every_kind_of_compressor_works_with_the_delta_filter(zarr_format, compressor):
    smooth = np.linspace(0, 50, 9000, dtype="f4").reshape(-1, 3) ** 2
    options = {"chunks": (1024, 3), "compressor": compressor, "zarr_format": zarr_format}
    report, decoded, stored = round_trip(smooth, "coordinate", **options)
    plain_report, plain, _ = round_trip(smooth, "coordinate")
    assert len(stored.filters) == len(stored.compressors) == 1
    np.testing.assert_array_equal(decoded, plain)
    assert report.stored_bytes == stored.nbytes_stored() < plain_report.stored_bytes


@pytest.mark.parametrize(
    ("data", "chunks", "expected"),
    [(PALETTE, 64, (64,)), (PALETTE, (64, 3), (64,)), (UNIT, 64, (64, 3)), (UNIT, (7, -1), (7, 3))],
)
def test_chunks(data, chunks, expected):
    assert round_trip(data, "color", color_mode="sdr", chunks=chunks)[2].chunks == expected


@pytest.mark.parametrize(
    ("data", "kind", "options", "error", "match"),
    [
        (UNIT, "colour", {}, ValueError, "semantic_type"),
        (UNIT, "cholesky", {"mode": "fast"}, ValueError, "mode"),
        (UNIT, "positive_scalar", {"positive_scalar_encoding": "ln"}, ValueError, "'log'"),
        (UNIT, "color", {"color_mode": "HDR"}, ValueError, "color_mode"),
        (UNIT, "bounded_scalar", {"bounds": (1, 0)}, ValueError, "rise"),
        (UNIT, "bounded_scalar", {"bounds": (0, np.inf)}, ValueError, "finite"),
        (UNIT, "bounded_scalar", {"bounds": 1}, ValueError, "minimum, maximum"),
        (UNIT, "cholesky", custom("bounded_scalar_uint8", bounds=(1, 1)), ValueError, "different"),
        (-UNIT, "cholesky", custom("log_scalar_uint8"), ValueError, "from 0 up"),
        (UNIT, "cholesky", custom("float16", max_abs_error=1), ValueError, "CUSTOM"),
        (UNIT, "cholesky", {"max_abs_error": -1}, ValueError, "max_abs_error"),
        (UNIT, "cholesky", {"max_rel_error": np.nan}, ValueError, "max_rel_error"),
        (UNIT, "cholesky", {"chunks": (0, 3)}, ValueError, "chunks"),
        (UNIT, "cholesky", {"chunks": (5,)}, ValueError, "chunks"),
        (UNIT, "cholesky", {"chunks": (10**10, 3)}, ValueError, "far larger"),
        (UNIT, "cholesky", {"compressor": "zstd"}, TypeError, "compressor"),
        (UNIT, "cholesky", {"compressor": numcodecs.LZ4()}, ValueError, "format 3"),
        (UNIT, "cholesky", {"compressor": Crc32cCodec(), "zarr_format": 2}, ValueError, "format 2"),
        (UNIT + 1j, "cholesky", {}, TypeError, "complex"),
        (np.ma.masked_less(UNIT, 0.5), "cholesky", {}, ValueError, "masked"),
        (np.array([[1, 2], [np.nan, 3]]), "cholesky", {}, ValueError, r"nan at \[1, 0\]"),
        (np.array(1.0), "cholesky", {}, ValueError, "n_elements"),
        ("1", "cholesky", {"n_elements": 1}, TypeError, "floats"),
        (1.5, "index", {"n_elements": 1}, ValueError, "integer"),
        (1e39, "cholesky", {"n_elements": 1}, ValueError, "overflow"),
        (1.0, "cholesky", {"n_elements": -1}, ValueError, "n_elements"),
        (1.0, "cholesky", {"n_elements": 2.0}, TypeError, "n_elements"),
        (1.0, "cholesky", {"n_elements": 10**12}, ValueError, "limit"),
        (UNIT[:1], "coordinate", {"n_elements": 10**12}, ValueError, "limit"),
    ],
)
def test_bad_arguments_name_their_cause(data, kind, options, error, match):
    with pytest.raises(error, match=match):
        round_trip(data, kind, **options)


@pytest.mark.parametrize("name", ["", "/", "../up", "zarr.json", "x/inside"])
def test_bad_names_leave_the_group_alone(name):
    root, encoder = zarr.group(), lc.encoding.ArrayEncoder()
    encoder.encode(UNIT, root, "x", "cholesky")
    with pytest.raises(ValueError, match="array"):
        encoder.encode(WALK, root, name, "cholesky")
    assert list(root) == ["x"]
    np.testing.assert_array_equal(decode(root), UNIT)


def layouts(data):
    unaligned = np.frombuffer(b"\0" + data.tobytes(), data.dtype, offset=1).reshape(data.shape)
    yield from (unaligned, np.asfortranarray(data), data[::-1].copy()[::-1], data.astype(">f4"))
    yield np.repeat(data, 2, axis=-1)[..., ::2]


@pytest.mark.parametrize(
    ("shape", "kind", "options"),
    [
        ((600_000, 3), "coordinate", {}),
        ((2, 300, 500), "cholesky_offdiag", {}),
        ((2, 140_000), "positive_scalar", {"max_rel_error": 0.1}),
        ((600_000, 3), "color", {"color_mode": "hdr"}),
    ],
)
def test_neither_layout_nor_threads_change_the_result(shape, kind, options, monkeypatch):
    data = np.random.default_rng(1).lognormal(size=shape).astype("float32")
    if kind == "color":
        data = data[np.arange(len(data)) ** 2 // 2**30]  # 336 colours, the last ones late
    monkeypatch.setenv("LEAFCUBE_THREADS", "1")
    expected_report, expected, _ = round_trip(data, kind, **options)
    assert expected_report.max_abs_error == errors(data, expected)[0].max()
    monkeypatch.setenv("LEAFCUBE_THREADS", "3")
    for variant in layouts(data):
        report, decoded, _ = round_trip(variant, kind, **options)
        assert report.max_abs_error == expected_report.max_abs_error
        assert np.array_equal(decoded, expected)


@pytest.mark.parametrize("distinct", [256, 257])
def test_a_table_counts_values_across_threads(distinct, monkeypatch):
    monkeypatch.setenv("LEAFCUBE_THREADS", "2")
    data = np.linspace(0, distinct, 2_000_000, endpoint=False).astype("int16") - 9
    assert lc.encoding.ArrayEncoder().encodes_as_lut(data, "bounded_scalar") is (distinct == 256)


def test_a_table_is_sorted_and_has_one_zero():
    rows = np.array([[1, 0.0], [0.5, 1], [1, -0.0], [0.5, 0.25]] * 5)
    stored = round_trip(rows, "color", color_mode="sdr")[2]
    assert stored.attrs["encoding"]["lut"] == [[0.5, 0.25], [0.5, 1], [1, 0]]
    assert stored[:4].tolist() == [2, 1, 2, 0]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_only_chunks_of_positive_zeros_are_left_out(zarr_format):
    data = np.array([0, 0, -0.0, 0, 0, 1, 0], "float32")
    _, decoded, stored = round_trip(
        data, "cholesky", "precision", chunks=2, zarr_format=zarr_format
    )
    assert (stored.nchunks_initialized, decoded.tobytes()) == (2, data.tobytes())
    assert stored[:].tolist() == data.tolist()


def test_the_store_shares_no_memory_with_the_input_or_the_result():
    data, root = UNIT.copy(), zarr.group()
    lc.encoding.ArrayEncoder().encode(data, root, "x", "cholesky")
    data[:] = 0
    decode(root)[:] = 0
    np.testing.assert_array_equal(decode(root), UNIT)


def test_a_warning_points_at_the_caller_and_precedes_the_write():
    root, encoder = zarr.group(), lc.encoding.ArrayEncoder()
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="extent"):
        encoder.encode(UNIT * 5000, root, "x", "coordinate")
    assert list(root) == []
    with pytest.warns(UserWarning, match="float32") as caught:
        encoder.encode(UNIT * 1e6, root, "x", "coordinate")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("offdiag", "options", "match"),
    [
        (UNIT[:100], {}, "as many rows"),
        (UNIT[:1], {}, "as many rows"),
        (UNIT[:, :2], {}, "shapes"),
        (UNIT * np.nan, {}, "finite"),
        (UNIT, {"mode": "custom"}, "CUSTOM"),
        (UNIT, {"diag_name": "a", "offdiag_name": "/a"}, "each other"),
        (UNIT, {"chunks_offdiag": (1, 2, 3)}, "chunks"),
    ],
)
def test_a_refused_split_writes_neither_half(offdiag, options, match):
    root = zarr.group()
    with pytest.raises(ValueError, match=match):
        lc.encoding.ArrayEncoder().encode_cholesky_split(root, UNIT, offdiag, 3, **options)
    assert list(root) == []


@pytest.mark.parametrize("ndim", [1, 2, 5])
def test_the_certificate_is_the_covariances_95th_percentile(ndim):
    random, root = np.random.default_rng(ndim), zarr.group()
    diag, offdiag = (
        random.normal(3, 1, (500, ndim)),
        random.normal(size=(500, ndim**2 // 2 - ndim // 2)),
    )
    lc.encoding.ArrayEncoder().encode_cholesky_split(
        root, diag, offdiag, ndim, diag_name="d", offdiag_name="o"
    )

    def covariances(diag, offdiag):
        factors = np.eye(ndim) * np.maximum(diag, 0)[:, None]
        factors[:, *np.tril_indices(ndim, -1)] = offdiag
        return factors @ factors.mT

    old = covariances(diag, offdiag)
    new = covariances(decode(root, "d"), decode(root, "o") if ndim > 1 else offdiag)
    moved = np.linalg.norm(new - old, axis=(1, 2)) / (np.linalg.norm(old, axis=(1, 2)) + 1e-30)
    value = root["d"].attrs["encoding"]["certificate"]["value"]
    assert value == pytest.approx(np.percentile(moved, 95), rel=1e-3)


def test_a_split_of_one_factor_is_broadcast():
    root = zarr.group()
    lc.encoding.ArrayEncoder().encode_cholesky_split(root, UNIT[:1], UNIT[1:2], 3, n_elements=5)
    np.testing.assert_array_equal(decode(root, "cholesky_factors_offdiag"), UNIT[[1] * 5])


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([0, 1, 2, 7, 8, 9], (1.0, 6)),
        ([0, 2, 5], None),
        ((np.arange(100) / 10).astype("f4"), (0.100000000002, 100)),
        (np.arange(65536), (1.0, 65536)),
        (np.arange(65537), None),
        (np.r_[np.arange(5000), 0.3], None),
        ([4, 4], None),
    ],
)
def test_gridded_axis_step(column, expected):
    low, extent = np.min(column), np.ptp(column)
    assert lc.encoding.gridded_axis_step(column, low, extent, 65535.0) == expected


def test_slack_queries_refuse_custom_mode():
    encoder = lc.encoding.ArrayEncoder()
    for query in (encoder.coordinate_round_trip_slack, encoder.positive_scalar_round_trip_slack):
        with pytest.raises(ValueError, match="CUSTOM"):
            query(UNIT, "custom")
