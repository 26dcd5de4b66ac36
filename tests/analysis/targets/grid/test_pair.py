import json
import warnings

import numpy as np
import pytest

import leafcube as lc
from tests.analysis.targets.grid import scenes
from tests.analysis.targets.grid.scenes import FIELD, PLACES, naive_cube, write
from tests.support import needs
from tests.support.leaves import drop_checksums
from tests.support.webserver import WebServer

pytestmark = pytest.mark.kernels
HERE = PLACES["north seam"]


@pytest.fixture(scope="module")
def sensors(tmp_path_factory):
    root = tmp_path_factory.mktemp("sensors")
    fine, (lon, lat, z) = scenes.cloud(HERE, 700, 2000), scenes.cloud(HERE, 300, 2500, seed=1)
    coarse = lon, lat, z + 30
    write(root / "fine", *fine, orders=(10, 15, 17))
    write(root / "coarse", *coarse, orders=(9, 12, 15))
    return root, fine, coarse


def both(root):
    return lc.open_hive(root / "fine"), lc.open_hive(root / "coarse")


def test_two_sensors_share_the_coarser_grid_and_one_axis(sensors):
    root, *points = sensors
    fine, coarse = both(root)
    result = lc.pair(fine, FIELD, coarse, FIELD, names=("atl03", "gedi"))
    assert result.cell_order == 15
    for name, own in zip(("atl03", "gedi"), points, strict=True):
        assert np.array_equal(result[f"weight_{name}"], naive_cube(result, *own))
        assert result[f"weight_{name}"].sum() == own[0].size
    shared = np.intersect1d(*(lc.morton.from_lonlat(lon, lat, 15) for lon, lat, _ in points))
    assert np.array_equal(np.sort(scenes.pixel_words(result)[result.mask == 2]), shared)
    assert np.array_equal(fine.intersection(coarse), shared)
    assert np.array_equal(coarse.intersection(fine), shared)
    mapped = lc.pair(coarse, FIELD, fine, FIELD, crs="auto", above_ground=True)
    assert (mapped.weight_a.sum(), mapped.weight_b.sum()) == (300, 700)


def test_an_area_selects_whole_coarse_cells(sensors):
    root, points, _ = sensors
    fine, coarse = both(root)
    bbox = (89.99, 59.99, 90.02, 60.003)
    x, y = lc.morton.to_lonlat(lc.morton.from_lonlat(*points[:2], 15))
    inside = (bbox[0] <= x) & (x <= bbox[2]) & (bbox[1] <= y) & (y <= bbox[3])
    result = lc.pair(fine, FIELD, coarse, FIELD, bbox=bbox)
    assert np.array_equal(result.weight_a, naive_cube(result, *(axis[inside] for axis in points)))
    shared = np.sort(scenes.pixel_words(result)[result.mask > 0])
    assert np.array_equal(fine.intersection(coarse, bbox=bbox), shared)


def test_cells_coarser_than_the_other_hives_chunks(sensors, tmp_path):
    root, points, other = sensors
    result = lc.pair(both(root)[0], FIELD, write(tmp_path, *other, orders=(8, 10, 12)), FIELD)
    assert np.array_equal(result.weight_a, naive_cube(result, *points))


def test_each_field_is_read_once_and_the_intersection_reads_none(sensors):
    with WebServer(sensors[0]) as server:
        fine, coarse = (lc.open_hive(f"{server.url}/{name}") for name in ("fine", "coarse"))
        assert fine.intersection(coarse).size
        assert not [key for key, _ in server.requests if FIELD in key]
        lc.pair(fine, FIELD, coarse, FIELD)
        sent = sum(size for key, size in server.requests if f"{FIELD}/c/" in key)
    stored = sum(path.stat().st_size for path in sensors[0].glob(f"**/{FIELD}/c/*"))
    assert 0 < sent <= stored


def assert_equal_to_moczarr(first, second, **options):
    moczarr = needs.peer("moczarr")
    ours = lc.open_hive(first), lc.open_hive(second)
    regions = moczarr.iter_occupancy_and(str(first), str(second), **options)
    cells = np.concatenate([np.empty(0, np.uint64), *(cells for _, cells in regions)])
    assert np.array_equal(ours[0].intersection(ours[1], **options), cells)
    compact = moczarr.occupancy_and(str(first), str(second), **options)
    assert np.array_equal(ours[0].intersection(ours[1], compact=True, **options), compact)
    return cells, compact


def test_the_intersection_equals_moczarrs(sensors):
    assert assert_equal_to_moczarr(sensors[0] / "fine", sensors[0] / "coarse")[0].size
    serc, full = needs.data("hive", "serc_hive"), needs.data("hive", "overview_hive", "atl06")
    for first, second in ((serc, serc), (serc, full), (full, full)):
        cells, compact = assert_equal_to_moczarr(first, second)
        assert cells.size > compact.size > 0


def test_leaves_that_do_not_record_their_cells(sensors, tmp_path):
    root, points, _ = sensors
    vague, coarse = write(tmp_path, *points, orders=(10, 15, 17)), both(root)[1]
    exact = vague.intersection(coarse)
    for path in tmp_path.rglob("zarr.json"):
        document = json.loads(path.read_text())
        stamp = document.get("attributes", {}).get("morton_hive_commit", {})
        stamp.get("coverage", {}).pop("encoding", None)
        path.write_text(json.dumps(document))
    with pytest.warns(UserWarning, match="may hold too many") as caught:
        assert set(vague.intersection(coarse)) > set(exact)
    assert len(caught) == 1
    with pytest.raises(ValueError, match="does not record"):
        vague.intersection(coarse, degrade="raise")
    with warnings.catch_warnings(action="ignore"):
        assert_equal_to_moczarr(tmp_path, root / "coarse")
        assert not assert_equal_to_moczarr(tmp_path, root / "coarse", degrade="skip")[0].size


def test_hives_that_cannot_be_paired(sensors, tmp_path):
    root, points, _ = sensors
    fine = both(root)[0]
    other = write(tmp_path / "old", *points, latitude="geodetic-spherical")
    with pytest.raises(ValueError, match="14 km"):
        lc.pair(fine, FIELD, other, FIELD)
    with pytest.raises(ValueError, match="14 km"):
        fine.intersection(other)
    drop_checksums(tmp_path / "old")
    last = tmp_path / "old" / other.leaves()[-1].path
    for path in last.glob("**/16/zarr.json"):
        path.write_text(path.read_text().replace("geodetic-spherical", "authalic-wgs84"))
    with pytest.raises(lc.FormatError, match="14 km"):
        other.intersection(other)
    with pytest.raises(ValueError, match="finer than the other hive's cells"):
        lc.pair(fine, FIELD, write(tmp_path / "coarse", *points, orders=(4, 5, 6)), FIELD)
    with pytest.raises(TypeError, match="hive_b"):
        lc.pair(fine, FIELD, root / "coarse", FIELD)
    with pytest.raises(ValueError, match="names"):
        lc.pair(fine, FIELD, fine, FIELD, names=("a", "a"))


def test_hives_that_do_not_meet(sensors, site):
    fine, elsewhere = both(sensors[0])[0], site()[0]
    assert fine.intersection(elsewhere).size == 0
    with pytest.warns(UserWarning, match="no pixel has data in both"):
        assert not lc.pair(fine, FIELD, elsewhere, FIELD).mask.any()
