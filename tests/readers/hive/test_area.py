"""Selections against a test of every cell's centre."""

import json
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import leafcube as lc
from leafcube import cells as ranges
from leafcube.readers.hive.area import Outline, bounds, select
from tests.readers.hive.trees import decimal, tree

pytestmark = pytest.mark.kernels

ORDER = 5
CELLS = np.arange(12 * 4**ORDER)
LON, LAT = lc.morton.to_lonlat(lc.morton.from_nested(CELLS, ORDER))
TRIANGLE = {"type": "Polygon", "coordinates": [[[10, 10], [50, 12], [30, 60], [10, 10]]]}


def selected(**area):
    """Resolve an area over the globe, and check that a plan's two ways of asking agree with it."""
    selection = pickle.loads(pickle.dumps(select(ORDER, "authalic", **area)))
    found = np.zeros(CELLS.size, bool)
    for base in range(12):
        spans = selection.ranges(base, 0)
        if spans is None:
            spans = np.array([[base, base + 1]]) * 4**ORDER
        assert spans.dtype == np.int64
        assert (np.diff(spans.ravel()) > 0).all()
        found[ranges.expanded(spans)] = True
    shards = found.reshape(12 * 16, -1).any(axis=1)
    assert np.array_equal(selection.touches(np.arange(12 * 16), 2), shards)
    planned = selection.among(np.array([[0, 50], [60, 192]]), 2)
    assert ranges.expanded(planned).tolist() == [s for s in np.flatnonzero(shards) if s // 10 != 5]
    return found


def in_box(west, south, east, north):
    def within(lon):
        return (lon >= west) & (lon <= east) if west <= east else (lon >= west) | (lon <= east)

    return (within(LON) | ((LON == -180) & within(180))) & (south <= LAT) & (north >= LAT)


def in_shape(shape):
    return np.any([shapely.intersects_xy(shape, LON + turn, LAT) for turn in (-360, 0, 360)], 0)


longitudes = st.floats(-180, 180) | st.sampled_from([-180, 180, *LON[::97].tolist()])
latitudes = st.floats(-90, 90) | st.sampled_from([-90, 90, *LAT[::97].tolist()])


@given(longitudes, latitudes, longitudes, latitudes)
def test_a_box_holds_the_centres_in_it_and_on_it(west, one, east, other):
    box = west, min(one, other), east, max(one, other)
    assert np.array_equal(selected(bbox=box), in_box(*box))


@pytest.mark.parametrize(
    ("box", "same"),
    [
        ((170, -20, -170, 20), (170, -20, -170, 20)),
        ((170, -20, 190, 20), (170, -20, -170, 20)),
        ((-190, -20, -170, 20), (170, -20, -170, 20)),
        ((280, 30, 300, 50), (-80, 30, -60, 50)),
        ((350, 30, 10, 50), (-10, 30, 10, 50)),
        ((0, 80, 360, 90), (-180, 80, 180, 90)),
        (np.array([-180, -90, 180, -85], np.float32), (-180, -90, 180, -85)),
    ],
)
def test_boxes_across_the_antimeridian_and_round_the_poles(box, same):
    assert in_box(*same).any()
    assert np.array_equal(selected(bbox=box), in_box(*same))


def star(rng, lon, lat, radius):
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(20, 300)))
    reach = radius * rng.uniform(0.3, 1, angles.size)
    outline = np.c_[lon + reach * np.cos(angles), np.clip(lat + reach * np.sin(angles), -90, 90)]
    return shapely.Polygon(outline).buffer(0) - shapely.Point(lon, lat).buffer(radius / 4)


@pytest.mark.parametrize("seed", range(12))
def test_overlapping_polygons_with_holes_match_shapely(seed):
    rng = np.random.default_rng(seed)
    lon, lat = rng.choice([-180, 180, rng.uniform(-180, 180)]), rng.uniform(-80, 80)
    shapes = [star(rng, lon + shift, lat, 40) for shift in (0, 15)]
    shapes[1] = shapely.reverse(shapes[1])
    assert np.array_equal(selected(geometry=shapes), in_shape(shapes[0]) | in_shape(shapes[1]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_every_spelling_of_geojson_selects_alike(tmp_path, encoding):
    raised = {"type": "MultiPolygon", "coordinates": [[[[10, 10, 5], [30, 60, 5], [50, 12, 5]]]]}
    feature = {"type": "Feature", "properties": {"name": "São Félix"}, "geometry": raised}
    others = [{**feature, "geometry": g} for g in (None, {"type": "Point", "coordinates": [0, 0]})]
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}}
    collection = {"type": "FeatureCollection", "crs": crs, "features": [feature, *others]}
    path = tmp_path / "area.geojson"
    path.write_text(json.dumps(collection, ensure_ascii=False, indent=1), encoding, newline="\r\n")
    shape = shapely.geometry.shape(TRIANGLE)
    bundle = shapely.GeometryCollection([shape])
    for spelling in (TRIANGLE, feature, collection, path, str(path), json.dumps(feature), bundle):
        assert np.array_equal(selected(geometry=spelling), in_shape(shape))


def test_a_frame_may_be_projected_or_empty():
    def frame(code):
        return SimpleNamespace(
            __geo_interface__=TRIANGLE, crs=pyproj.CRS(pyproj.CRS(code).to_wkt())
        )

    assert np.array_equal(selected(geometry=frame(4326)), selected(geometry=TRIANGLE))
    assert not selected(geometry=frame(32618)).any()  # 40 metres across, so it holds no centre
    assert not selected(geometry=shapely.Polygon()).any()


def test_an_edge_the_long_way_round_is_read_as_drawn_with_a_warning():
    shape = shapely.box(-170, -10, 170, 10)
    with pytest.warns(UserWarning, match="antimeridian"):
        assert np.array_equal(selected(geometry=shape), in_shape(shape))


def test_a_plot_that_was_not_split_at_the_antimeridian_is_refused():
    with pytest.raises(ValueError, match="either way round"):
        selected(geometry=shapely.box(-179.99, -17, 179.99, -16))
    assert selected(geometry=shapely.box(-180, -90.00000000000003, 179.99999999999994, 90)).all()


@given(st.lists(st.tuples(st.integers(0, 12 * 4**7 - 1), st.integers(0, 7)), max_size=8))
def test_ids_select_their_descendants_or_the_cell_around_them(cells):
    ids = [decimal(index >> 2 * (7 - order), order) for index, order in cells]
    names = lc.morton.to_decimal(lc.morton.from_nested(CELLS, ORDER))
    expected = np.zeros(CELLS.size, bool)
    for member in ids:
        expected |= np.char.startswith(names, member[: ORDER + 1 + member.startswith("-")])
    assert np.array_equal(selected(ids=ids), expected)


def test_ids_come_as_strings_words_points_and_sets():
    word, point = lc.morton.from_decimal("-51123"), lc.morton.from_lonlat(10, 20)
    for spelling in (word, np.uint64(word), [word], {"-51123"}, np.array([["-51123"]])):
        assert np.array_equal(selected(ids=spelling), selected(ids="-51123"))
    around = lc.morton.to_nested(lc.morton.from_lonlat(10, 20, ORDER))[0]
    assert np.flatnonzero(selected(ids=point)).tolist() == [around]


@pytest.mark.parametrize(("lon", "lat"), [(-76.5, 38.9), (180, 10), (45, 89.95), (-90, -41.9)])
@pytest.mark.parametrize("latitude", ["authalic", "geodetic-spherical"])
def test_a_plot_within_a_production_leaf(lon, lat, latitude):
    shard = lc.morton.to_nested(lc.morton.from_lonlat(lon, lat, 9, latitude=latitude))[0]
    cells = np.arange(4**9) + shard * 4**9
    east, north = lc.morton.to_lonlat(lc.morton.from_nested(cells, 18), latitude=latitude)
    plot = shapely.Point(lon, lat).buffer(0.03)
    inside = shapely.intersects_xy(plot, east + 360 * (east < lon - 180), north)
    found = select(18, latitude, geometry=plot).ranges(shard, 9)
    assert inside.any()
    assert np.array_equal(ranges.expanded(found), cells[inside])


def test_a_selection_is_as_small_as_its_area_and_a_covered_leaf_is_whole():
    selection = select(29, "authalic", bbox=(-125, 32, -114, 42))
    assert selection.ranges(lc.morton.to_nested(lc.morton.from_lonlat(-120, 37, 9))[0], 9) is None
    assert selection.ranges(0, 9).shape == (0, 2)
    assert len(pickle.dumps(selection)) < 600


@pytest.mark.parametrize(
    "box", [(-125, 32, -114, 42), (170, -20, -175, 5), (-10, 50, 10, 60), (-180, 80, 180, 90)]
)
def test_the_bounds_of_a_box_of_cells_lie_just_outside_it(box):
    cells = select(9, "authalic", bbox=box).among(np.array([[0, 12 * 4**9]]), 9)
    slack = (np.array(bounds(cells, 9, "authalic")) - box) * [-1, -1, 1, 1]
    assert ((slack >= 0) & (slack < 0.3)).all()


@pytest.mark.parametrize(
    ("area", "error", "message"),
    [
        ({"bbox": (1, 2, 3)}, ValueError, "3 values"),
        ({"bbox": "1,2,3,4"}, TypeError, "west, south, east, north"),
        ({"bbox": (0, 10, 1, 5)}, ValueError, "south above north"),
        ({"bbox": (38, -120, 39, -119)}, ValueError, "in degrees"),
        ({"bbox": (0, 0, np.nan, 1)}, ValueError, "finite"),
        ({"bbox": (0, 0, 1, 1), "ids": "4"}, ValueError, "not bbox and ids"),
        ({"ids": 43314}, ValueError, "as a string"),
        ({"ids": [0]}, ValueError, "not a morton word"),
        ({"ids": "4359"}, ValueError, "not a decimal morton id"),
        ({"geometry": 5}, TypeError, "shapely"),
        ({"geometry": shapely.Point(0, 0)}, ValueError, "buffer it"),
        ({"geometry": shapely.box(3e5, 4e6, 4e5, 5e6)}, ValueError, "EPSG:4326"),
        (
            {"geometry": {**TRIANGLE, "crs": {"properties": {"name": "EPSG:999999"}}}},
            ValueError,
            "999999",
        ),
        ({"geometry": {"type": "Topology"}}, ValueError, "not GeoJSON"),
        ({"geometry": {"type": "Polygon"}}, ValueError, "coordinates"),
        ({"geometry": {"type": "Polygon", "coordinates": [[0, 0], [1, 1]]}}, ValueError, "ring"),
        ({"geometry": "{oops"}, ValueError, "not GeoJSON"),
        ({"geometry": "absent.geojson"}, FileNotFoundError, "absent.geojson"),
    ],
)
def test_a_bad_area_is_refused_at_the_call(area, error, message):
    with pytest.raises(error, match=message):
        lc.open_hive(tree(["43"], 3)).leaves(**area)


def test_a_box_loads_no_library_of_geography():
    script = (
        "import sys, leafcube.hive\n"
        "from leafcube.readers.hive.area import select\n"
        "select(5, 'authalic', bbox=(0, 0, 9, 9)).ranges(0, 0)\n"
        "print(sorted({'shapely', 'pyproj', 'rasterio'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"[]"


@pytest.mark.parametrize("west", [-179.5, -40.25, 150.0])
def test_a_plain_box_selects_what_the_polygon_kernel_does(west):
    corners = [(west, -50.0), (west + 29.5, -50.0), (west + 29.5, 61.0), (west, 61.0)]
    rings = (np.array([*ring, ring[0]]) for ring in (corners, corners[1:] + corners[:1]))
    box, polygon = (Outline.of([ring], "authalic") for ring in rings)
    assert box._rectangle
    assert not polygon._rectangle
    for order, depth in [(0, 6), (3, 3), (5, 0)]:
        cells = np.arange(12 * 4**order)
        found = box.place(cells, depth, order + depth)
        np.testing.assert_array_equal(found, polygon.place(cells, depth, order + depth))
