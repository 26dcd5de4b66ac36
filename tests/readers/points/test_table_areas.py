"""LAS and tables: only an area of them, from anywhere, and values in place of heights."""

import io
import multiprocessing

import geopandas
import laspy
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import pytest

import leafcube as lc
from tests.readers.points.support import COARSE, array_attributes, digests, heights
from tests.readers.points.test_las import cloud
from tests.support import needs
from tests.support.webserver import WebServer

ORDERS = (9, 12, 16)
ROWS = 60_000
LON = np.linspace(-82, -80, ROWS)
LAT, Z = np.random.default_rng(0).uniform([[37], [0]], [[37.01], [50]], (2, ROWS))
X, Y = pyproj.Transformer.from_crs(4326, 26917, always_xy=True).transform(LON, LAT)
BOX = (-81.01, 36, -80.99, 38)


def cells(source, orders=ORDERS, **options):
    lc.ingest(source, root := {}, orders=orders, delta=1e6, **options)
    return {word: rows.tolist() for word, rows in digests(root).items()}


def fetched(path, **options):
    """Return the cells of a file that a server holds, and the share of its bytes that it sent."""
    with WebServer(path.parent) as server:
        found = cells(f"{server.url}/{path.name}", **options)
    return found, server.bytes_sent / path.stat().st_size


def within(whole, box):
    """The cells whose centres lie in a box."""
    lon, lat = lc.morton.to_lonlat(np.array(list(whole), np.uint64))
    inside = (lon >= box[0]) & (lat >= box[1]) & (lon <= box[2]) & (lat <= box[3])
    assert 0 < inside.sum() < inside.size
    return {word: rows for (word, rows), kept in zip(whole.items(), inside, strict=True) if kept}


@pytest.fixture(scope="module")
def expected():
    near = abs(LON + 81) < 0.03
    lc.write_hive(root := {}, LON[near], LAT[near], Z[near], orders=ORDERS, delta=1e6)
    return within({word: rows.tolist() for word, rows in digests(root).items()}, BOX)


def shapes():
    return geopandas.GeoDataFrame({"z": Z}, geometry=geopandas.points_from_xy(X, Y), crs=26917)


PARQUETS = {
    "degrees": (lambda: pd.DataFrame({"lon": LON, "lat": LAT, "z": Z}), {}, {}),
    "to 360": (lambda: pd.DataFrame({"lon": LON + 360, "lat": LAT, "z": Z}), {}, {}),
    "projected": (lambda: pd.DataFrame({"x": X, "y": Y, "z": Z}), {}, {"crs": 26917}),
    "covering": (shapes, {"write_covering_bbox": True}, {}),
    "geoarrow": (shapes, {"geometry_encoding": "geoarrow"}, {}),
}


@pytest.mark.parametrize("name", PARQUETS)
def test_parquet_is_read_by_the_row_groups_near_an_area(tmp_path, expected, name):
    make, saving, options = PARQUETS[name]
    make().to_parquet(tmp_path / "a.parquet", row_group_size=2000, **saving)
    found, share = fetched(tmp_path / "a.parquet", bbox=BOX, **options)
    assert found == expected
    assert share < 0.6


@pytest.mark.parametrize("saving", [{"write_statistics": False}, {}])
def test_parquet_without_statistics_of_numbers_is_read_whole(tmp_path, expected, saving):
    frame = pd.DataFrame({"lon": LON if saving else LON.astype(str), "lat": LAT, "z": Z})
    frame[20_000:40_000].to_parquet(tmp_path / "a.parquet", row_group_size=2000, **saving)
    assert cells(tmp_path / "a.parquet", bbox=BOX) == expected


def test_a_bad_row_keeps_its_number_after_skipped_groups(tmp_path):
    frame = pd.DataFrame({"lon": [1, 2, 3, 50, 50], "lat": 2, "z": ["1", "2", "3", "4", "tall"]})
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=3)
    with pytest.raises(lc.FormatError, match="row 5: 'tall'"):
        cells(tmp_path / "a.parquet", bbox=(49, 1, 51, 3))


def test_a_table_comes_from_an_open_file_and_is_cut_to_an_area(expected):
    text = pd.DataFrame({"lon": LON, "lat": LAT, "z": Z})[25_000:35_000].to_csv()
    assert cells(io.BytesIO(text.encode("utf-16")), bbox=BOX) == expected


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_a_tile_that_misses_the_area_is_skipped_by_its_header(tmp_path, suffix):
    near = cloud(tmp_path / f"near.{suffix}", z=[1])
    far = cloud(tmp_path / f"far.{suffix}", z=range(2000), x=6e5)
    far.write_bytes(far.read_bytes()[:-100])  # so reading its points would fail
    done = lc.ingest([near, far], {}, bbox=BOX)
    assert done.points == 1
    assert "skipped, as its 2,000 points are outside the area" in done.notes[1]
    with pytest.raises(ValueError, match=r"-79\.8"):
        lc.ingest(far, {}, bbox=BOX)


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_stale_bounds_in_a_header_lose_no_points(tmp_path, suffix):
    data = bytearray(cloud(tmp_path / f"a.{suffix}", z=[1]).read_bytes())
    data[179:195] = np.array([6e5, 6e5]).tobytes()
    assert lc.ingest(io.BytesIO(data), {}, bbox=BOX).points == 1


@pytest.fixture(scope="module")
def octree():
    """PDAL's COPC file, moved apart a hundredfold so that its nodes are wider than any margin."""
    data = bytearray(needs.data("lidar", "las", "lone-star.copc.laz").read_bytes())
    scales, offsets = np.frombuffer(data, "<f8", 6, 131).reshape(2, 3)
    bounds, info = np.frombuffer(data, "<f8", 4, 179), np.frombuffer(data, "<f8", 4, 429)
    scales[:2] *= 100
    bounds[:] = (bounds - offsets[:2].repeat(2)) * 100 + offsets[:2].repeat(2)
    info[:2], info[3] = (info[:2] - offsets[:2]) * 100 + offsets[:2], info[3] * 100
    points = laspy.read(io.BytesIO(data))
    lon, lat = pyproj.Transformer.from_crs(32612, 4326, always_xy=True).transform(*points.xyz.T[:2])
    east, north = lon[(at := (lon + lat).argmax())], lat[at]
    box = (east - 0.003, north - 0.003, east, north)
    near = (lon > east - 0.006) & (lat > north - 0.006)
    lc.write_hive(root := {}, lon[near], lat[near], points.xyz[near, 2], orders=ORDERS, delta=1e6)
    return bytes(data), box, within({w: rows.tolist() for w, rows in digests(root).items()}, box)


def test_copc_is_read_by_the_nodes_near_an_area(tmp_path, octree):
    data, box, expected = octree
    (tmp_path / "a.copc.laz").write_bytes(data)
    found, share = fetched(tmp_path / "a.copc.laz", bbox=box, crs=32612)
    assert found == expected
    assert share < 0.75  # its octree has only three levels
    with multiprocessing.get_context("fork").Pool(1) as workers:
        job = workers.apply_async(cells, [io.BytesIO(data)], {"bbox": box, "crs": 32612})
        assert job.get(300) == expected


def test_a_copc_node_with_a_damaged_layer_is_refused(octree):
    data, box = bytearray(octree[0]), octree[1]
    with laspy.CopcReader(io.BytesIO(data)) as reader:
        root = reader.root_page.entries[laspy.copc.VoxelKey.from_bytes(bytes(16))]
        data[root.offset + reader.header.point_format.size + 7] = 255
    with pytest.raises(lc.FormatError, match="node of its octree is damaged .its counts"):
        cells(io.BytesIO(data), bbox=box, crs=32612)


@pytest.mark.parametrize(
    ("header", "value", "field", "units"),
    [
        ("biomass (Mg/ha)\n", "biomass", "biomass", "Mg/ha"),
        ("Basal area\n,,m2/ha\n", 3, "Basal_area", "m2/ha"),
        ("dbh_cm\n", "dbh_cm", "dbh_cm", "cm"),
        ("agbd\n", "agbd", "agbd", "Mg/ha"),
        ("stems\n", "stems", "stems", ""),
    ],
)
def test_a_column_of_values_keeps_its_numbers_and_units(header, value, field, units):
    file = io.BytesIO(f"lon,lat,{header}1,2,30\n1,2,50\n".encode())
    done = lc.ingest(file, root := {}, value=value, orders=COARSE)
    assert done.field == field
    assert [rows[:, 0].tolist() for rows in digests(root, field).values()] == [[30, 50]]
    assert array_attributes(root, field).get("units") == units


def test_parquet_states_units_in_its_schema_and_biomass_has_its_own_flag(tmp_path):
    columns = {"lon": [1, 1], "lat": [2, 2], "z": [100, 200], "agbd": [30, 50]}
    table = pa.table(columns | {"l2_quality_flag": [1, 1], "l4_quality_flag": [0, 1]})
    schema = table.schema.set(2, pa.field("z", pa.int64(), metadata={"units": "cm"}))
    pq.write_table(table.cast(schema), tmp_path / "a.parquet")
    assert heights(tmp_path / "a.parquet", value="agbd") == [50]
    assert heights(tmp_path / "a.parquet", keep_flagged=True) == [1, 2]
