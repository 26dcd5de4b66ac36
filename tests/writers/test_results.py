"""Saved results, read back by rasterio and by GDAL's own programs."""

import csv
import decimal
import json
import resource

import dask.array
import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import pyproj
import pytest
import rasterio
import shapely
import xarray as xr

import leafcube as lc
from leafcube.store import open_store
from leafcube.writers import geotiff
from tests.support import gdal

FIELD = "h_tdigest"
WEST, EAST = (-76.5620, 38.8905), (-76.5590, 38.8890)
TO_UTM = pyproj.Transformer.from_crs(4326, 32618, always_xy=True).transform
pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")


@pytest.fixture(scope="module")
def hive():
    """A thousand photons at 12 m in the north-west, and five hundred at 35 m in the south-east."""
    lon, lat, z = np.repeat([[*WEST, 12.0], [*EAST, 35.0]], [1000, 500], axis=0).T
    lc.write_hive(root := {}, lon, lat, z, dataset="ATL03")
    return lc.open_hive(root)


@pytest.fixture(scope="module")
def cube(hive):
    return hive.cube(FIELD, crs="EPSG:32618", pixel_size=30, z_range=(10, 40), resolution=10)


def by_gdal(name, tmp_path, *options, program="gdal_translate"):
    """Return the path of what the system's GDAL makes of a file, as a plain GeoTIFF."""
    gdal.run(program, "-q", *options, name, tmp_path / "copy.tif")
    return tmp_path / "copy.tif"


@pytest.mark.parametrize("reader", ["rasterio", pytest.param("gdal", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("suffix", [".tif", ".nc"])
@pytest.mark.parametrize("cut", [{}, {"x": slice(3, None), "y": slice(None, 1, -1)}])
def test_a_cube_has_a_band_for_each_bin_in_the_right_place(cube, tmp_path, reader, suffix, cut):
    part, path = cube.isel(cut), tmp_path / f"cube{suffix}"
    lc.write_result(part if suffix == ".nc" else part.weight.chunk(), path)
    name = f"netcdf:{path}:weight" if suffix == ".nc" else path
    with rasterio.open(name if reader == "rasterio" else by_gdal(name, tmp_path)) as file:
        bins = file.read(masked=True)
        assert (file.count, *file.shape) == (3, part.sizes["y"], part.sizes["x"])
        assert (file.crs.to_epsg(), file.res, bins.dtype) == (32618, (30, 30), np.uint32)
        assert bins.filled(0).sum(axis=(1, 2)).tolist() == [0 if cut else 1000, 0, 500]
        assert file.index(*TO_UTM(*EAST)) in map(tuple, np.argwhere(bins[2].filled(0)))
        assert file.nodata == 0 or suffix == ".nc"
    if suffix == ".nc":
        saved = xr.load_dataset(path)
        xr.testing.assert_equal(saved.transpose("y", "x", ...), part.sortby("y", ascending=False))
        assert lc.plot.map(saved).images


@pytest.mark.parametrize("reader", ["rasterio", pytest.param("gdal", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("suffix", [".tif", ".nc"])
@pytest.mark.parametrize("crs", ["EPSG:32618", "EPSG:4326"])
def test_heights_have_nan_for_no_data(hive, tmp_path, reader, suffix, crs):
    canopy, path = hive.canopy(FIELD, crs=crs, ground=2), tmp_path / f"canopy{suffix}"
    lc.write_result(canopy, path)
    name = f"netcdf:{path}:canopy_height" if suffix == ".nc" else path
    with rasterio.open(name if reader == "rasterio" else by_gdal(name, tmp_path)) as file:
        heights = file.read(1, masked=True)
        assert np.isnan(file.nodata)
        assert heights.count() == (canopy.mask == 2).sum()
        assert heights.mean() == pytest.approx(float(canopy.canopy_height.mean()))
        places = [TO_UTM(*place) if crs == "EPSG:32618" else place for place in (WEST, EAST)]
        assert [heights[file.index(*place)] for place in places] == [10, 33]


@pytest.mark.exhaustive
def test_gdal_places_the_native_grid_by_its_longitudes_and_latitudes(forest, tmp_path):
    canopy = forest.canopy(FIELD, (-76.560, 38.904, -76.550, 38.912))
    lc.write_result(canopy, tmp_path / "native.nc")
    name = f"netcdf:{tmp_path / 'native.nc'}:top"
    warped = by_gdal(name, tmp_path, "-geoloc", "-tr", "2e-5", "2e-5", program="gdalwarp")
    cells = canopy.top.stack(at=("y", "x")).dropna("at")[::17]
    with rasterio.open(warped) as file:
        found = file.read(1)[rasterio.transform.rowcol(file.transform, cells.lon, cells.lat)]
    assert np.median(np.abs(found - cells.values)) < 0.01


def test_bands_are_named_and_large_counts_stay_whole(hive, cube, tmp_path):
    lc.write_result(hive.quantiles(FIELD, [0.1, 0.5], crs="auto"), tmp_path / "q.tif")
    with rasterio.open(tmp_path / "q.tif") as file:
        assert file.descriptions == ("height_0.1", "height_0.5", "total_weight", "mask")
        assert (file.dtypes[0], file.units[0]) == ("float32", "m")
        assert (file.read(3).sum(), file.tags()["vertical_datum"]) == (
            pytest.approx(1500),
            "WGS84 ellipsoid",
        )
    lc.write_result(cube.assign(weight=cube.weight + (2**24 + 1)), tmp_path / "large.tif")
    with rasterio.open(tmp_path / "large.tif") as file:
        assert file.descriptions == ("weight_15", "weight_25", "weight_35", "clipped", "mask")
        assert (file.read(2) == 2**24 + 1).all()


def test_a_lone_variable_names_no_bounds_that_it_lacks(cube, tmp_path):
    lc.write_result(weight := cube.weight, tmp_path / "weight.nc")
    saved = xr.load_dataarray(tmp_path / "weight.nc")
    assert (saved.dims, "bounds" in saved.z.attrs) == (("z", "y", "x"), False)
    assert (weight.z.bounds, "zlib" in weight.encoding) == ("z_bounds", False)


def test_one_pixel_and_coarsened_pixels_keep_their_place(cube, tmp_path):
    for part, side in [
        (cube.isel(y=[2], x=[4]), 30),
        (cube.coarsen(y=2, x=2, boundary="trim").sum(), 60),
    ]:
        lc.write_result(part.mask, tmp_path / "part.tif")
        with rasterio.open(tmp_path / "part.tif") as file:
            assert (file.res, file.xy(0, 0)) == ((side, side), (part.x[0], part.y[0]))


def test_what_cannot_be_written_is_named_and_the_old_file_kept(hive, cube, tmp_path):
    for result, name, error, message in [
        (hive.cube(FIELD), "old.tif", ValueError, 'crs="auto"'),
        (cube.isel(x=[0, 1, 3]), "old.tif", ValueError, "evenly spaced"),
        (cube.isel(x=[]), "old.tif", ValueError, "must have pixels"),
        (cube.weight.expand_dims(year=[1, 1]), "old.tif", ValueError, "one name"),
        (cube.weight.values, "old.tif", TypeError, "got ndarray"),
        (cube, "old.csv", ValueError, r"\.tif, \.tiff, \.nc"),
        (pd.DataFrame({"a": [1]}), "old.tif", ValueError, r"\.csv"),
        (pd.DataFrame({"a": [1]}), "old.gpkg", ValueError, "lon and lat"),
        (
            pd.DataFrame({"lon": [1], "lat": 1, "Top": 1, "top": 2}),
            "old.gpkg",
            ValueError,
            "Top, top",
        ),
    ]:
        (tmp_path / name).write_text("old")
        with pytest.raises(error, match=message):
            lc.write_result(result, tmp_path / name)
        assert {path.read_text() for path in tmp_path.iterdir()} == {"old"}


TEXTS = [
    "=1+1",
    "+1+1",
    "-2+3",
    "@SUM(A1)",
    "\t=1",
    " =1",
    "007",
    "-6441412121",
    'São "A",\nB',
    None,
]


def test_text_stays_text_in_a_csv(tmp_path):
    table = pd.DataFrame({"=name": TEXTS, "height": -1.5, "shot": 2**63 + 1})
    table["kind"] = pd.Categorical(TEXTS)
    table["plot"] = pd.array([2**53 + 1] * 9 + [None], "Int64")
    lc.write_result(table.set_axis(pd.Index(TEXTS, name="key")), tmp_path / "rows.csv")
    with (tmp_path / "rows.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    expected = [f"'{text}" for text in TEXTS[:6]] + TEXTS[6:9] + [""]
    assert header == ["key", "'=name", "height", "shot", "kind", "plot"]
    assert [row[:3] + row[4:5] for row in rows] == [[t, t, -1.5, t] for t in expected]
    assert (tmp_path / "rows.csv").read_text("utf-8").count(
        f',{2**63 + 1},"007",{2**53 + 1}\n'
    ) == 1


def read_back(path):
    return (geopandas.read_parquet if path.suffix == ".parquet" else geopandas.read_file)(path)


@pytest.mark.parametrize("suffix", [".parquet", ".gpkg"])
def test_points_and_polygons_come_back_whole(tmp_path, suffix):
    path = tmp_path / f"rows{suffix}"
    points = pd.DataFrame({"lon": [10.0] * 9 + [np.nan], "lat": 50.0, "name": TEXTS, "top": np.nan})
    points["fid"] = points["geom"] = points["geometry"] = 7
    points.attrs = {"definition": "as it was", "variables": {"top": {"units": "m"}}}
    lc.write_result(points, path)
    if suffix == ".parquet":
        assert read_back(path)["geometry"].tolist() == [7] * 10
    lc.write_result(points := points.drop(columns="geometry"), path)
    saved = read_back(path)
    assert saved.geometry.tolist() == [shapely.Point(10, 50)] * 9 + [None]
    assert saved.crs.to_epsg() == 4326
    assert saved["name"][:9].tolist() == TEXTS[:9]
    pd.testing.assert_frame_equal(
        saved[list(points)].drop(columns="name"), points.drop(columns="name")
    )

    shapes = [shapely.box(0, 0, 1, 1), shapely.box(0, 0, 2, 2) | shapely.box(3, 3, 4, 4)]
    stands = geopandas.GeoDataFrame(
        {"top": [1.5, 2.5]}, pd.Index(["b", "a"], name="stand"), geometry=shapes, crs=32618
    )
    lc.write_result(stands, path)
    saved = read_back(path)
    assert (saved["stand"].tolist(), saved["top"].tolist()) == (["b", "a"], [1.5, 2.5])
    assert (saved.crs.to_epsg(), saved.area.tolist()) == (32618, [1, 5])


@pytest.mark.exhaustive
def test_no_result_replaces_an_input_unless_it_was_a_result(hive, tmp_path):
    maps = hive.pixel_metrics(names="p50", crs="EPSG:32618", pixel_size=30)
    lc.write_result(maps.p50, own := tmp_path / "own.tif")
    (dem := tmp_path / "dem.tif").write_bytes(own.read_bytes())
    (table := tmp_path / "points.csv").write_text("lon,lat,z\n1,2,3\n")
    plots = geopandas.GeoDataFrame(geometry=[shapely.box(*WEST, *EAST)], crs=4326)
    plots.to_parquet(shapes := tmp_path / "plots.parquet")
    (link := tmp_path / "link.tif").symlink_to(dem)
    held = {path: path.read_bytes() for path in (dem, table, shapes)}

    lc.ingest(table, {})
    rows = hive.polygon_metrics(shapes, names="p50")
    summer = lc.Surface(dem, vertical_datum="ellipsoid")
    heights = hive.pixel_metrics(names="dh", reference=summer, ground="p50", like=own)
    for result, path in ((heights, dem), (heights, link), (rows, shapes), (rows, table)):
        with pytest.raises(FileExistsError, match="was read as an input"):
            lc.write_result(result, path)
    assert held == {path: path.read_bytes() for path in held}
    lc.write_result(heights, own)
    table.unlink()
    lc.write_result(rows, table)


def test_a_tables_attributes_go_into_its_file(hive, tmp_path):
    cells = hive.cell_metrics(FIELD, "p50")
    lc.write_result(cells, tmp_path / "cells.parquet")
    assert pd.read_parquet(tmp_path / "cells.parquet").attrs == cells.attrs
    lc.write_result(cells, tmp_path / "cells.gpkg")
    described = gdal.run("ogrinfo", "-so", tmp_path / "cells.gpkg", "metrics")
    assert "vertical_datum=WGS84 ellipsoid" in described


@pytest.mark.exhaustive
@pytest.mark.parametrize("suffix", [".csv", ".gpkg"])
def test_gdal_reads_a_table(tmp_path, suffix):
    ids, path = ["-6441412121123412341", "43314222331234123412"], tmp_path / f"cells{suffix}"
    table = pd.DataFrame({"id": ids, "lon": [-44.5, 10.25], "lat": 5.5, "top": [np.nan, 2.5]})
    lc.write_result(table, path)
    options = (
        "X_POSSIBLE_NAMES=lon Y_POSSIBLE_NAMES=lat AUTODETECT_TYPE=YES QUOTED_FIELDS_AS_STRING=YES"
    )
    words = [word for option in options.split() for word in ("-oo", option)] * (suffix == ".csv")
    gdal.run("ogr2ogr", *words, "-f", "GeoJSON", tmp_path / "copy.json", path)
    features = json.loads((tmp_path / "copy.json").read_text())["features"]
    assert [one["geometry"]["coordinates"] for one in features] == [[-44.5, 5.5], [10.25, 5.5]]
    assert [one["properties"]["id"] for one in features] == ids
    assert [one["properties"].get("top") for one in features] == [None, 2.5]


def test_a_bucket(cube, bucket):
    lc.write_result(cube, f"{bucket.url}/maps/cube.tif", storage_options=bucket.options)
    stored = bucket.files.cat(f"{bucket.path}/maps/cube.tif")  # GDAL reads from these very bytes
    with rasterio.MemoryFile(stored) as memory, memory.open() as file:
        assert file.read([1, 2, 3]).sum() == 1500


def large_map(cube, values):
    """Return values as a map of 30 m pixels."""
    y, x = (30.0 * np.arange(size) for size in values.shape)
    coords = {"y": cube.y.values[0] - y, "x": cube.x.values[0] + x, "spatial_ref": cube.spatial_ref}
    return xr.DataArray(values, coords, ("y", "x"), "top")


def test_a_lazy_map_is_cloud_optimised_window_by_window(cube, tmp_path, monkeypatch):
    values, computed = np.full((700, 600), np.nan, "f4"), []
    values[301] = np.arange(600) // 4  # one track
    monkeypatch.setattr(geotiff, "WINDOW_BYTES", 4 * 200**2)

    def noted(block, block_id=None):
        computed.append(block_id)
        return block

    lazy = dask.array.from_array(values, chunks=150).map_blocks(noted, meta=values[:0, :0])
    lc.write_result(large_map(cube, lazy), path := tmp_path / "lazy.tif")
    assert sorted(computed) == list(np.ndindex(5, 4))
    assert set(computed[:4]) == set(np.ndindex(2, 2))
    with rasterio.open(path) as file:
        assert (file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], file.overviews(1)) == ("COG", [2, 4])
        np.testing.assert_array_equal(file.read(1), values)
    with rasterio.open(path, overview_level=1) as file:
        np.testing.assert_array_equal(file.read(1)[75], np.arange(150))


def test_an_old_maps_sidecars_go_only_once_the_new_one_is_made(cube, tmp_path):
    old, path = large_map(cube, np.ones((64, 64), "f4")), tmp_path / "map.tif"
    lc.write_result(old, tmp_path / "map.tiff")
    lc.write_result(old[::2, ::2], path)
    path.rename(tmp_path / "map.tif.ovr")
    (tmp_path / "map.tif.aux.xml").write_text("<PAMDataset/>")
    with pytest.raises(ValueError, match="evenly"):
        lc.write_result(old[:, [0, 1, 3]], path)
    assert len(list(tmp_path.iterdir())) == 3
    lc.write_result(old + 1, path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["map.tif", "map.tiff"]
    with rasterio.open(path) as file:
        assert (file.read(1, out_shape=(8, 8)) == 2).all()


@pytest.mark.parametrize(
    ("times", "labels"),
    [
        (["2020", "2021"], ["2020-01-01", "2021-01-01"]),
        (["2020-03-05T01:02:03.5", "2021"], ["2020-03-05T01:02:03", "2021-01-01T00:00:00"]),
    ],
)
def test_each_time_has_its_bands(cube, tmp_path, times, labels):
    time = np.array(times, "M8[ns]")
    top = large_map(cube, np.ones((3, 4), "f4")) * xr.DataArray([1, 2], {"time": time})
    rh = top * xr.DataArray([50, 98], {"percentile": [50, 98]})
    result = xr.Dataset({"top": top, "top_significant": top > 1, "rh_se": rh})
    lc.write_result(result, tmp_path / "times.tif")
    with rasterio.open(tmp_path / "times.tif") as file:
        names = ["top", "top_significant", "rh50_se", "rh98_se"]
        assert list(file.descriptions) == [f"{name}_{label}" for name in names for label in labels]
        assert file.read()[:, 0, 0].tolist() == [1, 2, 0, 1, 50, 100, 98, 196]
    lc.write_result(result.isel(time=1), tmp_path / "one.tif")
    with rasterio.open(tmp_path / "one.tif") as file:
        assert np.datetime64(file.tags()["time"]) == time[1]
    lc.write_result(result, tmp_path / "times.nc")
    saved = xr.load_dataset(tmp_path / "times.nc")
    assert saved.rh_se.dims == ("time", "percentile", "y", "x")
    xr.testing.assert_equal(saved.transpose("y", "x", "time", ...), result)
    with rasterio.open(f"netcdf:{tmp_path / 'times.nc'}:top") as file:
        assert (file.read()[:, 0, 0].tolist(), file.crs.to_epsg()) == ([1, 2], 32618)


SHOT = 19640513500108371


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".gpkg"])
def test_a_users_columns_pass_through_unchanged(tmp_path, suffix):
    columns = {
        "nullable": pd.array([SHOT, None], "Int64"),
        "arrow": pd.array([SHOT, None], pd.ArrowDtype(pa.int64())),
        "objects": np.array([SHOT, None]),
        "category": pd.Categorical(pd.array([SHOT, None], "Int64")),
        "unsigned": pd.array([2**63 + 1, None], "UInt64"),
        "price": [decimal.Decimal("1.10"), None],
        "mixed": [1, "a"],
        "offset": ["-3.75", "+3"],
        "european": ["-3,75", "-1e-5"],
    }
    expected = {name: [str(v) if pd.notna(v) else "" for v in c] for name, c in columns.items()}
    time = np.array(["2020-01-01", "2020-03-05T01:02:03.5"], "M8[ns]")
    table = pd.DataFrame(columns | {"lon": 1.0, "lat": 2.0, "plot": 7, "time": time})
    table["top_significant"] = pd.array([True, None], "boolean")
    index = pd.MultiIndex.from_arrays([[7, 7], ["a", "b"]], names=["plot", "pass"])
    lc.write_result(table.set_axis(index), path := tmp_path / f"rows{suffix}")
    if suffix == ".csv":
        saved = pd.read_csv(path, dtype=str, keep_default_na=False).to_dict("list")
    else:
        rows = pa.parquet.read_table(path) if suffix == ".parquet" else pyogrio.read_arrow(path)[1]
        saved = {k: ["" if v is None else str(v) for v in c] for k, c in rows.to_pydict().items()}
    assert {name: saved[name] for name in expected} == expected
    assert (saved["plot"], saved["pass"]) == (["7", "7"], ["a", "b"])
    assert saved["top_significant"] == ["True", ""]
    assert [pd.Timestamp(text).tz_localize(None) for text in saved["time"]] == list(time)
    assert suffix != ".csv" or len(set(map(len, saved["time"]))) == 1


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_geopackage_with_other_layers_is_not_replaced(tmp_path, in_memory):
    table, path = pd.DataFrame({"lon": [1.0], "lat": 2.0}), tmp_path / "plots #1.gpkg"
    for _ in range(2):
        lc.write_result(table, path)
    geopandas.read_file(path).to_file(path, layer="roads")
    output = open_store(f"memory://{tmp_path.name}.gpkg" if in_memory else path)
    output.write("", before := path.read_bytes())
    with pytest.raises(FileExistsError, match=r"would be erased \(roads\)"):
        lc.write_result(table, output.name)
    assert output.read("") == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("url", ["https://me:hidden@host/a.csv", "s3://bucket/a.csv?sig=hidden"])
def test_an_outputs_secrets_are_not_shown(url):
    with pytest.raises((OSError, ValueError), match=r"a\.csv") as caught:
        lc.write_result(pd.DataFrame({"a": [1]}), url.replace("host", "127.0.0.1:1"))
    assert "hidden" not in str(caught.value)


def test_a_full_scratch_disk_never_gives_a_map_with_holes(cube):
    result = large_map(cube, np.random.default_rng(0).random((300, 300), "f4")).to_dataset()
    size, limits = len(b"".join(geotiff.geotiff(result))), resource.getrlimit(resource.RLIMIT_FSIZE)
    for limit in range(size - 1, 0, -size // 12):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
        try:
            with pytest.raises(OSError, match=r"\.tif could not be written.*TMPDIR"):
                b"".join(geotiff.geotiff(result))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
