"""A ``ground=`` raster means the same by its path and as a DataArray, however it was opened."""

import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr

import leafcube as lc

FIELD = "h_tdigest"
WEST, EAST = -76.565, -76.555
DEGREES = rasterio.Affine(0.001, 0, -76.57, 0, -0.001, 38.90)
UTM = rasterio.Affine(100, 0, 363_700, 0, -100, 4_306_700)
LON, LAT = -76.5695 + 0.001 * np.arange(20), 38.8995 - 0.001 * np.arange(20)

pytestmark = pytest.mark.filterwarnings(
    "error:ground", "ignore:.* differ across bands", "ignore::PendingDeprecationWarning"
)


@pytest.fixture(scope="module")
def hive():
    lc.write_hive(root := {}, [WEST, EAST], [38.89] * 2, [120.0] * 2, dataset="ATL03")
    return lc.open_hive(root)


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


def test_points_declare_too(hive):
    where = {"lon": ("shot", [WEST, EAST]), "lat": ("shot", [38.89] * 2)}
    shots = xr.DataArray([10_000, -9], where, "shot", attrs={"units": "cm", "missing_value": -9})
    np.testing.assert_allclose(grounds(hive, shots), [100, np.nan])


def test_declarations_in_doubt_warn(hive):
    dem = xr.DataArray(halves(10_050, 0, "i2"), {"lat": LAT, "lon": LON})
    with pytest.warns(UserWarning, match="unpacked already"):
        grounds(hive, (dem * 0.01).assign_attrs(scale_factor=0.01))
    with pytest.warns(UserWarning, match="'furlong'.*taken as metres"):
        assert grounds(hive, dem.assign_attrs(units="furlong"))[0] == pytest.approx(10_050)
    with pytest.raises(ValueError, match="nodata must be a number"):
        grounds(hive, dem.assign_attrs(nodata="void"))


@pytest.mark.filterwarnings("ignore:the vertical datum")
@pytest.mark.parametrize("crs", ["EPSG:6347+6360", "EPSG:4326+6360"])
def test_a_compound_crs_places_the_raster_and_gives_its_unit(hive, tmp_path, crs):
    feet = halves(100, 200, "f8") * 3937 / 1200
    for ground in routes(geotiff(tmp_path / "dem.tif", feet, crs)):
        np.testing.assert_allclose(grounds(hive, ground), [100, 200])
        if isinstance(ground, xr.DataArray):
            np.testing.assert_allclose(grounds(hive, ground.drop_attrs(deep=False)), [100, 200])


@pytest.mark.parametrize("method", ["canopy", "cube", "pixel_metrics", "cell_metrics"])
def test_a_raster_above_a_geoid_warns_under_an_ellipsoidal_hive(hive, tmp_path, method):
    for ground in routes(geotiff(tmp_path / "geoid.tif", halves(100, 100, "f4"), "EPSG:4326+3855")):
        with pytest.warns(
            UserWarning, match="ground is EGM2008 and the field's is WGS84 ellipsoid"
        ):
            getattr(hive, method)(FIELD, ground=ground)


@pytest.mark.filterwarnings("error:the vertical datum")
def test_only_datums_that_are_known_to_differ_warn(hive, tmp_path):
    for crs in ("EPSG:4326", "EPSG:4979"):
        hive.canopy(FIELD, ground=geotiff(tmp_path / "dem.tif", halves(100, 100, "f4"), crs))
    lc.write_hive(root := {}, [WEST], [38.89], [90.0], vertical_datum="NAVD88")
    earlier = lc.open_hive(root).canopy(FIELD, crs="auto", pixel_size=5)
    assert (earlier.vertical_datum, earlier.height_reference) == ("NAVD88", "above NAVD88")
    lc.write_result(earlier[["ground"]], tmp_path / "ground.tif")
    lc.open_hive(root).canopy(FIELD, ground=tmp_path / "ground.tif")
    for ground in (earlier.ground, tmp_path / "ground.tif"):
        with pytest.warns(UserWarning, match="ground is NAVD88"):
            lc.pair(hive, FIELD, hive, FIELD, ground=ground)
