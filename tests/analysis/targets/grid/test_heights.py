import json
import shutil

import numpy as np
import pytest
import xarray as xr

import leafcube as lc
from tests.analysis.targets.grid import scenes
from tests.analysis.targets.grid.scenes import FIELD
from tests.support import leaves, needs

pytestmark = pytest.mark.kernels
FRACTIONS = [0, 0.001, 0.02, 0.05, 0.15, 0.5, 0.85, 0.98, 1]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A hive from zarr-python, with tied means, fractional weights and long digests."""
    root, rng = tmp_path_factory.mktemp("awkward"), np.random.default_rng(5)
    digests = {
        cell: leaves.random_digest(rng, whole_weights=cell % 2)
        for cell in rng.choice(256, 150, replace=False).tolist()
    }
    leaves.write_leaf(root / "4/3/3/1/4/43314.zarr", digests)
    for path in root.glob("**/8/*/zarr.json"):
        leaves.edit_json(path, lambda document: document.update(dimension_names=["cells"]))
    manifest = {"spec": "morton-hive/1", "cell_order": 8, "shard_order": 4, "dataset": {}}
    (root / "morton_hive.json").write_text(json.dumps(manifest))
    return root, digests


def assert_equal_to_moczarr(root, field):
    moczarr = needs.peer("moczarr")
    surface = moczarr.quantile_surface(moczarr.open_hive(str(root)), field, FRACTIONS)
    (theirs,) = surface.data_vars.values()
    filled = np.isfinite(theirs.values[0])
    ours = lc.open_hive(root).quantiles(field, FRACTIONS, rule="reference")
    pixels = scenes.pixels_of(ours, np.asarray(surface["morton"].values, np.uint64)[filled])
    heights = ours.height.values.reshape(len(FRACTIONS), -1)
    assert heights[:, pixels].tobytes() == theirs.values[:, filled].tobytes()
    assert np.isfinite(heights[0]).sum() == filled.sum() > 0


@pytest.mark.parametrize(
    ("folder", "field"),
    [
        ("real/gedi_cerrado", "rx_flux"),
        ("strata_hive", "h_tdigest_signal"),
        ("strata_hive", ["h_tdigest_signal", "h_tdigest_noise"]),
        ("spec/flux", "rx_flux"),
    ],
)
def test_the_reference_rule_equals_moczarr(folder, field, tmp_path):
    # With xarray before 2026.7, moczarr refuses these arrays, which neither reader needs.
    unneeded = shutil.ignore_patterns("composition")
    root = shutil.copytree(needs.data("hive", folder), tmp_path / "hive", ignore=unneeded)
    assert_equal_to_moczarr(root, field)


def test_the_reference_rule_equals_moczarr_on_ties_and_fractions(awkward):
    assert_equal_to_moczarr(awkward[0], FIELD)


def test_the_default_rule_stays_in_the_data_and_never_falls(awkward):
    root, digests = awkward
    hive, fractions = lc.open_hive(root), np.linspace(0, 1, 201)
    result = hive.quantiles(FIELD, fractions)
    pixels = scenes.pixels_of(result, leaves.cell_words("43314", 8)[list(digests)])
    heights = result.height.values.reshape(201, -1)[:, pixels]
    assert (np.diff(heights, axis=0) >= 0).all()
    assert (heights[0] >= [digest[0, 0] for digest in digests.values()]).all()
    assert (heights[-1] <= [digest[-1, 0] for digest in digests.values()]).all()
    assert (hive.quantiles(FIELD, fractions, rule="reference").height.diff("quantile") < 0).any()
    xr.testing.assert_equal(hive.quantiles(FIELD, 0.5).height, result.height.sel(quantile=0.5))


def test_relative_heights_reproduce_nasas():
    hive = lc.open_hive(needs.data("hive", "real", "gedi_cerrado"))
    table = needs.data("hive", "real", "gedi_cerrado_l2a.csv")
    nasa = np.genfromtxt(table, delimiter=",", names=True)
    where = {name: ("shot", nasa[name]) for name in ("longitude", "latitude")}
    canopy = hive.canopy("rx_flux", ground=xr.DataArray(nasa["elev_lowestmode"], where, "shot"))
    pixels = scenes.pixels_of(
        canopy, lc.morton.from_lonlat(nasa["longitude"], nasa["latitude"], 18)
    )
    theirs = np.array([nasa[f"rh{level}"] for level in (25, 50, 75, 98)])
    relative = canopy.rh.values.reshape(4, -1)[:, pixels]
    assert (np.median(abs(relative - theirs), axis=1) <= [0.15, 0.15, 0.15, 0.5]).all()
    assert relative.min() < 0
    assert canopy.height_reference == "above the WGS84 ellipsoid"
    assert "outside surface" in canopy.definition


def test_canopy_is_its_percentiles(site):
    hive = site()[0]
    canopy = hive.canopy(FIELD, ground="p10", top_percentile=90, percentiles=[0, 50])
    lowest, low, middle, high = hive.quantiles(FIELD, [0, 0.1, 0.5, 0.9]).height.values
    expected = {"ground": low, "top": high, "canopy_height": high - low}
    for name, values in (expected | {"rh": [lowest - low, middle - low]}).items():
        assert np.nanmedian(abs(canopy[name].values - values)) < 1e-9
    assert "percentile 10" in canopy.definition
    assert "canopy_height: rh90" in canopy.definition
    assert canopy.height_reference == "as stored"

    strict = hive.canopy(FIELD, ground="p10", min_count=30)
    assert 0 < (strict.total_weight >= 30).sum() < (strict.mask == 2).sum()
    for name in ("ground", "top", "canopy_height"):
        assert np.array_equal(strict[name].notnull(), strict.total_weight >= 30)


def slope(lon, lat):
    return 50 + 300 * (lon + 76.56) - 200 * (lat - 38.89)


def test_every_spelling_of_a_ground_surface(site, tmp_path):
    pyproj = needs.peer("pyproj")
    needs.peer("rioxarray")
    hive = site()[0]
    expected = hive.canopy(FIELD, ground=slope)
    assert np.allclose(
        expected.ground.where(expected.mask == 2, 0),
        slope(expected.lon, expected.lat).where(expected.mask == 2, 0),
    )

    lon = xr.DataArray(np.linspace(-76.6, -76.5, 30), dims="lon")
    lat = xr.DataArray(np.linspace(38.92, 38.86, 20), dims="lat")
    degrees = slope(lon, lat).assign_coords(lon=lon, lat=lat)
    x, y = np.arange(360e3, 370e3, 100), np.arange(4310e3, 4300e3, -100)
    inverse = pyproj.Transformer.from_crs(32618, 4326, always_xy=True)
    utm = xr.DataArray(slope(*inverse.transform(*np.meshgrid(x, y))), {"y": y, "x": x})
    utm.rio.write_crs(32618).rio.to_raster(tmp_path / "dem.tif")
    turned = degrees.assign_coords(lon=lon + 360).expand_dims("band")
    for ground in (degrees, turned, tmp_path / "dem.tif"):
        xr.testing.assert_allclose(hive.canopy(FIELD, ground=ground), expected, atol=1e-3)
    xr.testing.assert_allclose(hive.canopy(FIELD, ground=expected.ground).ground, expected.ground)

    west = degrees.where(lon < -76.56, -9999).assign_attrs(_FillValue=-9999)
    for ground in (west, degrees.sel(lon=slice(None, -76.56))):
        partial = hive.canopy(FIELD, ground=ground)
        assert partial.canopy_height.where(partial.lon > -76.555).isnull().all()
        assert 30 < partial.ground.min() < partial.ground.max() < 60


def test_ground_from_a_map_of_coarser_cells(site, tmp_path):
    hive, points = site()
    coarse = scenes.write(tmp_path, *points, orders=(9, 12, 15)).canopy(FIELD, ground="p5").ground
    fine = hive.canopy(FIELD, ground=coarse)
    assert np.array_equal(fine.ground.notnull(), fine.mask == 2)
    assert np.array_equal(np.unique(fine.ground), np.unique(coarse), equal_nan=True)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("quantiles", {"q": [5, 95]}, "not percentiles"),
        ("quantiles", {"q": []}, "q must"),
        ("quantiles", {"q": np.nan}, "q must"),
        ("quantiles", {"q": "median"}, "q must"),
        ("quantiles", {"rule": "moczarr"}, "rule"),
        ("canopy", {"top_percentile": 0.98}, "0 to 100"),
        ("canopy", {"ground": "p101"}, "such as 'p5'"),
        ("canopy", {"percentiles": [101]}, "percentiles"),
        ("canopy", {"min_count": -1}, "min_count"),
        ("canopy", {"ground": np.zeros((3, 3))}, "ground must"),
        ("canopy", {"ground": xr.DataArray(np.zeros((3, 3)))}, "lon and lat"),
        ("canopy", {"ground": lambda lon, lat: np.zeros((2, 2))}, "one height"),
    ],
)
def test_bad_arguments_are_named(site, method, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(site()[0], method)(FIELD, **options)


def test_coordinates_follow_the_latitude_convention(tmp_path):
    scenes.write(tmp_path, [-76.56], [38.89], [1.0])
    result = lc.open_hive(tmp_path, latitude="geodetic-spherical").quantiles(FIELD, 0.5)
    assert result.lat.item() == pytest.approx(38.89 - 0.1253, abs=2e-3)
