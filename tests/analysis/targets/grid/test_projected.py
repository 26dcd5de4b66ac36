import numpy as np
import pytest

import leafcube as lc
from tests.analysis.targets.grid import scenes
from tests.analysis.targets.grid.scenes import FIELD, PLACES, write
from tests.support import needs

pytestmark = pytest.mark.kernels
pyproj = needs.peer("pyproj")


def projected(result, lon, lat):
    return pyproj.Transformer.from_crs(4326, result.crs, always_xy=True).transform(lon, lat)


def interior(result, place, reach=900):
    """The pixels that lie well inside a scene's square."""
    x, y = projected(result, *place)
    return np.hypot(result.y - y, result.x - x).values < reach


@pytest.mark.parametrize("pixel_size", [None, 17, 333])
@pytest.mark.parametrize("place", PLACES)
def test_no_weight_is_lost_or_doubled_and_maps_have_no_holes(site, place, pixel_size):
    hive, (lon, lat, _) = site(place)
    options = {"crs": "auto", "pixel_size": pixel_size}
    cube, maps = hive.cube(FIELD, resolution=4, **options), hive.canopy(FIELD, **options)
    native = hive.cube(FIELD, resolution=4)
    assert np.array_equal(cube.weight.sum(["y", "x"]), native.weight.sum(["y", "x"]))
    assert maps.total_weight.sum() == lon.size
    assert np.isfinite(maps.canopy_height.values[interior(maps, PLACES[place])]).all()
    assert np.array_equal(maps.mask == 2, np.isfinite(maps.canopy_height))
    assert (maps.rh.diff("percentile").fillna(0) >= 0).all()

    x, y = projected(cube, lon, lat)
    density = cube.weight.sum("z") / lon.size
    assert (density * cube.x).sum() == pytest.approx(x.mean(), abs=12)
    assert (density * cube.y).sum() == pytest.approx(y.mean(), abs=12)
    assert np.allclose(projected(cube, cube.lon, cube.lat), np.meshgrid(cube.x, cube.y), atol=1e-3)


def test_a_result_of_one_pixel_knows_where_it_is(tmp_path):
    hive = write(tmp_path, *np.array([[-76.5], [38.9], [3.0]]))
    cube = hive.cube(FIELD, crs="auto", pixel_size=5000)
    assert cube.mask.shape == (1, 1)
    assert (cube.lon.item(), cube.lat.item()) == pytest.approx((-76.5, 38.9), abs=0.05)


@pytest.mark.parametrize("place", ["maryland", "north seam"])
def test_evenly_filled_cells_give_an_even_map(tmp_path, place):
    words = np.unique(lc.morton.from_lonlat(*scenes.cloud(PLACES[place])[:2], 16))
    lon, lat = lc.morton.to_lonlat(words)
    hive = write(tmp_path, lon, lat, 0 * lon, 0 * lon + 1000, weight_kind="counts")
    cube = hive.cube(FIELD, crs="auto")
    density = cube.weight.sum("z").values[interior(cube, PLACES[place])]
    assert density.mean() == pytest.approx(1000, rel=0.02)
    assert density.std() < 80


@pytest.mark.parametrize(
    ("place", "crs"),
    [("maryland", 32618), ("two belts", 32618), ("north pole", 3413), ("south pole", 3031)],
)
def test_the_system_that_auto_chooses(site, place, crs):
    assert site(place)[0].quantiles(FIELD, 0.5, crs="auto").crs == f"EPSG:{crs}"


@pytest.mark.parametrize("crs", ["auto", 4326, "EPSG:3857", "+proj=laea +lon_0=-70 +lat_0=40"])
def test_a_geotiff_has_the_tall_tree_where_it_stands(tmp_path, crs):
    rasterio = needs.peer("rasterio")
    needs.peer("rioxarray")
    here = PLACES["maryland"]
    tree = scenes.around(here, [700.0], [400.0])
    lon, lat, z = scenes.cloud(here)
    z[lc.morton.from_lonlat(lon, lat, 16) == lc.morton.from_lonlat(*tree, 16)] = 500
    hive = write(tmp_path / "hive", lon, lat, z)
    maps = hive.pixel_metrics(FIELD, "p98", crs=crs, combine="mean")
    maps.p98.rio.to_raster(tmp_path / "top.tif")
    with rasterio.open(tmp_path / "top.tif") as raster:
        assert raster.transform.a > 0 > raster.transform.e
        place = raster.xy(*np.unravel_index(np.nanargmax(raster.read(1)), raster.shape))
        found = pyproj.Transformer.from_crs(raster.crs, 4326, always_xy=True).transform(*place)
    assert pyproj.Geod(ellps="WGS84").inv(*found, tree[0][0], tree[1][0])[2] < 1.3 * scenes.CELL

    cube = hive.cube(FIELD, crs=crs, resolution=100)
    cube.weight.transpose("z", ...).rio.to_raster(tmp_path / "cube.tif")
    with rasterio.open(tmp_path / "cube.tif") as raster:
        assert raster.read().sum() == lon.size
        assert raster.xy(0, 0) == pytest.approx((cube.x.values[0], cube.y.values[0]), rel=1e-12)


def test_the_antimeridian_in_degrees_and_on_a_map_that_is_cut_there(site):
    hive, (lon, _, _) = site("antimeridian")
    cube = hive.cube(FIELD, crs=4326)
    assert cube.weight.sum() == lon.size
    assert cube.sizes["x"] < 40
    assert cube.lon.min() >= -180
    assert cube.lon.max() < 180

    world = hive.quantiles(FIELD, 0.5, crs=3857, pixel_size=5000)
    assert world.total_weight.sum() == lon.size
    assert not world.mask.isel(x=slice(2, -2)).any()


def test_flux_is_conserved():
    hive = lc.open_hive(needs.data("hive", "real", "gedi_cerrado"))
    total = hive.quantiles("rx_flux").total_weight.sum()
    for options in ({}, {"crs": "auto"}, {"pixel_size": 500}):
        assert hive.cube("rx_flux", **options).weight.sum(dtype="f8") == pytest.approx(total)


def naive_shares(maps, cells, count):
    """Share each cell's weight by its samples, with every corner projected by pyproj."""
    words, size = lc.morton.from_decimal(cells.id.to_numpy(str)), maps.pixel_size
    places = [lc.morton.to_lonlat(words, offset=at) for at in ((0, 0), (0, 1), (1, 0), (1, 1))]
    a, b, c, d = (np.array(projected(maps, *place))[..., None] / size for place in places)
    plastic = 1.324717957244746
    up, along = (0.5 + np.arange(count) / [[plastic], [plastic**2]]) % 1
    x, y = (a + along * (b - a)) * (1 - up) + (c + along * (d - c)) * up
    rows = np.floor(maps.y.values[0] / size + 0.5 - y).astype(int)
    columns = np.floor(x - maps.x.values[0] / size + 0.5).astype(int)
    shares = np.zeros(maps.mask.shape)
    np.add.at(shares, (rows, columns), cells.weight.to_numpy()[:, None] / count)
    return shares


@pytest.mark.parametrize("pixel_size", [30, 90, 260])
@pytest.mark.parametrize("place", ["maryland", "three base cells", "antimeridian", "south pole"])
def test_interpolating_the_projection_changes_no_share_and_no_position(site, place, pixel_size):
    hive, _ = site(place)
    maps = hive.quantiles(FIELD, 0.5, pixel_size=pixel_size)
    cells = hive.cell_metrics(FIELD, "weight")
    counts = {30: (512, 1024), 90: (64, 128), 260: (32,)}[pixel_size]  # by the shape of the cells
    assert any(np.array_equal(maps.total_weight, naive_shares(maps, cells, n)) for n in counts)
    back = pyproj.Transformer.from_crs(maps.crs, 4326, always_xy=True)
    lon, lat = back.transform(*np.meshgrid(maps.x, maps.y))
    assert np.abs((maps.lon - lon + 180) % 360 - 180).max() < 3e-11
    assert np.abs(maps.lat - lat).max() < 3e-11
