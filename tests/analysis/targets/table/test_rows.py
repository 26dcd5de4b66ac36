import collections
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leafcube as lc
from tests.analysis.targets.grid import scenes
from tests.analysis.targets.grid.scenes import FIELD, PLACES, write
from tests.support import needs

pytestmark = pytest.mark.kernels
geopandas, pyproj, shapely = map(needs.peer, ("geopandas", "pyproj", "shapely"))

NAMES = ["weight", "p100"]
HERE = PLACES["maryland"]


def naive_cells(lon, lat, z):
    """A row for each cell, from the points themselves."""
    words = lc.morton.from_lonlat(lon, lat, 16)
    cells = pd.Series(z, dtype=float).groupby(words).agg(weight="size", p100="max")
    cells["lon"], cells["lat"] = lc.morton.to_lonlat(cells.index.to_numpy())
    return cells


def assert_summarises(row, cells):
    """For shots, which go whole to the zone of their cell's centre and are averaged."""
    assert row["n_cells"] == len(cells)
    expected = [cells.weight.sum(), cells.p100.mean(), cells.p100.std(ddof=0)]
    found = [row["weight"], row["p100"], row["p100_sd"]]
    assert found == pytest.approx(expected if len(cells) else [np.nan] * 3, abs=1e-4, nan_ok=True)


def assert_shares(row, cells, is_inside):
    """For counts. ``is_inside(lon, lat)`` is asked of the 256 samples of each cell."""
    nested = lc.morton.to_nested(cells.index.to_numpy())[0][:, None] * np.uint64(256)
    lon, lat = lc.morton.to_lonlat(lc.morton.from_nested(nested + np.arange(256, dtype="u8"), 20))
    shares = is_inside(lon, lat).mean(axis=1)
    total = (cells.weight * shares).sum() or np.nan
    assert row["weight"] == pytest.approx(total, rel=2e-3, nan_ok=True)
    if (shares == 1).any():  # the top of a cut cell is only a part of a point
        assert cells.p100[shares == 1].max() <= row["p100"] <= cells.p100[shares > 0].max()


def local_crs(place):
    return f"+proj=aeqd +lon_0={place[0]} +lat_0={place[1]} +datum=WGS84"


def test_each_cell_has_its_own_row(site):
    hive, points = site()
    table, expected = hive.cell_metrics(FIELD, NAMES), naive_cells(*points)
    assert list(table) == ["id", "lon", "lat", *NAMES]
    assert table.id.tolist() == lc.morton.to_decimal(expected.index.to_numpy()).tolist()
    assert np.allclose(table[list(expected)], expected, rtol=0, atol=1e-4)
    assert table.attrs["variables"]["p100"]["units"] == "m"


def test_the_four_targets_agree_on_the_default_metrics(site):
    hive, _ = site()
    cells, maps = hive.cell_metrics(FIELD), hive.pixel_metrics(FIELD)
    names, some = list(cells)[3:], cells[::37]
    pixels = scenes.pixels_of(maps, lc.morton.from_decimal(cells.id.to_numpy(str)))
    for name in names:
        assert np.array_equal(maps[name].values.ravel()[pixels], cells[name], equal_nan=True)
    dots = shapely.buffer(shapely.points(some.lon, some.lat), 1e-5)
    table = hive.point_metrics(FIELD, some.lon, some.lat)
    assert np.array_equal(table[names], some[names], equal_nan=True)
    table = hive.polygon_metrics(FIELD, dots, combine="mean")
    assert np.array_equal(table[names[1:]], some[names[1:]], equal_nan=True)
    assert np.array_equal(256 * table.weight, some.weight)


def test_a_long_track_costs_only_its_cells(tmp_path):
    along = np.linspace(0, 1.5, 40)
    hive = write(tmp_path, -76 + along / 8, 38 + along, along, orders=(8, 13, 17))
    with pytest.raises(ValueError, match="cell_metrics"):
        hive.pixel_metrics(FIELD, NAMES, pixel_size=75, max_bytes=10**5)
    assert len(hive.cell_metrics(FIELD, NAMES, max_bytes=10**5)) == 40
    with pytest.raises(ValueError, match="max_bytes"):
        hive.cell_metrics(FIELD, NAMES, max_bytes=1000)


def test_points_keep_their_order_and_index_and_are_nan_without_data(site):
    hive, (lon, lat, z) = site()
    east = pd.Series([lon[7], 10, None, lon[3], lon[7] + 360], list("abcda"), "Float64")
    north = [lat[7], 10, 5, lat[3], lat[7]]
    table = hive.point_metrics(FIELD, east, north, NAMES)
    words = lc.morton.from_lonlat(east.astype(float), north, 16)
    assert list(table) == ["lon", "lat", *NAMES]
    assert table.index.equals(east.index)
    assert np.allclose(table[NAMES], naive_cells(lon, lat, z).reindex(words)[NAMES], equal_nan=True)
    tiny = hive.point_metrics(FIELD, east, north, NAMES, radius=0.1)
    assert tiny.p100.equals(table.p100)
    assert tiny.n_cells.tolist() == [1, 0, 0, 1, 1]


@pytest.mark.parametrize("place", ["maryland", "antimeridian", "north seam", "south pole"])
def test_a_radius_takes_shares_of_counts_and_whole_shots(site, place):
    (hive, points), shots = site(place), site(place, flux=True)[0]
    cells, rng = naive_cells(*points), np.random.default_rng(0)
    lon, lat = scenes.around(PLACES[place], *rng.uniform(-1800, 1800, (2, 12)))
    radii = np.append(rng.uniform(120, 900, 11), 5e6)
    tables = [own.point_metrics(FIELD, lon, lat, NAMES, radius=radii) for own in (hive, shots)]
    for at, radius in enumerate(radii):

        def is_inside(x, y, at=at, radius=radius):
            here = np.full(np.shape(x), lon[at]), np.full(np.shape(x), lat[at])
            return pyproj.Geod(ellps="WGS84").inv(*here, x, y)[2] <= radius

        assert_shares(tables[0].iloc[at], cells, is_inside)
        assert_summarises(tables[1].iloc[at], cells[is_inside(cells.lon, cells.lat)])


@settings(max_examples=4)
@given(st.sampled_from(["maryland", "antimeridian", "south pole"]), st.integers(0, 2**32))
def test_overlapping_polygons_in_any_crs_take_their_own_cells(site, place, seed):
    (hive, points), shots = site(place), site(place, flux=True)[0]
    cells, rng, crs = naive_cells(*points), np.random.default_rng(seed), local_crs(PLACES[place])
    middles = shapely.points(rng.uniform(-900, 900, (4, 2)))
    shapes = shapely.buffer(middles, rng.uniform(300, 1500, 4), quad_segs=2)
    shapes[0] -= shapely.buffer(middles[0], 150)
    shapes[1] |= shapely.box(-1100, -1100, -800, 1100)
    polygons = geopandas.GeoSeries(shapes, crs=crs)
    counted, whole = (own.polygon_metrics(FIELD, polygons, NAMES) for own in (hive, shots))
    to_map = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform
    x, y = to_map(cells.lon, cells.lat)
    for at, shape in enumerate(shapes):
        assert_shares(
            counted.iloc[at], cells, lambda *p, s=shape: shapely.contains_xy(s, *to_map(*p))
        )
        if shapely.distance(shape.boundary, shapely.points(x, y)).min() > 0.03:
            assert_summarises(whole.iloc[at], cells[shapely.contains_xy(shape, x, y)])


@pytest.fixture
def stands():
    boxes = [shapely.box(-500, -500, 0, 300), shapely.box(-200, 0, 900, 900)]
    shapes = geopandas.GeoSeries([*boxes, shapely.box(9e4, 0, 1e5, 9)], crs=local_crs(HERE))
    return geopandas.GeoDataFrame({"name": ["São", "=1+1", "007"]}, geometry=shapes.to_crs(2248))


def test_polygons_keep_their_index_attributes_and_crs(site, stands):
    hive, _ = site()
    stands = stands.set_axis([5, 5, 2]).assign(weight=["a", "b", "c"])
    stands.loc[9] = "nothing", None, "d"
    stands = stands.set_crs(2248, allow_override=True)
    with pytest.warns(UserWarning, match="weight_input"):
        table = hive.polygon_metrics(FIELD, stands, NAMES)
    assert list(table) == ["name", "geometry", "weight_input", *NAMES, "p100_sd", "n_cells"]
    assert table.crs == stands.crs
    assert table.iloc[:, :3].rename(columns={"weight_input": "weight"}).equals(stands)
    assert table.p100.isna().tolist() == [False, False, True, True]


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.shp.zip", "a.geojson", "a.parquet"])
def test_any_vector_file_gives_polygons_and_an_area(site, stands, tmp_path, name):
    hive, _ = site()
    (stands.to_parquet if name == "a.parquet" else stands.to_file)(path := tmp_path / name)
    expected = hive.polygon_metrics(FIELD, stands, NAMES).drop(columns="geometry")
    area = hive.cell_metrics(FIELD, NAMES, geometry=stands.to_crs(4326))
    for source in (path, path.as_uri()):
        table = hive.polygon_metrics(FIELD, source, NAMES)
        assert table[list(expected)].to_csv() == expected.to_csv()
        assert table.crs.to_epsg() == 2248
        assert hive.cell_metrics(FIELD, NAMES, geometry=source).equals(area)


def test_geojson_keeps_its_ids_and_a_point_among_polygons_is_named(site, stands):
    hive, _ = site()
    collection = json.loads(stands.to_crs(4326).to_json())
    collection["features"][2]["geometry"] = {"type": "Point", "coordinates": HERE}
    with pytest.warns(UserWarning, match="row 2"):
        table = hive.polygon_metrics(FIELD, collection, NAMES)
    assert table[["id", "name"]].to_numpy().tolist() == [["0", "São"], ["1", "=1+1"], ["2", "007"]]
    assert (table.n_cells > 0).tolist() == [True, True, False]


def test_a_minimum_count_applies_to_the_whole_and_not_to_each_cell(site, stands):
    hive, _ = site()
    plain = hive.polygon_metrics(FIELD, stands, NAMES)
    table = hive.polygon_metrics(FIELD, stands, "p100", min_count=plain.weight[1])
    assert table.weight.equals(plain.weight)
    assert table.p100[1] == plain.p100[1]
    assert table.loc[0, ["p100", "p100_sd"]].isna().all()
    cells = hive.cell_metrics(FIELD, NAMES, min_count=30)
    assert cells.p100.isna().equals(cells.weight < 30)


def test_a_narrowed_hive_narrows_each_row(site, stands):
    hive, _ = site(flux=True)
    part = hive.select(geometry=stands[:1])
    table = part.polygon_metrics(FIELD, stands, NAMES)
    assert_summarises(table.loc[1], part.cell_metrics(FIELD, NAMES, geometry=stands[1:2]))
    assert 0 < table.n_cells[1] < table.n_cells[0]


def test_rows_depend_neither_on_threads_nor_on_each_other(site, stands):
    hive = pickle.loads(pickle.dumps(site()[0]))
    together = hive.polygon_metrics(FIELD, stands, threads=2)
    assert hive.polygon_metrics(FIELD, stands[1:2], threads=1).equals(together[1:2])


def test_an_axis_becomes_columns_and_no_rows_is_a_table_too(site):
    hive, _ = site()
    table = hive.point_metrics(FIELD, *HERE, "pavd", radius=150)
    assert {"pavd_0", "pavd_5", "pavd_5_sd"} < set(table)
    assert list(hive.point_metrics(FIELD, [], [], "pavd", radius=150)) == list(table)
    assert hive.polygon_metrics(FIELD, [], NAMES).empty
    with pytest.warns(UserWarning, match="extent"):
        assert hive.cell_metrics(FIELD, "pavd", (0, 0, 1, 1)).pavd_5.empty
    with pytest.warns(UserWarning, match="extent"):
        assert hive.point_metrics(FIELD, *HERE[::-1]).weight.isna().all()


@pytest.mark.parametrize("rows", ["points", "circles", "polygons"])
def test_many_rows_read_each_chunk_once(site, rows):
    fsspec = needs.peer("fsspec")
    reads = collections.Counter()

    class Counting(type(fsspec.filesystem("file"))):
        def cat_file(self, path, start=None, end=None, **options):
            data = super().cat_file(path, start, end, **options)
            if f"/{FIELD}/c/" in path:
                reads[path] += len(data)
            return data

    root = str(site()[0].leaves()[0].store.name).removesuffix(site()[0].leaves()[0].path)
    hive = lc.open_hive(Counting(skip_instance_cache=True).get_mapper(root))
    hive.quantiles(FIELD)
    once = reads.copy()
    reads.clear()
    lon, lat = scenes.around(HERE, *np.random.default_rng(0).uniform(-1200, 1200, (2, 10_000)))
    if rows == "polygons":
        shapes = shapely.box(lon, lat, lon + 0.003, lat + 0.003)[:1000]
        table = hive.polygon_metrics(FIELD, shapes)
    else:
        table = hive.point_metrics(FIELD, lon, lat, radius=150 if rows == "circles" else None)
    assert table.weight.notna().mean() > 0.9
    assert reads.total() > once.total() / 2
    assert reads <= once


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda h: h.cell_metrics(FIELD, "height"), ValueError, "height"),
        (lambda h: h.cell_metrics(FIELD, []), ValueError, "one or more"),
        (lambda h: h.cell_metrics(FIELD, ["p5", "p5"]), ValueError, "different"),
        (lambda h: h.cell_metrics(FIELD, (0, 0, 1, 1)), TypeError, "names"),
        (lambda h: h.cell_metrics("absent"), ValueError, FIELD),
        (lambda h: h.cell_metrics(None, "p100"), ValueError, "field is None"),
        (lambda h: h.cell_metrics(FIELD, min_count=-1), ValueError, "min_count"),
        (lambda h: h.point_metrics(FIELD, [1, 2], [1]), ValueError, "equally long"),
        (lambda h: h.point_metrics(FIELD, 38, -120), ValueError, "longitude comes first"),
        (lambda h: h.point_metrics(FIELD, 4e5, 40), ValueError, "degrees"),
        (lambda h: h.point_metrics(FIELD, ["a"], [1]), TypeError, "lon"),
        (lambda h: h.point_metrics(FIELD, 1, 1, radius=-1), ValueError, "radius"),
        (lambda h: h.polygon_metrics(FIELD, shapely.Point(0, 0)), ValueError, "buffer"),
        (lambda h: h.polygon_metrics(FIELD, shapely.box(3e5, 4e6, 4e5, 5e6)), ValueError, "crs"),
        (lambda h: h.polygon_metrics(FIELD, {"type": "Polygon"}), ValueError, "not GeoJSON"),
        (lambda h: h.polygon_metrics(FIELD, 5), TypeError, "shapely"),
        (lambda h: h.polygon_metrics(FIELD, __file__), ValueError, "vector file"),
        (lambda h: h.polygon_metrics(FIELD, "absent.gpkg"), FileNotFoundError, "absent.gpkg"),
    ],
)
def test_bad_arguments_are_named(site, call, error, message):
    with pytest.raises(error, match=message):
        call(site()[0])


def test_a_series_of_shapes_keeps_its_index(site, stands):
    hive, shapes = site()[0], stands.to_crs(4326).geometry
    table = hive.polygon_metrics(FIELD, pd.Series(list(shapes), list("abc")), NAMES)
    assert table.n_cells.to_dict() == dict(
        zip("abc", hive.polygon_metrics(FIELD, shapes, NAMES).n_cells, strict=True)
    )
