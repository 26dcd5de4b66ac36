"""What a result declares, as rioxarray, a CF reader and a later ``ground=`` understand it."""

import h5py
import numpy as np
import pytest
import rasterio
import rioxarray  # noqa: F401
import shapely
import xarray as xr
from rasterio.enums import Resampling

import leafcube as lc

FIELD, PHOTONS = "h_tdigest", 6000
pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning", "ignore:Consolidated")


def hive_of(**options):
    """A triangle of forest, so that half of any grid round it has no data."""
    east, north = np.sort(np.random.default_rng(0).random((2, PHOTONS)), axis=0)
    heights = 12 + 20 * np.random.default_rng(1).random(PHOTONS)
    lc.write_hive(root := {}, -76.562 + 0.003 * east, 38.888 + 0.003 * north, heights, **options)
    return lc.open_hive(root)


@pytest.fixture(scope="module")
def hive():
    return hive_of(dataset="ATL03")


@pytest.mark.parametrize("options", [{}, {"chunks": 16}, {"binning": "cdf"}])
def test_clipping_and_reprojecting_invent_no_weight(hive, options):
    cube = hive.cube(FIELD, crs="auto", resolution=10, **options)
    weight = cube.weight.transpose("z", ...)
    circle = shapely.Point(float(cube.x.mean()), float(cube.y.mean())).buffer(100)
    inside = shapely.contains_xy(circle, *np.meshgrid(cube.x, cube.y))
    assert 0 < weight.rio.clip([circle]).sum() == pytest.approx(weight.values[:, inside].sum())
    assert float(weight.rio.reproject("EPSG:3031").max()) <= float(weight.max())
    assert set(np.unique(cube.mask.rio.reproject("EPSG:3031"))) == {0, 2}


def test_totals_and_heights_keep_their_sums_and_means_in_a_geotiff(hive, tmp_path):
    canopy = hive.canopy(FIELD, crs="auto")
    summed = canopy.total_weight.rio.reproject("EPSG:4326", resampling=Resampling.sum)
    assert float(summed.sum()) == pytest.approx(PHOTONS, rel=0.01)
    for name in ("canopy_height", "total_weight"):
        canopy[name].rio.to_raster(tmp_path / "map.tif")
        with rasterio.open(tmp_path / "map.tif") as file:
            band = file.read(1, masked=True)
        np.testing.assert_array_equal(band.mask, canopy.mask != 2)
        assert band.mean() == pytest.approx(float(canopy[name].where(canopy.mask == 2).mean()))
    (canopy.canopy_height > 15).astype("u1").rio.to_raster(tmp_path / "tall.tif")


@pytest.mark.parametrize("kind", ["netcdf", 2, 3])
def test_zeros_come_back_as_zeros_and_still_mean_no_data(hive, tmp_path, kind):
    cube = hive.cube(FIELD, crs="auto", resolution=10, above_ground=True)
    if kind == "netcdf":
        cube.to_netcdf(tmp_path / "cube")
    else:
        cube.to_zarr(tmp_path / "cube", zarr_format=kind)
    saved = xr.load_dataset(tmp_path / "cube", engine="h5netcdf" if kind == "netcdf" else "zarr")
    xr.testing.assert_equal(saved, cube)
    for name in ("weight", "clipped", "mask"):
        assert (saved[name].dtype, saved[name].rio.nodata) == (cube[name].dtype, 0)
    assert np.isnan(saved.ground.rio.nodata)


@pytest.mark.parametrize("crs", [None, "auto"])
def test_a_saved_cube_follows_cf(hive, tmp_path, crs):
    cube = hive.cube(FIELD, crs=crs, z_range=(10, 40), resolution=10)
    cube.to_netcdf(tmp_path / "cube.nc")
    with h5py.File(tmp_path / "cube.nc") as file:
        assert file.attrs["Conventions"].startswith("CF-")
        assert file[file["z"].attrs["bounds"]][:].tolist() == [[10, 20], [20, 30], [30, 40]]
        assert not [name for name in cube.coords if "_FillValue" in file[name].attrs]
        assert file["z"].attrs["standard_name"] == "height_above_reference_ellipsoid"
        assert file["lon"].attrs["standard_name"] == "longitude"
    assert cube.sel(z=[25]).z_bounds.values.tolist() == [[20, 30]]
    assert hive.cube(FIELD, above_ground=True).z.standard_name == "height"
    assert "write_result" in cube.weight.comment


def test_the_datum_is_shown_where_it_is_known_and_nowhere_else(hive):
    canopy = hive.canopy(FIELD)
    assert canopy.vertical_datum == canopy.ground.vertical_datum == "WGS84 ellipsoid"
    assert "vertical_datum" not in canopy.canopy_height.attrs | canopy.rh.attrs
    unknown = hive_of().cube(FIELD)
    assert "vertical_datum" not in unknown.attrs
    assert "standard_name" not in unknown.z.attrs
    assert lc.pair(hive, FIELD, hive_of(), FIELD).attrs.keys() & {
        *("vertical_datum", "vertical_datum_a", "vertical_datum_b")
    } == {"vertical_datum_a"}
