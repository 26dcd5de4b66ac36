"""A scan converts every height that it reads to the datum that was asked for."""

import pickle
import zipfile

import numpy as np
import pytest

import leafcube as lc
from leafcube.geo.vertical import Shift
from leafcube.readers.hive.batch import Needs
from leafcube.readers.hive.opening import open_catalog
from leafcube.readers.hive.scan import Scan
from leafcube.tdigest.batch import Digests
from tests.support import needs

ELLIPSOID, GEOID = "WGS84 ellipsoid", "EGM96"
LON, LAT = np.array([-76.56, -76.5601, -75.0]), np.array([38.89, 38.8901, 40.0])
Z = np.array([10.0, 20.0, 30.0])
pytestmark = pytest.mark.usefixtures("geoids")


def converted(root, target=GEOID, **how):
    return lc.Hive(open_catalog(root, **how).changed(datum=target))


def means(scan, part=lambda batch: batch.digests):
    return np.sort(Digests.joined(list(scan.map(part))).centroids[0])


@pytest.fixture
def root(tmp_path, geoids):
    root, above = tmp_path / "hive", Z + Shift.between(ELLIPSOID, GEOID)(LON, LAT)
    lc.write_hive(root, LON, LAT, Z, field="a", vertical_datum=ELLIPSOID)
    lc.write_hive(root, LON, LAT, above, field="b", vertical_datum=GEOID)
    lc.write_hive(root, LON, LAT, Z, field="unknown")
    return root


def test_digests_halos_and_other_fields(root):
    catalog = pickle.loads(pickle.dumps(converted(root)._catalog))
    expected = means(Scan.of_hive(open_catalog(root), "b"))
    assert (expected - Z > 30).all()
    scan = Scan.of_hive(catalog, "a", needs=Needs(30, fields=("b",)))
    assert scan.datum == catalog.schema.fields["a"].datum == GEOID
    for part in (lambda b: b.digests, lambda b: b.around, lambda b: b.fields["b"]):
        np.testing.assert_allclose(np.unique(means(scan, part)), expected, atol=0.002)
    both = means(Scan.of_hive(catalog, ["a", "b"]))
    np.testing.assert_allclose(both, expected.repeat(2), atol=0.002)
    np.testing.assert_allclose(means(scan.in_datum(ELLIPSOID)), Z)


def test_another_field_is_taken_to_the_datum_of_the_one_that_is_measured(root):
    scan = Scan.of_hive(open_catalog(root), "a", needs=Needs(fields=("b",)))
    np.testing.assert_allclose(means(scan, lambda batch: batch.fields["b"]), Z, atol=0.002)
    with pytest.raises(ValueError, match="cannot be pooled; call to_datum"):
        lc.open_hive(root).quantiles(["a", "b"])
    with pytest.raises(ValueError, match=r"unknown of .* cannot be converted to EGM96"):
        converted(root).quantiles("unknown")


def test_tensors_and_pooled_cells(root):
    for ours, stored in zip(
        converted(root).read_tensors("a"), lc.open_hive(root).read_tensors("b"), strict=True
    ):
        assert ours.window == stored.window
        np.testing.assert_array_equal(ours.tensor, stored.tensor)
    lc.build_overviews(root)
    expected = means(Scan.of_hive(open_catalog(root), "b"))
    for order in (16, 13, 4):
        coarse = converted(root).select(order=order)._catalog
        np.testing.assert_allclose(means(Scan.of_hive(coarse, "a")), expected, atol=0.03)


def test_dense_heights_move_and_other_values_do_not(tmp_path):
    zipfile.ZipFile(needs.data("hive", "pipeline", "pyramid_hive.zip")).extractall(tmp_path)
    root, names = tmp_path / "pyramid_hive", ["h_min", "h_mean", "count"]
    manifest = root / "morton_hive.json"
    manifest.write_text(manifest.read_text().replace("SYNTHETIC", "ATL03"))
    before, after = (h.cell_metrics(None, names) for h in (lc.open_hive(root), converted(root)))
    shift = Shift.between(ELLIPSOID, GEOID)(before["lon"], before["lat"])
    for name, change in zip(names, (shift, shift, 0), strict=True):
        np.testing.assert_allclose(after[name] - before[name], change, atol=0.001)
