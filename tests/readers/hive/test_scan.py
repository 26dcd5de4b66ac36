"""Halos, and what a scan costs in requests."""

import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leafcube as lc
from leafcube import cells as ranges
from leafcube.readers.hive import decoding, visit
from leafcube.readers.hive.batch import Needs
from leafcube.readers.hive.scan import Scan
from tests.support.webserver import WebServer

pytestmark = pytest.mark.kernels

FIELD = "h_tdigest"


def on_sphere(cells, order):
    words = lc.morton.from_nested(cells, order)
    lon, lat = np.radians(lc.morton.to_lonlat(words, latitude="geodetic-spherical"))
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], 1)


def metres_between(first, second):
    return 6_371_007 * np.arccos(np.clip(first @ second.T, -1, 1))


@given(
    st.integers(0, 11),
    *[st.sampled_from([0, 1, 2, 7, 15, 16, 29, 30, 31])] * 2,
    st.floats(0.5, 12),
)
def test_a_dilation_holds_every_cell_within_its_distance(base, row, col, cells_wide):
    cell, metres = base * 4**5 + lc.rowcol_to_rank(row, col, 5), cells_wide * ranges.cell_size(5)
    every = np.arange(12 * 4**5)
    distances = metres_between(on_sphere(np.array([cell]), 5), on_sphere(every, 5))[0]
    held = ranges.overlaps(
        ranges.dilated(np.array([[cell, cell + 1]]), 5, metres), every, every + 1
    )
    assert held[distances <= metres].all()
    assert distances[held].max() < 12 * metres


@pytest.fixture(scope="module")
def plot(tmp_path_factory):
    rng, root = np.random.default_rng(3), tmp_path_factory.mktemp("plot")
    lon, lat = rng.uniform(-0.012, 0.012, (2, 3000)) + np.c_[[45, 0]]  # where base cells meet
    lc.write_hive(root, lon, lat, rng.uniform(0, 30, 3000), orders=(13, 15, 17))
    return root


@pytest.mark.parametrize("bbox", [None, (44.999, -0.002, 45.003, 0.001)])
def test_a_halo_crosses_chunks_leaves_and_the_area_and_each_chunk_is_read_once(plot, bbox):
    whole = list(Scan.of_hive(lc.open_hive(plot)._catalog, FIELD).map(lambda batch: batch.digests))
    cells = np.concatenate([digests.cells for digests in whole])
    totals = np.concatenate([digests.totals for digests in whole])
    with WebServer(plot) as server:
        catalog = lc.open_hive(server.url)._catalog
        plain = Scan.of_hive(catalog, FIELD, catalog.select(bbox)).map(lambda batch: batch.cells)
        wanted = np.concatenate(list(plain))
        server.requests.clear()
        batches = list(
            Scan.of_hive(catalog, FIELD, catalog.select(bbox), Needs(120)).map(lambda b: b)
        )
        sidecars = collections.Counter(k for k, _ in server.requests if k.endswith("coverage.moc"))
    assert set(sidecars.values()) == {1}
    assert np.array_equal(np.concatenate([batch.cells for batch in batches]), wanted)
    for batch in batches:
        near = metres_between(on_sphere(batch.cells, 17), on_sphere(cells, 17)).min(0) <= 120
        assert np.isin(cells[near], batch.around.cells).all()
        assert np.array_equal(batch.around.totals, totals[cells.searchsorted(batch.around.cells)])


def test_a_map_opens_each_leaf_once_however_many_there_are(tmp_path):
    words = lc.morton.from_nested(3 * 4**12 + 5000 * 256 + np.arange(70), 12)
    lc.write_hive(tmp_path, *lc.morton.to_lonlat(words), np.full(70, 5.0), orders=(12, 13, 14))
    with WebServer(tmp_path) as server:
        hive = lc.open_hive(server.url)
        for read in (hive.cube, hive.canopy):
            server.requests.clear()
            assert (read(FIELD, ground=0).mask == 2).sum() == 70
            assert sum(key.endswith("/coverage.moc") for key, _ in server.requests) == 70
            assert len(server.requests) <= 10 * 70 + 12  # the first leaf also speaks for the hive


def test_a_cell_too_large_to_hold_is_merged_as_it_is_read(plot, monkeypatch):
    exact = lc.open_hive(plot).select(order=3).quantiles(FIELD)
    for module, name in ((visit, "LARGEST_PIECE"), (decoding, "FETCH_BUDGET")):
        monkeypatch.setattr(module, name, 500)
    monkeypatch.setattr(decoding, "_MOST_CENTROIDS", 100)
    merged = lc.open_hive(plot).select(order=3).quantiles(FIELD)
    assert merged.total_weight.sum() == 3000
    assert np.allclose(merged.height, exact.height, atol=0.1, equal_nan=True)
