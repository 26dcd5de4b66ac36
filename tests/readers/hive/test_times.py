"""Each centroid keeps its own time, whatever is done to its batch."""

import numpy as np
import pytest

import leafcube as lc
from leafcube.formats.hive import time_words
from leafcube.readers.hive.batch import Needs
from leafcube.readers.hive.opening import open_catalog
from leafcube.readers.hive.scan import Scan
from leafcube.tdigest.batch import Digests

START, POINTS = np.datetime64("2020-12-01", "s"), 600


def when(heights, weights):
    """A point's time follows from its height and weight."""
    return START + (np.rint(heights) * 86400 + weights).astype("m8[s]")


def assert_timed(digests, ground=0):
    means, weights = digests.centroids
    times = time_words.from_internal(time_words.bounds(digests.centroid_times)[0])
    np.testing.assert_array_equal(times, when(means + ground, weights))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    rng, root = np.random.default_rng(0), tmp_path_factory.mktemp("times") / "hive"
    lon, lat = rng.uniform(0, 0.001, (2, POINTS)) + np.array([[-76.56], [38.89]])
    z, weights = rng.integers(0, 60, POINTS).astype(float), rng.integers(1, 4, POINTS)
    options = {"schedule": "yearly", "times": when(z, weights), "weights": weights}
    lc.write_hive(root, lon, lat, z, field="timed", **options)
    lc.build_overviews(root)
    return root


@pytest.mark.parametrize(("order", "halo"), [(None, 0), (None, 30), (16, 0)])
def test_a_scan_gives_each_centroid_its_time(root, order, halo):
    catalog = open_catalog(root, window="all")
    selection, needs = catalog.select(order=order), Needs(halo, times=True)
    catalog = catalog.narrowed(selection, None, order)
    batches = list(Scan.of_hive(catalog, "timed", selection, needs).map(lambda batch: batch))
    assert sum(len(batch.digests.centroid_times) for batch in batches) == POINTS
    for batch in batches:
        assert_timed(batch.digests)
        assert_timed(batch.around)
    plain = Scan.of_hive(catalog.narrowed(selection, None, order), "timed", selection)
    assert all(plain.map(lambda batch: batch.digests.times is None))


def test_times_follow_their_centroids(root):
    scan = Scan.of_hive(open_catalog(root, window="all"), "timed", needs=Needs(times=True))
    whole = Digests.joined(list(scan.map(lambda batch: batch.digests)))
    odd, rest = np.arange(len(whole)) % 2 == 1, whole.part(3, len(whole))
    for digests in (rest, whole.picked(odd), rest.select_rows(rest.centroids[0] > 20)):
        assert_timed(digests)
    assert_timed(rest.above(np.full(len(rest), 5.0)), ground=5)
    parts = [rest, whole.take(odd)]
    assert_timed(pooled := Digests.pooled(parts))
    for part in parts:
        part.times = None
    np.testing.assert_array_equal(pooled.centroids, Digests.pooled(parts).centroids)

    merged = pooled.compressed(3)
    assert len(merged.centroid_times) == merged.sizes.sum() < pooled.sizes.sum()
    spans = [time_words.join_runs(each.times, each.offsets) for each in (merged, pooled)]
    np.testing.assert_array_equal(*spans)


def test_a_field_without_times_gives_zeros(tmp_path):
    lc.write_hive(tmp_path, [-76.56] * 2, [38.89] * 2, [1.0, 2.0], field="z")
    scan = Scan.of_hive(open_catalog(tmp_path), "z", needs=Needs(times=True))
    (times,) = scan.map(lambda batch: batch.digests.centroid_times)
    assert times.tolist() == [0, 0]
