"""``rasters=`` on patches and on tables of cells, against pyproj and rasterio."""

import multiprocessing

import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray

import leafcube as lc
from leafcube._cache import Cache
from leafcube.geo import gdal

WEST, NORTH, PIXELS = 364_000, 4_307_000, 600
TO_UTM = pyproj.Transformer.from_crs(4326, 32618, always_xy=True).transform


def image(path, bands, size=5, names=(), **profile):
    transform = rasterio.Affine(size, 0, WEST, 0, -size, NORTH)
    count, height, width = bands.shape
    profile |= {"tiled": True, "crs": 32618, "transform": transform, "dtype": bands.dtype}
    with rasterio.open(path, "w", "GTiff", width, height, count, **profile) as file:
        file.write(bands)
        for number, name in enumerate(names, 1):
            file.set_band_description(number, name)
    return path


def ramps(lon, lat):
    """What the image of that name holds at any position."""
    x, y = TO_UTM(lon, lat)
    return np.stack([x - WEST, NORTH - y], axis=-1)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("imagery"), np.random.default_rng(0)
    x, y = random.uniform(
        [[WEST + 1200], [NORTH - 1800]], [[WEST + 1800], [NORTH - 1200]], (2, 900)
    )
    lon, lat = TO_UTM(x, y, direction="INVERSE")
    lc.write_hive(folder / "fine", lon, lat, x - WEST)
    lc.write_hive(folder / "coarse", lon, lat, x - WEST, orders=(9, 12, 18))
    image(
        folder / "ramps.tif", np.indices((PIXELS, PIXELS), "f4")[::-1] * 5 + 2.5, names=("e", "s")
    )
    image(
        folder / "classes.tif", random.choice(np.uint8([0, 10, 80]), (1, PIXELS, PIXELS)), nodata=0
    )
    return folder


@pytest.mark.parametrize("z_axis", ["first", "last"])
def test_bands_and_positions_lie_on_the_cells_of_the_heights(site, z_axis):
    options = {"rasters": {"ramps": site / "ramps.tif"}, "positions": True, "targets": "p50"}
    patches = list(lc.CubeDataset(site / "fine", z_axis=z_axis, **options))
    assert len(patches) > 3
    for patch in patches:
        bands = patch["rasters"]["ramps"]
        assert (bands.dtype, bands.flags.c_contiguous) == (np.float32, True)
        bands = np.moveaxis(bands, 0, -1) if z_axis == "first" else bands
        np.testing.assert_allclose(bands, ramps(patch["cell_lon"], patch["cell_lat"]), atol=1e-3)
        # Each point's height is its easting, so a flipped or transposed patch would be far off.
        filled = patch["mask"] == 2
        np.testing.assert_allclose(bands[filled, 0], patch["targets"]["p50"][filled], atol=12)
    assert not {"rasters", "cell_lon"} & set(lc.CubeDataset(site / "fine")[0])


def test_a_pair_has_the_bands_once_on_its_coarser_cells(site):
    sides = site / "fine", None, site / "coarse", None
    patch = lc.PairDataset(*sides, 16, rasters={"r": site / "ramps.tif"}, targets_b="p50")[3]
    filled = patch["mask_b"] == 2
    assert patch["rasters"]["r"].shape == (16, 16, 2)
    eastings = patch["rasters"]["r"][filled, 0]
    np.testing.assert_allclose(eastings, patch["targets_b"]["p50"][filled], atol=24)


def test_classes_are_not_blended_unless_asked(site):
    def read(**options):
        rasters = {"c": site / "classes.tif"}
        return lc.CubeDataset(site / "fine", rasters=rasters, positions=True, **options)[0]

    patch = read()
    with rasterio.open(site / "classes.tif") as file:
        places = zip(*TO_UTM(patch["cell_lon"].ravel(), patch["cell_lat"].ravel()), strict=True)
        expected = np.concatenate(list(file.sample(places)))
    np.testing.assert_array_equal(
        patch["rasters"]["c"].ravel(), np.where(expected, expected, np.nan)
    )
    blended, means = (read(resampling=r)["rasters"]["c"] for r in ("bilinear", {"c": "mean"}))
    assert np.nanmean(means) == pytest.approx(45, abs=2)
    assert np.nanstd(means) < np.nanstd(blended) < np.nanstd(patch["rasters"]["c"])


def test_a_second_epoch_reads_no_block_again_if_the_cache_has_room(site, monkeypatch):
    monkeypatch.setattr(gdal, "_cache", Cache(0))
    dataset = lc.CubeDataset(site / "fine", rasters={"r": site / "ramps.tif"}, cache_bytes=2**24)
    first = [patch["rasters"] for patch in dataset]
    monkeypatch.delattr(rasterio, "open")
    np.testing.assert_equal([patch["rasters"] for patch in dataset], first)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_what_their_parent_does(site, method):
    dataset = lc.CubeDataset(site / "fine", rasters={"r": site / "ramps.tif"})
    expected = [patch["rasters"] for patch in dataset]
    with multiprocessing.get_context(method).Pool(1) as workers:
        patches = workers.apply_async(dataset.__getitems__, [range(len(dataset))]).get(300)
    np.testing.assert_equal([patch["rasters"] for patch in patches], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rasters": "ramps.tif"}, "must name each raster"),
        ({"rasters": {"r": "absent.tif"}}, "absent.tif"),
        ({"rasters": {"r": "ramps.tif"}, "resampling": "cubic"}, "bilinear"),
        ({"rasters": {"r": "ramps.tif"}, "resampling": {"s": "mean"}}, "names 's'"),
        ({"resampling": "mean"}, "there are none"),
    ],
)
def test_a_bad_choice_is_refused_at_once(site, monkeypatch, options, message):
    monkeypatch.chdir(site)
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        lc.CubeDataset("fine", **options)


@pytest.mark.parametrize("resampling", [None, "mean"])
def test_a_table_of_cells_gets_a_column_for_each_band(site, resampling):
    hive = lc.open_hive(site / "fine")
    with rioxarray.open_rasterio(site / "ramps.tif") as array:
        rasters = {"r": site / "ramps.tif", "east": array.sel(band=1)}
        table = hive.cell_metrics(names="p50", rasters=rasters, resampling=resampling)
    assert list(table)[-4:] == ["p50", "r_e", "r_s", "east"]
    expected = ramps(table.lon, table.lat)
    np.testing.assert_allclose(table[["r_e", "r_s"]], expected, atol=1 if resampling else 1e-3)
    np.testing.assert_allclose(table["east"], table["r_e"], atol=1e-3)
    assert table.attrs["cell_order"] == 19
    with pytest.raises(ValueError, match="has a column 'p50'"):
        hive.cell_metrics(names="p50", rasters={"p50": site / "classes.tif"})


def test_a_raster_that_misses_the_cells_gives_nan(site):
    small = image(site / "small.tif", np.ones((1, 16, 16), "f4"))
    with pytest.warns(lc.LeafcubeWarning, match="no data on any"):
        table = lc.open_hive(site / "fine").cell_metrics(names="p50", rasters={"s": small})
    assert table["s"].isna().all()
