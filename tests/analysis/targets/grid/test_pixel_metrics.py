import numpy as np
import pandas as pd
import pytest
import xarray as xr

import leafcube as lc
from tests.analysis.targets.grid import scenes
from tests.analysis.targets.grid.scenes import FIELD, PLACES, write
from tests.support import needs

pytestmark = [pytest.mark.kernels, pytest.mark.filterwarnings("error::UserWarning")]
pyproj, rasterio, rioxarray = map(needs.peer, ("pyproj", "rasterio", "rioxarray"))

NAMES = ["weight", "p100"]


def assert_groups_cells(maps, hive):
    """Each pixel must summarise the cells whose centres it holds."""
    cells = hive.cell_metrics(FIELD, NAMES)
    to_map = pyproj.Transformer.from_crs(4326, maps.spatial_ref.crs_wkt, always_xy=True)
    columns, rows = np.floor(~maps.rio.transform() @ to_map.transform(cells.lon, cells.lat))
    groups = cells.groupby([pd.Index(rows, int, name="y"), pd.Index(columns, int, name="x")])
    expected = {
        "weight": groups.weight.sum(),
        "n_cells": groups.size(),
        "p100": groups.p100.mean(),
        "p100_sd": groups.p100.std(ddof=0),
    }
    everywhere = pd.MultiIndex.from_product(map(range, maps.mask.shape))
    assert maps.n_cells.any()
    for name, values in expected.items():
        values = values.reindex(everywhere, fill_value=np.nan if name[0] == "p" else 0)
        assert np.allclose(maps[name].values.ravel(), values, atol=1e-9, equal_nan=True), name


@pytest.mark.parametrize("place", ["maryland", "antimeridian", "north pole"])
def test_a_pixel_averages_the_waveforms_whose_centres_it_holds(site, place):
    hive, (lon, _, _) = site(place, flux=True)
    maps = hive.pixel_metrics(FIELD, NAMES, pixel_size=400)
    assert list(maps) == [*NAMES, "p100_sd", "n_cells", "mask"]
    assert maps.weight.sum() == lon.size
    assert_groups_cells(maps, hive)


def test_fine_pixels_share_cells_and_leave_no_holes(site):
    hive, (lon, _, _) = site()
    maps = hive.pixel_metrics(FIELD, NAMES, pixel_size=40)
    assert np.array_equal(maps.p100.notnull(), maps.mask == 2)
    assert maps.weight.sum() == lon.size
    assert (maps.p100_sd.values[maps.n_cells == 1] == 0).all()
    assert (maps.p100_sd.values[maps.n_cells > 1] > 0).all()


def test_relief_within_a_pixel_is_no_canopy(tmp_path):
    lon, lat, _ = scenes.cloud(PLACES["maryland"], 3000, 400)
    terraces = lc.morton.to_lonlat(lc.morton.from_lonlat(lon, lat, 16))[0] * 1e4 % 200
    hive = write(tmp_path, lon, lat, terraces)
    maps = hive.pixel_metrics(FIELD, ["ground", "canopy_height"], ground="p5", pixel_size=1000)
    assert maps.canopy_height.max() == 0
    assert maps.ground_sd.max() > 5

    pooled = hive.select(order=13)
    for call in (
        lambda: pooled.pixel_metrics(FIELD),
        lambda: pooled.cell_metrics(FIELD, "rh50", ground=0),
        lambda: pooled.canopy(FIELD),
        lambda: pooled.cube(FIELD, above_ground=True),
        lambda: lc.pair(pooled, FIELD, hive, FIELD, ground="auto"),
    ):
        with pytest.raises(ValueError, match="pooled to order 13.*pixel_size="):
            call()
    assert pooled.pixel_metrics(FIELD, NAMES).weight.sum() == lon.size


def test_a_minimum_count_applies_to_the_pixel(site):
    hive, _ = site()
    plain = hive.pixel_metrics(FIELD, NAMES, pixel_size=400)
    maps = hive.pixel_metrics(FIELD, "p100", pixel_size=400, min_count=300)
    assert hive.cell_metrics(FIELD, "weight").weight.max() < 300 < plain.weight.max()
    for name in ("p100", "p100_sd"):
        assert maps[name].equals(plain[name].where(plain.weight >= 300))
    assert maps[["weight", "n_cells", "mask"]].equals(plain[["weight", "n_cells", "mask"]])


@pytest.mark.parametrize("grid", [{}, {"pixel_size": 70}, {"pixel_size": 300}])
def test_chunks_change_nothing(site, grid):
    needs.peer("dask")
    hive, options = site()[0], {"names": ["canopy_height", "pavd", "count"], "min_count": 20} | grid
    lazy = hive.pixel_metrics(FIELD, chunks=6 if grid.get("pixel_size") == 300 else 24, **options)
    xr.testing.assert_identical(lazy.compute(), hive.pixel_metrics(FIELD, **options))


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32618", (250, 0, 363_817.3, 0, -330, 4_305_911.1)),
        ("EPSG:2248", (900, 0, 1_436_001, 0, 900, 443_500)),
        ("EPSG:4326", (0.003, 0, 283.431, 0, -0.003, 38.8933)),
    ],
)
def test_like_takes_exactly_the_pixels_of_another_raster(site, tmp_path, crs, transform):
    hive, path, affine = site(flux=True)[0], tmp_path / "like.tif", rasterio.Affine(*transform)
    with rasterio.open(path, "w", "GTiff", 14, 5, 1, crs, affine, "uint8") as file:
        file.write(np.ones((1, 5, 14), "uint8"))
    with rioxarray.open_rasterio(path) as raster:
        maps = hive.pixel_metrics(FIELD, NAMES, like=raster)
        xr.align(maps, raster, join="exact")
        assert (maps.rio.crs, maps.rio.transform()) == (raster.rio.crs, affine)
        cut = hive.pixel_metrics(FIELD, NAMES, like=raster[0, 1:, 2:3])
    xr.testing.assert_equal(cut, maps.isel(y=slice(1, None), x=slice(2, 3)))
    xr.testing.assert_allclose(hive.pixel_metrics(FIELD, NAMES, like=path), maps)
    assert not maps.mask[:, -1].any()
    if crs != "EPSG:4326":
        assert_groups_cells(maps, hive)


def test_like_another_result_gives_that_grid_for_any_area_and_product(site):
    hive, _ = site()
    first = hive.canopy(FIELD, crs="auto")
    part = first.isel(y=slice(3, 11), x=slice(9, 15))
    xr.testing.assert_equal(hive.canopy(FIELD, like=part), part)
    xr.testing.assert_equal(hive.canopy(FIELD, like=part, chunks=5), part)
    assert (
        hive.cube(FIELD, (-76.56, 38.89, -76.55, 38.9), like=first).mask.shape == first.mask.shape
    )
    with pytest.warns(UserWarning, match="extent"):
        assert not site("south pole")[0].variables(like=first).mask.any()
    degrees = xr.DataArray(np.ones((3, 2)), {"lat": [38.8, 38.9, 39], "lon": [-76.6, -76.5]})
    assert hive.variables(like=degrees)["count"].sum() == first.total_weight.sum()


def test_a_bad_like_is_named(site):
    hive, _ = site()
    first = hive.variables(crs="auto")
    for like, message in (
        (hive.variables(), "north-up"),
        (first.drop_vars("spatial_ref").drop_attrs(), "reference system"),
        (first.isel(x=[0, 1, 3]), "evenly"),
    ):
        with pytest.raises(ValueError, match=message):
            hive.variables(like=like)
    with pytest.raises(ValueError, match="neither"):
        hive.variables(like=first, pixel_size=30)
    with pytest.raises(TypeError, match="like"):
        hive.variables(like=first.mask.values)


@pytest.mark.parametrize("place", [(-78.0, 38.9), PLACES["four base cells"]])
@pytest.mark.parametrize("crs", [None, "auto"])
def test_two_periods_line_up_though_they_lie_either_side_of_a_seam(tmp_path, place, crs):
    east = np.array([-900, -800, -700, 300, 300, 800, 1500, 1900])
    years = np.array(["2019-06"] * 4 + ["2021-06"] * 4, "datetime64[ns]")
    lon, lat = scenes.around(place, east, east / 9 + 400)
    lc.write_hive(
        tmp_path, lon, lat, np.arange(8.0), orders=scenes.ORDERS, times=years, schedule="yearly"
    )
    early, whole = (lc.open_hive(tmp_path, window=label) for label in ("2019", "all"))
    late = whole.select(when=("2021", "2022"))
    before, after, ever = (h.pixel_metrics(FIELD, NAMES, crs=crs) for h in (early, late, whole))
    xr.align(before, after, ever, join="exact")
    assert np.allclose(before.weight + after.weight, ever.weight)
    changes = (
        after.p100 - before.p100,
        late.quantiles(q=1, crs=crs).height - early.quantiles(q=1, crs=crs).height,
    )
    for change in changes:
        assert [change.min().item(), change.max().item()] == pytest.approx([1, 1])


def test_a_vertical_datum_is_never_claimed_for_unknown_heights(tmp_path):
    points = scenes.cloud(PLACES["maryland"], 50, 100)
    with pytest.raises(ValueError, match="unknown vertical datum"):
        write(tmp_path / "a", *points).canopy(FIELD, crs="EPSG:6347+5703")
    air = write(tmp_path / "b", *points, vertical_datum="NAVD88")
    maps = air.quantiles(FIELD, crs="EPSG:6347+5703")
    assert (maps.crs, maps.vertical_datum) == ("EPSG:6347", "NAVD88")


def test_like_a_saved_result(site, tmp_path):
    needs.peer("h5netcdf")
    hive, _ = site()
    (first := hive.pixel_metrics(FIELD, NAMES, pixel_size=300)).to_netcdf(tmp_path / "first.nc")
    xr.testing.assert_equal(hive.pixel_metrics(FIELD, NAMES, like=tmp_path / "first.nc"), first)
