"""A ``ground=`` raster means the same by its path and as a DataArray, however it was opened."""

import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import xarray as xr
from click.testing import CliRunner

import leafcube as lc
from leafcube.cli import main

FIELD = "h_tdigest"
WEST, EAST = -76.565, -76.555
DEGREES = rasterio.Affine(0.001, 0, -76.57, 0, -0.001, 38.90)
UTM = rasterio.Affine(100, 0, 363_700, 0, -100, 4_306_700)
LON, LAT = -76.5695 + 0.001 * np.arange(20), 38.8995 - 0.001 * np.arange(20)

pytestmark = pytest.mark.filterwarnings(
    "error::leafcube.LeafcubeWarning",
    "ignore:.* differ across bands",
    "ignore::PendingDeprecationWarning",
)


@pytest.fixture(scope="module")
def hive():
    lc.write_hive(root := {}, [WEST, EAST], [38.89] * 2, [120.0] * 2)
    return lc.open_hive(root)


@pytest.fixture(scope="module")
def orbit(tmp_path_factory):
    root = tmp_path_factory.mktemp("orbit")
    lc.write_hive(root, [WEST, EAST], [38.89] * 2, [120.0] * 2, vertical_datum="ellipsoid")
    return root


def halves(west, east, dtype):
    return np.tile(np.repeat(np.array([west, east], dtype), 10), (20, 1))


def geotiff(path, values, crs="EPSG:4326", tags=None, mask=None, **declared):
    values = values.reshape(-1, 20, 20)
    transform = DEGREES if rasterio.CRS.from_user_input(crs).is_geographic else UTM
    shape = {"width": 20, "height": 20, "count": len(values), "dtype": values.dtype}
    with rasterio.open(path, "w", "GTiff", crs=crs, transform=transform, **shape) as file:
        for name, value in declared.items():
            setattr(file, name, value)
        file.update_tags(1, **tags or {})
        file.write(values)
        if mask is not None:
            file.write_mask(mask)
    return path


def routes(path):
    yield path
    for options in ({}, {"masked": True}, {"mask_and_scale": True}):
        with rioxarray.open_rasterio(path, **options) as raster:
            yield raster.load()


def grounds(hive, ground):
    canopy = hive.canopy(FIELD, ground=ground)
    filled = canopy.mask.values == 2
    return canopy.ground.values[filled][np.argsort(canopy.lon.values[filled])]


@pytest.mark.parametrize(
    ("values", "declared"),
    [
        (halves(10_000, -1, "i2"), {"scales": [0.01], "nodata": -1}),
        (halves(400, 65535, "u2"), {"scales": [0.5], "offsets": [-100], "nodata": 65535}),
        (halves(100, -3.4e38, "f4"), {"nodata": -3.4e38}),
        (halves(10_000, 0, "i4"), {"units": ["cm"], "nodata": 0}),
        (halves(100 / 0.3048, np.nan, "f8"), {"units": ["feet"]}),
        (halves(100 * 3937 / 1200, np.nan, "f8"), {"units": ["US survey foot"]}),
        (halves(100, np.nan, "f4"), {"units": ["meters above sea level"]}),
        (halves(-100, np.nan, "f4"), {"tags": {"positive": "down"}}),
        (halves(100, -9999, "f4"), {}),
        (halves(100, -32768, "i2"), {}),
        (halves(100, 3.4e38, "f4"), {"nodata": 0}),
        (halves(1000, -32768, "i2"), {"scales": [0.1]}),
        (halves(100 / 0.3048, -9999, "f8"), {"units": ["ft"]}),
        (halves(9999, 65535, "u2"), {"scales": [0.01], "offsets": [0.01]}),
        (halves(1000, 1001, "i2"), {"scales": [0.1], "tags": {"valid_max": 1000}}),
        (halves(1000, -500, "i2"), {"scales": [0.1], "tags": {"valid_range": "{0,9000}"}}),
    ],
)
def test_all_that_a_geotiff_declares_is_honoured_on_every_route(hive, tmp_path, values, declared):
    for ground in routes(geotiff(tmp_path / "dem.tif", values, **declared)):
        np.testing.assert_allclose(grounds(hive, ground), [100, np.nan], rtol=3e-7)


@pytest.mark.parametrize("decoded", [False, True])
def test_one_band_of_several_has_its_own_scale_and_unit(hive, tmp_path, decoded):
    values = np.stack([halves(1, 2, "i2"), halves(400, 900, "i2")])
    declared = {"scales": [1, 2], "offsets": [0, 200], "units": ["m", "dm"]}
    path = geotiff(tmp_path / "dem.tif", values, **declared)
    with rioxarray.open_rasterio(path, mask_and_scale=decoded) as raster:
        np.testing.assert_allclose(grounds(hive, raster.sel(band=2)), [100, 200], rtol=3e-7)


def test_the_mask_of_a_file_is_no_data(hive, tmp_path):
    path = geotiff(tmp_path / "dem.tif", halves(100, 0, "i2"), mask=halves(255, 0, "u1"))
    np.testing.assert_allclose(grounds(hive, path), [100, np.nan])


@pytest.mark.parametrize("decoded", [False, True])
def test_a_packed_netcdf_variable(hive, tmp_path, decoded):
    attrs = {"scale_factor": 0.0025, "_Unsigned": "true", "_FillValue": np.int16(-1)}
    packed = halves(40_000, 65_535, "u2").view("i2")
    xr.DataArray(packed, {"lat": LAT, "lon": LON}, attrs=attrs).to_netcdf(tmp_path / "dem.nc")
    ground = xr.load_dataarray(tmp_path / "dem.nc", mask_and_scale=decoded)
    np.testing.assert_allclose(grounds(hive, ground), [100, np.nan], rtol=3e-7)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("name", ["dem.nc", "dem.zarr"])
def test_the_path_of_a_map_that_xarray_saved(hive, tmp_path, name):
    dem = xr.DataArray(halves(1e4, 2e4, "f4"), {"lat": LAT, "lon": LON}, attrs={"units": "cm"})
    for maps, ending in (({"z": dem}, ""), ({"slope": 0 * dem, "z": dem}, ":z")):
        saved, path = xr.Dataset(maps), tmp_path / f"{len(maps)}{name}"
        (saved.to_netcdf if name == "dem.nc" else saved.to_zarr)(path)
        np.testing.assert_allclose(grounds(hive, f"{path}{ending}"), [100, 200])
    with pytest.raises(ValueError, match="holds the maps slope, z"):
        grounds(hive, path)


def test_points_declare_too(hive):
    where = {"lon": ("shot", [WEST, EAST]), "lat": ("shot", [38.89] * 2)}
    shots = xr.DataArray([10_000, -9], where, "shot", attrs={"units": "cm", "missing_value": -9})
    np.testing.assert_allclose(grounds(hive, shots), [100, np.nan])


def test_declarations_in_doubt_are_refused_until_a_surface_settles_them(hive, tmp_path):
    dem = xr.DataArray(halves(10_050, 7, "i2"), {"lat": LAT, "lon": LON})
    with pytest.raises(ValueError, match="unpacked already"):
        grounds(hive, (dem * 0.01).assign_attrs(scale_factor=0.01))
    with pytest.raises(ValueError, match="nodata must be a number"):
        grounds(hive, dem.assign_attrs(nodata="void"))
    with pytest.raises(ValueError, match=r"'furlong'.*Surface\(..., units="):
        grounds(hive, odd := dem.assign_attrs(units="furlong"))
    np.testing.assert_allclose(
        grounds(hive, lc.Surface(odd, units="cm", nodata=7)), [100.5, np.nan]
    )
    feet = dem.rename(lon="x", lat="y").rio.write_crs(4326).astype("f4").rio.reproject("EPSG:2248")
    feet.rio.to_raster(path := tmp_path / "feet.tif")
    for raster in (feet, path):
        with pytest.raises(ValueError, match="mapped in US survey feet"):
            grounds(hive, raster)
        for said in ({"units": "us-ft"}, {"vertical_datum": "EPSG:6360"}):
            found = grounds(hive, lc.Surface(raster, **said))
            np.testing.assert_allclose(found, np.array([10_050, 7]) * 1200 / 3937, rtol=1e-6)


@pytest.mark.parametrize(
    "said", [{"units": "m/s"}, {"nodata": "void"}, {"vertical_datum": "EPSG:4326"}]
)
def test_a_surface_is_checked_when_it_is_made(said):
    with pytest.raises(ValueError, match=next(iter(said))):
        lc.Surface("absent.tif", **said)


def test_tiles_may_differ_in_their_units_and_systems_but_not_in_their_datums(hive, tmp_path):
    west = geotiff(tmp_path / "w.tif", halves(100, np.nan, "f4"), "EPSG:4326+5703")
    east = geotiff(tmp_path / "e.tif", halves(1000, 2000, "i2"), "EPSG:32618", units=["dm"])
    np.testing.assert_allclose(grounds(hive, [west, east]), [100, 200])
    other = geotiff(tmp_path / "o.tif", halves(1, 2, "f4"), "EPSG:4326+3855")
    with pytest.raises(ValueError, match="o.tif.* EGM2008, and an earlier tile above NAVD88"):
        grounds(hive, [west, other])


@pytest.mark.parametrize("crs", ["EPSG:6347+6360", "EPSG:4326+6360"])
def test_a_compound_crs_places_the_raster_and_gives_its_unit(hive, tmp_path, crs):
    feet = halves(100, 200, "f8") * 3937 / 1200
    for ground in routes(geotiff(tmp_path / "dem.tif", feet, crs)):
        np.testing.assert_allclose(grounds(hive, ground), [100, 200])
        if isinstance(ground, xr.DataArray):
            np.testing.assert_allclose(grounds(hive, ground.drop_attrs(deep=False)), [100, 200])


def test_a_raster_that_states_no_datum_is_refused_with_the_geoid_there(orbit, tmp_path, geoids):
    hive, path = lc.open_hive(orbit), geotiff(tmp_path / "dem.tif", halves(100, 100, "f4"))
    for raster in routes(path):
        with pytest.raises(ValueError, match=r"34.2 m below.*Surface\(.*Copernicus.*3DEP"):
            grounds(hive, raster)
    assert grounds(hive, lc.Surface(path, vertical_datum="ellipsoid")).tolist() == [100, 100]
    assert grounds(hive, 100).tolist() == [100, 100]
    for raster in (path, 100, lambda lon, lat: np.full(lon.shape, 100)):
        found = grounds(hive, lc.Surface(raster, vertical_datum="EGM2008"))
        np.testing.assert_allclose(found, 100 - 34.204, atol=0.02)


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_the_vertical_crs_of_any_geotiff_is_seen(orbit, tmp_path, geoids, version):
    shape = {"width": 20, "height": 20, "count": 1, "dtype": "float32", "transform": DEGREES}
    options = {"crs": "EPSG:4326+3855", "geotiff_version": version}
    with rasterio.open(path := tmp_path / "dem.tif", "w", "GTiff", **shape, **options) as file:
        file.write(halves(100, 100, "f4"), 1)
    np.testing.assert_allclose(grounds(lc.open_hive(orbit), path), 100 - 34.204, atol=0.02)


def test_a_result_knows_its_datum_as_a_later_ground(orbit, tmp_path, geoids):
    lc.write_hive(root := {}, [WEST], [38.89], [90.0], vertical_datum="NAVD88")
    survey = lc.open_hive(root)
    north_up = survey.canopy(FIELD, ground="p50", crs="auto", pixel_size=5)
    assert (north_up.vertical_datum, north_up.height_reference) == ("NAVD88", "above NAVD88")
    lc.write_result(north_up[["ground"]], tmp_path / "ground.tif")
    for ground in (survey.canopy(ground="p50").ground, north_up.ground, tmp_path / "ground.tif"):
        found = grounds(lc.open_hive(orbit), ground)
        np.testing.assert_allclose(found, [90 - 34.628, np.nan], atol=0.02)


def test_the_command_line_has_flags_for_a_surface(orbit, tmp_path, geoids):
    def run(*flags):
        words = ["metrics", orbit, "-m", "ground", "-o", tmp_path / "out.csv", *flags]
        return CliRunner().invoke(main, list(map(str, words)))

    geotiff(tmp_path / "a.tif", halves(10_000, 1, "i2"))
    geotiff(tmp_path / "b.tif", halves(2, 20_000, "i2"))
    refused = run("--ground", tmp_path / "a.tif")
    assert refused.exit_code == 1
    assert "as in --ground-datum EGM2008:" in refused.output
    assert "--ground-units needs --ground" in run("--ground-units", "cm").output
    said = "--ground-datum", "egm2008", "--ground-units", "cm", "--ground-nodata", 1
    assert run("--ground", tmp_path / "*.tif", *said).exit_code == 0
    found = pd.read_csv(tmp_path / "out.csv").sort_values("lon").ground
    np.testing.assert_allclose(found, [100 - 34.204, 200 - 34.204], atol=0.02)
