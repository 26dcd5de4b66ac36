"""``dh`` is the ground less a surface, on every target, and holds for snow on a slope."""

import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import shapely
from click.testing import CliRunner

import leafcube as lc
from leafcube.cli import main
from tests.support import needs

UTM, WEST, SOUTH, SIDE = "EPSG:32618", 364_000, 4_305_000, 600
TO_DEGREES = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform
MIDDLE = TO_DEGREES(WEST + SIDE / 2, SOUTH + SIDE / 2)
GEOID = -34.2
"""EGM2008 above the ellipsoid there, to 2 cm."""


def terrain(x, y, degrees):
    return 900 + np.tan(np.radians(degrees)) * (0.8 * x + 0.6 * y) + np.sin(x / 40 + y / 55)


def winter(folder, degrees, dem_datum=None):
    """Return a table of photons from tracks over 1 m of snow, and a summer's DEM of 2 m pixels."""
    rng, count = np.random.default_rng(degrees), 6 * 1500
    y = rng.uniform(20, SIDE - 20, count)
    x = 60 + 83 * (np.arange(count) % 6) + 0.1 * y
    # A photon comes from anywhere in its footprint, but is placed at the middle.
    z = terrain(*np.array([x, y]) + rng.normal(0, 2.75, (2, count)), degrees) + 1
    z += rng.normal(0, 0.1, count) + (rng.random(count) < 0.1) * rng.uniform(-30, 30, count)
    lon, lat = TO_DEGREES(WEST + x, SOUTH + y)
    pd.DataFrame({"lon": lon, "lat": lat, "z": z}).to_csv(folder / "photons.csv", index=False)
    centres = np.arange(1.0, SIDE, 2)
    heights = terrain(centres, centres[::-1, None], degrees) - (GEOID if dem_datum else 0)
    shape = {"width": centres.size, "height": centres.size, "count": 1, "dtype": "float32"}
    shape |= {"transform": rasterio.Affine(2, 0, WEST, 0, -2, SOUTH + SIDE)}
    with rasterio.open(folder / "dem.tif", "w", crs=UTM + (dem_datum or ""), **shape) as file:
        file.write(heights.astype("f4"), 1)
    return folder / "photons.csv", folder / "dem.tif"


@pytest.mark.parametrize(("degrees", "most"), [(15, 0.3), (25, 0.5)])
def test_a_metre_of_snow_on_a_slope(tmp_path, degrees, most):
    photons, dem = winter(tmp_path, degrees)
    lc.ingest(photons, plain := {})
    cells = lc.open_hive(plain).cell_metrics(names="dh", reference=dem)
    assert cells.dh.notna().mean() > 0.85
    assert cells.dh.mean() == pytest.approx(1, abs=0.15)

    lc.ingest(photons, relative := {}, reference=dem)
    exact = lc.open_hive(relative).cell_metrics()
    assert exact.dh.notna().mean() > 0.85
    assert exact.dh.mean() == pytest.approx(1, abs=0.15)
    assert np.sqrt(np.mean((exact.dh - 1) ** 2)) < most
    with pytest.raises(ValueError, match="dem.tif was taken off"):
        lc.open_hive(relative).cell_metrics(reference=dem)
    with pytest.raises(ValueError, match="does not say what its heights are above"):
        lc.open_hive(relative).cell_metrics(ground=dem)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    photons, dem = winter(folder := tmp_path_factory.mktemp("snow"), 1, "+3855")
    lc.ingest(photons, folder / "hive", vertical_datum="ellipsoid")
    return folder / "hive", dem


def test_every_target_gives_dh_across_datums(site, geoids, tmp_path):
    hive, dem = lc.open_hive(site[0]), site[1]
    box = shapely.Point(MIDDLE).buffer(0.002)
    words = ["metrics", site[0], "-m", "dh", "--reference", dem, "-o", tmp_path / "dh.csv"]
    assert CliRunner().invoke(main, list(map(str, words))).exit_code == 0
    found = [
        hive.pixel_metrics(reference=dem).dh,
        hive.pixel_metrics(names="ground", pixel_size=100, reference=dem).dh,
        hive.to_datum("NAVD88").cell_metrics(names="dh", reference=[dem]).dh,
        hive.point_metrics(lon=MIDDLE[0], lat=MIDDLE[1], radius=150, reference=dem).dh,
        hive.polygon_metrics([box], reference=dem).dh,
        hive.canopy(reference=dem).dh,
        lc.CubeDataset(hive, side=16, min_fill=0.1, reference=dem)[0]["targets"]["dh"],
        pd.read_csv(tmp_path / "dh.csv").dh,
    ]
    np.testing.assert_allclose([np.nanmedian(dh) for dh in found], 1, atol=0.1)
    assert found[0].units == "m"
    assert "reference: dem.tif" in hive.cell_metrics(names="dh", reference=dem).attrs["definition"]


def test_dh_needs_a_reference_and_a_reference_a_field(site):
    hive = lc.open_hive(site[0])
    with pytest.raises(ValueError, match="give that as reference="):
        hive.cell_metrics(names="dh")
    with pytest.raises(ValueError, match="needs a t-digest field"):
        hive.cell_metrics(None, "count", reference=0)
    with pytest.raises(TypeError, match="reference must be a height"):
        hive.cell_metrics(reference={})


@pytest.mark.exhaustive
def test_workers_read_the_raster_and_find_the_grid_themselves(site, geoids):
    hive, options = lc.open_hive(site[0]), {"names": "dh", "ground": "p50", "reference": site[1]}
    distributed = needs.peer("distributed")
    workers = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(**workers, dashboard_address=None) as cluster,
        distributed.Client(cluster),
    ):
        lazy = hive.to_datum("EGM96").pixel_metrics(**options, chunks=32).dh.compute()
    np.testing.assert_allclose(lazy, hive.pixel_metrics(**options).dh, atol=1e-3)
