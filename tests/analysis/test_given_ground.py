"""A ground that is given, as a surface or as a field, holds on slopes and knows its error."""

import numpy as np
import pyproj
import pytest
import xarray as xr

import leafcube as lc

pytestmark = pytest.mark.kernels

FIELD = "h_tdigest"
LOCAL = "+proj=aeqd +lon_0=-76.56 +lat_0=38.89 +datum=WGS84"
TO_DEGREES = pyproj.Transformer.from_crs(LOCAL, 4326, always_xy=True).transform


def hill(degrees, bumps=0.0):
    def height(x, y):
        plane = np.tan(np.radians(degrees)) * (0.8 * x + 0.6 * y)
        return 500 + plane + bumps * np.sin(x / 17) * np.cos(y / 23)

    return height


def at_centres(cells, height):
    return height(*TO_DEGREES(cells.lon.to_numpy(), cells.lat.to_numpy(), direction="INVERSE"))


def survey(height, count, ground_count, *, trees=0.0, **options):
    """Return a hive of all points, with some of them as the field ``terrain``."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-120, 120, (2, count))
    z = height(x, y) + rng.normal(0, 0.03, count)
    z[count // 2 :] += trees
    lc.write_hive(root := {}, *TO_DEGREES(x, y), z, **options)
    some = *TO_DEGREES(x[:ground_count], y[:ground_count]), z[:ground_count]
    lc.write_hive(root, *some, field="terrain", if_exists="append", **options)
    return lc.open_hive(root)


def test_an_exact_model_gives_a_bare_slope_no_canopy_and_leaves_trees_theirs():
    height, axis = hill(31), np.arange(-150.0, 150)
    dtm = xr.DataArray(
        height(*np.meshgrid(axis, axis)), {"y": axis, "x": axis}, attrs={"crs": LOCAL}
    )

    def function(lon, lat):
        return height(*TO_DEGREES(lon, lat, direction="INVERSE"))

    bare, wooded = survey(height, 40_000, 1), survey(height, 40_000, 1, trees=25)
    for ground in (dtm, function, bare.canopy(FIELD, ground=dtm).ground):
        cells = bare.cell_metrics(FIELD, ["ground", "canopy_height", "cover"], ground=ground)
        np.testing.assert_allclose(cells.ground, at_centres(cells, height), atol=1e-3)
        assert cells.canopy_height.median() < 0.5
        assert cells.cover.median() < 0.05
    assert 23 < wooded.cell_metrics(FIELD, "canopy_height", ground=dtm).canopy_height.median() < 30


@pytest.mark.parametrize(("ground_count", "most"), [(600, 1.3), (20_000, 0.7)])
def test_a_field_of_ground_points_gives_a_plane_whose_error_holds(ground_count, most):
    height = hill(30, bumps=1)
    hive = survey(height, 20_000, ground_count)
    cells = hive.cell_metrics(FIELD, ["ground", "ground_error"], ground="terrain")
    off = abs(cells.ground - at_centres(cells, height))
    assert off.notna().all()
    medians = hive.cell_metrics("terrain", "p50")
    assert np.sqrt(np.mean(off**2)) < min(
        most, 0.8 * np.std(medians.p50 - at_centres(medians, height))
    )
    assert (off < cells.ground_error).mean() > 0.85


def test_cells_finer_than_the_planes_keep_their_own_ground():
    height = hill(10, bumps=2)
    hive = survey(height, 30_000, 30_000, orders=(9, 15, 21))
    cells = hive.cell_metrics(FIELD, "ground", ground="terrain")
    assert np.std(cells.ground - at_centres(cells, height)) < 0.15
