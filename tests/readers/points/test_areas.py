"""``bbox=`` and ``geometry=`` of ingest, against the cells of the whole input."""

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

import leafcube as lc
from leafcube.readers.points import granule
from tests.readers.points import tracks
from tests.readers.points.support import digests
from tests.support import needs
from tests.writers.support import run

SMALL = (9, 11, 17)


def cells(paths, **options):
    done = lc.ingest(paths, root := {}, **{"orders": SMALL} | options)
    return {word: rows.tolist() for word, rows in digests(root, done.field).items()}


def heights(paths, **options):
    return {word: [z for z, _ in rows] for word, rows in cells(paths, **options).items()}


def inside(found, shape):
    """Return the cells whose centres lie in a shape, whose longitudes may run past 180."""
    lon, lat = lc.morton.to_lonlat(np.array(list(found), "u8"))
    held = shapely.intersects_xy(shape, lon, lat) | shapely.intersects_xy(shape, lon + 360, lat)
    return {word: found[word] for word, is_held in zip(found, held, strict=True) if is_held}


@pytest.fixture(scope="module")
def track(tmp_path_factory):
    arrays = tracks.atl03()
    path = tracks.save_chunked(tmp_path_factory.mktemp("track") / "a.h5", arrays)
    return path, tracks.by_cell(*tracks.good_photons(arrays), SMALL[2])


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.floats(45.0, 45.04), st.floats(0.002, 0.02), st.floats(9.99, 10.001), st.integers(1, 3))
def test_a_box_gives_the_whole_granules_cells_within_it(track, south, height, west, batches):
    box = west, south, 10.02, south + height
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(granule, "BATCH_POINTS", 170 * batches)
        assert heights(track[0], bbox=box) == inside(track[1], shapely.box(*box))


def test_a_track_may_enter_an_area_several_times(track, monkeypatch):
    monkeypatch.setattr(granule, "_LEAST_GAP", 1)
    ring = shapely.Point(10.003, 45.027).buffer(0.02) - shapely.Point(10.003, 45.027).buffer(0.015)
    assert heights(track[0], geometry=ring) == inside(track[1], ring) != {}


def test_an_area_and_a_read_of_the_whole_hive_choose_the_same_cells(track):
    box = 10.0021, 45.01, 10.01, 45.03  # its western edge runs along the track
    lc.ingest(track[0], part := {}, bbox=box, orders=SMALL)
    lc.ingest(track[0], whole := {}, orders=SMALL)
    ours = lc.open_hive(part).cell_metrics("h_tdigest", ["weight", "p50"])
    assert ours.equals(lc.open_hive(whole).cell_metrics("h_tdigest", ["weight", "p50"], bbox=box))


@pytest.mark.parametrize(
    ("start", "bearing", "box", "shape"),
    [
        ((179.97, -17), 80, (179.99, -18, -179.99, -16), (179.99, -18, 180.01, -16)),
        ((179.97, -17), 80, (-180, -18, -179.99, -16), (180, -18, 180.01, -16)),
        ((179.0, 87.98), 88, (179.8, 87, -179.8, 89), (179.8, 87, 180.2, 89)),
        ((20.0, -89.97), 179, (-180, -90, 180, -89.99), (-180, -90, 180, -89.99)),
        ((20.0, 89.97), 0.5, (90, 89, 180, 90), (90, 89, 180, 90)),
    ],
)
def test_the_antimeridian_and_the_poles(tmp_path, start, bearing, box, shape):
    arrays = tracks.atl03(start, bearing)
    wanted = inside(tracks.by_cell(*tracks.good_photons(arrays), SMALL[2]), shapely.box(*shape))
    assert heights(tracks.save_chunked(tmp_path / "a.h5", arrays), bbox=box) == wanted != {}


@pytest.mark.parametrize("damage", ["no index", "wrong counts", "fills"])
def test_a_poor_index_loses_no_photon(tmp_path, track, damage):
    arrays, box = tracks.atl03(), (9.9, 45.02, 10.1, 45.03)
    if damage == "no index":
        del arrays["gt1l/geolocation/reference_photon_lat"]
    elif damage == "wrong counts":
        arrays["gt1l/geolocation/segment_ph_cnt"][0] += 500
    else:
        arrays["gt1l/geolocation/reference_photon_lat"][90:200] = np.finfo("f4").max
    path = tracks.save_chunked(tmp_path / "a.h5", arrays)
    assert heights(path, bbox=box) == inside(track[1], shapely.box(*box))


def test_an_input_that_misses_is_a_note_and_all_missing_an_error(track, tmp_path):
    far = tracks.save_chunked(tmp_path / "far.h5", tracks.atl03((179.97, -17), 80))
    (table := tmp_path / "far.csv").write_text("lon,lat,z\n1,2,3\n1.5,2.5,3\n")
    done = lc.ingest([far, track[0], table], {}, bbox=(9, 45, 11, 45.01), orders=SMALL)
    assert "far.h5: skipped, as its 5," in done.notes[0]
    assert "are outside the area; it lies within (179.970" in done.notes[0]
    assert "it lies within (1.0000, 2.0000, 1.5000, 2.5000)" in done.notes[2]
    with pytest.raises(ValueError, match=r"no input .*a\.h5 lies within \(10\.0.*far\.csv lies"):
        lc.ingest([track[0], table], root := {}, bbox=(45, 10, 46, 11))
    assert not root


def test_the_command_takes_a_box(track, tmp_path):
    box = -10, 45.02, 10.1, 45.03
    result = run("ingest", track[0], "-o", tmp_path, "--orders", "9,11,17", "--bbox", *box)
    assert "outside the area" in result.stderr
    assert digests(tmp_path).keys() == inside(track[1], shapely.box(*box)).keys()


@pytest.mark.filterwarnings("ignore::leafcube.LeafcubeWarning")
@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        ("icesat2/atl03_clip.h5", {}),
        ("icesat2/atl0[38]_clip.h5", {"classes": "ground"}),
        ("icesat2/atl08_clip.h5", {"value": "h_canopy_20m"}),
        ("icesat2/processed_ATL06*", {"beam": "gt1l"}),
        ("gedi/redwood_GEDI01_B*", {}),
        ("gedi/redwood_GEDI01_B*", {"clip_sigma": "zagg"}),
        ("gedi/redwood_GEDI0[12]_[AB]*", {}),
        ("gedi/GEDI02_A*", {}),
        ("gedi/GEDI04_A*", {}),
        ("las/Megaplot.laz", {}),
    ],
)
def test_half_of_a_real_input_has_the_cells_of_the_whole(pattern, options):
    paths, options = needs.data("lidar") / pattern, options | {"orders": (9, 12, 19)}
    whole = cells(paths, **options)
    lon, lat = lc.morton.to_lonlat(np.array(list(whole), "u8"))
    box = lon.min() - 1, np.median(lat) + 1e-7, lon.max() + 1, lat.max() + 1
    assert cells(paths, bbox=box, **options) == inside(whole, shapely.box(*box)) != whole
