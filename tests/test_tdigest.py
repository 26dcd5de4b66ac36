import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leafcube as lc
from leafcube.tdigest.batch import Digests
from tests.support import needs
from tests.support.leaves import random_digest

pytestmark = pytest.mark.kernels

EXAMPLE = np.array([(10, 1), (11, 2), (13, 4), (14, 1)], np.float32)
seeds = st.integers(0, 2**32)
WINDOWS = [(0.0, 0.5, 128), (19.5, 0.5, 3), (17.3, 0.1, 70), (20.0, 1 / 3, 1), (90.0, 1.0, 4)]


def digest_from(seed):
    rng = np.random.default_rng(seed)
    return random_digest(rng, whole_weights=rng.random() < 0.5)


def same_bits(ours, theirs):
    return np.asarray(ours).tobytes() == np.asarray(theirs).tobytes()


def numpy_cdf(digest, x):
    means, weights = np.ascontiguousarray(digest.T, np.float64)
    if len(means) == 1:
        return np.where(x >= means[0], weights[0], 0.0)
    return np.interp(x, means, np.cumsum(weights) - weights / 2, left=0.0, right=weights.sum())


def test_the_worked_example_of_the_format():
    assert lc.tdigest.quantile(EXAMPLE, [0, 0.05, 0.5, 0.95]) == pytest.approx(
        [10, 9.525, 12.25, 14]
    )
    assert lc.tdigest.cdf(EXAMPLE, [9, 10, 10.5, 12, 14, 14.5]).tolist() == [
        0,
        0.5,
        1.25,
        3.5,
        7.5,
        8,
    ]
    merged = lc.tdigest.merge([EXAMPLE, [(10.5, 1), (12, 3)]], 4)
    assert same_bits(merged, np.float32([(10, 1), (10.833333, 3), (12, 3), (13, 4), (14, 1)]))
    assert lc.chunk_z_range([EXAMPLE], n_bins=32, resolution=1, fit="collapse_bins") == (9, 8, 1)


@given(seeds)
def test_cdf_and_raster_equal_numpy_interpolation(seed):
    digest = digest_from(seed)
    x = np.concatenate([digest[:, 0], np.linspace(-20, 60, 161), [np.nan, np.inf, -np.inf]])
    np.testing.assert_array_equal(lc.tdigest.cdf(digest, x), numpy_cdf(digest, x))
    for z0, dz, bins in WINDOWS:
        expected = np.maximum(np.diff(numpy_cdf(digest, z0 + dz * np.arange(bins + 1))), 0)
        assert same_bits(lc.rasterize_cell(digest, z0, dz, bins), expected)


@given(seeds)
def test_histogram_puts_whole_weights_in_the_bin_of_their_mean(seed):
    digest = digest_from(seed)
    for z0, dz, bins in WINDOWS:
        place = np.searchsorted(z0 + dz * np.arange(bins + 1), digest[:, 0], side="right")
        expected = np.bincount(place, digest[:, 1], bins + 2)[1:-1].astype(float)
        assert same_bits(lc.rasterize_cell(digest, z0, dz, bins, binning="histogram"), expected)


@pytest.mark.parametrize("binning", ["cdf", "histogram"])
@pytest.mark.parametrize(("z0", "dz"), [(0.1, 0.1), (-0.7, 0.3), (1e9, 3e-8), (0.0, 5e-324)])
def test_means_within_a_rounding_of_an_edge_fall_on_its_true_side(z0, dz, binning):
    edges = z0 + dz * np.arange(201)
    means = np.unique([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
    means = means[np.diff(means, prepend=-np.inf) > 1e-300]
    digest = np.stack([means, np.arange(1.0, len(means) + 1)], 1)
    if binning == "cdf":
        expected = np.maximum(np.diff(numpy_cdf(digest, edges)), 0)
    else:
        expected = np.bincount(np.searchsorted(edges, means, side="right"), digest[:, 1], 202)[1:-1]
    assert same_bits(lc.rasterize_cell(digest, z0, dz, 200, binning=binning), expected)


@pytest.mark.parametrize("binning", ["cdf", "histogram"])
@pytest.mark.parametrize(
    ("z0", "dz"), [(-20.0, 0.5), (-64.0, 16.0), (-20.25, 0.5), (2.0**24, 0.25)]
)
def test_float32_means_beside_the_edges_of_round_bins(z0, dz, binning):
    edges = z0 + dz * np.arange(201)
    near = [np.nextafter(edges.astype("f4"), np.float32(way)) for way in (-np.inf, np.inf)]
    means = np.unique(np.concatenate([edges, *near, [-3e38, 3e38]]).astype("f4"))
    digest = np.stack([means, np.arange(1, len(means) + 1, dtype="f4")], 1)
    if binning == "cdf":
        expected = np.maximum(np.diff(numpy_cdf(digest, edges)), 0)
    else:
        expected = np.bincount(np.searchsorted(edges, means, side="right"), digest[:, 1], 202)[1:-1]
    assert same_bits(lc.rasterize_cell(digest, z0, dz, 200, binning=binning), expected)


@pytest.mark.parametrize("size", [7, 8, 127, 128, 129, 257, 1000, 4097, 70_001])
def test_the_total_is_numpys_pairwise_sum(size):
    weights = (10 ** np.random.default_rng(size).uniform(-12, 3, size)).astype(np.float32)
    digest = np.stack([np.arange(size, dtype=np.float32), weights], 1)
    assert lc.tdigest.cdf(digest, np.inf) == weights.astype(np.float64).sum()


@given(seeds, st.sampled_from([np.float32, np.float64]))
def test_quantiles_rasters_and_windows_equal_moczarr(seed, dtype):
    theirs, hhdc = needs.peer("moczarr.tdigest"), needs.peer("moczarr.hhdc")
    digest = digest_from(seed).astype(dtype) * dtype(1.1 if dtype is np.float64 else 1)
    q = [0, 0.02, 0.05, 1 / 3, 0.5, 0.95, 1]
    assert same_bits(
        lc.tdigest.quantile(digest, q), [theirs.quantile_from_tdigest(digest, one) for one in q]
    )
    assert same_bits(lc.rasterize_cell(digest, 3, 0.3, 99), hhdc.rasterize_cell(digest, 3, 0.3, 99))
    digests = [digest, np.empty((0, 2), dtype), digest_from(seed + 1)]
    rule = {"n_bins": 16, "resolution": 0.3, "bottom": 0.1, "top": 0.9, "fit": "degrade_resolution"}
    assert lc.chunk_z_range(digests, **rule) == hhdc.chunk_z_range(digests, **rule)


@given(seeds, st.integers(0, 5), st.sampled_from([1, 4, 16, 512]))
def test_merge_equals_moczarr(seed, count, delta):
    digests = [np.empty((0, 2), np.float32), *(digest_from(seed + i) for i in range(count))]
    expected = needs.peer("moczarr.tdigest").merge_tdigests_kway(digests, delta=delta)
    np.testing.assert_array_equal(lc.tdigest.merge(digests, delta), expected, strict=True)


@given(seeds)
def test_clamped_quantiles_stay_in_range_and_never_fall(seed):
    digest = digest_from(seed)
    heights = lc.tdigest.quantile(digest, np.linspace(0, 1, 401), clamp=True)
    assert (np.diff(heights) >= 0).all()
    assert digest[0, 0] <= heights[0] <= heights[-1] <= digest[-1, 0]


def test_clamping_mends_the_reference_rules_worst_cases():
    assert lc.tdigest.quantile([(0, 1), (100, 1.1)], 0.05) == pytest.approx(-422.5)
    assert lc.tdigest.quantile([(0, 1), (100, 1.1)], 0.05, clamp=True) == 50
    assert lc.tdigest.quantile([(1, 0.5), (2, 1e-20)], [0, 1], clamp=True).tolist() == [2, 2]


def test_build_keeps_few_values_and_summarises_many():
    values = np.random.default_rng(3).normal(size=50_000)
    few = lc.tdigest.build(values[:100])
    assert same_bits(few, np.float32(np.stack([np.sort(values[:100]), np.ones(100)], 1)))
    many, q = lc.tdigest.build(values, delta=128), [0.01, 0.25, 0.5, 0.98]
    assert len(many) <= 140
    assert many[:, 1].sum() == len(values)
    assert lc.tdigest.quantile(many, q) == pytest.approx(np.quantile(values, q), abs=0.02)


def test_collapse_bins_never_cuts_off_data():
    rule = {"n_bins": 100, "resolution": 0.5, "bottom": 0, "top": 1, "fit": "collapse_bins"}
    assert lc.chunk_z_range([[(0, 1), (40, 1)]], **rule) == (0, 100, 0.5)
    assert lc.chunk_z_range([[(0, 1), (32, 1)]], **rule) == (0, 64, 0.5)


def test_empty_digests():
    empty = np.empty((0, 2), np.float32)
    assert np.isnan(lc.tdigest.quantile(empty, 0.5))
    assert np.isnan(lc.tdigest.cdf(empty, [1.0, 2.0])).all()
    assert lc.rasterize_cell(empty, 0, 1, 3).tolist() == [0, 0, 0]
    assert lc.tdigest.merge([]).shape == lc.tdigest.build([]).shape == (0, 2)
    with pytest.raises(ValueError, match="no non-empty digest"):
        lc.chunk_z_range([empty])


def test_awkward_layouts_read_alike_and_are_left_alone():
    awkward = np.asfortranarray(EXAMPLE.astype(">f4"))
    assert lc.tdigest.quantile(awkward, 0.5) == 12.25
    assert same_bits(lc.tdigest.merge([awkward, awkward]), lc.tdigest.merge([EXAMPLE, EXAMPLE]))
    assert np.array_equal(awkward, EXAMPLE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lc.tdigest.quantile(EXAMPLE, 95), "q must be in 0..1"),
        (lambda: lc.tdigest.quantile(EXAMPLE, np.nan), "q must be in 0..1"),
        (lambda: lc.tdigest.quantile([1.0, 2.0], 0.5), r"\(n, 2\)"),
        (lambda: lc.tdigest.cdf(EXAMPLE[::-1], 0), "not sorted"),
        (lambda: lc.rasterize_cell([(np.nan, 1)], 0, 1, 4), "mean 0 is nan"),
        (lambda: lc.rasterize_cell(EXAMPLE, 0, 0, 4), "resolution"),
        (lambda: lc.rasterize_cell(EXAMPLE, 0, 1, 0), "n_bins"),
        (lambda: lc.tdigest.merge([EXAMPLE, [(1, 0)]]), "weights must be positive"),
        (lambda: lc.tdigest.merge([[(1, -1)]]), "weights must be positive"),
        (lambda: lc.tdigest.merge([EXAMPLE], 0), "delta"),
        (lambda: lc.tdigest.build([1e39]), "float32"),
        (lambda: lc.tdigest.build([1, 2], [1]), "shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("total", [1, 2, 5, 10_000])
def test_a_waveforms_quantiles_do_not_depend_on_its_unit(total):
    digest = np.array([(0, 1), (10, 2), (20, 1)]) * [1, total / 4]
    heights = lc.tdigest.quantile(digest, [0.125, 0.3125, 0.5], clamp=True, weights="flux")
    assert heights.tolist() == pytest.approx([0, 5, 10])


@pytest.mark.parametrize("has_times", [False, True])
@pytest.mark.parametrize(("levels", "lightest"), [(900, 1), (3, 1), (900, 2.0**-40)])
def test_equal_means_are_put_in_order_of_weight(levels, lightest, has_times):
    rng = np.random.default_rng(0)
    means = np.sort(rng.integers(1, 1 + levels, (9, 200)))
    pairs = np.float32([means, rng.choice([lightest, 1.1, 2, 7.3], means.shape)]).transpose(1, 2, 0)
    digests = Digests.from_arrays(pairs)
    digests.times = np.arange(means.size, dtype=np.uint64) if has_times else None
    order = np.lexsort((pairs[..., 1], pairs[..., 0]))
    expected = Digests.from_arrays(np.take_along_axis(pairs, order[..., None], 1))
    found = digests.with_sorted_ties()
    for name in ("means", "weights", "running", "totals"):
        assert getattr(found, name).tobytes() == getattr(expected, name).tobytes()
    assert not has_times or (found.times.reshape(means.shape) % 200).tolist() == order.tolist()
    assert digests.weights.tobytes() == pairs[..., 1].tobytes()
