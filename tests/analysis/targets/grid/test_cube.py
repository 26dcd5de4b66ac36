import json
import tracemalloc

import numpy as np
import pytest
import xarray as xr
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import leafcube as lc
from tests.analysis.targets.grid import scenes
from tests.analysis.targets.grid.scenes import FIELD, PLACES, naive_cube, write
from tests.support import needs
from tests.support.leaves import drop_checksums

pytestmark = pytest.mark.kernels
HERE = PLACES["maryland"]


def column(root, z, weights=None, **options):
    return write(root, np.full(len(z), HERE[0]), np.full(len(z), HERE[1]), z, weights, **options)


@pytest.mark.parametrize("place", PLACES)
def test_native_cube_holds_every_point_in_its_own_cell_and_bin(site, place):
    hive, points = site(place)
    cube = hive.cube(FIELD)
    assert cube.weight.dims == ("y", "x", "z")
    assert np.array_equal(cube.weight, naive_cube(cube, *points))
    assert cube.weight.sum() == points[0].size
    assert not cube.clipped.any()
    assert np.array_equal(cube.mask, 2 * cube.weight.any("z"))
    assert max(cube.mask.shape) < 70

    words = scenes.pixel_words(cube)
    assert np.unique(words[words > 0]).size == np.count_nonzero(words)
    lon, lat = lc.morton.to_lonlat(words)
    assert np.array_equal(cube.lon, lon, equal_nan=True)
    assert np.array_equal(cube.lat, lat, equal_nan=True)


@pytest.mark.parametrize("place", sorted(set(PLACES) - {"three base cells"}))
def test_neighbouring_pixels_are_neighbouring_cells_across_base_cells(site, place):
    cube = site(place)[0].cube(FIELD)
    lon, lat = np.radians(cube.lon.values), np.radians(cube.lat.values)
    points = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    for axis in (1, 2):
        assert 6.371e6 * np.linalg.norm(np.diff(points, axis=axis), axis=0).max() < 2 * scenes.CELL


@pytest.mark.parametrize(
    ("place", "bbox"),
    [
        ("maryland", (-76.565, 38.885, -76.55, 38.893)),
        ("antimeridian", (179.995, -17, -179.997, -16.799)),
        ("north pole", (-180, 89.995, 180, 90)),
    ],
)
def test_a_box_keeps_the_cells_whose_centres_it_holds(site, place, bbox):
    hive, (lon, lat, z) = site(place)
    x, y = lc.morton.to_lonlat(lc.morton.from_lonlat(lon, lat, hive.cell_order))
    span = (bbox[2] - bbox[0]) % 360 or 360
    inside = ((x - bbox[0]) % 360 <= span) & (bbox[1] <= y) & (y <= bbox[3])
    cube = hive.cube(FIELD, bbox=bbox)
    assert 0 < inside.sum() == cube.weight.sum() < lon.size
    assert np.array_equal(cube.weight, naive_cube(cube, lon[inside], lat[inside], z[inside]))
    assert all(cube.mask.isel({dim: end}).any() for dim in "yx" for end in (0, -1))


def test_the_cube_of_real_photons_at_87_north_sums_to_their_count(tmp_path):
    with needs.peer("h5py").File(needs.data("hive", "real", "ATL03_gt1l.h5")) as file:
        points = [file[f"gt1l/heights/{name}"][:] for name in ("lon_ph", "lat_ph", "h_ph")]
    hive = write(tmp_path, *points, orders=(9, 13, 19), dataset="ATL03")
    cube = hive.cube(FIELD)
    assert cube.weight.sum() == points[0].size == 2909
    assert np.array_equal(cube.weight, naive_cube(cube, *points))
    assert "ellipsoid" in cube.height_reference
    assert hive.cube(FIELD, pixel_size=2000).weight.sum() == 2909


def test_sites_all_over_the_globe_share_one_small_grid(tmp_path):
    rng = np.random.default_rng(3)
    lon, lat = rng.uniform(-180, 180, 30), np.degrees(np.arcsin(rng.uniform(-1, 1, 30)))
    z = rng.uniform(0, 9, 30).astype(np.float32)
    hive = write(tmp_path, lon, lat, z, orders=(14, 16, 20))
    cube = hive.cube(FIELD)
    assert max(cube.mask.shape) < 1024
    assert np.array_equal(cube.weight, naive_cube(cube, lon, lat, z))
    assert hive.cube(FIELD, pixel_size=2e5).weight.sum() == 30


def test_a_stray_is_clipped_and_counted_but_a_hill_is_kept(tmp_path):
    lon, lat, z = scenes.cloud(HERE, 3000, 300)
    z[0], z[1] = 900, -3e38
    cube = write(tmp_path / "stray", lon, lat, z, nodata=()).cube(FIELD)
    assert set(np.diff(cube.z_edges)) == {0.5}
    assert cube.sizes["z"] < 60
    assert (cube.weight.sum(), cube.clipped.sum()) == (2998, 2)

    lon[:6], lat[:6], z[:6] = HERE[0] + 0.01, HERE[1], 900
    assert write(tmp_path / "hill", lon, lat, z).cube(FIELD).weight.sum() == 3000


@settings(max_examples=15)
@given(
    z=st.lists(st.integers(-300, 300), min_size=1, max_size=30),
    resolution=st.sampled_from([0.1, 0.3, 0.5, 1, 7]),
    binning=st.sampled_from(["histogram", "cdf"]),
)
def test_a_derived_axis_loses_nothing_on_its_edges(tmp_path_factory, z, resolution, binning):
    hive = column(tmp_path_factory.mktemp("edges"), np.array(z) / 10)
    cube = hive.cube(FIELD, resolution=resolution, binning=binning)
    assert cube.weight.sum() == pytest.approx(len(z), rel=1e-5)
    assert cube.clipped.sum() == 0


def test_a_fixed_axis_reports_what_it_cuts_off(site):
    hive, points = site()
    cube = hive.cube(FIELD, z_range=(100, 109.9), resolution=2)
    assert cube.z_edges.values.tolist() == [100, 102, 104, 106, 108, 110]
    assert cube.z.values.tolist() == [101, 103, 105, 107, 109]
    assert np.array_equal(cube.weight, naive_cube(cube, *points))
    assert np.array_equal(cube.weight.sum("z") + cube.clipped, hive.cube(FIELD).weight.sum("z"))
    assert hive.cube(FIELD, z_range=(0, 2.1), resolution=0.3).sizes["z"] == 7


def test_heights_above_the_ground(site):
    hive, (lon, lat, z) = site()
    cube = hive.cube(FIELD, above_ground=True)
    assert abs(cube.ground - 100 - (cube.lon - HERE[0]) * 866.5).median() < 1.5
    under = cube.ground.values.ravel()[scenes.pixels_of(cube, lc.morton.from_lonlat(lon, lat, 16))]
    assert np.array_equal(cube.weight, naive_cube(cube, lon, lat, z - under))

    for crs in (None, "auto"):
        half = hive.cube(FIELD, ground=lambda x, y: np.where(y > HERE[1], 90, np.nan), crs=crs)
        north = lc.morton.to_lonlat(lc.morton.from_lonlat(lon, lat, 16))[1] > HERE[1]
        assert (half.weight.sum(), half.clipped.sum()) == (north.sum(), (~north).sum())


def test_cells_and_masks_equal_those_of_read_tensors():
    hive = lc.open_hive(needs.data("hive", "strata_hive"))
    name = "h_tdigest_signal"
    cube = hive.cube(name, z_range=(0, 64), binning="cdf")
    options = {"z_window": (0, 0.5), "dtype": "float32", "block_order": 4, "binning": "cdf"}
    (block,) = hive.read_tensors(name, **options)
    assert set(block.mask.ravel()) == {0, 1, 2}
    assert np.array_equal(cube.mask, block.mask)
    assert np.array_equal(cube.weight, block.tensor)
    both = hive.cube([name, "h_tdigest_noise"], z_range=(0, 64))
    parts = [hive.cube(one, z_range=(0, 64)).weight for one in (name, "h_tdigest_noise")]
    assert np.array_equal(both.weight, sum(parts))
    assert set(hive.cube(name, crs="auto").mask.values.ravel()) == {0, 1, 2}


@pytest.mark.parametrize("crs", [None, "auto"])
@pytest.mark.parametrize("method", ["cube", "quantiles", "canopy"])
def test_an_empty_area_gives_an_empty_result_and_the_extent(site, method, crs):
    make = getattr(site()[0], method)
    with pytest.warns(UserWarning, match=r"extent.*\(-76\.") as caught:
        empty = make(FIELD, bbox=(10, 10, 11, 11), crs=crs)
    assert [warning.filename for warning in caught] == [__file__]
    assert empty.mask.shape == empty.lon.shape == (0, 0)
    assert list(empty) == list(make(FIELD))
    with pytest.raises(ValueError, match="no field.*h_tdigest"):
        make("height", bbox=(10, 10, 11, 11))


def test_a_hive_without_leaves_is_empty():
    with pytest.warns(UserWarning, match="no committed leaves"):
        assert lc.open_hive(needs.data("hive", "spec", "pyramid")).cube(FIELD).weight.size == 0


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:the selection holds no data")
@pytest.mark.parametrize("options", [{}, {"crs": "auto"}, {"bbox": (0, 0, 1, 1)}])
def test_results_survive_netcdf_and_zarr(site, tmp_path, options):
    hive = site()[0]
    results = [getattr(hive, kind)(FIELD, **options) for kind in ("cube", "quantiles", "canopy")]
    for number, result in enumerate([*results, lc.pair(hive, FIELD, hive, FIELD, **options)]):
        result.to_netcdf(tmp_path / f"{number}.nc")
        xr.testing.assert_identical(xr.load_dataset(tmp_path / f"{number}.nc"), result)
        if number == 0:
            result.to_zarr(tmp_path / "cube.zarr")
            xr.testing.assert_equal(xr.load_dataset(tmp_path / "cube.zarr", engine="zarr"), result)


def test_too_large_is_refused_before_memory_is_taken(site):
    hive = site()[0]
    hive.cube(FIELD)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"take \d.* GiB .* bins.*chunks='auto'.*z_range"):
            hive.cube(FIELD, resolution=1e-5, z_range=(0, 100))
        with pytest.raises(ValueError, match=r"take \d.* GiB"):
            hive.cube(FIELD, resolution=1e-5)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    with pytest.raises(ValueError, match="max_bytes of 1,000"):
        hive.canopy(FIELD, max_bytes=1000)


def test_many_leaves_are_laid_out_in_batches_and_refused_early(tmp_path):
    points = scenes.cloud(HERE, 500, 4800)
    hive = write(tmp_path, *points, orders=(13, 14, 16))
    assert len(hive.leaves()) > 128
    cube = hive.cube(FIELD)
    assert np.array_equal(cube.weight, naive_cube(cube, *points))
    assert hive.cube(FIELD, pixel_size=500).weight.sum() == 500
    (tmp_path / hive.leaves()[-1].path / "zarr.json").write_text("{")
    with pytest.raises(lc.FormatError):
        hive.quantiles(FIELD)
    with pytest.raises(ValueError, match="would take at least"):
        hive.quantiles(FIELD, max_bytes=1000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resolution": 0}, "resolution"),
        ({"resolution": 1e-9}, "coarser resolution"),
        ({"z_range": (5, 5)}, "z_range"),
        ({"z_range": 5}, "z_range"),
        ({"z_range": (0, np.inf)}, "z_range"),
        ({"binning": "hist"}, "binning"),
        ({"above_ground": "no"}, "above_ground"),
        ({"crs": "utm18"}, "crs"),
        ({"crs": 4978}, "crs"),
        ({"crs": "+proj=ortho +lon_0=100"}, "no pixel"),
        ({"pixel_size": -1}, "pixel_size"),
        ({"pixel_size": 0.001}, "at least"),
        ({"crs": 4326, "pixel_size": 30}, "degree"),
        ({"chunks": 0}, "chunks"),
        ({"chunks": {"lon": 4}}, "chunks"),
        ({"chunks": "big"}, "chunks"),
        ({"threads": 0}, "threads"),
        ({"field": []}, "field"),
        ({"field": [FIELD, f"16/{FIELD}"]}, "different names"),
        ({"field": "count"}, "t-digest"),
    ],
)
def test_bad_arguments_are_named(site, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        site()[0].cube(**{"field": FIELD} | options)


def test_counts_too_large_for_a_bin_are_refused(tmp_path):
    lon, lat = scenes.around(HERE, np.repeat([0, 200], 200), np.zeros(400))
    hive = write(tmp_path, lon, lat, np.ones(400), np.full(400, 2**24), weight_kind="counts")
    assert hive.cube(FIELD, crs="auto").weight.sum() == 400 * 2**24
    with pytest.raises(ValueError, match="too large for uint32"):
        hive.cube(FIELD, pixel_size=1e5)


def test_counts_and_flux_are_not_pooled(tmp_path):
    column(tmp_path, [1.0])
    hive = column(tmp_path, [1.0], [0.5], field="flux")
    assert hive.cube("flux").weight.dtype == np.float32
    with pytest.raises(ValueError, match="counts and some are flux"):
        hive.cube([FIELD, "flux"])


def test_coverage_that_omits_a_digest_is_an_error_and_none_at_all_is_fine(tmp_path):
    points = scenes.cloud(HERE, 50, 300)
    hive = write(tmp_path, *points)
    drop_checksums(tmp_path)
    for sidecar in tmp_path.glob("*/**/coverage.moc"):
        sidecar.write_bytes(zstandard.compress(b"\x80" + bytes(4**7 // 8 - 1)))
    with pytest.raises(lc.FormatError, match="never observed"):
        hive.cube(FIELD)
    for path in tmp_path.rglob("zarr.json"):
        document = json.loads(path.read_text())
        document.get("attributes", {}).get("morton_hive_commit", {}).pop("coverage", None)
        path.write_text(json.dumps(document))
    cube = hive.cube(FIELD)
    assert np.array_equal(cube.weight, naive_cube(cube, *points))
    assert cube.occupancy != "exact"
    assert not (cube.mask == 1).any()


@pytest.mark.parametrize("crs", [None, "auto"])
def test_results_do_not_depend_on_the_thread_count(site, crs):
    hive = site("four base cells")[0]
    for make in (hive.cube, hive.canopy):
        assert make(FIELD, crs=crs, threads=1).identical(make(FIELD, crs=crs, threads=4))
